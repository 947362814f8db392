"""Taking some parts out of any photo of a set, or putting them in.

A part of the subject is filled in from its rim. The ground has no rim to be filled from, so it gives way to the ground
of a photo without it. Its control is then the ground of another photo with it.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ratherthan.concepts.parts.control import control
from ratherthan.concepts.parts.edits import Edit, bare_ground, covered, edited, erase_pixels
from ratherthan.concepts.parts.scene import Mask, Scene
from ratherthan.reliance.census import Census

_DONORS = 12
# A mark's rim often falls to other parts. So neighbours count that score within this much, and the mask grows by cells.
_SLACK, _GROWN = 0.1, 0.35
# Parts that are this much of the ground, where they are shown, stand for all of it.
_WHOLE_GROUND = 0.5
_SAME_PLACE = 0.85


class Photos:
    """Images by their place in the `census`. `ground` says which parts are of the ground."""

    def __init__(self, scene: Callable[[int], Scene], census: Census, ground: NDArray[np.bool_]) -> None:
        self.scene, self.census, self.ground = lru_cache(maxsize=64)(scene), census, ground
        self.subject, self.bare_ground = lru_cache(maxsize=64)(self._subject), lru_cache(maxsize=32)(self._bare_ground)

    def _subject(self, place: int, but: tuple[int, ...]) -> Mask:
        """The pixels that are neither of the ground nor of those parts."""
        scene = self.scene(place)
        cells = ndimage.binary_fill_holes(~self.ground[scene.layout.parts]) & ~np.isin(scene.layout.parts, but)
        return scene.mask(cells) if cells.any() else np.zeros(scene.size, bool)

    def _bare_ground(self, place: int, but: tuple[int, ...]) -> Tensor:
        return bare_ground(self.scene(place), self.subject(place, but))


class PartEraser:
    """For the `parts`, which count from 0. Donors are drawn from the images at the places `among`, by default all."""

    def __init__(self, photos: Photos, parts: Sequence[int], seed: int, among: Sequence[int] | None = None) -> None:
        self.photos, self.parts, self.seed, census = photos, [*parts], seed, photos.census
        self.showing, self._amount = census.showing(parts), census.amount(parts)
        self._among = np.arange(len(self.showing)) if among is None else np.array(among)
        self.region = lru_cache(maxsize=32)(self._region)
        self._ground = census.amounts[:, photos.ground].sum(1)
        on_ground = census.amount([part for part in parts if photos.ground[part]])
        self._off_ground = tuple(part for part in parts if not photos.ground[part])
        self.is_ground = bool(on_ground.sum() > self._amount.sum() / 2)
        self.is_whole_ground = (
            self.is_ground and on_ground[self.showing].sum() > _WHOLE_GROUND * self._ground[self.showing].sum()
        )

    @cached_property
    def _donors(self) -> dict[bool, NDArray[np.intp]]:
        """The clearest cases with the parts and without them. A ground has to be large, too."""
        merits = {True: self._amount, False: self._ground - 3 * self._amount}
        count = max(1, min(_DONORS, len(self._among) // 4))
        counts = {True: max(1, min(count, int(self.showing[self._among].sum()))), False: count}
        return {
            has: self._among[np.argsort(-merit[self._among], kind="stable")[: counts[has]]]
            for has, merit in merits.items()
        }

    @cached_property
    def _overlay(self) -> Mask | None:
        """A frame is in the very same place in every image. It passes for ground, or runs all round the edge."""
        if len(self._donors[True]) <= 2:
            return None
        masks = np.array([np.isin(self.photos.scene(int(one)).layout.parts, self.parts) for one in self._donors[True]])
        usual = masks.mean(0) > 0.5
        is_same = (masks & usual).sum() > _SAME_PLACE * (masks | usual).sum()
        is_round = np.r_[usual[0], usual[-1], usual[:, 0], usual[:, -1]].mean() > _SAME_PLACE
        if not (is_same and usual.mean() < _WHOLE_GROUND and (self.is_ground or is_round)):
            return None
        return self.photos.scene(int(self._donors[True][0])).enlarged(usual) > 0.1

    def _donor(self, place: int, has: bool) -> int:
        donors = self._donors[has]
        others = donors[donors != place]
        return int(np.random.default_rng([self.seed, place, has]).choice(others if len(others) else donors))

    def _region(self, place: int) -> Mask:
        """Its pixels that show the parts."""
        scene = self.photos.scene(place)
        layout, own = scene.layout, np.isin(scene.layout.parts, self.parts)
        if not own.any():
            return np.zeros(scene.size, bool)
        if self.is_whole_ground and self._overlay is None:
            # What stayed of it would make a seam with the new ground, and hardly any with the control's.
            return ~self._subject(place)
        if self.is_ground:
            # Beside the subject, a pixel goes with the nearest cell of the ground.
            is_subject = ~self.photos.ground[layout.parts] & ~own
            nearest = ndimage.distance_transform_edt(is_subject, return_distances=False, return_indices=True)
            return (scene.enlarged(own[*nearest]) > 0.3) & ~self._subject(place)
        close = layout.scores[..., self.parts].max(2) >= layout.scores.max(2) - _SLACK
        cells = close & ndimage.maximum_filter(own, 3)
        return scene.mask(cells) | (scene.enlarged(own) > 0.5)

    def _subject(self, place: int) -> Mask:
        return self.photos.subject(place, self._off_ground)

    def _on_ground(self, place: int, region: Mask, has: bool) -> Edit:
        donor = self._donor(place, has)
        return covered(
            self.photos.scene(place), region, self.photos.bare_ground(donor, self._off_ground), self.photos.scene(donor)
        )

    def erased_and_control(self, place: int) -> tuple[Tensor, Tensor]:
        """Two inputs `(C, H, W)` for an image that shows the parts."""
        scene, region = self.photos.scene(place), self.region(place)
        if not region.any():
            return scene.inputs, scene.inputs
        if self.is_ground:
            without, again = (edited(scene.inputs, [self._on_ground(place, region, has)]) for has in (False, True))
            return without, again
        if self._overlay is not None:  # It has no other place to be moved to.
            return edited(scene.inputs, self.edits(place, False)), edited(scene.inputs, self.edits(place, True))
        erasure = erase_pixels(scene, region, _GROWN)
        return edited(scene.inputs, [erasure]), control(scene, [erasure], np.random.default_rng([self.seed, place]))

    def edits(self, place: int, has: bool) -> list[Edit]:
        """Those that give any image none of the parts, or another image's.

        An image that lacks them is edited where another has them, or the edit's traces would tell the two apart.
        """
        scene, donor = self.photos.scene(place), self._donor(place, True)
        if self._overlay is not None:
            source = self.photos.scene(self._donor(place, has))
            return [covered(scene, self._overlay, source.inputs, source)]
        if self.is_whole_ground:
            return [self._on_ground(place, ~self._subject(place), has)]
        region = self.region(place if self.showing[place] else donor)
        if self.is_ground:
            return [self._on_ground(place, region & ~self._subject(place), has)]
        erasure = [erase_pixels(scene, region, _GROWN)] if region.any() else []
        source = self.photos.scene(donor)
        return [*erasure, covered(scene, self.region(donor), source.inputs, source)] if has else erasure
