"""A picture with the model's word on it, and the marks that are laid over it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from ratherthan.contrast.result import Side
from ratherthan.data.outlines import outlined
from ratherthan.report.letters import Mask, Place, letter_places
from ratherthan.report.overlays import TINTS, enlarged
from ratherthan.report.surround import Surround, surrounded

_OUTLINES_SIDE = 420


class Mark(NamedTuple):
    """A region of a picture. Its letter, if it has one, points at its `core`, or else at its edge."""

    letter: str
    side: Side
    region: Mask
    core: Mask | None = None


class Pin(NamedTuple):
    letter: str
    side: Side
    place: Place


def _path(region: Mask) -> str:
    """Coarse strips, on a square of 100 for the longer side."""
    step = max(1, max(region.shape) // 32)
    side, coarse = 100 * step / max(region.shape), region[step // 2 :: step, step // 2 :: step]
    rows, columns = np.nonzero(np.diff(coarse, axis=1, prepend=False, append=False))
    return "".join(
        f"M{left * side:.0f} {row * side:.1f}H{right * side:.0f}v{side + 0.1:.1f}H{left * side:.0f}z"
        for row, left, right in zip(rows[::2], columns[::2], columns[1::2], strict=True)
    )


@dataclass(frozen=True)
class Photo:
    """The model calls it `name`, and `side` is "contains" if that is the fact.

    `outlines` is a transparent layer, so that what the model has `seen` stays as it is.
    `areas` has each letter's region as an SVG path, for a pointer.
    """

    role: str
    name: str
    side: Side
    detail: str
    seen: Image.Image
    margin: float | None = None
    surround: Surround | None = None
    outlines: Image.Image | None = None
    pins: Sequence[Pin] = ()
    areas: Sequence[tuple[str, str]] = ()

    @cached_property
    def picture(self) -> Image.Image:
        return surrounded(self.seen, self.surround)

    def _placed(self, mark: Mark) -> Mark:
        if self.surround is None:
            return mark
        core = None if mark.core is None else self.surround.padded(mark.core)
        return mark._replace(region=self.surround.padded(mark.region), core=core)

    def lettered(self, marks: Sequence[Mark]) -> "Photo":
        marks = [*map(self._placed, marks)]
        named = [mark for mark in marks if mark.letter]
        targets = [mark.region if mark.core is None else mark.core for mark in named]
        places = zip(named, letter_places(targets, [mark.region for mark in marks]), strict=True)
        return replace(self, pins=[Pin(mark.letter, mark.side, place) for mark, place in places if place])

    def marked(self, marks: Sequence[Mark]) -> "Photo":
        """With letters and outlines."""
        layer = enlarged(Image.new("RGBA", self.picture.size), _OUTLINES_SIDE)
        for mark in map(self._placed, marks):
            layer = outlined(layer, mark.region, TINTS[mark.side])
        areas = [(mark.letter, _path(self._placed(mark).region)) for mark in marks if mark.letter]
        return replace(self.lettered(marks), outlines=layer if marks else None, areas=areas)

    @property
    def flattened(self) -> Image.Image:
        """The picture under its outlines."""
        if self.outlines is None:
            return self.picture
        under = self.picture.resize(self.outlines.size, Image.Resampling.BICUBIC)
        return Image.alpha_composite(under.convert("RGBA"), self.outlines).convert("RGB")
