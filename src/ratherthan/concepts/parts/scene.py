"""One image with its parts: which cells each has, and which pixels."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ratherthan.store.cells import COLOUR, PLACE, Cells, FittedParts

Mask = NDArray[np.bool_]
Map = NDArray[np.float32]

_LEVELS = 12
_AROUND = np.ones((3, 3))
# A pixel is in a region if its closeness to the region's cells, and this much of its colour's vote, pass the level.
_COLOUR_VOTE, _LEVEL = 0.9, 0.45
# A region counts as part of the subject from this mean, and then loses pixels that are this unlike the subject.
_ON_SUBJECT, _UNLIKE_SUBJECT = 0.2, 0.42
# That is so unless the two share this much of their colours, or less than this much of the region would be left.
_ALIKE, _LEAST_SUBJECT = 0.7, 0.2
_SLOW_CHANGE, _ONE_HUE = 0.22, 0.01


@lru_cache(maxsize=8)
def _spread(cells: int, pixels: int) -> Map:
    """Weights `(pixels, cells)` that enlarge a map smoothly."""
    distance = (np.arange(pixels)[:, None] + 0.5) * cells / pixels - (np.arange(cells) + 0.5)
    weights = np.exp(-0.5 * (distance / 0.42) ** 2)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def colour_density(bins: NDArray[np.intp], weights: NDArray[np.generic] | None = None) -> Map:
    """How likely each colour bin is among those pixels."""
    counts = np.bincount(bins.ravel(), None if weights is None else weights.ravel(), _LEVELS**3)
    cube = (counts / max(counts.sum(), 1e-9)).astype(np.float32).reshape((_LEVELS,) * 3)
    return np.asarray(ndimage.gaussian_filter(cube, 0.5, radius=1).ravel() + 1e-6)


def window(mask: Mask, margin: int) -> tuple[slice, slice]:
    """The rows and columns round a mask that is not empty."""
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return np.s_[
        max(0, rows[0] - margin) : rows[-1] + 1 + margin, max(0, columns[0] - margin) : columns[-1] + 1 + margin
    ]


class Layout:
    """An image's cells, with `scores (rows, columns, parts)` that are highest for the part that a cell belongs to."""

    def __init__(self, cells: Cells, fitted: FittedParts) -> None:
        self.cells, self.grid = cells, fitted.grid
        self.scores: Map = fitted.scores(cells.descriptors).unflatten(0, self.grid).numpy()
        self.parts: NDArray[np.intp] = self.scores.argmax(2)
        self.sizes: NDArray[np.intp] = np.bincount(self.parts.ravel(), minlength=len(fitted.centres))

    @cached_property
    def _figure_and_ground(self) -> tuple[Map, Map]:
        """The ground is what looks like the frame's unimportant edge, and the subject is the rest that matters."""
        place, colour = (self.cells.descriptors[:, which] for which in (PLACE, COLOUR))
        alike = (6 * place @ place.T - 8 * torch.cdist(colour, colour).square()).softmax(1)
        importance = alike @ self.cells.importance
        edge = torch.ones(self.grid)
        edge[1:-1, 1:-1] = 0
        seeds = edge.flatten() / (1 + importance**2)
        ground = alike @ (alike @ seeds)
        ground = (ground * seeds.sum() / (ground @ seeds)).clamp(max=1)
        figure = ((1 - ground) ** 3 + 1e-3) * (importance.clamp(max=1) + 0.3)
        return (figure / figure.max()).view(self.grid).numpy(), (ground / (1 + importance**2)).view(self.grid).numpy()

    @property
    def subject(self) -> Map:
        """From 0 to 1, how surely each cell is on the subject of the photo."""
        return self._figure_and_ground[0]

    @property
    def ground(self) -> Map:
        return self._figure_and_ground[1]

    @cached_property
    def is_one_surface(self) -> bool:
        """Whether the image has one hue, and a lightness that changes only slowly, as a sheet of metal does."""
        colours = self.cells.descriptors[:, COLOUR].unflatten(0, self.grid).numpy()
        lightness = np.log(np.maximum(colours[..., 0], 0.02))
        steps = np.concatenate([np.abs(np.diff(lightness, axis=axis)).ravel() for axis in (0, 1)])
        return bool(np.quantile(steps, 0.9) < _SLOW_CHANGE and colours[..., 1:].std((0, 1)).max() < _ONE_HUE)

    def region(self, part: int, evidence: Map, *, slack: float, most: float, scattered: bool = False) -> Mask:
        """The part's cells, and neighbours whose score for it is within `slack` of their best.

        Of those, it is the piece with the most `evidence` (if `scattered`, with other strong pieces), and it covers
        at `most` that share of the cells.
        """
        own = self.parts == part
        cells = self.scores[..., part] >= self.scores.max(2) - slack
        pieces, _ = ndimage.label(cells, _AROUND)
        cells = np.isin(pieces, pieces[own])
        if cells.sum() > (limit := max(1, round(most * cells.size))):
            strength = ndimage.gaussian_filter(np.maximum(evidence, 0) * cells + 1e-9 * own, 1.2)
            cells &= strength >= np.sort(strength[cells])[-limit]
        pieces, _ = ndimage.label(cells, _AROUND)
        totals = np.bincount(pieces.ravel(), (evidence * (1 + own)).ravel())[1:]
        enough = min(totals.max(), 0.3 * totals.max()) if scattered else totals.max()
        return np.isin(pieces, 1 + np.flatnonzero(totals >= enough))


class Scene:
    """A layout with its pixels: `rgb (H, W, 3)` as a person sees them, and `inputs (C, H, W)` as the model does."""

    def __init__(self, layout: Layout, rgb: NDArray[np.uint8], inputs: Tensor) -> None:
        self.layout, self.rgb, self.inputs = layout, rgb, inputs
        self.size: tuple[int, int] = rgb.shape[0], rgb.shape[1]
        self.cell = max(1, round(self.size[0] / layout.grid[0]))

    def pixels(self, cells: float) -> int:
        """A length in cells as an odd number of pixels."""
        return 2 * int(cells * self.cell / 2) + 1

    @cached_property
    def bins(self) -> NDArray[np.intp]:
        """Each pixel's colour, as one number."""
        red, green, blue = np.moveaxis(self.rgb // (256 // _LEVELS + 1), 2, 0).astype(np.int16)
        return np.asarray((red * _LEVELS + green) * _LEVELS + blue, np.intp)

    def enlarged(self, cells: Map | Mask) -> Map:
        down, across = (_spread(count, length) for count, length in zip(cells.shape, self.size, strict=True))
        return (torch.from_numpy(down) @ torch.from_numpy(cells).float() @ torch.from_numpy(across).T).numpy()

    def _likeness(self, bins: NDArray[np.intp], this: Map, other: Map) -> Map:
        """From 0 to 1, how much more `this` colour density suits each pixel and its neighbours than the `other`."""
        return np.asarray(ndimage.uniform_filter((this / (this + other))[bins], self.pixels(0.3)))

    @cached_property
    def _subject_colours(self) -> tuple[Map, Map]:
        subject, ground = (self.enlarged(cells)[::2, ::2] for cells in (self.layout.subject, self.layout.ground))
        return colour_density(self.bins[::2, ::2], subject**3), colour_density(self.bins[::2, ::2], ground)

    def like_subject(self, box: tuple[slice, slice]) -> Map:
        """From 0 for a pixel with the background's colour, to 1 for one with the subject's."""
        return self._likeness(self.bins[box], *self._subject_colours)

    def mask(self, cells: Mask) -> Mask:
        """The pixels `(H, W)` of those cells, with the border moved to where the colours change."""
        closeness = self.enlarged(cells)
        mask = np.zeros(self.size, bool)
        box = window(closeness > 0.02, self.cell // 2)
        near, bins = closeness[box], self.bins[box]
        weights, on_subject = near**2, np.ones_like(near, bool)
        # A cell's worth of background comes along with a thin part, such as a spout or a beak.
        if self.layout.subject[cells].mean() > _ON_SUBJECT and np.minimum(*self._subject_colours).sum() < _ALIKE:
            like_subject = self.like_subject(box) > _UNLIKE_SUBJECT
            if like_subject[near > 0.35].sum() > _LEAST_SUBJECT * (near > 0.35).sum():
                weights, on_subject = weights * like_subject, like_subject
        vote = self._likeness(bins, colour_density(bins, weights), colour_density(bins[near < 0.08])) - 0.5
        inside = (np.minimum(1.3 * near, 1) + _COLOUR_VOTE * vote > _LEVEL) & (near > 0.02) & on_subject
        smooth = ndimage.uniform_filter(inside.astype(np.float32), self.pixels(0.45)) > 0.45
        mask[box] = self._without_specks(smooth if smooth.any() else near >= near.max() / 2)
        return mask

    def _without_specks(self, mask: Mask) -> Mask:
        """Without pieces that are small beside the largest, nor holes smaller than a cell."""
        pieces, _ = ndimage.label(mask)
        sizes = np.bincount(pieces.ravel())
        mask = mask & (sizes >= min(sizes[1:].max() / 4, self.cell**2))[pieces]
        gaps, _ = ndimage.label(~mask)
        return np.asarray(mask | (np.bincount(gaps.ravel()) < self.cell**2)[gaps])
