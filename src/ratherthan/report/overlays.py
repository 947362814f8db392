"""From a speckled relevance map to a picture in which a person sees the part at a glance."""

import torch
from PIL import Image, ImageColor
from torch import Tensor
from torch.nn import functional

from ratherthan.contrast.result import Side

# Orange and blue, which colour-blind readers tell apart, light enough for a darkened photo.
TINTS: dict[Side, str] = {"contains": "#ff9a3d", "lacks": "#4fc0ff"}
_LONGER_SIDE = 448
_BLUR = 1 / 25
OUTLINE_AT = 0.4


def enlarged(picture: Image.Image, side: int = _LONGER_SIDE) -> Image.Image:
    scale = side / max(picture.size)
    width, height = (max(1, round(length * scale)) for length in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC)


def _blurring(length: int, sigma: float) -> Tensor:
    """The matrix that blurs along one axis. There is no relevance beyond the edges."""
    places = torch.arange(length, dtype=torch.float32)
    weights = (-0.5 * ((places[:, None] - places) / sigma) ** 2).clamp(min=-30).exp()
    return weights / weights.sum(1).max()


def smoothed(heatmap: Tensor) -> Tensor:
    """Where a concept is, `(H, W)` and not negative: its relevance blurred, whichever class it speaks for."""
    height, width = heatmap.shape
    sigma = _BLUR * min(height, width)
    blurred = _blurring(height, sigma) @ heatmap.float() @ _blurring(width, sigma).T
    return (blurred if blurred.sum() >= 0 else -blurred).clamp(min=0)


def spotlight(picture: Image.Image, strength: Tensor, side: Side, full: float = 0.0) -> Image.Image:
    """The picture, dark except where `strength (H, W)` is high, with that region outlined.

    Full light is the map's own peak, or `full` if that is more: a concept's two images can then share a scale.
    """
    picture = enlarged(picture)
    unit = strength / max(float(strength.max()), full, 1e-30)
    unit = functional.interpolate(unit[None, None], (picture.height, picture.width), mode="bicubic")[0, 0]
    padded = functional.pad(unit[None], (1, 1, 1, 1), mode="replicate")[0]
    slope = torch.hypot(padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    # Dividing by the slope gives the distance to the outline in pixels, and so a line of even width.
    outline = 2.8 - (unit - OUTLINE_AT).abs() / slope.clamp(min=1e-6)
    dark = picture.convert("L").point(lambda value: 18 + value * 9 // 20).convert("RGB")
    shown = Image.composite(picture, dark, _mask((unit - 0.1) / (OUTLINE_AT - 0.05)))
    tint = Image.new("RGB", picture.size, ImageColor.getrgb(TINTS[side]))
    return Image.composite(tint, shown, _mask(torch.maximum(outline, 0.35 * unit)))


def _mask(values: Tensor) -> Image.Image:
    return Image.fromarray(values.clamp(0, 1).mul(255).byte().numpy())
