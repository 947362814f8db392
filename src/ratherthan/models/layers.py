"""Which layers can hold concepts, which one does by default, and where the embedding is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from ratherthan.errors import RatherthanError, choices
from ratherthan.models.graph import INPUT, Batch, Graph, Node
from ratherthan.models.operators import ACTIVATIONS, ATTENTION, MAX_POOLS, MEAN_POOLS, RESHAPES

_CHANNELS_FIRST = MAX_POOLS | MEAN_POOLS | {"conv2d", "batch_norm", "group_norm", "opaque_maps"}


@dataclass(frozen=True)
class Layer:
    """A value in the graph, seen as positions × channels.

    `shape` leaves out the batch, and `axis` is the channels' place in it. A layer `cuts` the graph if the
    output depends on the image only through it.
    """

    name: str
    node: str
    shape: tuple[int, ...]
    axis: int
    cuts: bool

    @property
    def channels(self) -> int:
        return self.shape[self.axis]

    @property
    def positions(self) -> int:
        return math.prod(self.shape) // self.channels

    def flat(self, native: Tensor) -> Tensor:
        """From the model's own layout to `(N, positions, channels)`."""
        return native.movedim(self.axis + 1, -1).reshape(len(native), self.positions, self.channels)

    def native(self, flat: Tensor) -> Tensor:
        rest = [size for axis, size in enumerate(self.shape) if axis != self.axis]
        return flat.reshape(len(flat), *rest, self.channels).movedim(-1, self.axis + 1)

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """Rows and columns of the last positions, which lie on an image of that size (others are tokens)."""
        if len(self.shape) == 3:
            rows, columns = (side for axis, side in enumerate(self.shape) if axis != self.axis)
            return rows, columns
        grids = ((size[0] // patch, size[1] // patch) for patch in range(1, min(size) + 1))
        return next((grid for grid in grids if math.prod(grid) <= self.positions), (1, 1))


def _channel_axes(graph: Graph) -> dict[str, int]:
    """The channel axis of every value that depends on the image, batch axis counted."""
    axes, ranks = {INPUT: 1}, {INPUT: 4}
    widths = {node.name: node.shape[-1] for node in graph.nodes if node.shape}
    for node in graph.nodes:
        if not (sources := graph.sources(node)):
            continue
        source = max(sources, key=ranks.__getitem__)
        axis, rank = axes[source], ranks[source]
        ranks[node.name] = len(node.shape) if node.shape is not None else rank
        if node.kind in _CHANNELS_FIRST:
            axis = 1
        elif node.kind in ("linear", "opaque_tokens") or (
            node.kind == "layer_norm" and len(node.args["normalized_shape"]) == 1
        ):
            axis = ranks[node.name] - 1
        elif node.kind == "permute":
            axis = [dim % rank for dim in node.args["dims"]].index(axis)
        elif node.kind == "transpose":
            first, second = node.args["dim0"] % rank, node.args["dim1"] % rank
            axis = {first: second, second: first}.get(axis, axis)
        elif ranks[node.name] != rank:
            stays_last = axis == rank - 1 and widths.get(source) == widths.get(node.name)
            axis = ranks[node.name] - 1 if stays_last else 1
        axes[node.name] = max(0, min(axis, ranks[node.name] - 1))
    return axes


def cutting_nodes(graph: Graph) -> set[str]:
    """The nodes after which no earlier value of the image is used."""
    step = {node.name: place for place, node in enumerate(graph.nodes)}
    cuts, busy_until = set(), max(step[user.name] for user in graph.users[INPUT])
    for place, node in enumerate(graph.nodes):
        if node.name in graph.signals:
            if busy_until <= place:
                cuts.add(node.name)
            busy_until = max([busy_until, *(step[user.name] for user in graph.users[node.name])])
    return cuts


def _values(graph: Graph) -> dict[str, Layer]:
    """Every value that has images on axis 0 and channels on another, under its node's name."""
    axes, cuts = _channel_axes(graph), cutting_nodes(graph)
    return {
        node.name: Layer(node.name, node.name, shape, axes[node.name] - 1, node.name in cuts)
        for node in graph.nodes
        if axes.get(node.name) and node.shape and node.shape[0] == Batch()
        if len(shape := tuple(size for size in node.shape if isinstance(size, int))) == len(node.shape) - 1
    }


def list_layers(graph: Graph) -> dict[str, Layer]:
    """The named layers that can hold concepts, in running order."""
    names: dict[str, list[str]] = {}
    for name, node in graph.layers.items():
        names.setdefault(node, []).append(name)
    return {
        name: Layer(name, node, value.shape, value.axis, value.cuts)
        for node, value in _values(graph).items()
        if node not in graph.outputs
        for name in names.get(node, ())
    }


def find_layer(graph: Graph, name: str) -> Layer:
    layers = list_layers(graph)
    if name in layers:
        return layers[name]
    if calls := [layer for layer in layers if layer.startswith(f"{name}@")]:
        raise RatherthanError(f"The layer {name!r} runs several times. Name one call: {choices(name, calls)}.")
    raise unknown_layer(name, layers)


def unknown_layer(name: str, known: Iterable[str]) -> RatherthanError:
    return RatherthanError(
        f"The model has no layer {name!r} that can hold concepts. Try {choices(name, known)}; "
        "`ratherthan layers` lists them."
    )


def _only_moves(node: Node) -> bool:
    return node.kind in RESHAPES | {"slice", "adaptive_avg_pool2d", "_adaptive_avg_pool2d"}


def embedding_layer(graph: Graph) -> Layer:
    """The feature extractor's output: the last value before positions are pooled or flattened away."""
    values = [value for name, value in _values(graph).items() if not _only_moves(graph.by_name[name])]
    hidden = [value for value in values if value.node not in graph.outputs] or values
    return max(reversed(hidden), key=lambda value: (value.positions > 1, value.cuts))


def _positions_reach_output(graph: Graph) -> set[str]:
    """The values whose every position can matter, unlike patch tokens after a ViT's last attention."""
    values, reaching = _values(graph), set(graph.outputs)
    for node in reversed(graph.nodes):
        picks_one = node.kind in ("select", "slice") and node.name in values and values[node.name].positions == 1
        if node.kind in ATTENTION or (node.name in reaching and not picks_one):
            reaching.update(node.refs)
    return reaching


def default_layer(graph: Graph) -> Layer:
    """The last layer that has positions, cuts the graph and is read at every position."""
    layers = [layer for layer in list_layers(graph).values() if not _only_moves(graph.by_name[layer.node])]
    if not layers:
        raise RatherthanError("The model has no hidden layer to hold concepts. Build it from submodules.")
    reaching = _positions_reach_output(graph)
    step = {node.name: place for place, node in enumerate(graph.nodes)}
    best = max(
        layers,
        key=lambda layer: (
            layer.cuts,
            layer.positions > 1,
            layer.node in reaching,
            "@" not in layer.name,
            step[layer.node],
        ),
    )
    # Behind a final max pool (VGG), the last convolution has the same channels on a finer grid.
    node = graph.by_name[best.node]
    if node.kind in MAX_POOLS:
        while node.kind in MAX_POOLS | ACTIVATIONS | {"batch_norm"} and node.refs[0] != INPUT:
            node = graph.by_name[node.refs[0]]
        return next((layer for layer in reversed(layers) if layer.node == node.name and layer.cuts), best)
    return best
