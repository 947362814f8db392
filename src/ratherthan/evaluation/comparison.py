"""Both methods on one query: what their swaps do to it, and to its altered copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.swaps import Swaps
from ratherthan.contrast import paper
from ratherthan.contrast.explaining import Settings, explain_pair
from ratherthan.contrast.result import Contrast, Method
from ratherthan.evaluation.measures import Altered, Explained
from ratherthan.evaluation.population import Population
from ratherthan.evaluation.trials import Trial
from ratherthan.models.decision import Decision, TopClass
from ratherthan.store.pairs import Pair
from ratherthan.store.queries import ReadImage, run_queries, stored_image, stored_queries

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
    (query,) = run_queries(store, [stored_image(store, trial.index)], views)
    decision = TopClass(population.fact, population.foil)
    pair = Pair(replace(query, relevance=trial.relevance), decision, None, donor)
    contrasts = {method: explain_pair(store, pair, Settings(method, concepts="groups")).contrast for method in METHODS}
    gap = float(decision.margin(query.logits[0]) - decision.margin(donor.logits[0]))
    predictions = decision.outcome(trial.copies.logits).tolist()
    # The copies take the place of a query's views.
    on_copies = replace(pair, query=replace(query, state=trial.copies.state, logits=trial.copies.logits))
    channels = store.channel_sets("channels").intervention(pair)

    def concepts_of_copy(method: Method, place: int) -> frozenset[int] | None:
        if method == "paper":
            found = paper.contrast_ranges(trial.copies.relevance[place], trial.near_miss_relevance)[paper.RANGES[0]]
            return frozenset(found.contains + found.lacks)
        if place >= explained_anew or predictions[place] != pair.fact:
            return None
        (copy,) = run_queries(store, [ReadImage(trial.copies.inputs[place])], views)
        return Explained.of(
            explain_pair(store, replace(pair, query=copy), Settings(method, concepts="groups")).contrast
        ).concepts

    outcomes = {}
    for method, contrast in contrasts.items():
        basis, explained = store.channel_sets(Settings(method, concepts="groups").kind(store)), Explained.of(contrast)
        after = basis.intervention(on_copies).logits([explained.concepts], range(len(conditions)))
        swapped = decision.outcome(after[0]).tolist()
        copies = {
            name: Altered(explained, classes[predictions[at]], classes[swapped[at]], concepts_of_copy(method, at))
            for at, name in enumerate(conditions)
        }
        swaps = channels if method == "paper" else basis.intervention(pair)
        by_concept = _at_random(decision, swaps, range(len(contrast.reasons) + 1), random)
        by_channel = (
            by_concept if method == "paper" else _at_random(decision, channels, (0, explained.channels), random)
        )
        outcomes[method] = MethodResult(explained, _in_order(contrast), by_concept, by_channel, gap, copies)
    return Comparison(trial.index, outcomes, _whole_ranges(decision, channels, contrasts["paper"]))


def _in_order(contrast: Contrast) -> Swapped:
    steps = (reason.margin_after for reason in contrast.reasons if reason.margin_after is not None)
    return Swapped((contrast.margin, *steps), len(contrast.channels), float(contrast.status == "verified"))


def _at_random(decision: Decision, swaps: Swaps, counts: Sequence[int], random: np.random.Generator) -> Swapped:
    """Each step swaps the first so many concepts of a random order."""
    orders = [random.permutation(swaps.concepts).tolist() for _ in range(RANDOM_ORDERS)]
    logits = swaps.logits([order[:count] for order in orders for count in counts]).view(RANDOM_ORDERS, len(counts), -1)
    return Swapped(
        tuple(decision.margin(logits).double().mean(0).tolist()),
        fmean(sum(len(swaps.groups.channels[id]) for id in order[: counts[-1]]) for order in orders),
        fmean((decision.outcome(logits[:, -1]) == decision.foil).tolist()),
    )


def _whole_ranges(decision: Decision, channels: Swaps, contrast: Contrast) -> dict[str, Swapped]:
    ranges = contrast.ranges or {}
    logits = channels.logits([found.contains + found.lacks for found in ranges.values()])[:, 0]
    margins, flips = decision.margin(logits).tolist(), (decision.outcome(logits) == decision.foil).tolist()
    return {
        name: Swapped((contrast.margin, margin), len(found), float(flipped))
        for (name, found), margin, flipped in zip(ranges.items(), margins, flips, strict=True)
    }
