"""The near miss: the correctly classified image of a class whose embedding is closest by cosine."""

from collections.abc import Collection
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ratherthan.data.batches import chunks
from ratherthan.store import columns
from ratherthan.store.table import Table

# A class is searched exactly while its embeddings fit in this much memory. A larger one is narrowed down by
# its sketches, which are held in memory as far as they fit, and beyond that read for each search.
CACHED_BYTES = 2**28
# Small embeddings are cheap to compare exactly, so more of them are.
_SHORTLIST, _SHORTLIST_VALUES = (128, 512), 2**21
_SKETCHES_AT_ONCE = 8192


def _read_directions(table: Table, label: int, size: int) -> Tensor:
    candidates = table.correct(label).tolist()
    directions = torch.empty(len(candidates), size)
    for part, indices in zip(directions.split(64), chunks(candidates, 64), strict=True):
        functional.normalize(table.embeddings(indices), out=part)
    return directions


def _read_sketches(table: Table, label: int, start: int) -> tuple[Tensor, Tensor]:
    """A block of the class's sketches in float16, and their squared lengths."""
    sketches = table.sketches(table.correct(label)[start : start + _SKETCHES_AT_ONCE])
    return sketches.half(), torch.linalg.vector_norm(sketches, dim=1).square()


class NearMissSearch:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._directions = lru_cache(maxsize=2)(partial(_read_directions, table))
        blocks = CACHED_BYTES // (2 * columns.SKETCH_SIZE * _SKETCHES_AT_ONCE)
        self._sketches = lru_cache(maxsize=2 * blocks)(partial(_read_sketches, table))

    def _shortlist(self, direction: Tensor, label: int, candidates: NDArray[np.int64], count: int) -> NDArray[np.int64]:
        (query,) = columns.sketch(direction[None]).half()
        blocks = (self._sketches(label, start) for start in range(0, len(candidates), _SKETCHES_AT_ONCE))
        # A sketch keeps the distance of close images far better than their product.
        distances = torch.cat([squares - 2 * (sketches @ query) for sketches, squares in blocks])
        closest = distances.topk(min(count, len(candidates)), largest=False).indices
        return np.take(candidates, sorted(closest.tolist()))

    def closest(
        self, embedding: Tensor, label: int, *, count: int = 1, excluding: Collection[int] = ()
    ) -> list[tuple[int, float]]:
        """Up to `count` pairs of index and cosine similarity, closest first; the lower index wins a tie."""
        candidates, direction = self.table.correct(label), functional.normalize(embedding.cpu(), dim=0)
        if not len(candidates):
            return []
        if len(candidates) * direction.nbytes <= CACHED_BYTES:
            directions = self._directions(label, len(direction))
        else:
            most = int(np.clip(_SHORTLIST_VALUES // len(direction), *_SHORTLIST))
            candidates = self._shortlist(direction, label, candidates, most + count + len(excluding))
            directions = functional.normalize(self.table.embeddings(candidates))
        similarities = directions @ direction
        order = similarities.argsort(descending=True, stable=True)[: count + len(excluding)].tolist()
        ranked = [(int(candidates[place]), min(1.0, float(similarities[place]))) for place in order]
        return [pair for pair in ranked if pair[0] not in excluding][:count]
