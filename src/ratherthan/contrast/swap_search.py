"""The search for a short list of concepts whose swap makes the foil the model's top class.

The *test*: in the query and in each of its views, the swap takes the model at least halfway to the near miss,
and leaves the foil ahead of every other class with room to spare. Gradients propose
concepts; only real passes through the head decide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from torch import Tensor

from ratherthan.concepts.swaps import Swaps
from ratherthan.models.decision import Decision

# A swap that only just flips the decision would not survive a small change to the image. So it must go past
# zero by this part of the gap between the two images, as long as that is not most of the near miss's own lead.
SAFETY, _MOST_OF_LEAD = 0.08, 0.5


@dataclass(frozen=True)
class Choice:
    """The concepts' ids. `flips`: the foil wins in the query. `stable`: they pass the whole test.

    `lead` is by how much the foil had to win in the query.
    """

    ids: tuple[int, ...]
    flips: bool
    stable: bool
    lead: float


@dataclass(frozen=True)
class _Test:
    swaps: Swaps
    decision: Decision
    leads: Tensor  # By how much the foil must win, for each of the query's views.
    views: tuple[int, ...]

    def shortfalls(self, lists: Sequence[Sequence[int]], views: Sequence[int] | None = None) -> Tensor:
        """`(lists, views)`. A list passes if all of its values are negative."""
        views = list(views or self.views)
        return self.decision.lag(self.swaps.logits(lists, views)) + self.leads[views]

    def passing(self, lists: Sequence[Sequence[int]], hardest: int) -> list[Sequence[int]]:
        """The lists that pass. Most fail in the query or its hardest view, and are spared the others."""
        for views in ((0, hardest), self.views):
            lists = [ids for ids, row in zip(lists, self.shortfalls(lists, views), strict=True) if row.max() < 0]
        return list(lists)

    def effects(self, ids: Sequence[int]) -> Tensor:
        """What swapping each concept as well is expected to gain, `(views, concepts)`."""
        # At first the slope halfway to the near miss predicts best. Later the nearest rival matters.
        return self.swaps.effects(self.decision.smooth_lag, ids, 0.0 if ids else 0.5)[list(self.views)]


def _grown(test: _Test, limit: int) -> list[int]:
    """Add the concepts that gain most across the views, until the test passes or the limit is reached."""
    ids: list[int] = []
    while len(ids) < limit and ((shortfall := test.shortfalls([ids])[0]).max() >= 0 or not ids):
        effects = test.effects(ids)
        effects[:, ids] = 0
        merit = (effects / effects.clamp(min=0).sum(1, keepdim=True).clamp(min=1e-30)).mean(0)
        merit[ids] = -math.inf
        order = merit.argsort(descending=True, stable=True)
        order = order[: min(limit - len(ids), max(1, int((merit > 0).sum())))]
        enough = (effects[:, order].cumsum(1) > shortfall[:, None]).all(0).nonzero()
        expected = int(enough[0]) + 1 if len(enough) else len(order)
        # The estimate is seldom off by more than one, and one batch costs less than several.
        lists = [ids + order[:count].tolist() for count in range(max(1, expected - 1), expected + 2)]
        passes = (test.shortfalls(lists).amax(1) < 0).tolist()
        ids = lists[passes.index(True) if any(passes) else -1]
    return ids


def _pruned(test: _Test, ids: Sequence[int]) -> Sequence[int]:
    """Drop concepts, the last chosen first, until none can go without failing the test."""
    while len(ids) > 1:
        hardest = test.views[int(test.shortfalls([ids])[0].argmax())]
        shorter = test.passing([[id for id in ids if id != gone] for gone in reversed(ids)], hardest)
        if not shorter:
            break
        # Several that can go alone can often go together.
        together = accumulate(shorter, lambda kept, other: [id for id in kept if id in other])
        ids = test.passing([kept for kept in together if kept], hardest)[-1]
    return ids


def choose(swaps: Swaps, decision: Decision, donor_lead: float, limit: int) -> Choice:
    """At most `limit` concepts. `donor_lead` is by how much the foil wins in the near miss."""
    views = tuple(range(swaps.views))
    lags = decision.lag(swaps.logits([[]], views)[0]).clamp(min=0)
    # The floor covers the rounding of the stored activation.
    floor = 1e-3 * (lags + donor_lead)
    safety = (SAFETY * (lags + donor_lead)).clamp(max=_MOST_OF_LEAD * donor_lead)
    # Going halfway keeps the list from shrinking when a change to the image only makes the model less sure.
    leads = ((donor_lead - lags) / 2).maximum(safety).maximum(floor)
    stable = _Test(swaps, decision, leads, views)
    plain = replace(stable, leads=floor, views=(0,))
    for test in (stable, plain):
        ids = _grown(test, min(limit, swaps.concepts))
        if test.shortfalls([ids]).max() < 0:
            return Choice(tuple(_pruned(test, ids)), flips=True, stable=test is stable, lead=float(test.leads[0]))
    prefixes = [ids[: count + 1] for count in range(len(ids))]
    shortfalls = plain.shortfalls(prefixes)[:, 0]
    best = int(shortfalls.argmin())
    if shortfalls[best] < 0:
        return Choice(tuple(_pruned(plain, prefixes[best])), flips=True, stable=False, lead=float(floor[0]))
    return Choice(tuple(prefixes[best]), flips=False, stable=False, lead=float(floor[0]))
