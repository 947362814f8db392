"""The wall and the table, and the shadow and reflection that a vessel leaves on them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from ratherthan.drawn.glaze import linear
from ratherthan.drawn.shapes import Floats

WALLS = ("#e9e2d5", "#d5dde0", "#cdd6c6", "#ead6c8", "#dddad8", "#bac7d4", "#e8dcbc", "#8d9ba3", "#b9aca4")
WOODS = ("#c89f70", "#a2744e", "#dcc19a", "#7d5940")
STONES = ("#e9e6df", "#b9b7b2", "#d9cfbe")


@dataclass(frozen=True)
class Room:
    colours: Floats  # (3, H, W)
    horizon: int
    light_side: int
    polish: float


def choose_room(size: int, rng: np.random.Generator) -> Room:
    light_side = int(rng.choice([-1, 1]))
    horizon = int(size * rng.uniform(0.56, 0.66))
    y, x = np.linspace(0, 1, size)[:, None], np.linspace(-0.5, 0.5, size)
    daylight = 0.64 + 0.44 * np.exp(-((x - 0.3 * light_side) ** 2) / 0.55) * np.exp(-((y - 0.4) ** 2) / 0.7)

    top = str(rng.choice(WOODS + STONES))
    # Noise smeared along the rows is wood grain; smeared evenly it is mottled stone.
    noise = rng.standard_normal((size - horizon, size), np.float32)
    grain = gaussian_filter(noise, (0.7, 22) if top in WOODS else (1.5, 4), truncate=2.5)
    grain *= (0.065 if top in WOODS else 0.018) / grain.std()

    colours = np.empty((3, size, size), np.float32)
    corner = 1 - 0.16 * np.exp(np.arange(-horizon, 0) / 14)[:, None]
    colours[:, :horizon] = linear(str(rng.choice(WALLS)))[:, None, None] * corner
    colours[:, horizon:] = linear(top)[:, None, None] * (1 + grain)
    edge = colours[:, horizon - 5 : horizon + 5]
    edge[:] = gaussian_filter1d(edge, 1.1, axis=1)
    return Room(colours * daylight.astype(np.float32), horizon, light_side, rng.uniform(0.05, 0.22))


def backdrop(
    room: Room, vessel: Floats, *, column: float, row: float, radius: float, foot: float, tilt: float
) -> Floats:
    """The room (3, H, W) behind a vessel (4, H, W: premultiplied colours, coverage) at (column, row).

    `radius` and `foot` are the radii of its body and of its foot ring, in pixels.
    """
    size = vessel.shape[-1]
    colours = room.colours.copy()
    table = colours[:, room.horizon :]
    x = np.arange(size, dtype=np.float32) - column
    y = np.arange(room.horizon, size, dtype=np.float32)[:, None] - row
    squash = float(np.sin(tilt))

    below = np.arange(int(row), size)
    mirrored = gaussian_filter(vessel[:, 2 * int(row) - below], (0, 1.5, 1.5), truncate=2)
    fade = room.polish * np.exp(-(below - row) / 30)[:, None] * np.clip((below - row) / 4, 0, 1)[:, None]
    colours[:, int(row) :] += fade * (mirrored[:3] - mirrored[3] * colours[:, int(row) :])

    contact = np.hypot(x, (y - 0.5) / squash) / foot
    pool = np.hypot(x, y / (1.25 * squash)) / radius
    cast = np.hypot((x + 0.75 * radius * room.light_side) / 1.3, (y + 0.14 * radius) / (1.05 * squash)) / radius
    table *= 1 - 0.75 * _soft_disc(contact / 1.08, 0.1)
    table *= 1 - 0.42 * _soft_disc(pool / 0.9, 0.4)
    table *= 1 - 0.45 * _soft_disc(cast, 0.3)
    return colours


def _soft_disc(distance: Floats, softness: float) -> Floats:
    coverage: Floats = 0.5 - 0.5 * np.tanh((distance - 1) / softness)
    return coverage
