"""Decoration painted round a body.

A pattern maps the angle about the axis, the height within the painted band (0 to 1) and the band's
height in body radii to inks: 0 for bare glaze, 1 for the main ink and 2 for the accent.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ratherthan.drawn.shapes import Floats

Inks = NDArray[np.integer]
Pattern = Callable[[Floats, Floats, float, np.random.Generator], Inks]


def plain(angle: Floats, level: Floats, band: float, rng: np.random.Generator) -> Inks:
    return np.zeros(len(angle), np.intp)


def stripes(angle: Floats, level: Floats, band: float, rng: np.random.Generator) -> Inks:
    count, width = int(rng.integers(4, 8)), rng.uniform(0.2, 0.28)
    return np.where(np.abs(_within(level * count)) < width, 1, 0)


def waves(angle: Floats, level: Floats, band: float, rng: np.random.Generator) -> Inks:
    count, crests = int(rng.integers(3, 6)), int(rng.integers(9, 14))
    return np.where(np.abs(_within(level * count) + 0.24 * np.sin(angle * crests)) < 0.17, 1, 0)


def dots(angle: Floats, level: Floats, band: float, rng: np.random.Generator) -> Inks:
    x, y = _staggered_cells(angle, level, band, rows=int(rng.integers(3, 6)), spacing=1.35)
    return np.where(np.hypot(x, y) < rng.uniform(0.26, 0.35), 1, 0)


def flowers(angle: Floats, level: Floats, band: float, rng: np.random.Generator) -> Inks:
    x, y = _staggered_cells(angle, level, band, rows=2, spacing=1.35)
    distance, turn = np.hypot(x, y), np.arctan2(x, y) + rng.uniform(0, np.pi)
    petal = np.abs(np.cos(turn * int(rng.integers(5, 9)) / 2))
    petals = (distance > 0.13) & (distance < 0.1 + 0.38 * petal**0.55)
    buds = np.hypot(np.abs(x) - 1.35 / 2, y) < 0.07
    return np.where((distance < 0.1) | buds, 2, np.where(petals, 1, 0))


def _within(position: Floats) -> Floats:
    """The offset from the middle of a unit cell, from -0.5 to 0.5."""
    offset: Floats = position - np.floor(position) - 0.5
    return offset


def _staggered_cells(angle: Floats, level: Floats, band: float, *, rows: int, spacing: float) -> tuple[Floats, Floats]:
    """Offsets from the nearest centre of a brick-like grid, in row heights."""
    around = 0.85 * angle * rows / (band * spacing) + np.floor(level * rows) / 2
    return _within(around) * spacing, _within(level * rows)


PATTERNS: tuple[Pattern, ...] = (plain, plain, stripes, waves, dots, flowers, flowers)
