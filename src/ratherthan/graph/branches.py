"""One concept layer for a model that runs several networks, or one network on several views, side by side."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ratherthan.graph.graph import Batch, Graph, Node, Ref, map_leaves
from ratherthan.graph.layers import Layer
from ratherthan.graph.operators import JOINT


@dataclass(frozen=True)
class _Member:
    """`spread` gives each of the joint layer's positions one of the member's, and `back` undoes that."""

    layer: Layer
    channels: slice
    spread: Tensor
    back: Tensor

    def joined(self, native: Tensor) -> Tensor:
        return self.layer.flat(native).index_select(1, self.spread.to(native.device))

    def parted(self, /, input: Tensor) -> Tensor:
        return self.layer.native(input[..., self.channels].index_select(1, self.back.to(input.device)))


def _mirrored_axes(graph: Graph, layer: Layer) -> list[int]:
    """The axes of its grid along which the member sees the image flipped."""
    nodes = graph.between(graph.inputs, [layer.node]).nodes
    flips = (node for node in nodes if node.kind == "flip" and node.name in graph.signals - graph.learned)
    dims = [dim % 4 for node in flips for dim in node.args["dims"]]
    return [axis for axis in (0, 1) if dims.count(axis + 2) % 2]


def _member(graph: Graph, layer: Layer, joint: Layer, start: int) -> _Member:
    (height, width), (rows, columns) = layer.cells or (1, 1), joint.cells or (1, 1)
    tokens = layer.positions - height * width
    cells = torch.arange(tokens, layer.positions).view(height, width).flip(_mirrored_axes(graph, layer))
    cells = cells[torch.arange(rows) * height // rows][:, torch.arange(columns) * width // columns]
    spread = torch.cat([torch.arange(joint.positions - rows * columns).clamp(max=tokens), cells.flatten()])
    back = torch.zeros(layer.positions, dtype=torch.long)
    back.scatter_reduce_(0, spread, torch.arange(len(spread)), "amax")
    return _Member(layer, slice(start, start + layer.channels), spread, back)


def with_layer(graph: Graph, layer: Layer) -> Graph:
    """An equal graph that has a node for the layer, even for a joint one. Such a node cannot be stored."""
    if not layer.members:
        return graph
    members, start = list[_Member](), 0
    for member in layer.members:
        members.append(_member(graph, member, layer, start))
        start += member.channels

    def join(tensors: list[Tensor]) -> Tensor:
        return torch.cat([member.joined(tensor) for member, tensor in zip(members, tensors, strict=True)], 2)

    parts = {Ref(member.node): Ref(f"{JOINT}:{member.node}") for member in layer.members}
    nodes = [*graph.between(graph.inputs, [source.name for source in parts]).nodes]
    before = {node.name for node in nodes}
    nodes.append(Node(JOINT, JOINT, {"tensors": [*parts]}, (Batch(), *layer.shape), join))
    for part, one in zip(parts.values(), members, strict=True):
        nodes.append(Node(part.name, "slice", {"input": Ref(JOINT)}, (Batch(), *one.layer.shape), one.parted))
    for node in graph.nodes:
        if node.name not in before:
            args = {key: map_leaves(value, lambda leaf: parts.get(leaf, leaf)) for key, value in node.args.items()}
            nodes.append(replace(node, args=args))
    return replace(graph, nodes=tuple(nodes))
