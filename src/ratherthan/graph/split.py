"""A model cut at its concept layer into a trunk and a head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.graph.branches import with_layer
from ratherthan.graph.devices import full_precision, recording
from ratherthan.graph.fast.dense import tuned
from ratherthan.graph.fast.forward import Forward
from ratherthan.graph.folding import fold
from ratherthan.graph.graph import INPUT, Batch, Graph
from ratherthan.graph.layers import Layer, default_layer, embedding_layer, find_layer
from ratherthan.graph.one_label import OneLabel
from ratherthan.graph.operators import ACTIVATIONS, JOINT, MAX_POOLS, MEAN_POOLS, RECTIFIERS


@dataclass(frozen=True)
class State:
    """All that the head needs of N images.

    `activation` is the concept layer, `(N, positions, channels)`. `bypass` holds the values that go round
    the layer, and is empty if it cuts the graph. Straight from a trunk, `features` is the part layer, if it has one.
    """

    activation: Tensor
    bypass: tuple[Tensor, ...] = ()
    features: Tensor | None = None

    def take(self, images: list[int]) -> "State":
        """A copy of those images' state, without the features."""
        count = len(self.activation)
        bypass = (value.unflatten(0, (count, -1))[images].flatten(0, 1) for value in self.bypass)
        return State(self.activation[images], tuple(bypass))

    def each(self) -> list["State"]:
        count = len(self.activation)
        features = [None] * count if self.features is None else self.features.split(1)
        columns = zip(self.activation.split(1), features, *(value.chunk(count) for value in self.bypass), strict=True)
        return [State(activation, tuple(bypass), own) for activation, own, *bypass in columns]

    @staticmethod
    def joined(states: Sequence["State"]) -> "State":
        bypass = tuple(map(torch.cat, zip(*(one.bypass for one in states), strict=True)))
        features = [one.features for one in states if one.features is not None]
        return State(torch.cat([one.activation for one in states]), bypass, torch.cat(features) if features else None)


class Split:
    """`trunk` takes images to the concept layer, and `head` takes that to the logits and the embedding."""

    def __init__(self, graph: Graph, layer: str | None, device: torch.device, *, raw_layer: bool = False):
        """With `raw_layer`, a batch norm after the concept layer is not folded into it."""
        chosen = default_layer(graph) if layer is None else find_layer(graph, layer)
        graph = fold(with_layer(graph, chosen), keep=[chosen.node] if raw_layer else [])
        self.graph = tuned(graph).to(device)
        self.embedding: Layer = embedding_layer(self.graph)
        self.device = device
        self.part_layer: Layer | None = None
        self._cut(chosen if chosen.members else find_layer(self.graph, chosen.name))

    def also_give(self, name: str | None) -> None:
        """Make that the part layer, whose values the trunk gives too."""
        part_layer = None if name is None else find_layer(self.graph, name)
        if part_layer != self.part_layer:
            self.part_layer = part_layer
            vars(self).pop("_trunk", None)

    def at_part_layer(self) -> "Split":
        """The same model, with the same weights in memory, cut at its part layer."""
        assert self.part_layer is not None
        other = object.__new__(Split)
        other.graph, other.embedding, other.device, other.part_layer = self.graph, self.embedding, self.device, None
        other._cut(self.part_layer)
        return other

    def of_label(self, label: OneLabel) -> "Split":
        """The same model, with the same weights in memory, deciding that one label."""
        other = object.__new__(Split)
        other.graph, other.embedding, other.device = label.graph(self.graph, self.device), self.embedding, self.device
        other.part_layer = self.part_layer
        other._cut(self.layer)
        return other

    def _cut(self, layer: Layer) -> None:
        self.layer = layer
        after = self.graph.downstream([self.layer.node]) - {self.layer.node}
        used = [name for node in self.graph.nodes if node.name in after for name in self.graph.sources(node)]
        earlier = [name for name in (*used, self.embedding.node) if name not in after]
        self.frontier = tuple(dict.fromkeys([self.layer.node, *earlier]))
        for name in set(self.frontier) - {INPUT}:
            if not isinstance((self.graph.by_name[name].shape or (0,))[0], Batch):
                raise RatherthanError(
                    f"The model cannot be cut at {layer.name!r}. Choose a layer from `ratherthan layers`."
                )
        self.head = self.graph.between(self.frontier, [*self.graph.outputs, self.embedding.node])

    @property
    def has_bypass(self) -> bool:
        return len(self.frontier) > 1

    @cached_property
    def _trunk(self) -> Forward:
        return Forward(
            self.graph.between([INPUT], [*self.frontier, *([self.part_layer.node] if self.part_layer else [])])
        )

    def trunk(self, inputs: Tensor) -> State:
        """The state of a preprocessed batch `(N, C, H, W)`."""
        with full_precision(self.device):
            activation, *bypass = self._trunk(inputs.to(self.device, torch.float32))
        features = self.part_layer.flat(bypass.pop()) if self.part_layer else None
        return State(self.layer.flat(activation).contiguous(), tuple(bypass), features)

    @torch.no_grad()
    def finish(self, state: State) -> tuple[Tensor, Tensor]:
        """The logits `(N, classes)` and the embeddings `(N, size)`."""
        with full_precision(self.device):
            logits, embedding = self.head(self.layer.native(state.activation.to(self.device)), *state.bypass)
        return logits, self.embedding.flat(embedding).flatten(1)

    @cached_property
    def _to_logits(self) -> Graph:
        return self.graph.between(self.frontier, self.graph.outputs)

    @torch.no_grad()
    def logits(self, state: State) -> Tensor:
        with full_precision(self.device):
            return self._to_logits(self.layer.native(state.activation), *state.bypass)[0]

    def run(self, inputs: Tensor) -> Tensor:
        """The logits of a preprocessed batch, on the CPU."""
        return self.logits(self.trunk(inputs.contiguous(memory_format=torch.channels_last))).cpu()

    def gradient(self, state: State, score: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient of the sum of `score(logits)` by the activation, `(N, positions, channels)`."""
        with recording(self.device):
            activation, *bypass = (value.detach().clone() for value in (state.activation, *state.bypass))
            (logits,) = self._to_logits(self.layer.native(activation.requires_grad_()), *bypass)
            return torch.autograd.grad(score(logits).sum(), activation)[0]

    @cached_property
    def _nonlinearity(self) -> Graph:
        name = self.layer.node
        while (user := self.graph.only_user(name)) and user.kind in ACTIVATIONS | {"batch_norm"}:
            name = user.name
        return self.graph.between([self.layer.node], [name])

    @property
    def is_rectified(self) -> bool:
        """Whether a channel's response is a presence, as after a ReLU, and not a signed direction."""
        return self._rectifies(self._nonlinearity.outputs[0])

    def _rectifies(self, name: str) -> bool:
        node = self.graph.by_name.get(name)
        if node is not None and node.kind in MAX_POOLS | MEAN_POOLS | {JOINT}:
            return all(map(self._rectifies, node.refs))
        return node is not None and node.kind in RECTIFIERS

    @torch.no_grad()
    def response(self, activation: Tensor) -> Tensor:
        """The activation after the nonlinearity that follows the layer, `(N, positions, channels)`."""
        return self.layer.flat(self._nonlinearity(self.layer.native(activation.to(self.device)))[0])
