"""Which layers can hold concepts, which one does by default, and where the embedding is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ratherthan.errors import RatherthanError, choices
from ratherthan.graph.graph import INPUT, Batch, Graph, Node
from ratherthan.graph.operators import ACTIVATIONS, ATTENTION, JOINT, MAX_POOLS, MEAN_POOLS, RESHAPES

# Parts need a grid of at least this many cells.
_PART_CELLS = 144
_CHANNELS_FIRST = MAX_POOLS | MEAN_POOLS | {"conv2d", "batch_norm", "group_norm", "opaque_maps"}


@dataclass(frozen=True)
class Layer:
    """A value in the graph, seen as positions × channels.

    `shape` leaves out the batch, and `axis` is the channels' place in it. A layer `cuts` the graph if the
    output depends on the image only through it. `patches` counts the positions that lie on the image, if the
    model adds tokens to them. A joint layer is its `members` side by side, on the finest of their grids of `cells`.
    """

    name: str
    node: str
    shape: tuple[int, ...]
    axis: int
    cuts: bool
    patches: int | None = None
    cells: tuple[int, int] | None = None
    members: tuple["Layer", ...] = ()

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
        if self.cells:
            return self.cells
        if len(self.shape) == 3:
            rows, columns = (side for axis, side in enumerate(self.shape) if axis != self.axis)
            return rows, columns
        grids = ((size[0] // patch, size[1] // patch) for patch in range(1, min(size) + 1))
        return next((grid for grid in grids if math.prod(grid) <= (self.patches or self.positions)), (1, 1))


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
        elif node.kind in ("linear", "opaque_tokens", JOINT) or (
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


def _patch_counts(graph: Graph) -> dict[str, int]:
    """How many of a value's tokens are patches, for as long as class and register tokens go along with them."""
    counts: dict[str, tuple[int, int]] = {}
    for node in graph.nodes:
        sources, shape = graph.sources(node), node.shape or ()
        if known := [counts[name] for name in sources if name in counts]:
            counts[node.name] = max(known)
        if node.kind == "cat" and len(shape) == 3 and node.args["dim"] % 3 == 1 and 0 < len(sources) < len(node.refs):
            lengths: list[Any] = [shape[1], *((graph.by_name[name].shape or ())[1] for name in sources)]
            counts[node.name] = lengths[0], max(lengths[1:])
    return {
        name: patches
        for name, (tokens, patches) in counts.items()
        if (graph.by_name[name].shape or ())[1:2] == (tokens,)
    }


def _values(graph: Graph) -> dict[str, Layer]:
    """Every value that has images on axis 0 and channels on another, under its node's name."""
    axes, cuts, patches = _channel_axes(graph), cutting_nodes(graph), _patch_counts(graph)
    return {
        node.name: Layer(node.name, node.name, shape, axes[node.name] - 1, node.name in cuts, patches.get(node.name))
        for node in graph.nodes
        if axes.get(node.name) and node.shape and node.shape[0] == Batch()
        if len(shape := tuple(size for size in node.shape if isinstance(size, int))) == len(node.shape) - 1
    }


def _module_layers(graph: Graph) -> dict[str, Layer]:
    names: dict[str, list[str]] = {}
    for name, node in graph.layers.items():
        names.setdefault(node, []).append(name)
    return {
        name: replace(value, name=name)
        for node, value in _values(graph).items()
        if node not in graph.outputs
        for name in names.get(node, ())
    }


def _branch_ends(graph: Graph, layers: Iterable[Layer]) -> list[Layer]:
    """The last layer with positions of each branch, if only together they cut the model, as in an ensemble."""
    maps = [layer for layer in layers if layer.positions > 1 and layer.node in graph.learned]
    if any(layer.cuts for layer in maps):
        return []
    reaching, ends, covered = _positions_reach_output(graph), list[Layer](), set[str]()
    # Of a node's names, the first is the outermost.
    for layer in {layer.node: layer for layer in reversed(maps)}.values():
        if layer.node in covered or layer.node not in reaching or _only_moves(graph.by_name[layer.node]):
            continue
        branch = graph.between(graph.inputs, [layer.node]).by_name.keys() & graph.learned
        if all(user.name in branch for name in branch - {layer.node} for user in graph.users[name]):
            ends.insert(0, layer)
            covered |= branch
    rest = graph.between([end.node for end in ends], graph.outputs)
    return ends if len(ends) > 1 and not rest.users[INPUT] else []


def _image_size(graph: Graph, layer: Layer) -> tuple[int, int]:
    """Rows and columns of the first map on the way to the layer, which stands in for the image's."""
    nodes = graph.between(graph.inputs, [layer.node]).nodes
    sides: Any = next((node.shape[2:] for node in nodes if node.kind == "conv2d" and node.shape), None)
    return sides or (layer.positions, layer.positions)


def list_layers(graph: Graph) -> dict[str, Layer]:
    """The named layers that can hold concepts, in running order, and last the joint layer of parallel branches."""
    layers = _module_layers(graph)
    if not (ends := _branch_ends(graph, layers.values())):
        return layers
    ends = [replace(end, cells=end.grid(_image_size(graph, end))) for end in ends]
    rows, columns = map(max, zip(*(end.cells or () for end in ends), strict=True))
    tokens = max(end.positions - math.prod(end.cells or ()) for end in ends)
    shape = (tokens + rows * columns, sum(end.channels for end in ends))
    name = "+".join(end.name for end in ends)
    return layers | {name: Layer(name, JOINT, shape, 1, True, cells=(rows, columns), members=tuple(ends))}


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
    layers = [*list_layers(graph).values()]
    if layers and layers[-1].members:
        return layers[-1]
    layers = [layer for layer in layers if not _only_moves(graph.by_name[layer.node])]
    stacked = any(node.kind == "conv2d" and node.shape and node.shape[0] != Batch() for node in graph.nodes)
    if stacked and not any(layer.positions > 1 and layer.node in graph.learned for layer in layers):
        raise RatherthanError(
            "The model runs several views or crops of each image as one batch. "
            "Give the network inside it, or call that once for each view."
        )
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


def default_part_layer(graph: Graph, size: tuple[int, int]) -> Layer | None:
    """The end of the coarsest stage that is still fine enough for parts, if the model has positions at all."""
    reaching = _positions_reach_output(graph)

    def is_finished(layer: Layer) -> bool:
        user = graph.only_user(layer.node)
        return not (user and user.kind in ACTIVATIONS | {"batch_norm"}) and not _only_moves(graph.by_name[layer.node])

    # Of a node's names, the first is the outermost.
    named = reversed({layer.node: layer for layer in reversed(_module_layers(graph).values())}.values())
    layers = [layer for layer in named if math.prod(layer.grid(size)) >= 4 and layer.positions >= 4]
    for wanted in (
        lambda layer: layer.node in graph.learned,
        lambda layer: layer.node in reaching,
        lambda layer: layer.cuts,
        is_finished,
    ):
        layers = [*filter(wanted, layers)] or layers
    if not layers:
        return None
    cells = {math.prod(layer.grid(size)) for layer in layers}
    chosen = min((count for count in cells if count >= _PART_CELLS), default=max(cells))
    stage = [layer for layer in layers if math.prod(layer.grid(size)) == chosen]
    # The end of the last stage detects whole objects.
    is_last = chosen <= math.prod(default_layer(graph).grid(size))
    return stage[round(0.72 * (len(stage) - 1)) if is_last else -1]
