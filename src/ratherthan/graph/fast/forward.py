"""Running a graph forward on a CPU, a few images at a time so that its values stay in the cache."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ratherthan.graph.fast.convolutions import fused
from ratherthan.graph.graph import INPUT, Graph, Node
from ratherthan.graph.layers import cutting_nodes

_CACHED_VALUES = 1_600_000
_MOST_IMAGES = 8
# Later layers have small maps and large weights, which more images should share.
_NARROWER = 8


def _widest(nodes: Sequence[Node]) -> int:
    """The most values that one of them has for an image."""
    shapes = (node.shape[1:] for node in nodes if node.shape)
    return max((math.prod(size for size in shape if isinstance(size, int)) for shape in shapes), default=1)


def _stages(graph: Graph) -> list[Graph]:
    """The graph as a wide part and a narrow one, if it has them."""
    cuts, narrow = cutting_nodes(graph), _widest(graph.nodes) // _NARROWER
    for place, node in enumerate(graph.nodes[:-1] if INPUT not in graph.outputs else ()):
        if node.name in graph.outputs:
            break
        if node.name in cuts and node.kind == "max_pool2d" and _widest(graph.nodes[place:]) <= narrow:
            return [graph.between(graph.inputs, [node.name]), graph.between([node.name], graph.outputs)]
    return [graph]


class Forward:
    """The same function as a `tuned` graph, faster and without gradients."""

    def __init__(self, graph: Graph) -> None:
        sized = [(stage, min(max(_CACHED_VALUES // _widest(stage.nodes), 1), _MOST_IMAGES)) for stage in _stages(graph)]
        self._stages = [(fused(stage, images), images) for stage, images in sized]

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> list[Tensor]:
        values = [inputs]
        for stage, images in self._stages:
            parts = [stage(part) for part in values[0].split(images if inputs.is_cpu else len(inputs))]
            values = [torch.cat(column) for column in zip(*parts, strict=True)]
        return values
