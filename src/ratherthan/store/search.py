"""The near miss: the correctly classified image of a class whose embedding is closest by cosine."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ratherthan.images.batches import chunks
from ratherthan.store import columns
from ratherthan.store.table import Table

# A class whose embeddings hold no more values than this is kept in memory and searched exactly.
EXACT_VALUES = 2**26
_SHORTLIST = 96


class NearMissSearch:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._directions = lru_cache(maxsize=2)(self._read_directions)

    def _read_directions(self, label: int, size: int) -> Tensor:
        candidates = self.table.correct(label).tolist()
        directions = torch.empty(len(candidates), size)
        for part, indices in zip(directions.split(64), chunks(candidates, 64), strict=True):
            functional.normalize(self.table.embeddings(indices), out=part)
        return directions

    def _shortlist(self, embedding: Tensor, label: int, count: int) -> NDArray[np.int64]:
        nearest = {"column": "sketch", "q": columns.sketch(embedding[None])[0].numpy(), "k": count}
        found = self.table.dataset.to_table(
            columns=["index", "_distance"],
            nearest=nearest,
            filter=f"label = {label} AND prediction = {label}",
            prefilter=True,
        )
        return np.sort(found["index"].to_numpy())

    def closest(
        self, embedding: Tensor, label: int, *, count: int = 1, excluding: Collection[int] = ()
    ) -> list[tuple[int, float]]:
        """Up to `count` pairs of index and cosine similarity, closest first; the lower index wins a tie."""
        candidates, direction = self.table.correct(label), functional.normalize(embedding.cpu(), dim=0)
        if not len(candidates):
            return []
        if len(candidates) * len(direction) <= EXACT_VALUES:
            directions = self._directions(label, len(direction))
        else:
            candidates = self._shortlist(direction, label, _SHORTLIST + count + len(excluding))
            directions = functional.normalize(self.table.embeddings(candidates))
        similarities = directions @ direction
        order = similarities.argsort(descending=True, stable=True)[: count + len(excluding)].tolist()
        ranked = [(int(candidates[place]), min(1.0, float(similarities[place]))) for place in order]
        return [pair for pair in ranked if pair[0] not in excluding][:count]
