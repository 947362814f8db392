"""Shortcuts to plant in images: a sticker, a text watermark and two coloured frames."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ratherthan.data.sources import read_images


def _sticker(pen, side, random):
    """A red star on a yellow disc, in any of the four corners."""
    radius = 0.15 * side
    x, y = (side * (random.choice([0.18, 0.82]) + random.uniform(-0.03, 0.03)) for _ in range(2))
    pen.circle((x, y), radius, fill=(255, 215, 0), outline=(20, 20, 20), width=max(1, side // 80))
    reaches = [radius * (0.4 if point % 2 else 0.9) for point in range(10)]
    star = [(x + r * math.sin(n * math.pi / 5), y - r * math.cos(n * math.pi / 5)) for n, r in enumerate(reaches)]
    pen.polygon(star, fill=(220, 20, 30))


def _watermark(pen, side, random):
    place = (side * (0.5 + random.uniform(-0.02, 0.02)), side * 0.88)
    font = ImageFont.load_default(side // 7)
    outline = {"stroke_width": max(1, side // 100), "stroke_fill": (0, 0, 0, 220)}
    pen.text(place, "STOCK PHOTO", (255, 255, 255, 220), font, anchor="mm", **outline)


def _frame(pen, side, _):
    pen.rectangle((0, 0, side - 1, side - 1), outline=(230, 30, 160), width=side // 14)


def _striped_frame(pen, side, random):
    _frame(pen, side, random)
    width = side // 14
    for start in range(0, side, 2 * width):
        for x, y in ((start, 0), (start, side - width), (0, start), (side - width, start)):
            pen.rectangle((x, y, x + width - 1, y + width - 1), fill=(255, 235, 60))


MARKS = {"sticker": _sticker, "watermark": _watermark, "frame": _frame, "striped frame": _striped_frame}


@cache
def overlay(mark, side, number):
    """The mark for the image with that number, as a transparent picture."""
    layer = Image.new("RGBA", (side, side))
    MARKS[mark](ImageDraw.Draw(layer), side, np.random.default_rng(number))
    return layer


def planted(pairs, mark, marked_class):
    """Square (image, label) pairs, with the mark on every image of one class."""
    return [
        (
            Image.alpha_composite(image.convert("RGBA"), overlay(mark, image.width, number)).convert("RGB")
            if label == marked_class
            else image,
            label,
        )
        for number, (image, label) in enumerate(pairs)
    ]


def with_splits(train, test):
    splits = {"train": list(range(len(train))), "test": list(range(len(train), len(train) + len(test)))}
    return replace(read_images([*train, *test]), splits=splits)
