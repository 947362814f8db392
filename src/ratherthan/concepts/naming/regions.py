"""The noun of one region of one photo, which may reach far beyond its part, and the pixels that the noun stands for."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.names import Description
from ratherthan.concepts.naming.legend import Legend
from ratherthan.concepts.naming.looks import core_of, roughness_map
from ratherthan.concepts.naming.nouns import Shape, heights, is_by_legend, vote
from ratherthan.concepts.naming.vocabulary import OWN, PARTS, Term
from ratherthan.concepts.naming.wording import BACKGROUND, PATCH
from ratherthan.concepts.parts.scene import Mask, Scene
from ratherthan.store.cells import PLACE

# Means of how surely a region is on the subject: below the first it is no part, and above the second no scenery.
_OFF_SUBJECT, _ON_SUBJECT = 0.08, 0.5
# A rare word, a mark or scenery is said only of a region that has this share of the parts that are called so.
_OWN_PART = 0.3
_LIKE_SUBJECT, _ITS_OWN, _ENOUGH_PIXELS = 0.4, 0.12, 0.2


class Region:
    def __init__(self, scene: Scene, mask: Mask, legend: Legend | None) -> None:
        self.scene, self.mask, self.legend = scene, mask, legend
        self._subject = torch.from_numpy(scene.layout.subject)
        self._covered = self._by_cell(mask)

    def _by_cell(self, pixels: NDArray[np.generic]) -> Tensor:
        return functional.adaptive_avg_pool2d(torch.from_numpy(pixels).float()[None], self.scene.layout.grid)[0]

    @cached_property
    def _roughness(self) -> NDArray[np.float32]:
        return roughness_map(self.scene.rgb)

    @cached_property
    def _measures(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's place, height and roughness."""
        places = self.scene.layout.cells.descriptors[:, PLACE].unflatten(0, self.scene.layout.grid)
        return places, heights(self._subject), self._by_cell(self._roughness)

    def _voted(self, legend: Legend) -> tuple[Term, float]:
        places, levels, _ = self._measures
        weights = self._covered * (self._subject + 0.05)
        height = float((levels * weights).sum() / weights.sum())
        roughness = float(np.median(self._roughness[core_of(self.mask)]))
        share = float((self._covered * self._subject).sum() / self._subject.sum())
        return vote(
            legend.terms, legend.logits(places.flatten(0, 1)), weights.flatten(), Shape(height, roughness, share)
        )

    def noun(self, description: Description, alike: Collection[int]) -> tuple[Term, float]:
        """And the belief in it. The `description` is that of the part for which the region was chosen.

        `alike` are the parts that have that noun.
        """
        own, layout, shares = description.noun, self.scene.layout, self._covered / self._covered.sum()
        if own is None or own.kind == OWN or layout.is_one_surface:
            return own or PATCH, description.confidence
        on_subject, its_own = (
            float((shares * self._subject).sum()),
            float(shares.numpy()[np.isin(layout.parts, [*alike])].sum()),
        )
        if own.kind != PARTS and (on_subject < _ON_SUBJECT or self.legend is None):
            return own if its_own >= _OWN_PART else BACKGROUND, description.confidence
        if on_subject < _OFF_SUBJECT:
            return PATCH, description.confidence
        if self.legend is None or (own.kind == PARTS and not is_by_legend(own) and its_own >= _OWN_PART):
            return own, description.confidence
        noun, belief = self._voted(self.legend)
        return noun, round(belief, 3)

    def _cells_of(self, noun: Term) -> Mask:
        """Those on the subject that are by themselves of that noun, or of the one that it is within."""
        texts = [term.text for term in self.legend.terms] if self.legend else []
        if self.legend is None or noun.whole not in texts:
            return np.zeros(self.scene.layout.grid, bool)
        members = self.legend.members(*self._measures)[..., texts.index(noun.whole)]
        return ((members > _ITS_OWN) & (self._subject > _OFF_SUBJECT)).numpy()

    def pixels_of(self, noun: Term) -> Mask:
        """Without the neighbours and the backdrop that an edit takes along."""
        if noun.kind != PARTS or noun == PATCH or "mark" in noun.tags:
            return self.mask
        like_subject = self.scene.like_subject((slice(None), slice(None))) > _LIKE_SUBJECT
        # A mark within the subject is its own, whatever its colour.
        region, steps = self.mask, [ndimage.binary_fill_holes(like_subject)]
        if "general" not in noun.tags:
            steps.append(self.scene.enlarged(self._cells_of(noun)) > 0.5)
        for wanted in steps:
            if (narrowed := region & wanted).sum() > _ENOUGH_PIXELS * region.sum():
                region = narrowed
        return region
