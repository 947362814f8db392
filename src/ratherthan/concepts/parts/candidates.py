"""The edits that are worth trying on a query, each with a rough forecast of what it does."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.parts.edits import Edit, erase, paste
from ratherthan.concepts.parts.placing import Placement, Placer
from ratherthan.concepts.parts.scene import Layout, Map, Mask, Scene

# A part is offered tightly, whole and generously: a slack for `Layout.region`, and the most of the frame.
_SIZES = ((0.03, 0.06), (0.15, 0.15), (0.25, 0.36))
_LARGER = 1.6
_ERASED_PARTS, _PASTES, _DONORS_A_PART = 6, 20, 3
_OF_NEAR_MISS = 3
# The query lacks a part if it has at most this share of the cells that the donor has of it.
_LACKING = 0.5
# A fill takes evidence away, but less of it than a linear forecast says.
_ERASING = 0.9


@dataclass(frozen=True, eq=False)
class Donor:
    """An image of the foil, the `rank`-th closest. `evidence` is each cell's, for the fact."""

    rank: int
    index: int | None
    layout: Layout
    evidence: Map
    scene: Callable[[], Scene]


@dataclass(frozen=True, eq=False)
class Candidate:
    """Erases `cells` of the query, or pastes those of a donor. `landing` is how far it covers each of the query's.

    `effect` is the forecast fall of the foil's lag, as a share of the gap between the query and the donors.
    """

    part: int
    query: Scene
    cells: Mask
    landing: Map
    effect: float
    donor: Donor | None = None
    placement: Placement | None = None

    @cached_property
    def edit(self) -> Edit:
        if self.donor is None or self.placement is None:
            return erase(self.query, self.cells)
        return paste(self.query, self.donor.scene(), self.cells, self.placement)


def _regions(layout: Layout, part: int, evidence: Map, *, scattered: bool) -> list[Mask]:
    """The part in those of its sizes that clearly differ."""
    found: list[Mask] = []
    for size, (slack, most) in enumerate(_SIZES):
        cells = layout.region(part, evidence, slack=slack, most=most, scattered=scattered)
        if not found or cells.sum() > _LARGER * found[-1].sum():
            found.append(cells)
        elif size == 1:
            found[-1] = cells
    return found


def _merits(layout: Layout, evidence: Map) -> Map:
    """Each part's evidence over the root of its size."""
    totals = np.bincount(layout.parts.ravel(), evidence.ravel(), len(layout.sizes))
    return np.asarray(totals / np.sqrt(layout.sizes + 2), np.float32)


class Proposer:
    """`evidence` is what each of the query's cells does for the fact, as a share of the gap.

    `slopes (cells, SIZE + 1)` says the same of any descriptor, with a 1 after it, that takes a cell's place.
    """

    def __init__(self, query: Scene, evidence: Map, slopes: Tensor, donors: Sequence[Donor]) -> None:
        self.query, self.evidence, self.slopes, self.donors = query, evidence, slopes, donors
        self._placer = Placer(query.layout)

    def erasures(self, part: int) -> list[Candidate]:
        return [
            Candidate(part, self.query, cells, cells.astype(np.float32), _ERASING * float(self.evidence[cells].sum()))
            for cells in _regions(self.query.layout, part, self.evidence, scattered=True)
        ]

    def pastes(self, part: int, donor: Donor) -> list[Candidate]:
        regions, found = _regions(donor.layout, part, -donor.evidence, scattered=False), []
        placement = self._placer.place(donor.layout, regions[:2][-1])
        landings = placement.moved(torch.from_numpy(np.stack(regions)).float(), donor.layout.grid)
        for cells, landing in zip(regions, landings, strict=True):
            if (size := float(landing.sum())) >= 0.5:
                look = functional.pad(
                    donor.layout.cells.descriptors[torch.from_numpy(cells).flatten()].mean(0), (0, 1), value=1.0
                )
                brought = (
                    float(donor.evidence[cells].mean()) * size + float(landing.flatten() @ self.slopes @ look)
                ) / 2
                effect = float((landing.numpy() * self.evidence).sum()) - brought
                found.append(Candidate(part, self.query, cells, landing.numpy(), effect, donor, placement))
        return found

    def _paste_merits(self) -> Map:
        """`(donors, parts)`, and −∞ where the query does not lack what the donor has."""
        sizes = np.stack([donor.layout.sizes for donor in self.donors])
        merits = np.stack([_merits(donor.layout, -donor.evidence) for donor in self.donors])
        return np.where((sizes > 0) & (self.query.layout.sizes <= _LACKING * sizes), merits, np.float32(-np.inf))

    def promising(self) -> list[Candidate]:
        own = _merits(self.query.layout, self.evidence)
        groups: list[Iterable[Candidate]] = [
            self.erasures(part) for part in np.argsort(-own, kind="stable")[:_ERASED_PARTS].tolist() if own[part] > 0
        ]
        merits = self._paste_merits()
        merits[1:][merits[1:] < np.sort(merits, 0)[-_DONORS_A_PART:][0]] = -np.inf
        # The near miss is the image that the user is shown, so its best parts are always among them.
        merits[0, np.argsort(-merits[0])[:_OF_NEAR_MISS]] *= 100
        for place in np.argsort(-merits, axis=None, kind="stable")[:_PASTES].tolist():
            donor, part = divmod(place, merits.shape[1])
            if merits[donor, part] > 0:
                groups.append(self.pastes(part, self.donors[donor]))
        return [candidate for group in groups for candidate in group]

    def usual(self, part: int) -> Candidate | None:
        """The plain edit of any part: erase it if the query has it, else paste it if a donor has."""
        if self.query.layout.sizes[part]:
            return self.erasures(part)[:2][-1]
        merits = self._paste_merits()[:, part]
        found = self.pastes(part, self.donors[int(merits.argmax())]) if np.isfinite(merits.max()) else []
        return found[:2][-1] if found else None
