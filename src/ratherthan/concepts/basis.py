"""The one interface to a kind of concept. Outside it, a concept is an id."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.models.decision import Decision
from ratherthan.store.gallery import Store
from ratherthan.store.pairs import Pair
from ratherthan.store.queries import Query
from ratherthan.store.table import Indices

Kind = Literal["parts", "groups", "channels"]
Channels = tuple[int, ...]
# What a name is stored under.
Key = Channels | str


def checked_ids(wanted: Iterable[int] | None, known: range, noun: str) -> list[int]:
    ids = list(known if wanted is None else wanted)
    for id in ids:
        if id not in known:
            raise RatherthanError(f"There is no {noun} {id!r}. Give a number from {known[0]} to {known[-1]}.")
    return [*map(int, ids)]


class Intervention(ABC):
    """Changes one query's concepts towards the foil, and asks the model again."""

    @abstractmethod
    def logits(self, lists: Sequence[Collection[int]], views: Sequence[int] = (0,)) -> Tensor:
        """`(lists, views, classes)`, with each list of concepts changed. View 0 is the query itself."""


class Basis(ABC):
    """A gallery's concepts of one kind, whose ids run from `first`."""

    def __init__(self, store: Store, kind: Kind, first: int = 0) -> None:
        self.store, self.kind, self.first = store, kind, first

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def all_ids(self) -> range:
        return range(self.first, self.first + len(self))

    def ids(self, wanted: Iterable[int] | None = None) -> list[int]:
        """Those ids if they exist, or all."""
        return checked_ids(wanted, self.all_ids, "concept" if self.kind == "groups" else self.kind.removesuffix("s"))

    @abstractmethod
    def key(self, id: int) -> Key:
        """What the concept's name is stored under. It is never that of another concept, even after a refit."""

    @abstractmethod
    def channels(self, id: int) -> Channels:
        """The concept layer's channels that carry it."""

    @abstractmethod
    def presence(self, indices: Indices, ids: Iterable[int] | None = None) -> Tensor:
        """How much of each concept each place of those gallery images shows: `(images, concepts, rows, columns)`."""

    @abstractmethod
    def amounts_in(self, image: Query, ids: Sequence[int]) -> Tensor:
        """How much of each concept any one image shows."""

    @abstractmethod
    def relevance(self, indices: Indices, *, positive: bool = False) -> Tensor:
        """`(images, concepts)`, for each gallery image's own prediction. `positive` leaves out what speaks against."""

    def prominence(self, indices: Indices) -> Tensor:
        """`(images, concepts)`: how good an example of each concept each gallery image is."""
        return self.relevance(indices)

    def mask(self, index: int, id: int) -> NDArray[np.bool_] | None:
        """The concept's pixels in a gallery image, for a kind that has them and an image that shows it."""
        return None

    @abstractmethod
    def pooled(self, indices: Indices, relevance: Tensor) -> Tensor:
        """From those gallery images' relevance `(images, positions, channels)` to each concept's."""

    @abstractmethod
    def evidence(self, query: Query, decision: Decision) -> Tensor:
        """Each concept's relevance for the query's margin, `(concepts,)`."""

    @abstractmethod
    def heatmaps(self, image: Query, ids: Sequence[int], target: int, rather_than: int | None) -> Tensor:
        """`(concepts, H, W)`: the relevance for that class, or for its margin, that passes through each concept."""

    @abstractmethod
    def intervention(self, pair: Pair) -> Intervention: ...
