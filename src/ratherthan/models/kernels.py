"""Faster ways to run the same graph in float32."""

import platform
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.models.graph import INPUT, Batch, Graph, Node, Ref

# oneDNN picks the widest vector instructions on every x86 maker's processors; the default BLAS does not.
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _ONEDNN and x.is_cpu and x.dtype == torch.float32 and x.numel() * len(weight) > 2**20:
        result: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
        return result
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
    """`functional.linear` with a fixed weight and bias."""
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
    return (
        node.kind == "conv2d"
        and node.shape[2:] == (1, 1)
        and weight is not None
        and source is not None
        and (source.shape or ())[1:] == weight.shape[1:]
    )


def tuned(graph: Graph) -> Graph:
    """The graph with faster dense layers and channels-last convolutions. Gradients still reach its input."""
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


def _fused_convolution(input: Tensor, other: Tensor | None, relu: bool, **layer: Any) -> Tensor:
    input = input.contiguous(memory_format=torch.channels_last)
    settings = [layer[key] for key in ("weight", "bias", "padding", "stride", "dilation", "groups")]
    convolve = torch.ops.mkldnn._convolution_pointwise
    if other is None:
        return cast(Tensor, convolve(input, *settings, "relu" if relu else "none", [], ""))
    other = other.contiguous(memory_format=torch.channels_last)
    return cast(Tensor, convolve.binary(input, other, *settings, "add", 1.0, "relu" if relu else None, [], ""))


def fused(graph: Graph) -> Graph:
    """A `tuned` graph for forward passes only: convolution, residual sum and ReLU in one pass over memory."""
    if not _ONEDNN or not all(weight.is_cpu for weight in graph.weights.values()):
        return graph
    nodes, weights = dict(graph.by_name), dict(graph.weights)
    for layer in graph.nodes:
        is_fixed = all(name in graph.weights for name in layer.refs[1:])
        if layer.kind != "conv2d" or not is_fixed or layer.call is _dense_convolution:
            continue
        last, other = layer, None
        user = graph.only_user(last.name)
        if user and nodes.get(user.name) is user and user.op == "add.Tensor" and user.args["alpha"] == 1:
            others = [graph.by_name.get(name) for name in user.refs if name != layer.name]
            if len(others) == 1 and others[0] and others[0].shape == layer.shape:
                del nodes[last.name]
                last, other = user, Ref(others[0].name)
        user = graph.only_user(last.name)
        if relu := bool(user and user.kind == "relu"):
            del nodes[last.name]
            last = user or last
        args = {**layer.args, "other": other, "relu": relu, "weight": Ref(f"{layer.name}:packed")}
        settings = [args[key] for key in ("padding", "stride", "dilation", "groups")]
        source = graph.by_name.get(layer.ref("input") or INPUT)
        size = [1, *source.shape[1:]] if source and source.shape else None
        weight = graph.weights[layer.args["weight"].name]
        weights[f"{layer.name}:packed"] = torch.ops.mkldnn._reorder_convolution_weight(weight, *settings, size)
        nodes[last.name] = replace(layer, name=last.name, args=args, call=_fused_convolution)
    return replace(graph, nodes=tuple(nodes.values()), weights=weights).between(graph.inputs, graph.outputs)
