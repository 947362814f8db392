"""Marking a region on a picture without hiding it."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter

Box = tuple[int, int, int, int]

_CLOSE_UP = 192
# A close-up's side is this many times the region's, and at least this part of the picture's.
_ROOM, _SMALLEST = 1.35, 0.35


def box_of(mask: NDArray[np.bool_]) -> Box:
    """Left, top, right and bottom."""
    return Image.fromarray(mask).getbbox() or (0, 0, 0, 0)


def square_round(mask: NDArray[np.bool_]) -> Box:
    """A square inside the picture that shows the mask with some surroundings."""
    left, top, right, bottom = box_of(mask)
    side = round(np.clip(_ROOM * max(right - left, bottom - top), max(1, _SMALLEST * min(mask.shape)), min(mask.shape)))
    top, left = (
        int(np.clip((start + end - side) // 2, 0, limit - side))
        for start, end, limit in zip((top, left), (bottom, right), mask.shape, strict=True)
    )
    return left, top, left + side, top + side


def _grown(shape: Image.Image, pixels: float) -> Image.Image:
    """A soft shape, cut with a smooth edge about that far outside its middle level."""
    level = 128 - 42 * pixels
    return shape.point(lambda value: 255 * min(max((value - level) / max(level / 2.5, 8) + 0.5, 0), 1))


def _shape(mask: NDArray[np.bool_], size: tuple[int, int], box: Box | None = None) -> Image.Image:
    enlarged = Image.fromarray(mask).convert("L").resize(size, Image.Resampling.BILINEAR, box)
    return enlarged.filter(ImageFilter.GaussianBlur(2.2))


def outlined(picture: Image.Image, mask: NDArray[np.bool_], colour: str, box: Box | None = None) -> Image.Image:
    """With a line just outside the mask, which may have another resolution. `box` is the part of it that is shown."""
    shape, marked = _shape(mask, picture.size, box), picture.copy()
    inside = _grown(shape, 0)
    # A dark edge keeps the line visible on any colour.
    marked.paste("black", mask=ImageChops.subtract(_grown(shape, 2.8), inside).point(lambda value: value // 2))
    marked.paste(colour, mask=ImageChops.subtract(_grown(shape, 2.2), inside))
    return marked


def close_up(picture: Image.Image, mask: NDArray[np.bool_], box: Box, colour: str = "white") -> Image.Image:
    """That square of the picture, with the region outlined and the rest a little darker."""
    shown = picture.resize((_CLOSE_UP, _CLOSE_UP), Image.Resampling.BICUBIC, box)
    darker = shown.point(lambda value: value * 3 // 4)
    return outlined(Image.composite(shown, darker, _shape(mask, shown.size, box)), mask, colour, box)
