"""A query, the class that it is contrasted with, and its near miss."""

from dataclasses import dataclass

import numpy as np
from torch.nn import functional

from ratherthan.errors import RatherthanError
from ratherthan.models.decision import Decision, TopClass
from ratherthan.store.gallery import Store
from ratherthan.store.queries import Query, stored_queries


@dataclass(frozen=True)
class NearMiss:
    """`index` is None for an image from outside the gallery."""

    index: int | None
    path: str | None
    similarity: float


@dataclass(frozen=True, eq=False)
class Pair:
    """`donor` is the near miss itself. Both are None if the gallery has no correct image of the foil.

    A near miss that `is_given` by the user is the only image that parts are pasted from.
    """

    query: Query
    decision: Decision
    near_miss: NearMiss | None
    donor: Query | None
    is_given: bool = False

    @property
    def fact(self) -> int:
        return self.decision.fact

    @property
    def foil(self) -> int:
        return self.decision.foil

    def needed_donor(self, store: Store) -> Query:
        if self.donor is None:
            raise RatherthanError(
                f"The gallery has no correctly classified image of {store.manifest.classes[self.foil]!r} to serve as "
                "the near miss. Index some, give one with --near-miss, or choose another --rather-than."
            )
        return self.donor


def default_foil(store: Store, query: Query) -> int:
    """The true label of a misclassified gallery image, else the best other class that the gallery holds."""
    table, fact = store.table, query.prediction
    labels = table.labels[table.places(query.copies)].tolist()
    others = [label for label in labels if label != fact] or np.unique(table.labels[table.labels != fact]).tolist()
    others = others or [label for label in range(query.logits.shape[1]) if label != fact]
    return int(others[int(query.logits[0, others].argmax())])


def make_pair(store: Store, query: Query, foil: int | None = None, donor: Query | None = None) -> Pair:
    """Pair the query with `donor`, or else with the closest correctly classified image of the foil."""
    classes, fact, is_given = store.manifest.classes, query.prediction, donor is not None
    if foil == fact:
        raise RatherthanError(
            f"The model classifies {query.name or 'this image'} as {classes[fact]!r} already. "
            "Give --rather-than another class, or leave it out."
        )
    if donor is None:
        foil = default_foil(store, query) if foil is None else foil
        closest = store.search.closest(query.embedding, foil, excluding=query.copies)
        if not closest:
            return Pair(query, TopClass(fact, foil), None, None)
        (donor,) = stored_queries(store, [closest[0][0]])
    elif donor.prediction == fact or foil not in (None, donor.prediction):
        wanted = "another class" if foil is None else repr(classes[foil])
        raise RatherthanError(
            f"The model classifies the chosen near miss as {classes[donor.prediction]!r}. "
            f"Give --near-miss an image that it classifies as {wanted}."
        )
    similarity = min(1.0, float(functional.cosine_similarity(query.embedding, donor.embedding, dim=0)))
    near_miss = NearMiss(donor.copies[0] if donor.copies else None, donor.name, similarity)
    return Pair(query, TopClass(fact, donor.prediction if foil is None else foil), near_miss, donor, is_given)
