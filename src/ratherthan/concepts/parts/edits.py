"""Erasing a region of a photo, and pasting one from another. No pixel is chosen with the model's help."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.parts.placing import Placement
from ratherthan.concepts.parts.scene import Mask, Scene, colour_density, window

# A region stands out from its subject, as a spout does, if this much of its rim is background.
_PROTRUDES = 0.4


@dataclass(frozen=True, eq=False)
class Edit:
    """Blends `values (C, H, W)` into the model's input by `alpha (H, W)`.

    A paste has a `source` image, in which it takes the pixels `source_mask`.
    """

    values: Tensor
    alpha: Tensor
    area: float
    source: Scene | None = None
    source_mask: Mask | None = None

    @property
    def mask(self) -> Mask:
        """The pixels that it changes."""
        return (self.alpha > 0).numpy()


def _feathered(scene: Scene, mask: Mask, grown: float) -> Tensor:
    """The mask, grown by that many cells, with a soft edge of a pixel or two."""
    alpha, box = np.zeros(mask.shape, np.float32), window(mask, scene.cell)
    wider = ndimage.maximum_filter(mask[box], scene.pixels(2 * grown))
    soft = ndimage.uniform_filter(wider.astype(np.float32), scene.pixels(0.2))
    alpha[box] = np.where(soft > 0.05, soft, 0)
    return torch.from_numpy(alpha)


def _spread_inwards(values: Tensor, known: Tensor) -> Tensor:
    """Push-pull (Gortler et al. 1996): each value that is not `known (1, H, W)` becomes a mean of those round it."""
    if max(values.shape[1:]) == 1:
        return values
    weights = functional.avg_pool2d(known, 2, ceil_mode=True)
    means = functional.avg_pool2d(values * known, 2, ceil_mode=True) / weights.clamp(min=1e-30)
    coarse = _spread_inwards(means, (3 * weights).clamp(max=1))
    return functional.interpolate(coarse[None], values.shape[1:], mode="bilinear")[0].lerp(values, known)


def erase(scene: Scene, cells: Mask) -> Edit:
    return erase_pixels(scene, scene.mask(cells), 0.15)


def erase_pixels(scene: Scene, mask: Mask, grown: float) -> Edit:
    return filled(scene, _feathered(scene, mask, grown))


def filled(scene: Scene, alpha: Tensor) -> Edit:
    """Fill a region from its rim: with the background if it stands out from the subject, else with the subject."""
    box = window((alpha > 0).numpy(), scene.cell // 2 + 1)
    hole, bins = (alpha[box] > 0).numpy(), scene.bins[box]
    rim = ndimage.maximum_filter(hole, scene.pixels(1) + 2) & ~hole
    behind = rim & (scene.like_subject(box) < 0.5)
    trust = behind.astype(np.float32)
    if behind.sum() <= _PROTRUDES * rim.sum():
        # The region's own colours must not leak back in from where its mask falls short.
        outside, inside = colour_density(bins[rim & ~behind]), colour_density(bins[hole])
        by_colour = (outside / (outside + inside)) ** 2 * np.sqrt(outside)
        trust = (by_colour / by_colour.max())[bins] * (rim & ~behind)
    values = scene.inputs.clone()
    known = torch.from_numpy(trust + np.float32(1e-6) * (~hole | hole.all()))
    values[:, *box] = _spread_inwards(values[:, *box], known[None])
    return Edit(values, alpha, float((alpha > 0).float().mean()))


def paste(target: Scene, source: Scene, cells: Mask, placement: Placement) -> Edit:
    taken = _feathered(source, source.mask(cells), 0)
    moved = placement.moved(torch.cat([source.inputs * taken, taken[None]]), source.layout.grid)
    values, alpha = moved[:-1] / moved[-1].clamp(min=1e-6), torch.where(moved[-1] > 0.05, moved[-1], 0)
    if target.layout.is_one_surface and source.layout.is_one_surface and (inside := alpha > 0).any():
        # Two photos of one surface differ in exposure, and the model would take the patch's edge for a mark.
        values += (target.inputs - values)[:, inside].median(1).values[:, None, None]
    return Edit(values, alpha, float((alpha > 0).float().mean()), source, (taken > 0).numpy())


def edited(inputs: Tensor, edits: Iterable[Edit]) -> Tensor:
    """The input `(C, H, W)` with those edits, in whatever order they come: erasures first, small pastes last."""
    result = inputs.clone()
    # Edits of one shape may overlap too, so their values settle the order.
    for edit in sorted(edits, key=lambda one: (one.source is not None, -one.area, one.alpha.sum(), one.values.sum())):
        result.lerp_(edit.values, edit.alpha)
    return result


def edited_area(edits: Iterable[Edit]) -> float:
    """The share of the frame that they change together."""
    masks = [edit.mask for edit in edits]
    return float(np.any(masks, axis=0).mean()) if masks else 0.0


def bare_ground(scene: Scene, subject: Mask) -> Tensor:
    """The input `(C, H, W)` with the ground mirrored over the subject, which keeps its texture."""
    hidden = ndimage.maximum_filter(subject, scene.pixels(0.8))
    if hidden.all():
        return scene.inputs
    here = np.indices(scene.size)
    nearest = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    mirrored = np.clip(2 * nearest - here, 0, np.array(scene.size)[:, None, None] - 1)
    known = ~hidden[*mirrored]
    return _spread_inwards(scene.inputs[:, *mirrored], torch.from_numpy(known).float()[None])


def covered(scene: Scene, mask: Mask, values: Tensor, source: Scene, grown: float = 0.0) -> Edit:
    """Cover those pixels with the `values` of another photo at the same place."""
    alpha = _feathered(scene, mask, grown) if mask.any() else torch.zeros(scene.size)
    return Edit(values, alpha, float((alpha > 0).float().mean()), source, mask)
