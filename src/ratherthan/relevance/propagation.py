"""Rewriting a graph so that its backward pass carries relevance in place of the gradient."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.graph.graph import Graph, Node
from ratherthan.relevance.assignment import FOLLOW_THE_COPY, Arguments, Assigner, Assignment


class _Redistribution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, node: Node, assignment: Assignment, arguments: Arguments, *_: Tensor) -> Tensor:
        output: Tensor = node.call(**arguments)
        # The rule keeps a detached alias: the output itself would form a cycle that is never freed.
        ctx.redistribute = assignment.rule(arguments, output.detach())
        return output

    @staticmethod
    def backward(ctx: Any, relevance: Tensor) -> tuple[Tensor | None, ...]:
        shares = ctx.redistribute(relevance)
        return None, None, None, *(shares if isinstance(shares, tuple) else (shares,))


def _with_rule(node: Node, assignment: Assignment) -> Callable[..., Tensor]:
    def call(**arguments: Any) -> Tensor:
        held = {key: value.detach() if isinstance(value, Tensor) else value for key, value in arguments.items()}
        carriers = (arguments[key] for key in assignment.carriers)
        output: Tensor = _Redistribution.apply(node, assignment, held, *carriers)
        return output

    return call


def with_rules(part: Graph, whole: Graph) -> Graph:
    """`part` with a rule on every operator through which relevance flows, first output to first input."""
    assign = Assigner(whole)
    reachable, carrying, nodes = part.downstream(part.inputs[:1]), {part.outputs[0]}, []
    for node in reversed(part.nodes):
        if node.name in carrying and node.name in reachable:
            assignment = assign(node)
            if assignment is None:
                raise _no_rule(node, whole)
            if assignment is FOLLOW_THE_COPY:
                carrying.update(node.refs)
            else:
                carrying.update(node.args[key].name for key in assignment.carriers)
                node = replace(node, call=_with_rule(node, assignment))
        else:
            node = replace(node, call=torch.no_grad()(lambda _call=node.call, **args: _call(**args)))
        nodes.append(node)
    if part.inputs[0] not in carrying:
        raise RatherthanError(
            "This layer only steers a gate or attention weights, so it gets no relevance. "
            "Choose another layer, or use --relevance gradient."
        )
    return replace(part, nodes=tuple(reversed(nodes)))


def _no_rule(node: Node, graph: Graph) -> RatherthanError:
    later = graph.downstream([node.name])
    layer = next((name for n in graph.nodes for name, at in graph.layers.items() if at == n.name in later), None)
    return RatherthanError(
        f"There is no relevance rule for the operator {node.kind!r}{f' (in or before {layer!r})' if layer else ''}. "
        'Use --relevance gradient (relevance="gradient"), which works on any differentiable model.'
    )
