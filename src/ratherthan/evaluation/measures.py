"""The four measures of a method: flips, length, holds and overlap. Each is None if there is nothing to measure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median
from typing import Self

from ratherthan.contrast.result import Contrast


@dataclass(frozen=True)
class Explained:
    """The explanation of a clean image: its concepts' ids, and how many channels they cover."""

    fact: str
    foil: str
    concepts: frozenset[int]
    channels: int
    prediction_after_swap: str | None

    @classmethod
    def of(cls, contrast: Contrast) -> Self:
        ids = frozenset(reason.concept.id for reason in contrast.reasons)
        return cls(contrast.fact, contrast.foil, ids, len(contrast.channels), contrast.prediction_after_swap)


@dataclass(frozen=True)
class Altered:
    """An altered copy of the image that `clean` explains.

    `prediction_after_swap` is the model's, once the *clean* explanation is swapped in the copy. `concepts` are
    those chosen for the copy itself with the same near miss, or None if it was not explained.
    """

    clean: Explained
    prediction: str
    prediction_after_swap: str
    concepts: frozenset[int] | None = None

    @property
    def keeps_fact(self) -> bool:
        return self.prediction == self.clean.fact


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def jaccard(one: Collection[int], other: Collection[int]) -> float:
    """Two empty explanations agree."""
    either = {*one, *other}
    return len(set(one).intersection(other)) / len(either) if either else 1.0


def flips(explanations: Iterable[Explained]) -> float | None:
    """The share of explanations whose swap makes the foil the top class."""
    return _mean(one.prediction_after_swap == one.foil for one in explanations)


def length(explanations: Sequence[Explained]) -> tuple[float, float] | None:
    """The median number of concepts, and of the channels that they cover."""
    if not explanations:
        return None
    return median(len(one.concepts) for one in explanations), median(one.channels for one in explanations)


def holds(copies: Iterable[Altered]) -> float | None:
    """The share of clean explanations whose swap flips the copy too, among copies still classified as the fact."""
    return _mean(copy.prediction_after_swap == copy.clean.foil for copy in copies if copy.keeps_fact)


def overlap(copies: Iterable[Altered]) -> float | None:
    """The mean Jaccard index of the clean image's and the copy's concepts, among the same copies.

    Two empty explanations have nothing in common and nothing apart, so they are left out.
    """
    return _mean(
        jaccard(copy.clean.concepts, copy.concepts)
        for copy in copies
        if copy.keeps_fact and copy.concepts is not None and (copy.concepts or copy.clean.concepts)
    )


def overlap_floor(explanations: Iterable[Explained]) -> float | None:
    """The mean Jaccard index of different clean images with the same fact and foil."""
    questions = defaultdict(list)
    for one in explanations:
        questions[one.fact, one.foil].append(one.concepts)
    return _mean(jaccard(*two) for answers in questions.values() for two in combinations(answers, 2) if any(two))
