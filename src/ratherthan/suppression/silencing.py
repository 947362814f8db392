"""Cutting channels off from the rest of a model, by zeroing the weights that read them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.graph.branches import with_layer
from ratherthan.graph.graph import CONSTANT, INPUT, Graph, Node
from ratherthan.graph.layers import find_layer

_READERS = ("linear", "conv2d", "batch_norm", "layer_norm", "group_norm")


def _mask(node: Node, weight: Tensor, reached: Tensor) -> Tensor:
    """0 for the entries of the node's weight that multiply a `reached` value of its input, else 1."""
    if node.kind == "layer_norm":
        return (~reached.reshape(-1, *weight.shape).any(0)).float()
    keep = (~reached.movedim(-1 if node.kind == "linear" else 1, 0).flatten(1).any(1)).float()
    if weight.ndim == 1:
        return keep
    groups = node.args.get("groups", 1)
    rows = keep.view(groups, -1).repeat_interleave(1 if groups == 1 else len(weight) // groups, 0)
    return rows.view(*rows.shape, *[1] * (weight.ndim - 2))


def reading_masks(graph: Graph, shape: Sequence[int], layer_name: str, channels: Sequence[int]) -> dict[str, Tensor]:
    """For each weight that reads those channels of the layer, a factor that zeroes the entries which do.

    The channels are set to NaN, which spreads through pooling, flattening and residual sums, whatever the
    architecture, and stops at the first weight on each path. `shape` is that of an input image.
    """
    layer, masks = find_layer(graph, layer_name), dict[str, Tensor]()
    graph = with_layer(graph, layer)

    def mark(node: Node, /, **args: Any) -> Tensor:
        flat = layer.flat(node.call(**args)).clone()
        flat[..., list(channels)] = torch.nan
        return layer.native(flat)

    def stop(node: Node, /, input: Tensor, **args: Any) -> Any:
        if (reached := input.isnan()).any():
            name = node.args["weight"].name
            masks[name] = masks.get(name, 1) * _mask(node, args["weight"], reached)
        return node.call(input=input.nan_to_num(), **args)

    def watched(node: Node) -> Node:
        if node.name == layer.node:
            return replace(node, call=partial(mark, node))
        weight = node.ref("weight") or ""
        is_reader = node.kind in _READERS and weight in graph.weights and not weight.startswith(CONSTANT)
        return replace(node, call=partial(stop, node)) if is_reader else node

    with torch.no_grad():
        probe = replace(graph, nodes=tuple(map(watched, graph.nodes))).between([INPUT], graph.outputs)
        (logits,) = probe(torch.zeros(1, *shape))
    if logits.isnan().any() or not all(mask.any() for mask in masks.values()):
        raise RatherthanError(
            f"These concepts cannot be cut off without the rest of {layer_name!r}. "
            "Choose fewer, or index with a later --layer."
        )
    return masks


def silenced(graph: Graph, masks: dict[str, Tensor]) -> Graph:
    return replace(graph, weights={**graph.weights, **{name: graph.weights[name] * masks[name] for name in masks}})
