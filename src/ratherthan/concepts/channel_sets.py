"""Concepts as sets of the concept layer's channels: the fitted groups, or each channel alone."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ratherthan.concepts.basis import Basis, Channels, Kind
from ratherthan.concepts.groups import Groups
from ratherthan.concepts.swaps import Swaps
from ratherthan.models.decision import Decision
from ratherthan.store.gallery import Store
from ratherthan.store.pairs import Pair
from ratherthan.store.queries import Query
from ratherthan.store.table import Indices


class ChannelSets(Basis):
    """`groups.channels` holds each concept's channels."""

    def __init__(self, store: Store, kind: Kind, groups: Groups) -> None:
        super().__init__(store, kind)
        self.groups = groups

    def __len__(self) -> int:
        return len(self.groups.channels)

    def key(self, id: int) -> Channels:
        return self.channels(id)

    def channels(self, id: int) -> Channels:
        return self.groups.channels[id]

    def presence_in(self, activations: Tensor, ids: Iterable[int] | None = None) -> Tensor:
        """As `presence`, in any images' activations."""
        rows, columns = self.store.split.layer.grid(self.store.preprocessing.size)
        response = self.store.split.response(activations)[:, -rows * columns :]
        maps = torch.stack([self.groups.presence(response, self.channels(id)) for id in self.ids(ids)], 1)
        return maps.reshape(len(maps), -1, rows, columns).cpu()

    def presence(self, indices: Indices, ids: Iterable[int] | None = None) -> Tensor:
        return self.presence_in(self.store.table.activations(indices), ids)

    def amounts_in(self, image: Query, ids: Sequence[int]) -> Tensor:
        return self.presence_in(image.state.activation[:1], ids)[0].mean((1, 2))

    def relevance(self, indices: Indices, *, positive: bool = False) -> Tensor:
        by_channel = self.store.table.relevance(indices)
        return self.groups.pooled(by_channel.clamp(min=0) if positive else by_channel)

    def pooled(self, indices: Indices, relevance: Tensor) -> Tensor:
        return self.groups.pooled(relevance.sum(1).cpu())

    def evidence(self, query: Query, decision: Decision) -> Tensor:
        reading = self.store.attribution.read(query.state.take([0]), decision.fact, decision.foil)
        return self.groups.pooled(reading.relevance[0].sum(0).cpu())

    def heatmaps(self, image: Query, ids: Sequence[int], target: int, rather_than: int | None) -> Tensor:
        (inputs,) = self.store.preprocessing.inputs([image.pixels])
        return self.store.attribution.heatmaps(inputs, [*map(self.channels, ids)], target, rather_than)

    def intervention(self, pair: Pair) -> Swaps:
        donor = pair.needed_donor(self.store).state.activation[0]
        return Swaps(self.store.split, self.groups, pair.query.state, pair.query.logits, donor)
