"""Faster dense layers and weight layouts, through which gradients still pass."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.graph.fast import onednn
from ratherthan.graph.graph import Batch, Graph, Node


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.is_cpu and x.dtype == torch.float32 and x.numel() * len(weight) > 2**20 and onednn.is_usable():
        return onednn.linear(x.contiguous(), weight, bias)
    return functional.linear(x, weight, bias)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, ctx.weight.T, None), None, None


def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, and faster with a fixed weight and bias."""
    if weight.requires_grad:
        return functional.linear(input, weight, bias)
    result: Tensor = (_Dense.apply if input.requires_grad else _product)(input, weight, bias)
    return result


def _dense_convolution(input: Tensor, weight: Tensor, bias: Tensor | None = None, **_: Any) -> Tensor:
    return dense(input.flatten(1), weight.flatten(1), bias)[:, :, None, None]


def is_dense(node: Node, graph: Graph) -> bool:
    """Whether the node is a dense layer on the whole image, even if it is written as a convolution."""
    if node.shape is None or node.shape[0] != Batch():
        return False
    if node.kind == "linear":
        return all(size == 1 for size in node.shape[1:-1])
    weight, source = graph.weights.get(node.ref("weight") or ""), graph.by_name.get(node.ref("input") or "")
    if node.kind != "conv2d" or node.shape[2:] != (1, 1) or weight is None:
        return False
    if source is None:  # The graph begins here, and does not know its input's shape.
        return [node.args[key] for key in onednn.GEOMETRY] == [[0, 0], [1, 1], [1, 1], 1]
    return (source.shape or ())[1:] == weight.shape[1:]


def tuned(graph: Graph) -> Graph:
    """The graph with faster dense layers and channels-last convolutions. Gradients still pass."""
    nodes, weights = [], dict(graph.weights)
    for node in graph.nodes:
        if node.kind in ("linear", "conv2d") and all(name in weights for name in node.refs[1:]):
            name = node.args["weight"].name
            if node.kind == "linear" or is_dense(node, graph):
                weights[name] = weights[name].contiguous()
                node = replace(node, call=dense if node.kind == "linear" else _dense_convolution)
            else:
                weights[name] = weights[name].contiguous(memory_format=torch.channels_last)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), weights=weights)
