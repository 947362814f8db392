"""What can be measured of a region without any model: its colours, its texture and its place."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

COLOURS = ("black", "white", "grey", "red", "pink", "orange", "beige", "brown", "yellow", "green", "blue", "purple")
# A little of these catches the eye, so they count double.
VIVID = ("red", "orange", "yellow")
# A mean of the texture map from which a region may have a pattern.
PATTERNED = 0.045

Shares = Mapping[str, float]


def is_grey(rgb: NDArray[np.uint8]) -> bool:
    return bool(np.ptp(rgb[::4, ::4], axis=2).max() <= 2)


def colour_names(rgb: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Each pixel's place in `COLOURS`. A dim photo is brightened a little first."""
    hue, saturation, value = np.moveaxis(np.asarray(Image.fromarray(rgb).convert("HSV"), np.float32) / 255, 2, 0)
    hue, value = 360 * hue, value / np.clip(np.quantile(value[::4, ::4], 0.98), 0.75, 1)
    chroma, is_cool = saturation * value, (hue >= 170) & (hue < 300)
    is_red, is_warm = (hue < 15) | (hue >= 335), (hue < 70) | (hue >= 335)
    # Skylight makes shaded black and white bluish, so blue has to be stronger than other hues to count.
    is_neutral = (saturation < np.select([~is_cool, value > 0.7], [0.16, 0.24], 0.32)) | (chroma < 0.07)
    is_shade = is_cool & (hue < 255) & (value < 0.45)
    rules = [
        ("black", (value < 0.17) | ((value < 0.36) & (chroma < 0.1)) | (is_shade & (chroma < 0.25))),
        ("white", is_neutral & (value > 0.7)),
        ("grey", is_neutral),
        ("red", is_red & (saturation > 0.5) & (value > 0.45)),
        ("pink", ((hue >= 300) | (hue < 10)) & (value > 0.55)),
        ("orange", (hue < 42) & (saturation > np.where(value > 0.8, 0.5, 0.6)) & (value > 0.68)),
        ("yellow", (hue >= 40) & (hue < 66) & (saturation > 0.45) & (value > 0.48)),
        ("beige", is_warm & (saturation < np.where(value > 0.8, 0.5, 0.45)) & (value > 0.6)),
        ("brown", is_warm & ((hue < 56) | (hue >= 335))),
        ("green", hue < 170),
        ("blue", hue < 255),
    ]
    return np.select([test for _, test in rules], [COLOURS.index(name) for name, _ in rules], COLOURS.index("purple"))


def _detail(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    lightness = rgb.mean(2, dtype=np.float32) / 255
    return np.asarray(lightness - ndimage.uniform_filter(lightness, max(3, min(lightness.shape) // 20)))


def texture_map(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """How far each pixel's lightness is from its surroundings', from 0 to 1."""
    return np.abs(_detail(rgb))


def roughness_map(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The texture for the light that there is, so that white down is smoother than dark feathers."""
    detail = _detail(rgb)
    return np.asarray(0.6 * np.abs(detail) / (rgb.mean(2, dtype=np.float32) / 255 - detail + 0.15))


def core_of(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A region's edge has the colours of its neighbours, and a contrast that is no pattern."""
    core: NDArray[np.bool_] = ndimage.minimum_filter(mask, max(1, min(mask.shape) // 45))
    return core if core.sum() > mask.sum() / 3 else mask


def stripiness(rgb: NDArray[np.uint8], mask: NDArray[np.bool_]) -> float:
    """From 0 for spots to 1 for stripes: how far neighbouring edges in the mask run the same way."""
    detail = _detail(rgb)
    down, across = ndimage.sobel(detail, 0), ndimage.sobel(detail, 1)
    products = np.stack([across**2 - down**2, 2 * across * down, across**2 + down**2])
    cosine, sine, energy = ndimage.gaussian_filter(products, min(mask.shape) / 56, axes=(1, 2))[:, mask]
    return float(np.hypot(cosine, sine).sum() / max(energy.sum(), 1e-9))


def colour_shares(names: NDArray[np.intp], weights: NDArray[np.generic]) -> dict[str, float]:
    totals = np.bincount(names.ravel(), weights.ravel(), len(COLOURS))
    return dict(zip(COLOURS, (totals / max(totals.sum(), 1e-9)).round(3).tolist(), strict=True))


def weight_of(colour: str, shares: Shares) -> float:
    """Its share, as it strikes a person."""
    return shares.get(colour, 0) * (2 if colour in VIVID else 1)


def place_of(mask: NDArray[np.bool_]) -> str:
    """Such as "at the lower left"."""
    row, column = (int(3 * middle / side) for middle, side in zip(np.argwhere(mask).mean(0), mask.shape, strict=True))
    words = [("upper left", "top", "upper right"), ("left", "centre", "right"), ("lower left", "bottom", "lower right")]
    return f"{'in' if row == column == 1 else 'at'} the {words[row][column]}"


def further(mask: NDArray[np.bool_], other: NDArray[np.bool_]) -> str:
    """Where one region lies beside another, such as "further up"."""
    down, right = np.argwhere(mask).mean(0) - np.argwhere(other).mean(0)
    return f"further {('up', 'down')[int(down > 0)] if abs(down) >= abs(right) else ('left', 'right')[int(right > 0)]}"
