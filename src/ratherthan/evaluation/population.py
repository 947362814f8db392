"""Which two classes a study contrasts, and which images are its queries."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ratherthan.errors import RatherthanError
from ratherthan.store.confusion import confused_pairs
from ratherthan.store.gallery import Store


@dataclass(frozen=True)
class Population:
    """`queries` are the indices of all, or of a sample, of the fact's `available` correct images."""

    fact: int
    foil: int
    queries: tuple[int, ...]
    available: int


def choose_population(store: Store, fact: int | None, foil: int | None, most: int | None, seed: int) -> Population:
    fact, foil = _choose_pair(store, fact, foil)
    correct = store.table.correct(fact)
    sample = np.random.default_rng(seed).permutation(correct)[:most]
    return Population(fact, foil, tuple(sorted(sample.tolist())), len(correct))


def _choose_pair(store: Store, fact: int | None, foil: int | None) -> tuple[int, int]:
    table, classes = store.table, store.manifest.classes
    usable: list[int] = np.unique(table.labels[table.labels == table.predictions]).tolist()
    if fact is not None and fact == foil:
        raise RatherthanError(f"--fact and --foil are both {classes[fact]!r}. Give two different classes.")
    if len(usable) < 2:
        raise RatherthanError(
            "The study needs correctly classified images of two classes, and the gallery has them of "
            f"{f'only {classes[usable[0]]!r}' if usable else 'none'}. Index more images, or use a better model."
        )
    for option, number in (("--fact", fact), ("--foil", foil)):
        if number is not None and number not in usable:
            raise RatherthanError(
                f"The gallery has no correctly classified image of {classes[number]!r}. "
                f"Index some, or choose another {option}."
            )
    pairs = [(one, other) for one, other in permutations(usable, 2) if fact in (None, one) and foil in (None, other)]
    if len(usable) == 2 or len(pairs) == 1:
        return pairs[0]
    allowed = set(pairs)
    return next(pair for two in confused_pairs(table) for pair in sorted([two, two[::-1]]) if pair in allowed)
