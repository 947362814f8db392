"""Which pixels of each image show some concepts.

A region has to hold the whole of a mark, or the rest stays a shortcut. And it should spare the subject, which has
to go on telling the class. A late layer's map is too coarse to say, so regions are tried on the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ratherthan.suppression.watermarks import extremes, fixed_patches, painted_out
from ratherthan.training.features import Pixels

# The sizes that a moving region may have, as parts of the image. The rest has to go on telling its class.
AREAS, _LARGEST_FIXED = (0.06, 0.12, 0.2, 0.3, 0.4), 0.8
# Each part of the image that is painted out has to take this many times as large a part of the concepts with it.
_PRICE = 2.0
# As parts of the image's side: a blur that lets a blob outweigh a thin edge, and a rim for what the map misses.
_BLUR, _RIM = 0.06, 0.04
# The concepts respond a little to anything. They count from this part of the peak in images without them.
_FLOOR = 0.8
_COMPARED, _TRIED = 32, 12
# A patch of fixed pixels has to bring this part of the concepts with it, and this part of what the best one brings.
_BRINGS, _OF_BEST = 0.1, 0.33

# From model inputs `(N, C, H, W)` to the concepts' presence `(N, concepts, rows, columns)`.
Presence = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Whereabouts:
    """`amounts (N,)` is how much of the concepts each image shows.

    They lie in the `fixed (H, W)` pixels of every image, and in the `area` where `maps (N, rows, columns)` peak.
    """

    amounts: Tensor
    fixed: Tensor
    maps: Tensor
    area: float = 0.0
    rim: float = 0.0

    def region(self, image: int) -> Tensor:
        """Booleans `(H, W)`."""
        if not self.area:
            return self.fixed
        side = min(self.fixed.shape)
        enlarged = functional.interpolate(self.maps[image, None, None], self.fixed.shape, mode="bilinear")[0, 0]
        strength = ndimage.gaussian_filter(enlarged.numpy(), _BLUR * side)
        peak = strength > np.quantile(strength, 1 - self.area)
        return self.fixed | torch.from_numpy(ndimage.maximum_filter(peak, 2 * round(self.rim * side) + 1))


class _Trial:
    """Tries edits on some images `(N, C, H, W)` with the concepts, whose positions are `guides`, and some without."""

    def __init__(self, amount: Callable[[Tensor], float], showing: Tensor, lacking: Tensor, guides: list[int]) -> None:
        self.amount, self.showing, self.lacking, self.guides = amount, showing, lacking, guides
        self.least = amount(lacking)
        self.gap = max(amount(showing) - self.least, 1e-12)

    def carriers(self, patches: Sequence[Tensor]) -> Tensor:
        """Booleans `(H, W)`: those patches that bring the concepts along when they are pasted."""
        pasted = (torch.where(patch, self.showing, self.lacking) for patch in patches)
        shares = [(self.amount(images) - self.least) / self.gap for images in pasted]
        found, enough = torch.zeros(self.showing.shape[2:], dtype=torch.bool), _OF_BEST * max(shares, default=0)
        for patch, share in zip(patches, shares, strict=True):
            found |= patch & (share >= max(_BRINGS, enough))
        return found & (found.float().mean() <= _LARGEST_FIXED)

    def cost(self, where: Whereabouts) -> float:
        """What is left of the gap once the regions are painted out of both sets, and the price of their area."""
        regions = [where.region(guide) for guide in self.guides]
        left, anyway = (self.amount(torch.stack([*map(painted_out, x, regions)])) for x in (self.showing, self.lacking))
        return max(left - anyway, 0) / self.gap + _PRICE * float(torch.stack(regions).float().mean())


def _locate(found: Tensor, presence: Presence, training: Sequence[int], pixels: Pixels) -> Whereabouts:
    scales = found[list(training)].amax((2, 3)).mean(0).clamp(min=1e-12)[:, None, None]
    maps = (found / scales).mean(1)
    amounts = maps.mean((1, 2))
    order = [training[place] for place in amounts[list(training)].argsort(stable=True)]
    count = max(1, min(_COMPARED, len(order) // 3))
    most, least = order[-count:], order[:count]
    floor = _FLOOR * min(float(maps[part].amax((1, 2)).median()) for part in (most, least))

    def amount(images: Tensor) -> float:
        return float(((presence(images) / scales).mean(1) - floor).clamp(min=0).mean())

    showing, lacking = (torch.stack([*map(pixels, part)]) for part in (most, least))
    trial = _Trial(amount, showing[:_TRIED], lacking[:_TRIED], most[:_TRIED])
    exact, shifting = fixed_patches(showing, lacking), fixed_patches(extremes(showing), extremes(lacking))
    marks = [Whereabouts(amounts, trial.carriers(some), (maps - floor).clamp(min=0)) for some in (exact, shifting)]
    # A mark that brings the concepts along goes whole, whatever its size.
    mark = min([mark for mark in marks if mark.fixed.any()] or marks[:1], key=trial.cost)
    sizes = [replace(mark, area=area) for area in ((0.0, *AREAS) if mark.fixed.any() else AREAS)]
    return replace(min(sizes, key=trial.cost), rim=_RIM)


def locate(
    found: Tensor, presence: Presence, labels: Tensor, training: Sequence[int], pixels: Pixels
) -> list[Whereabouts]:
    """`found` is the `presence` in all images. Concepts that are typical of one class are taken together."""
    peaks, classes = found[list(training)].amax((2, 3)), labels[list(training)]
    typical_of = torch.stack([peaks[classes == label].mean(0) for label in classes.unique()]).argmax(0)

    def together(chosen: Tensor) -> Whereabouts:
        return _locate(found[:, chosen], lambda images: presence(images)[:, chosen], training, pixels)

    return [together(typical_of == side) for side in typical_of.unique()]
