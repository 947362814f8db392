"""Rewriting an exported program in the operators that a `Graph` is made of."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.nn import functional

from ratherthan.graph.operators import find_operator

# Blocks under autocast or no_grad, and where their body stands among their arguments.
_BLOCKS = {"wrap_with_autocast": 4, "wrap_with_set_grad_enabled": 1}


def _inline_blocks(module: fx.GraphModule) -> None:
    """PyTorch would do it too, but forget which layers ran inside."""
    graph = module.graph
    for node in list(graph.nodes):
        if (place := _BLOCKS.get(getattr(node.target, "__name__", ""))) is None:
            continue
        attribute, *operands = node.args[place:]
        body = getattr(module, attribute.target)
        _inline_blocks(body)
        with graph.inserting_before(node):
            results: Any = graph.graph_copy(
                body.graph, dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
            )
        for item in list(node.users):
            result = results[item.args[1]]
            item.replace_all_uses_with(result)
            graph.erase_node(item)
            result._rename(item.name)  # The program knows its outputs by name.
        graph.erase_node(node)
        graph.erase_node(attribute)
    module.recompile()


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, own_statistics: bool, _: float, eps: float, *__: Any
) -> Tensor:
    """PyTorch's own spelling folds the images into the channels."""
    if own_statistics:
        return functional.group_norm(x, x.shape[1], weight, bias, eps)
    return functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


def simplified(program: ExportedProgram) -> ExportedProgram:
    """The program without in-place operators, and with unusual ones spelled out in common ones."""
    _inline_blocks(program.graph_module)
    program = program.run_decompositions({torch.ops.aten.instance_norm.default: _instance_norm})
    unusual = {
        node.target
        for node in program.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and find_operator(node.target.__name__) is None
        and not node.target.__name__.startswith(("_native_batch_norm", "_assert", "new_", "lift_", "_unsafe"))
    }
    if not unusual:
        return program
    table = torch.export.default_decompositions()
    program = program.run_decompositions({op: table[op] for op in unusual if op in table})
    return program
