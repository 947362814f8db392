"""Colour and light on a glazed surface. Colours are linear RGB, channels first."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import ImageColor

from ratherthan.drawn.patterns import PATTERNS, Inks, Pattern
from ratherthan.drawn.raster import Surface
from ratherthan.drawn.shapes import Floats

# Glaze, main ink, accent.
PALETTES = (
    ("#f3f0e8", "#1f4399", "#dba233"),  # blue and white
    ("#f2e7d0", "#bd3a31", "#3f7447"),  # creamware
    ("#22449c", "#f3efe4", "#e8b545"),  # cobalt
    ("#98c4a8", "#24594a", "#f7f1dc"),  # celadon
    ("#b02a2c", "#f6ead3", "#e9b64c"),  # oxblood
    ("#e9b235", "#573220", "#fbf3df"),  # honey
    ("#178088", "#f4eddb", "#ee9a4a"),  # teal
    ("#d0693c", "#f8ecd6", "#4b2b20"),  # terracotta
    ("#2f323b", "#e0b85c", "#f1ebdd"),  # black and gold
    ("#e9a9a6", "#8c2846", "#fcf4e4"),  # rose
    ("#2c6e48", "#f0e6c6", "#e3aa3d"),  # bottle green
    ("#84b4dc", "#1d3566", "#fbf7ec"),  # sky
    ("#6a3a72", "#f1e2cf", "#e6b04e"),  # plum
)
LIGHT_TABLE_SIZE = 256


@dataclass(frozen=True)
class Glaze:
    colours: Floats  # (3 channels, 3 inks)
    pattern: Pattern
    gloss: float


def linear(colour: str) -> Floats:
    """A gamma of 2 is close enough to sRGB, and a square root undoes it cheaply."""
    return (np.array(ImageColor.getrgb(colour), np.float32) / 255) ** 2


def choose_glaze(rng: np.random.Generator) -> Glaze:
    colours = np.stack([linear(colour) for colour in PALETTES[rng.integers(len(PALETTES))]], axis=1)
    firing = rng.uniform(0.92, 1.06, (3, 1)).astype(np.float32)
    return Glaze(colours * firing, PATTERNS[rng.integers(len(PATTERNS))], rng.uniform(0.65, 1))


def paint(glaze: Glaze, body: Surface, height: float, rng: np.random.Generator) -> Inks:
    """The ink at each pixel of the body. The foot and the top of the shoulder stay bare."""
    bottom, band = 0.2 * height, 0.68 * height
    level = (body.height - bottom) / band
    angle = body.angle + rng.uniform(0, 2 * np.pi)
    inks: Inks = glaze.pattern(angle, level, band, rng) * ((level > 0) & (level < 1))
    return inks


def shade(glaze: Glaze, surface: Surface, inks: Inks, light_side: int) -> Floats:
    """The colours (3, N) of a surface lit from the left (-1) or the right (1)."""
    middle = (LIGHT_TABLE_SIZE - 1) / 2
    columns = (middle + 0.5 + middle * light_side * surface.normals[0]).astype(np.intp)
    rows = (middle + 0.5 + middle * surface.normals[1]).astype(np.intp)
    diffuse, reflected = _light_table().take(rows * LIGHT_TABLE_SIZE + columns, axis=1)
    near_table = 1 - 0.5 * np.exp(-surface.height / 0.22)
    colours: Floats = glaze.colours.take(inks, axis=1) * diffuse + glaze.gloss * reflected
    colours *= surface.light * near_table
    return colours


@cache
def _light_table() -> Floats:
    """Diffuse and mirrored light (2, size²) for every normal, in a room with a window on the right."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, LIGHT_TABLE_SIZE)] * 2, indexing="ij")
    z = np.sqrt(np.clip(1 - x**2 - y**2, 0, 1))
    key = np.clip((0.58 * x + 0.52 * y + 0.63 * z + 0.15) / 1.15, 0, 1)
    bounce = np.clip(-0.6 * x - 0.7 * y, 0, 1) ** 2
    diffuse = 0.17 + 0.06 * y + 0.8 * key**1.3 + 0.14 * bounce

    azimuth, elevation = np.arctan2(2 * z * x, 2 * z * z - 1), np.arcsin(np.clip(2 * z * y, -1, 1))

    def pane(centre: tuple[float, float], half_size: tuple[float, float]) -> Floats:
        across, up = (azimuth - centre[0]) / half_size[0], (elevation - centre[1]) / half_size[1]
        brightness: Floats = 1 / (1 + (across**4 + up**4) ** 2.5)
        return brightness

    window = pane((0.68, 0.42), (0.13, 0.36)) + 0.8 * pane((1.02, 0.42), (0.13, 0.36))
    haze = np.exp(-((azimuth - 0.85) ** 2 + (elevation - 0.45) ** 2) / 0.45)
    lamp = pane((-1.6, 0.2), (0.2, 0.6))
    fresnel = (1 - z) ** 3 * (0.7 + 0.5 * y)
    reflected = 0.004 + 0.7 * window + 0.08 * haze + 0.08 * lamp + 0.16 * fresnel
    return np.stack([diffuse, reflected]).reshape(2, -1).astype(np.float32)
