"""How much of each concept each image shows."""

from collections.abc import Sequence
from dataclasses import dataclass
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
# A class is typical if it has this many times the next one's amount.
_TYPICAL = 1.5
# A part is of the ground below this mean of being on the subject, or below the others if it is named as one or not.
_GROUND = {BACKGROUNDS: 0.45, PARTS: 0.08, None: 0.17}


@dataclass(frozen=True)
class Census:
    """`amounts (images, concepts)`. For parts they are shares of the frame. Columns count from the basis's first id."""

    amounts: NDArray[np.float32]
    labels: NDArray[np.integer]

    def amount(self, columns: Sequence[int]) -> NDArray[np.float32]:
        return np.asarray(self.amounts[:, columns].sum(1))

    def showing(self, columns: Sequence[int]) -> NDArray[np.bool_]:
        amount = self.amount(columns)
        most = np.sort(amount)[-max(3, len(amount) // 10) :]
        return np.asarray(amount > _SHOWN * most.mean())

    def ranked(self, columns: Sequence[int]) -> NDArray[np.intp]:
        """The places of the images that show them, from most to least."""
        return np.argsort(-self.amount(columns), kind="stable")[: self.showing(columns).sum()]

    def typical_of(self, columns: Sequence[int]) -> int | None:
        classes, members = np.unique(self.labels, return_inverse=True)
        means = np.bincount(members, self.amount(columns)) / np.bincount(members)
        return int(classes[means.argmax()]) if means.max() > _TYPICAL * np.sort(np.append(means, 0))[-2] else None


_censuses = WeakKeyDictionary[Basis, Census]()


def census_of(basis: Basis) -> Census:
    """In the order of the gallery's table."""
    if basis not in _censuses:
        table = basis.store.table
        amounts = torch.cat([basis.presence(batch).mean((2, 3)) for batch in chunks(table.indices.tolist(), 64)])
        _censuses[basis] = Census(amounts.numpy(), table.labels)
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
