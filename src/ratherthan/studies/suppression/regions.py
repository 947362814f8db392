"""Which pixels of each image show some concepts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.models.features import Pixels

# A position shows a concept from this part of the concept's typical peak.
_SHOWN = 0.35
# The rest of an image has to go on telling its class.
LARGEST_REGION = 0.4
_COMPARED = 32
# A pixel is fixed if the images with the concepts are this much closer to their median than the others are.
_CLOSER = 0.25


@dataclass(frozen=True)
class Whereabouts:
    """`amounts (N,)` is how much of the concepts each image shows.

    They lie in the `fixed (H, W)` pixels of every image, and where `moving (N, rows, columns)` is strong.
    """

    amounts: Tensor
    fixed: Tensor
    moving: Tensor

    def region(self, image: int) -> Tensor:
        """Booleans `(H, W)`."""
        strength = _enlarged(self.moving[image, None], self.fixed.shape)[0]
        return self.fixed | (strength > max(_SHOWN, float(np.quantile(strength.numpy(), 1 - LARGEST_REGION))))


def _enlarged(maps: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(maps[None], tuple(size), mode="bilinear")[0]


def fixed_pixels(showing: Tensor, lacking: Tensor) -> Tensor:
    """Booleans `(H, W)`: the pixels that are alike in the images `(N, C, H, W)` with a concept, and only in those.

    A late layer's map is too coarse for a thin frame or a line of text. This finds them exactly.
    """
    median = showing.median(0).values
    near, far = ((images - median).abs().amax(1).median(0).values for images in (showing, lacking))
    # Lone pixels are chance, and the rim of a mark has to go with it.
    solid = functional.avg_pool2d((near < _CLOSER * far)[None].float(), 5, 1, 2, count_include_pad=False) > 0.4
    return functional.max_pool2d(solid.float(), 7, 1, 3)[0] > 0


def _locate(strength: Tensor, training: Sequence[int], pixels: Pixels) -> Whereabouts:
    amounts = strength.amax(1).mean((1, 2))
    order = [training[place] for place in amounts[list(training)].argsort(stable=True)]
    count = max(1, min(_COMPARED, len(order) // 3))
    showing, lacking = order[-count:], order[:count]
    fixed = fixed_pixels(*(torch.stack([*map(pixels, part)]) for part in (showing, lacking)))
    # Those pixels may be something else that the same images share, such as their backdrop.
    usual = _enlarged(strength[showing].mean(0), fixed.shape)
    is_there = usual[:, fixed].mean(1) > usual.mean((1, 2))
    # A few fixed pixels may be only the core of a mark that shifts. Many are all of it.
    is_covered = is_there & (fixed.float().mean() >= LARGEST_REGION / 2)
    moving = (strength * ~is_covered[:, None, None]).amax(1)
    return Whereabouts(amounts, fixed & is_there.any(), moving)


def locate(presence: Tensor, labels: Tensor, training: Sequence[int], pixels: Pixels) -> list[Whereabouts]:
    """From `presence (N, concepts, rows, columns)`. Concepts that are typical of one class are taken together."""
    peaks, classes = presence[list(training)].amax((2, 3)), labels[list(training)]
    by_class = [peaks[classes == label] for label in classes.unique()]
    typical_of = torch.stack([part.mean(0) for part in by_class]).argmax(0)
    typical_peak = torch.stack([part.quantile(0.5, dim=0) for part in by_class]).amax(0)
    # A rare concept has no typical peak in any class.
    strength = presence / torch.maximum(typical_peak, peaks.amax(0) / 4).clamp(min=1e-12)[:, None, None]
    return [_locate(strength[:, typical_of == side], training, pixels) for side in typical_of.unique()]
