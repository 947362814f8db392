"""How much of each concept each image shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.names import Concept
from ratherthan.concepts.naming.vocabulary import BACKGROUNDS, PARTS
from ratherthan.concepts.parts.scene import Layout
from ratherthan.data.batches import chunks

# An image shows a concept from this share of what the images with most of it have.
_SHOWN = 0.2
# A class is typical if it has this many times the next one's amount, and beyond doubt from that many.
_TYPICAL, _EXCLUSIVE = 1.5, 3.0
# A correlation counts from so many standard errors.
_SWAYS = 1.7
# A part is of the ground below this mean of being on the subject, or below the others if it is named as one or not.
_GROUND = {BACKGROUNDS: 0.45, PARTS: 0.08, None: 0.17}


@dataclass(frozen=True)
class Census:
    """`amounts (images, concepts)`. For parts they are shares of the frame. Columns count from the basis's first id.

    `logits (images, classes)` are the model's, for the classes among the labels in rising order, if they are known.
    """

    amounts: NDArray[np.float32]
    labels: NDArray[np.integer]
    logits: NDArray[np.float32] | None = None

    def amount(self, columns: Sequence[int]) -> NDArray[np.float32]:
        return np.asarray(self.amounts[:, columns].sum(1))

    def showing(self, columns: Sequence[int]) -> NDArray[np.bool_]:
        amount = self.amount(columns)
        most = np.sort(amount)[-max(3, len(amount) // 10) :]
        return np.asarray(amount > _SHOWN * most.mean())

    def ranked(self, columns: Sequence[int]) -> NDArray[np.intp]:
        """The places of the images that show them, from most to least."""
        return np.argsort(-self.amount(columns), kind="stable")[: self.showing(columns).sum()]

    def typical_of(self, columns: Sequence[int], times: float = _TYPICAL) -> int | None:
        classes, members = np.unique(self.labels, return_inverse=True)
        means = np.bincount(members, self.amount(columns)) / np.bincount(members)
        return int(classes[means.argmax()]) if means.max() > times * np.sort(np.append(means, 0))[-2] else None

    def _beyond_label(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """Each column of `(images, columns)` less its class's mean, at unit length."""
        _, members = np.unique(self.labels, return_inverse=True)
        sums = np.zeros((members.max() + 1, values.shape[1]))
        np.add.at(sums, members, values)
        rest = values - (sums / np.bincount(members)[:, None])[members]
        return np.asarray(rest / np.maximum(np.linalg.norm(rest, axis=0), 1e-12))

    @cached_property
    def _swings(self) -> NDArray[np.float64] | None:
        return None if self.logits is None else self._beyond_label(self.logits - self.logits.mean(1, keepdims=True))

    def side(self, columns: Sequence[int]) -> int | None:
        """The class that they are typical of. In a fair test set, it is the one whose logit rises with them."""
        if self._swings is not None:
            scores = self._beyond_label(self.amount(columns)[:, None])[:, 0] @ self._swings * len(self.labels) ** 0.5
            if scores.max() > _SWAYS and self.typical_of(columns, _EXCLUSIVE) is None:
                return int(np.unique(self.labels)[scores.argmax()])
        return self.typical_of(columns)


_censuses = WeakKeyDictionary[Basis, Census]()


def census_of(basis: Basis) -> Census:
    """In the order of the gallery's table."""
    if basis not in _censuses:
        table = basis.store.table
        amounts = torch.cat([basis.presence(batch).mean((2, 3)) for batch in chunks(table.indices.tolist(), 64)])
        held = np.unique(table.labels)
        logits = torch.cat([table.logits(batch)[:, held] for batch in chunks(table.indices.tolist(), 1024)])
        _censuses[basis] = Census(amounts.numpy(), table.labels, logits.numpy())
    return _censuses[basis]


def ground_parts(layouts: Sequence[Layout], parts: Sequence[Concept | None]) -> NDArray[np.bool_]:
    """Which parts are what the subject stands before, from a sample's layouts and the parts' nouns."""
    cells, subject = (
        np.ravel([one.parts for one in layouts]),
        np.ravel([one.subject + one.is_one_surface for one in layouts]),
    )
    means = (np.bincount(cells, subject, len(parts)) + 1) / (np.bincount(cells, minlength=len(parts)) + 1)
    nouns = (part.description.noun if part and part.description else None for part in parts)
    return np.asarray(means < [_GROUND.get(noun.kind if noun else None, _GROUND[None]) for noun in nouns])
