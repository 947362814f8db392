"""The search for a few small edits of the photo that make the model choose the foil.

A list's effect is taken to be the sum of its edits' effects, about which there is a Gaussian belief. It starts from
rough forecasts, and learns from each edited photo that the model is shown. The next lists to show are those with
the best chance of flipping the decision for the least cost. Only real passes decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ratherthan.concepts.parts.candidates import Candidate, Donor
from ratherthan.concepts.parts.editor import Editor
from ratherthan.concepts.parts.edits import edited_area
from ratherthan.models.decision import Decision

LONGEST = 5
# Pasting everything always flips, and explains nothing.
LARGEST_AREA = 0.7
# The foil has to win by this share of its usual lead, or the flip would not survive a small change to the photo.
# So many lists are tried in the views.
_SAFETY, _ATTEMPTS = 0.3, 3
# Photos that are shown at once, before settling for a clear flip or for a narrow one, and before giving up.
_BATCH, _ENOUGH, _ENOUGH_IF_NARROW, _MOST = 3, 18, 42, 72
# Once there is a list that flips, another is tried only if it is expected to save this much of the cost.
_WORTH_A_PASS = 0.002
# A list costs its area, and for each edit this much more, and for a paste that fits worse or is not from the near miss.
_PER_EDIT, _PER_EDIT_BEYOND_THREE, _PER_MISFIT, _PER_OTHER_DONOR = 0.03, 0.04, 0.15, 0.02
# Erasing a part that the foil has as well says little about what sets the two apart.
_PER_SHARED_PART = 0.06
# A list that flips narrowly is preferred to one that is stable, if it costs this much less.
_MOST_FOR_STABILITY = 0.3
_WORST_COST = 1.2
# Two pastes may overlap by this share of the smaller, and an erasure and another edit by that.
_OVERLAP, _ERASED_OVERLAP = 0.35, 0.7
# How far, as a share of the gap, two edits together stray from their sum.
_INTERACTION = 0.08
# An edit argues for the foil if it alone closes this share of the gap.
_LEAST_EFFECT = 0.005

Lists = NDArray[np.bool_]
Values = NDArray[np.float64]


@dataclass(frozen=True)
class EditChoice:
    """Edits that flip the photo, and what each alone takes off the foil's lag. `stable`: clearly, and in every view."""

    candidates: tuple[Candidate, ...]
    effects: tuple[float, ...]
    stable: bool


class _Belief:
    """About each edit's effect. Edits of one part, of one place or from one donor tend to succeed or fail together."""

    def __init__(self, candidates: list[Candidate], areas: Values, overlaps: Values) -> None:
        parts = np.array([2 * one.part + (one.donor is None) for one in candidates])
        donors = np.array([one.donor.rank if one.donor else -1 for one in candidates])
        same_part, sizes = parts[:, None] == parts, np.sqrt(overlaps.diagonal())
        alike = same_part * (1 + (donors[:, None] == donors)) + overlaps / np.outer(sizes, sizes) + np.eye(len(parts))
        self.mean: Values = np.maximum([one.effect for one in candidates], 0)
        spread = 0.45 * (self.mean + 0.3 * np.sqrt(areas))
        # The forecasts of all erasures, or of all pastes, may be off by a common factor.
        same_kind = (donors[:, None] < 0) == (donors < 0)
        self.covariance: Values = (
            np.outer(self.mean, self.mean) * (0.5 + same_kind) + np.outer(spread, spread) * alike
        ) / 4
        self._hidden = (overlaps - np.diag(overlaps.diagonal())) / overlaps.diagonal() / 2

    def weights(self, lists: Lists) -> Values:
        """How much of each edit counts in a list: where two overlap, each counts half."""
        return np.asarray(lists * np.maximum(1 - lists @ self._hidden, 0.3))

    @staticmethod
    def noise(lists: Lists) -> Values:
        return np.asarray((_INTERACTION * np.sqrt(np.minimum(lists.sum(-1) - 1, 2)) + 0.01) ** 2)

    def learn(self, members: Lists, effect: float) -> None:
        row = self.weights(members)
        shared = self.covariance @ row
        variance = shared @ row + self.noise(members)
        self.mean = self.mean + shared * (effect - self.mean @ row) / variance
        self.covariance = self.covariance - np.outer(shared, shared) / variance

    def best_bets(self, lists: Lists, gains: Values, goal: float, least: float) -> list[Lists]:
        """A batch of the lists with the highest expected gain, above the `least`.

        Each is chosen as if those before it had fallen a little short.
        """
        rows, covariance, noise = self.weights(lists), self.covariance.copy(), self.noise(lists)
        means, variances = rows @ self.mean, (rows @ covariance * rows).sum(1)
        gains, bets = gains.copy(), list[Lists]()
        while len(bets) < _BATCH and gains.any():
            chances = ndtr((means - goal) / np.sqrt(np.maximum(variances, 0) + noise))
            best = int(((chances + 1e-300) * gains).argmax())
            if chances[best] * gains[best] < least:
                break
            bets.append(lists[best])
            gains[best], shared = 0, covariance @ rows[best]
            variance, moved = shared @ rows[best] + noise[best], rows @ shared
            covariance -= np.outer(shared, shared) / variance
            means, variances = means - 0.7 * moved / np.sqrt(variance), variances - moved**2 / variance
        return bets


def _prices(candidates: list[Candidate], donors: Sequence[Donor]) -> Values:
    """What each edit costs beside its area."""
    best_fit = max((one.placement.fit for one in candidates if one.placement), default=0)

    def price(one: Candidate) -> float:
        if one.donor and one.placement:
            return _PER_MISFIT * (best_fit - one.placement.fit) + _PER_OTHER_DONOR * (one.donor.rank > 0)
        theirs = np.mean([donor.layout.sizes[one.part] for donor in donors])
        return _PER_SHARED_PART * min(1.0, float(theirs / one.query.layout.sizes[one.part]))

    return np.array([_PER_EDIT + price(one) for one in candidates])


class _Search:
    """A list is a row of booleans over the candidates. Effects are shares of the gap."""

    def __init__(self, editor: Editor, candidates: list[Candidate], decision: Decision, longest: int) -> None:
        self.editor, self.candidates, self.decision, self.longest = editor, candidates, decision, longest
        self.lag = float(decision.lag(editor.run([()])[0, 0]))
        self.gap = self.lag + editor.lead
        # The floor covers the rounding by which another run of the model may differ.
        self.flip = self.lag / self.gap + 1e-3
        landings = np.stack([one.landing.ravel() for one in candidates]).astype(np.float64)
        sizes, parts = landings.sum(1), np.array([one.part for one in candidates])
        overlaps = np.sqrt(landings) @ np.sqrt(landings).T
        pastes = np.array([one.donor is not None for one in candidates])
        allowed = np.where(pastes[:, None] & pastes, _OVERLAP, _ERASED_OVERLAP)
        self.compatible = (overlaps < allowed * np.minimum(sizes[:, None], sizes)) & (parts[:, None] != parts)
        # Until an edit is drawn, its area is that of its cells with a rim.
        self.areas = (sizes + 1.5 * np.sqrt(sizes)) / landings.shape[1]
        self.prices = _prices(candidates, editor.proposer.donors)
        self.belief = _Belief(candidates, self.areas, overlaps)
        self.singles = np.eye(len(candidates), dtype=bool)
        first, second = np.nonzero(np.triu(self.compatible))
        pairs = self.singles[first] | self.singles[second]
        pair, third = np.nonzero(
            self.compatible[first] & self.compatible[second] & (np.arange(len(sizes)) > second[:, None])
        )
        self.short_lists = np.concatenate([self.singles, pairs, pairs[pair] | self.singles[third]][:longest])
        self.tried: dict[bytes, tuple[Lists, float]] = {}
        # Their sum tells a list from any other.
        self.codes = np.random.default_rng(0).integers(2**58, size=len(candidates))
        self.useless = np.zeros(len(candidates), bool)

    def members(self, row: Lists) -> list[Candidate]:
        return [self.candidates[place] for place in np.flatnonzero(row)]

    def cost(self, lists: Lists) -> Values:
        return np.asarray(
            lists @ (self.areas + self.prices) + _PER_EDIT_BEYOND_THREE * np.maximum(lists.sum(-1) - 3, 0)
        )

    def effect(self, row: Lists) -> float:
        return self.tried[row.tobytes()][1]

    def show(self, lists: list[Lists]) -> None:
        if new := [row for row in lists if row.tobytes() not in self.tried]:
            lags = self.decision.lag(self.editor.run([*map(self.members, new)])[:, 0])
            for row, effect in zip(new, ((self.lag - lags) / self.gap).nan_to_num(0, 0, 0).tolist(), strict=True):
                self.tried[row.tobytes()] = row, effect
                self.belief.learn(row, effect)
                self.areas[row] = [one.edit.area for one in self.members(row)]

    def reaching(self, goal: float) -> list[Lists]:
        return [
            row
            for row, effect in self.tried.values()
            if effect > goal
            and not (row & self.useless).any()
            and (row @ self.areas <= LARGEST_AREA or edited_area(one.edit for one in self.members(row)) <= LARGEST_AREA)
        ]

    def cheapest(self, goal: float) -> Lists | None:
        return min(self.reaching(goal), key=lambda row: float(self.cost(row)), default=None)

    def _neighbours(self, row: Lists) -> list[Lists]:
        """The lists with one edit less, one more or one other."""
        shorter = [row, *(row & ~self.singles[row])]
        longer = [one | self.singles[self.compatible[one].all(0)] for one in shorter if one.sum() < self.longest]
        return [np.array(shorter), *longer]

    def step(self, goal: float) -> bool:
        """Show the most promising lists, if any are left."""
        best = self.cheapest(goal)
        leaders = [row for row, _ in sorted(self.tried.values(), key=lambda item: -item[1])[:3]]
        near = [
            rows for row in (*leaders, best) if row is not None and row.sum() >= 3 for rows in self._neighbours(row)
        ]
        long = [rows[rows.sum(1) > 3] for rows in near]
        lists = np.concatenate([self.short_lists, *([np.unique(np.concatenate(long), axis=0)] if long else [])])
        gains = (_WORST_COST if best is None else self.cost(best)) - self.cost(lists)
        worthy = (gains > 0) & (lists @ self.areas <= LARGEST_AREA) & ~lists[:, self.useless].any(1)
        lists, gains = lists[worthy], gains[worthy]
        if best is None:
            # Small lists first, and larger ones the longer the search goes without a flip.
            gains **= 3 * max(0.1, 1 - len(self.tried) / _ENOUGH)
        gains[np.isin(lists @ self.codes, [row @ self.codes for row, _ in self.tried.values()])] = 0
        before = len(self.tried)
        self.show(self.belief.best_bets(lists, gains, goal, 0 if best is None else _WORTH_A_PASS))
        return len(self.tried) > before

    def each_argues(self, row: Lists) -> bool:
        """Whether each of its edits alone speaks for the foil. Those that do not are never used again."""
        self.show([*self.singles[row]])
        self.useless[row] |= (
            [self.effect(single) < _LEAST_EFFECT for single in self.singles[row]] if row.sum() > 1 else False
        )
        return not self.useless[row].any()

    def choice(self, row: Lists, *, stable: bool) -> EditChoice:
        return EditChoice(
            tuple(self.members(row)), tuple(self.gap * self.effect(one) for one in self.singles[row]), stable
        )


def _stable(search: _Search, views: int) -> Lists | None:
    """The cheapest list that clears the safety and flips every view. A list that fails in a view raises the goal."""
    goal, attempts = search.flip + _SAFETY * search.editor.lead / search.gap, _ATTEMPTS
    while attempts:
        flips = search.cheapest(search.flip) is not None
        limit = _MOST if not flips else _ENOUGH_IF_NARROW if search.cheapest(goal) is None else _ENOUGH
        # After a while, any flip is better than none.
        aim = goal if flips or len(search.tried) < _MOST / 3 else search.flip
        if len(search.tried) < limit and search.step(aim):
            continue
        if (best := search.cheapest(goal)) is None:
            break
        if search.each_argues(best) and search.cheapest(goal) is best:
            worst = float(search.decision.lag(search.editor.run([search.members(best)], range(1 + views))).max())
            if worst < 0:
                return best
            goal, attempts = search.effect(best) + worst / search.gap + 0.02, attempts - 1
    return None


def _narrow(search: _Search, ceiling: float) -> Lists | None:
    """Of the lists that flip the photo and cost less than that, the one that flips it furthest for its cost."""
    while flips := [row for row in search.reaching(search.flip) if search.cost(row) < ceiling]:
        if search.each_argues(best := min(flips, key=lambda row: float(search.cost(row)) - search.effect(row))):
            return best
    return None


def choose(editor: Editor, decision: Decision, longest: int, views: int) -> EditChoice | None:
    """At most `longest` edits on which the foil wins, if there are any. They are also tried in that many `views`."""
    if not (candidates := editor.proposer.promising()):
        return None
    search = _Search(editor, candidates, decision, longest)
    stable = _stable(search, views)
    narrow = _narrow(search, np.inf if stable is None else float(search.cost(stable)) - _MOST_FOR_STABILITY)
    best = stable if narrow is None else narrow
    return None if best is None else search.choice(best, stable=narrow is None)
