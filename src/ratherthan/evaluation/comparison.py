"""Both methods on one query: what their swaps do to it, and to its altered copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from torch import Tensor

from ratherthan.concepts.groups import Channels
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.contrast import paper
from ratherthan.contrast.explaining import Settings, explain_pair
from ratherthan.contrast.pairs import Pair, run_queries, stored_queries
from ratherthan.contrast.result import Contrast, Method
from ratherthan.contrast.swaps import Swaps
from ratherthan.evaluation.measures import Altered, Explained
from ratherthan.evaluation.population import Population
from ratherthan.evaluation.trials import Trial

METHODS: tuple[Method, ...] = ("paper", "verified")
RANDOM_ORDERS = 3


@dataclass(frozen=True)
class Swapped:
    """Concepts swapped one after another. `margins` starts with the margin before the first."""

    margins: tuple[float, ...]
    channels: float
    flips: float


@dataclass(frozen=True)
class MethodResult:
    """One method on one query.

    `random` is the mean over random orders of all concepts, cut to the explanation's length. Concepts differ in
    size, so `random_channels` swaps as many random channels, in one step. `gap` is the query's margin minus the
    near miss's. `copies` are by condition.
    """

    explained: Explained
    ordered: Swapped
    random: Swapped
    random_channels: Swapped
    gap: float
    copies: Mapping[str, Altered]

    def covered(self, margin: float) -> float:
        """The share of the gap that a swap closes if it leaves that margin: its completeness."""
        return (self.ordered.margins[0] - margin) / self.gap if self.gap else 0.0


@dataclass(frozen=True)
class Comparison:
    """`ranges` holds the swap of each whole range of the paper's explanation."""

    image: int
    outcomes: Mapping[Method, MethodResult]
    ranges: Mapping[str, Swapped]


def compare(
    store: OpenGallery,
    population: Population,
    trial: Trial,
    conditions: Sequence[str],
    *,
    explained_anew: int,
    views: int,
    random: np.random.Generator,
) -> Comparison:
    """`conditions` names the trial's copies. The verified search is repeated on the first `explained_anew`."""
    classes = store.manifest.classes
    (donor,) = stored_queries(store, [trial.near_miss])
    (query,) = run_queries(store, store.table.pixels([trial.index]), [None], views)
    pair = Pair(replace(query, relevance=trial.relevance), population.fact, population.foil, None, donor)
    contrasts = {method: explain_pair(store, pair, Settings(method)) for method in METHODS}
    swaps = pair.swaps(store)
    gap = float(_margins(pair, query.logits[0]) - _margins(pair, donor.logits[0]))

    predictions = trial.copies.logits.argmax(1).tolist()
    on_copies = Swaps(store.split, trial.copies.state, trial.copies.logits, swaps.donor)
    after = on_copies.logits([contrasts[method].channels for method in METHODS], range(len(conditions))).argmax(2)

    def concepts_of_copy(method: Method, place: int) -> frozenset[int] | None:
        if method == "paper":
            found = paper.contrast_ranges(trial.copies.relevance[place], trial.near_miss_relevance)[paper.RANGES[0]]
            return frozenset(found.contains + found.lacks)
        if place >= explained_anew or predictions[place] != pair.fact:
            return None
        (copy,) = run_queries(store, [trial.copies.inputs[place]], [None], views)
        return Explained.of(explain_pair(store, replace(pair, query=copy), Settings(method))).concepts

    outcomes = {}
    for method, swapped in zip(METHODS, after.tolist(), strict=True):
        contrast, explained = contrasts[method], Explained.of(contrasts[method])
        copies = {
            name: Altered(explained, classes[predictions[at]], classes[swapped[at]], concepts_of_copy(method, at))
            for at, name in enumerate(conditions)
        }
        concepts, channels = store.channels(Settings(method).kind), store.channels("channels")
        by_concept = _at_random(pair, swaps, concepts, range(len(contrast.reasons) + 1), random)
        by_channel = (
            by_concept if method == "paper" else _at_random(pair, swaps, channels, (0, explained.channels), random)
        )
        outcomes[method] = MethodResult(explained, _in_order(contrast), by_concept, by_channel, gap, copies)
    return Comparison(trial.index, outcomes, _whole_ranges(pair, swaps, contrasts["paper"]))


def _margins(pair: Pair, logits: Tensor) -> Tensor:
    return logits[..., pair.fact] - logits[..., pair.foil]


def _in_order(contrast: Contrast) -> Swapped:
    steps = (reason.margin_after for reason in contrast.reasons if reason.margin_after is not None)
    return Swapped((contrast.margin, *steps), len(contrast.channels), float(contrast.status == "verified"))


def _at_random(
    pair: Pair, swaps: Swaps, concepts: Sequence[Channels], counts: Sequence[int], random: np.random.Generator
) -> Swapped:
    """Each step swaps the first so many concepts of a random order."""
    orders = [random.permutation(len(concepts)).tolist() for _ in range(RANDOM_ORDERS)]
    prefixes = [[[c for id in order[:count] for c in concepts[id]] for count in counts] for order in orders]
    logits = swaps.logits([channels for steps in prefixes for channels in steps]).view(RANDOM_ORDERS, len(counts), -1)
    return Swapped(
        tuple(_margins(pair, logits).double().mean(0).tolist()),
        fmean(len(steps[-1]) for steps in prefixes),
        fmean((logits[:, -1].argmax(1) == pair.foil).tolist()),
    )


def _whole_ranges(pair: Pair, swaps: Swaps, contrast: Contrast) -> dict[str, Swapped]:
    ranges = contrast.ranges or {}
    logits = swaps.logits([found.contains + found.lacks for found in ranges.values()])[:, 0]
    return {
        name: Swapped((contrast.margin, float(_margins(pair, row))), len(found), float(row.argmax() == pair.foil))
        for (name, found), row in zip(ranges.items(), logits, strict=True)
    }
