"""The one interface to a kind of concept. Outside it, a concept is an id."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.models.decision import Decision
from ratherthan.store.gallery import Store
from ratherthan.store.pairs import Pair
from ratherthan.store.queries import Query
from ratherthan.store.table import Indices

Kind = Literal["groups", "channels"]
Channels = tuple[int, ...]


class Intervention(ABC):
    """Changes one query's concepts towards the foil, and asks the model again."""

    @abstractmethod
    def logits(self, lists: Sequence[Collection[int]], views: Sequence[int] = (0,)) -> Tensor:
        """`(lists, views, classes)`, with each list of concepts changed. View 0 is the query itself."""


class Basis(ABC):
    """A gallery's concepts of one kind, whose ids run from 0."""

    def __init__(self, store: Store, kind: Kind) -> None:
        self.store, self.kind = store, kind

    @abstractmethod
    def __len__(self) -> int: ...

    def ids(self, wanted: Iterable[int] | None = None) -> list[int]:
        """Those ids if they exist, or all."""
        ids = list(range(len(self)) if wanted is None else wanted)
        for id in ids:
            if id not in range(len(self)):
                noun = "channel" if self.kind == "channels" else "concept"
                raise RatherthanError(f"There is no {noun} {id!r}. Give a number from 0 to {len(self) - 1}.")
        return [*map(int, ids)]

    @abstractmethod
    def key(self, id: int) -> Channels:
        """What the concept's name is stored under. It is never that of another concept, even after a refit."""

    @abstractmethod
    def channels(self, id: int) -> Channels:
        """The concept layer's channels that carry it."""

    @abstractmethod
    def presence(self, indices: Indices, ids: Iterable[int] | None = None) -> Tensor:
        """How much of each concept each place of those gallery images shows: `(images, concepts, rows, columns)`."""

    @abstractmethod
    def relevance(self, indices: Indices, *, positive: bool = False) -> Tensor:
        """`(images, concepts)`, for each gallery image's own prediction. `positive` leaves out what speaks against."""

    @abstractmethod
    def evidence(self, query: Query, decision: Decision) -> Tensor:
        """Each concept's relevance for the query's margin, `(concepts,)`."""

    @abstractmethod
    def heatmaps(self, image: Query, ids: Sequence[int], target: int, rather_than: int | None) -> Tensor:
        """`(concepts, H, W)`: the relevance for that class, or for its margin, that passes through each concept."""

    @abstractmethod
    def intervention(self, pair: Pair) -> Intervention: ...
