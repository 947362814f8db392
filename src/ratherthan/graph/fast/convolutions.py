"""Convolutions without gradients on a CPU: weights packed once, and the sum and ReLU after them fused in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from ratherthan.graph.fast import onednn
from ratherthan.graph.fast.dense import is_dense
from ratherthan.graph.fast.winograd import winograd, winograd_kernels
from ratherthan.graph.graph import Graph, Ref

# Below these, Winograd's transforms cost more than they save. Kernels that serve only a few passes need larger maps.
_WINOGRAD_CHANNELS, _WINOGRAD_POSITIONS, _WINOGRAD_POSITIONS_ONCE = 128, 150, 600


def _direct(weight: Tensor, geometry: Sequence[Any], size: Sequence[Any] | None, relu: bool) -> Any:
    packed = onednn.pack_convolution(weight, geometry, size)
    return partial(onednn.convolution, weight=packed, geometry=geometry, relu=relu)


def _suits_winograd(weight: Tensor, geometry: Sequence[Any], shape: Sequence[Any], positions: int) -> bool:
    return (
        weight.shape[2:] == (3, 3)
        and geometry == [[1, 1], [1, 1], [1, 1], 1]
        and min(weight.shape[:2]) >= _WINOGRAD_CHANNELS
        and math.prod(shape[2:]) >= positions
    )


def _by_winograd(weight: Tensor, relu: bool) -> Any:
    kernels = winograd_kernels(weight)
    return lambda input, bias, other: winograd(input, kernels, bias, relu=relu)


def transposed_convolution(x: Tensor, weight: Tensor, geometry: Sequence[Any]) -> Callable[[Tensor], Tensor]:
    """From values at the outputs of a convolution of `x` back to its inputs, ready for several calls."""
    padding, stride, dilation, groups = geometry
    rest = [size - 1 - padded for size, padded in zip(weight.shape[2:], padding, strict=False)]
    is_plain = [stride, dilation, groups] == [[1, 1], [1, 1], 1] and len(rest) == 2 and min(rest) >= 0
    if not (is_plain and x.is_cpu and x.dtype == torch.float32 and onednn.is_usable()):
        settings = (stride, padding, dilation, False, [0, 0], groups, (True, False, False))
        return lambda s: torch.ops.aten.convolution_backward(s, x, weight, None, *settings)[0]
    # With a stride of 1, it is a convolution with the mirrored kernel.
    mirrored, geometry = weight.transpose(0, 1).flip(2, 3), [rest, stride, dilation, groups]
    if _suits_winograd(weight, geometry, x.shape, _WINOGRAD_POSITIONS_ONCE):
        return partial(_by_winograd(mirrored, False), bias=None, other=None)
    return partial(_direct(mirrored, geometry, [len(x), len(weight), *x.shape[2:]], False), bias=None, other=None)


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
        geometry, shape = [layer.args[key] for key in onednn.GEOMETRY], cast(tuple[int, ...], layer.shape)
        if other is None and _suits_winograd(weight, geometry, shape, _WINOGRAD_POSITIONS):
            call = _by_winograd(weight, relu)
        else:
            call = _direct(weight, geometry, [images, *source.shape[1:]] if source and source.shape else None, relu)
        args = {"input": layer.args["input"], "bias": layer.args["bias"], "other": other}
        nodes[last.name] = replace(layer, name=last.name, args=args, call=call)
    return replace(graph, nodes=tuple(nodes.values())).between(graph.inputs, graph.outputs)
