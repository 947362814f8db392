"""The geometry of teapots and vases, in units of the body's radius, with y up from the table."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Lathe:
    """A solid of revolution about the y axis. Heights ascend."""

    part: str
    heights: Floats
    radii: Floats
    is_open: bool = False


@dataclass(frozen=True)
class Tube:
    """A round tube along a path (N, 2) in the plane of the picture. An open one is cut at its last point."""

    part: str
    path: Floats
    radii: Floats
    is_open: bool = False


Solid = Lathe | Tube


def body(rng: np.random.Generator) -> Lathe:
    """A belly on a foot ring. Both classes use it: round, pear-shaped, high-shouldered or barrel-like."""
    height = rng.uniform(1.4, 1.95)
    widest_at, roundness = rng.uniform(0.36, 0.62), rng.uniform(1.75, 2.6)
    base, top = rng.uniform(0.48, 0.62), rng.uniform(0.42, 0.52)
    t = np.linspace(0, 1, 200)
    below = (widest_at - t) / widest_at * (1 - base**roundness) ** (1 / roundness)
    above = (t - widest_at) / (1 - widest_at) * (1 - top**roundness) ** (1 / roundness)
    belly = (1 - np.maximum(below, above) ** roundness) ** (1 / roundness)
    foot = rng.uniform(0.07, 0.14)
    heights = np.linspace(0, height, 320)
    radii = np.interp(heights, np.r_[0, foot / 2, foot + t * (height - foot)], np.r_[[base + 0.06] * 2, belly])
    return Lathe("body", heights, gaussian_filter1d(radii, 2.5, mode="nearest"))


def vase(belly: Lathe, rng: np.random.Generator) -> list[Solid]:
    """The body under a neck that narrows, then flares to a rolled lip."""
    length, waist = rng.uniform(1.1, 1.8), rng.uniform(0.2, 0.32)
    lip = waist + rng.uniform(0.06, 0.36)
    shoulder, start = belly.radii[-9], belly.heights[-9]
    slope = (belly.radii[-15] - shoulder) / (start - belly.heights[-15])
    rise = np.linspace(0, length, 240)
    narrowing = (shoulder - waist) * np.exp(-rise * min(slope, 1.8) / (shoulder - waist))
    flare = (lip - waist) * (rise / length) ** rng.uniform(2.5, 5)
    roll = 0.035 * np.exp(-(((rise - length + 0.03) / 0.035) ** 2))
    return [belly, Lathe("neck", start + rise, waist + narrowing + flare + roll, is_open=True)]


def teapot(belly: Lathe, rng: np.random.Generator) -> list[Solid]:
    """The body under a lid, with a spout on one side and a handle on the other."""
    side = rng.choice([-1.0, 1.0])
    return [belly, *_lid(belly, rng), _spout(belly, side, rng), _handle(belly, -side, rng)]


def _lid(belly: Lathe, rng: np.random.Generator) -> list[Lathe]:
    seat, radius = belly.heights[-1], belly.radii[-1] + rng.uniform(0.06, 0.11)
    dome, knob = rng.uniform(0.16, 0.32), rng.uniform(0.13, 0.18)
    turn = np.linspace(-1.4, 1.4, 50)
    t = np.linspace(0, 0.99, 90)
    rim = Lathe("lid", seat + 0.035 * np.sin(turn), radius + 0.035 * np.cos(turn))
    cap = Lathe("lid", seat + 0.035 + dome * t, (radius - 0.05) * (1 - t ** rng.uniform(1.2, 2)) ** 0.6)
    stem = Lathe("lid", seat + dome + np.linspace(0, 0.14, 20), 0.06 + 0.05 * np.linspace(1, 0, 20) ** 2)
    ball_height = knob * rng.uniform(0.65, 1.1)
    ball = Lathe("lid", seat + dome + 0.09 + ball_height * (1 + np.sin(turn)), knob * np.cos(turn))
    return [rim, cap, stem, ball]


def _spout(belly: Lathe, side: float, rng: np.random.Generator) -> Tube:
    height = belly.heights[-1]
    root, tip = height * rng.uniform(0.36, 0.44), height * rng.uniform(0.88, 1.0)
    reach, swan = rng.uniform(1.65, 1.85), rng.uniform(0.35, 1)
    path = _bezier(
        [
            (0.62, root),
            (1.2 + 0.4 * swan, root + 0.2 * (1 - swan)),
            (reach - 0.25 - 0.35 * swan, tip - 0.45 + 0.22 * swan),
            (reach, tip),
        ]
    )
    mouth, flare = rng.uniform(0.095, 0.125), rng.uniform(0.22, 0.28)
    return Tube("spout", path * (side, 1), mouth + flare * np.linspace(1, 0, len(path)) ** 1.7, is_open=True)


def _handle(belly: Lathe, side: float, rng: np.random.Generator) -> Tube:
    height = belly.heights[-1]
    upper, lower = height * rng.uniform(0.72, 0.8), height * rng.uniform(0.25, 0.31)
    reach, ear = rng.uniform(1.78, 2.0), rng.uniform(0, 1)
    path = _bezier(
        [
            (np.interp(upper, belly.heights, belly.radii) - 0.12, upper - 0.05),
            (1.35, upper + 0.35 + 0.35 * ear),
            (reach + 0.2, upper + 0.1 + 0.2 * ear),
            (reach - 0.25 * ear, lower - 0.05 + 0.25 * ear),
            (np.interp(lower, belly.heights, belly.radii) - 0.12, lower),
        ]
    )
    swell = 1 + 0.35 * np.linspace(-1, 0.85, len(path)) ** 4
    return Tube("handle", path * (side, 1), rng.uniform(0.09, 0.12) * swell)


def _bezier(controls: ArrayLike) -> Floats:
    """Points (N, 2) along a Bézier curve, by de Casteljau's construction."""
    t = np.linspace(0, 1, 260)[:, None]
    points: Floats = np.asarray(controls, dtype=float)[:, None]
    while len(points) > 1:
        points = (1 - t) * points[:-1] + t * points[1:]
    return points.reshape(-1, 2)
