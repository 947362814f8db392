"""Where a part of one image belongs in another: the size, turn, facing and place at which its surroundings match."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.parts.scene import Layout, Mask
from ratherthan.store.cells import PLACE

_SCALES, _TURNS = (0.62, 0.8, 1.0, 1.25, 1.6), (-0.4, 0.0, 0.4)
# What a change of size or a turn has to gain in the mean cosine, for each unit of its logarithm or angle.
_RESIZING, _TURNING = 0.12, 0.06
# The surroundings count as a Gaussian of this many cells.
_REACH, _MATCHED = 2.0, 48
# Beyond the frame, surroundings match so-so, and the part itself badly.
_OUTSIDE, _PART_OUTSIDE = 0.15, -0.25
_SUBJECT_WEIGHT = 0.25


@dataclass(frozen=True)
class Placement:
    """The source's point `origin` lands on `target`, and `matrix` acts on offsets from it.

    Points are (row, column) in cells. `fit` is a mean cosine of the descriptors that meet.
    """

    matrix: Tensor
    origin: Tensor
    target: Tensor
    fit: float

    def moved(self, values: Tensor, grid: tuple[int, int]) -> Tensor:
        """The source's `values (C, H, W)`, of any resolution, as they land. Beyond its frame they are 0."""
        half, inverse = torch.tensor(grid) / 2, self.matrix.inverse()
        linear = inverse * half / half[:, None]
        shift = (self.origin + 0.5) / half - 1 - linear @ ((self.target + 0.5) / half - 1)
        theta = torch.cat([linear.flip(0, 1), shift.flip(0)[:, None]], 1)
        where = functional.affine_grid(theta[None], [1, *values.shape], align_corners=False)
        return functional.grid_sample(values[None], where, align_corners=False)[0]


@cache
def _points(grid: tuple[int, int]) -> Tensor:
    return torch.cartesian_prod(torch.arange(grid[0]), torch.arange(grid[1])).float()


@cache
def _poses() -> tuple[Tensor, Tensor, Tensor]:
    """The matrices `(2 facings, poses, 2, 2)`, and each pose's scale and turn."""
    poses = [*product(_SCALES, _TURNS)]
    plain = torch.tensor([[[s * math.cos(a), -s * math.sin(a)], [s * math.sin(a), s * math.cos(a)]] for s, a in poses])
    scales, turns = torch.tensor(poses).T
    return torch.stack([plain, plain * torch.tensor([1, -1])]), scales, turns


_NUDGES = torch.cartesian_prod(*[torch.arange(-2, 3) / 2] * 2)


def _extent(layout: Layout) -> float:
    """How many cells across the subject is."""
    return float(layout.subject.sum() / math.sqrt((layout.subject**2).sum()))


def _matched(layout: Layout) -> Tensor:
    """What is compared `(cells, size)`: a cell's place on the object, and whether it is on the subject at all."""
    on_subject = torch.from_numpy(layout.subject).flatten().clamp(max=0.6)[:, None] / 0.3 - 1
    place = layout.cells.descriptors[:, PLACE]
    return torch.cat([math.sqrt(1 - _SUBJECT_WEIGHT) * place, math.sqrt(_SUBJECT_WEIGHT) * on_subject], 1)


class Placer:
    """Places parts of other images in one image, to half a cell."""

    def __init__(self, layout: Layout) -> None:
        self.grid, self._extent = layout.grid, _extent(layout)
        maps = _matched(layout).T.unflatten(1, self.grid)[None]
        fine = functional.interpolate(maps, scale_factor=2, mode="bilinear")[0]
        lengths = functional.interpolate(maps.norm(dim=1, keepdim=True), scale_factor=2, mode="bilinear")[0]
        # A rim of zeros, which a last value marks, stands for all that is beyond the frame.
        inside = functional.pad(functional.normalize(fine, dim=0) * lengths, (1, 1, 1, 1))
        rim = functional.pad(torch.zeros_like(lengths), (1, 1, 1, 1), value=1.0)
        self._targets = torch.cat([inside, rim]).flatten(1)

    def _scores(self, table: Tensor, points: Tensor) -> Tensor:
        """The sum over each cell's row of the table, at that cell's point of `(..., cells, 2)`."""
        height, width = (2 * side + 2 for side in self.grid)
        rows, columns = points.mul(2).add_(2).int().unbind(-1)
        places = rows.clamp_(0, height - 1).mul_(width).add_(columns.clamp_(0, width - 1))
        places += torch.arange(len(table), dtype=torch.int32) * (height * width)
        return table.view(-1).index_select(0, places.view(-1)).view(places.shape).sum(-1)

    def place(self, source: Layout, cells: Mask) -> Placement:
        points, own = _points(self.grid), torch.from_numpy(cells).flatten()
        closeness = (torch.cdist(points[own], points).amin(0).square() / (-2 * _REACH**2)).exp()
        weights = closeness * (torch.from_numpy(source.subject).flatten() + 0.2).sqrt()
        chosen = (weights + 10 * own).topk(min(len(own), int(own.sum()) + _MATCHED * 3 // 4)).indices
        chosen = chosen[:: math.ceil(len(chosen) / (_MATCHED * 3 // 2))]
        beyond = torch.where(own[chosen], _PART_OUTSIDE, _OUTSIDE)[:, None]
        weighted = torch.cat([_matched(source)[chosen], beyond], 1) * (weights[chosen] / weights[chosen].sum())[:, None]
        table, origin = weighted @ self._targets, points[own].mean(0)
        offsets, (matrices, scales, turns) = points[chosen] - origin, _poses()
        # A small copy matches too easily, so the size stays near that of one subject against the other.
        prices = _RESIZING * (scales * _extent(source) / self._extent).log().abs() + _TURNING * turns.abs()
        prices = torch.stack([prices, prices + 0.002])
        # First the best cell for each facing, then the pose and the exact place.
        facings = torch.stack([offsets, offsets * torch.tensor([1, -1])])
        targets = points[self._scores(table, points[:, None] + facings[:, None]).argmax(1)][:, None] + _NUDGES
        posed = offsets @ matrices.mT
        scores = self._scores(table, targets[:, None, :, None] + posed[:, :, None]) - prices[..., None]
        facing, pose, nudge = map(int, torch.unravel_index(scores.argmax(), scores.shape))
        return Placement(matrices[facing, pose], origin, targets[facing, nudge], float(scores.max()))
