"""A query, the class that it is contrasted with, and its near miss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from ratherthan.contrast.result import NearMiss
from ratherthan.contrast.swaps import Swaps
from ratherthan.contrast.views import with_views
from ratherthan.errors import RatherthanError
from ratherthan.graph.split import State
from ratherthan.store.gallery import Store
from ratherthan.store.records import pixel_digest


class NotFinite(RatherthanError):
    """The model's output is NaN or infinite for an image of a batch."""


@dataclass(frozen=True, eq=False)
class Query:
    """An image that has been through the model. `state` and `logits` hold the image, then its views.

    `copies` are the gallery's images with the same pixels. `relevance` is `(channels,)`, for the predicted
    class, where the gallery has it already.
    """

    name: str | None
    pixels: Tensor
    state: State
    logits: Tensor
    embedding: Tensor
    copies: tuple[int, ...] = ()
    relevance: Tensor | None = None

    @property
    def prediction(self) -> int:
        return int(self.logits[0].argmax())


@dataclass(frozen=True, eq=False)
class Pair:
    """`donor` is the near miss itself. Both are None if the gallery has no correct image of the foil."""

    query: Query
    fact: int
    foil: int
    near_miss: NearMiss | None
    donor: Query | None

    def swaps(self, store: Store) -> Swaps:
        if self.donor is None:
            raise RatherthanError(
                f"The gallery has no correctly classified image of {store.manifest.classes[self.foil]!r} to serve as "
                "the near miss. Index some, give one with --near-miss, or choose another --rather-than."
            )
        return Swaps(store.split, self.query.state, self.query.logits, self.donor.state.activation[0])


def run_queries(store: Store, pixels: Sequence[Tensor], names: Sequence[str | None], views: int = 0) -> list[Query]:
    """One forward pass for each image and view."""
    state = store.split.trunk(with_views(store.preprocessing.inputs(pixels, store.device), views))
    logits, embeddings = (value.cpu() for value in store.split.finish(state))
    if not logits.isfinite().all():
        raise NotFinite("The model gives NaN or infinity on this image. Check its preprocessing.")
    queries = []
    for place, (image, name) in enumerate(zip(pixels, names, strict=True)):
        rows = list(range(place * (1 + views), (place + 1) * (1 + views)))
        copies = tuple(store.table.copies_of(pixel_digest(image)))
        queries.append(Query(name, image, state.take(rows), logits[rows], embeddings[rows[0]].clone(), copies))
    return queries


def stored_queries(store: Store, indices: Sequence[int]) -> list[Query]:
    """Gallery images from what is stored, without a forward pass and so without views."""
    table, state = store.table, store.state(indices)
    stored = zip(
        table.paths(indices),
        table.pixels(indices),
        table.logits(indices),
        table.embeddings(indices),
        table.relevance(indices),
        strict=True,
    )
    return [
        Query(path, pixels, state.take([place]), logits[None], embedding, (int(indices[place]),), relevance)
        for place, (path, pixels, logits, embedding, relevance) in enumerate(stored)
    ]


def default_foil(store: Store, query: Query) -> int:
    """The true label of a misclassified gallery image, else the best other class that the gallery holds."""
    table, fact = store.table, query.prediction
    labels = table.labels[table.places(query.copies)].tolist()
    others = [label for label in labels if label != fact] or np.unique(table.labels[table.labels != fact]).tolist()
    others = others or [label for label in range(query.logits.shape[1]) if label != fact]
    return int(others[int(query.logits[0, others].argmax())])


def make_pair(store: Store, query: Query, foil: int | None = None, donor: Query | None = None) -> Pair:
    """Pair the query with `donor`, or else with the closest correctly classified image of the foil."""
    classes, fact = store.manifest.classes, query.prediction
    if foil == fact:
        raise RatherthanError(
            f"The model classifies {query.name or 'this image'} as {classes[fact]!r} already. "
            "Give --rather-than another class, or leave it out."
        )
    if donor is None:
        foil = default_foil(store, query) if foil is None else foil
        closest = store.search.closest(query.embedding, foil, excluding=query.copies)
        if not closest:
            return Pair(query, fact, foil, None, None)
        (donor,) = stored_queries(store, [closest[0][0]])
    elif donor.prediction == fact or foil not in (None, donor.prediction):
        wanted = "another class" if foil is None else repr(classes[foil])
        raise RatherthanError(
            f"The model classifies the chosen near miss as {classes[donor.prediction]!r}. "
            f"Give --near-miss an image that it classifies as {wanted}."
        )
    similarity = min(1.0, float(functional.cosine_similarity(query.embedding, donor.embedding, dim=0)))
    near_miss = NearMiss(donor.copies[0] if donor.copies else None, donor.name, similarity)
    return Pair(query, fact, donor.prediction if foil is None else foil, near_miss, donor)
