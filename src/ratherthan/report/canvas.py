"""Drawing boxes, pictures and text for a PNG. Text is never parsed, so any name stays as it is."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ratherthan.terminal import printable

# Pillow does not smooth the edges of shapes, so all is drawn at twice the final size.
_SCALE, _REDUCTION = 3, 2
Point = tuple[float, float]
TextRun = tuple[str, str, bool]  # Text, colour, bold.


@cache
def _font(size: float, bold: bool) -> ImageFont.FreeTypeFont:
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")
    return ImageFont.truetype(file, size * _SCALE)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def text_width(text: str, size: float, bold: bool = False) -> float:
    return _font(size, bold).getlength(_one_line(text)) / _SCALE


def _shortened(text: str, size: float, bold: bool, width: float) -> str:
    text = _one_line(text)
    while len(text) > 1 and (needed := text_width(text, size, bold)) > width:
        text = text[: min(len(text) - 2, int(len(text) * width / needed))] + "…"
    return text


class Canvas:
    """A page of a fixed width that grows downwards as it is drawn on."""

    def __init__(self, width: float, colour: str) -> None:
        self.colour = colour
        self.image = Image.new("RGB", (round(width * _SCALE), 1), colour)

    def _reaching(self, bottom: float) -> ImageDraw.ImageDraw:
        if bottom * _SCALE > self.image.height:
            taller = Image.new("RGB", (self.image.width, round((bottom + 500) * _SCALE)), self.colour)
            taller.paste(self.image)
            self.image = taller
        return ImageDraw.Draw(self.image)

    def box(self, x: float, y: float, width: float, height: float, colour: str, radius: float = 0) -> None:
        corners = [round(value * _SCALE) for value in (x, y, x + width, y + height)]
        self._reaching(y + height).rounded_rectangle(corners, radius * _SCALE, colour)

    def disc(self, x: float, y: float, radius: float, colour: str) -> None:
        self._reaching(y + radius).circle((x * _SCALE, y * _SCALE), radius * _SCALE, colour)

    def line(self, points: Sequence[Point], colour: str, width: float) -> None:
        scaled = [(x * _SCALE, y * _SCALE) for x, y in points]
        self._reaching(max(y for _, y in points)).line(scaled, colour, round(width * _SCALE), "curve")

    def picture(self, picture: Image.Image, x: float, y: float, width: float, height: float, radius: float) -> None:
        size = (max(1, round(width * _SCALE)), max(1, round(height * _SCALE)))
        mask = Image.new("L", size)
        ImageDraw.Draw(mask).rounded_rectangle((0, 0, size[0] - 1, size[1] - 1), radius * _SCALE, 255)
        self._reaching(y + height)
        self.image.paste(ImageOps.fit(picture, size), (round(x * _SCALE), round(y * _SCALE)), mask)

    def text(
        self,
        text: str,
        x: float,
        y: float,
        size: float,
        colour: str,
        *,
        bold: bool = False,
        anchor: str = "la",
        width: float = 1e6,
    ) -> None:
        """One line, cut short to `width`. `anchor` is Pillow's: "la" is the top left, "mm" the middle."""
        text = _shortened(text, size, bold, width)
        self._reaching(y + 2 * size).text((x * _SCALE, y * _SCALE), text, colour, _font(size, bold), anchor)

    def paragraph(self, runs: Sequence[TextRun], x: float, y: float, size: float, width: float) -> float:
        """Wrapped text. Returns where it ends."""
        used = 0.0
        for text, colour, bold in runs:
            for word in re.findall(r"[^ ]{1,50}| ", _one_line(text)):
                length = text_width(word, size, bold)
                if used + length > width and word not in (" ", ",", "."):
                    used, y = 0.0, y + 1.4 * size
                self.text(word, x + used, y, size, colour, bold=bold)
                used += length
        return y + 1.4 * size

    def finished(self, height: float) -> Image.Image:
        self._reaching(height)
        return self.image.crop((0, 0, self.image.width, round(height * _SCALE))).reduce(_REDUCTION)
