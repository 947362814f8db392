"""Convolutions for forward passes on a CPU: weights packed once, and the sum and ReLU after them fused in."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

from torch import Tensor

from ratherthan.graph.fast import onednn
from ratherthan.graph.fast.dense import is_dense
from ratherthan.graph.fast.winograd import winograd, winograd_kernels
from ratherthan.graph.graph import Graph, Node, Ref

# Below these, Winograd's transforms cost more than they save.
_WINOGRAD_CHANNELS, _WINOGRAD_PRODUCTS = 128, 4e8


def _direct(layer: Node, weight: Tensor, size: list[Any] | None, relu: bool) -> Any:
    geometry = [layer.args[key] for key in onednn.GEOMETRY]
    packed = onednn.pack_convolution(weight, geometry, size)
    return partial(onednn.convolution, weight=packed, geometry=geometry, relu=relu)


def _suits_winograd(layer: Node, weight: Tensor) -> bool:
    positions = math.prod(cast(tuple[int, ...], layer.shape)[2:])
    return (
        weight.shape[2:] == (3, 3)
        and [layer.args[key] for key in onednn.GEOMETRY] == [[1, 1], [1, 1], [1, 1], 1]
        and min(weight.shape[:2]) >= _WINOGRAD_CHANNELS
        and positions * weight.numel() >= _WINOGRAD_PRODUCTS
    )


def _by_winograd(weight: Tensor, relu: bool) -> Any:
    kernels = winograd_kernels(weight)
    return lambda input, bias, other: winograd(input, kernels, bias, relu=relu)


def fused(graph: Graph, images: int) -> Graph:
    """An equal graph without gradients, whose weights are laid out for batches of that many images."""
    if not all(weight.is_cpu for weight in graph.weights.values()) or not onednn.is_usable():
        return graph
    nodes = dict(graph.by_name)
    for layer in graph.nodes:
        if (
            layer.kind != "conv2d"
            or is_dense(layer, graph)
            or not all(name in graph.weights for name in layer.refs[1:])
        ):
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
        weight, source = graph.weights[layer.args["weight"].name], graph.by_name.get(layer.refs[0])
        if other is None and _suits_winograd(layer, weight):
            call = _by_winograd(weight, relu)
        else:
            call = _direct(layer, weight, [images, *source.shape[1:]] if source and source.shape else None, relu)
        args = {"input": layer.args["input"], "bias": layer.args["bias"], "other": other}
        nodes[last.name] = replace(layer, name=last.name, args=args, call=call)
    return replace(graph, nodes=tuple(nodes.values())).between(graph.inputs, graph.outputs)
