"""Solids to pixels: which solid each pixel shows, and which way its surface faces."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ratherthan.drawn.shapes import Floats, Lathe, Solid, Tube

Indices = NDArray[np.intp]

# Models crop the centre 87.5% or so of an image, and must still see every part.
SAFE_SHARE = 0.83


@dataclass(frozen=True)
class Camera:
    """An orthographic view from a little above. The vessel stands at (column, row)."""

    size: int
    scale: float
    column: float
    row: float
    tilt: float


@dataclass(frozen=True)
class Surface:
    """The N pixels that one solid covers. Normals (3, N) point right, up and at the viewer."""

    pixels: Indices
    normals: Floats
    depth: Floats
    height: Floats
    angle: Floats  # about a lathe's axis, from the side that faces the viewer
    light: Floats  # the share of the room's light that gets there: little does inside an opening


def frame(solids: list[Solid], size: int, rng: np.random.Generator) -> Camera:
    """A camera that puts the solids somewhere in the safe centre of the picture."""
    tilt = rng.uniform(0.16, 0.3)
    discs = [_discs(solid, tilt) for solid in solids]
    left, bottom = np.concatenate([centres - radii for centres, radii in discs]).min(axis=0)
    right, top = np.concatenate([centres + radii for centres, radii in discs]).max(axis=0)
    room, margin = size * SAFE_SHARE, size * (1 - SAFE_SHARE) / 2
    scale = rng.uniform(0.89, 1) * room / max(right - left, top - bottom)
    column = margin - left * scale + rng.uniform(0.1, 0.9) * (room - (right - left) * scale)
    row = margin + top * scale + rng.uniform(0.3, 0.7) * (room - (top - bottom) * scale)
    return Camera(size, float(scale), float(column), float(row), tilt)


def visible_surfaces(solids: list[Solid], camera: Camera) -> list[Surface]:
    """For each solid, the pixels at which it is the nearest."""
    surfaces = [_lathe(s, camera) if isinstance(s, Lathe) else _tube(s, camera) for s in solids]
    nearest = np.full(camera.size**2, -np.inf, np.float32)
    owner = np.zeros(camera.size**2, np.uint8)
    for index, surface in enumerate(surfaces):
        # Later solids win near ties, or the seam between body and neck would be speckled.
        in_front = surface.depth > nearest[surface.pixels] - 0.02
        nearest[surface.pixels[in_front]] = surface.depth[in_front]
        owner[surface.pixels[in_front]] = index
    return [_keep(surface, owner[surface.pixels] == index) for index, surface in enumerate(surfaces)]


def _keep(surface: Surface, kept: NDArray[np.bool_]) -> Surface:
    normals = surface.normals.compress(kept, axis=1)
    values = (surface.depth, surface.height, surface.angle, surface.light)
    return Surface(surface.pixels[kept], normals, *(value[kept] for value in values))


def _discs(solid: Solid, tilt: float) -> tuple[Floats, Floats]:
    """Centres (N, 2) and half-axes (N, 2) of the ellipses whose union is the solid's outline."""
    if isinstance(solid, Lathe):
        return np.outer(solid.heights, (0, np.cos(tilt))), np.outer(solid.radii, (1, np.sin(tilt)))
    return solid.path * (1, np.cos(tilt)), np.outer(solid.radii, (1, 1))


def _window(solid: Solid, camera: Camera) -> tuple[Floats, Floats, Indices]:
    """Ascending x (W,) and y (H,) of the pixels around a solid, and their flat indices (H, W)."""
    centres, radii = _discs(solid, camera.tilt)
    left, bottom = (centres - radii).min(axis=0) * camera.scale
    right, top = (centres + radii).max(axis=0) * camera.scale
    columns = np.arange(int(camera.column + left), int(camera.column + right) + 2)
    rows = np.arange(int(camera.row - top), int(camera.row - bottom) + 2)[::-1]
    x, y = (columns - camera.column) / camera.scale, (camera.row - rows) / camera.scale
    return x.astype(np.float32), y.astype(np.float32), rows[:, None] * camera.size + columns


def _lathe(lathe: Lathe, camera: Camera) -> Surface:
    """Stacks the solid's slices: seen from above, a pixel shows the highest one that covers it."""
    xs, ys, pixels = _window(lathe, camera)
    sin, cos = float(np.sin(camera.tilt)), float(np.cos(camera.tilt))
    heights, radii = lathe.heights.astype(np.float32), lathe.radii.astype(np.float32)
    spans = radii[:, None] ** 2 - xs**2
    half = np.where(spans > 0, np.sqrt(np.abs(spans)) * sin, -1)
    firsts = np.searchsorted(ys, (heights * cos - radii * sin))
    lasts = np.searchsorted(ys, (heights * cos + radii * sin))
    offsets = np.abs(ys - heights[:, None] * cos)[..., None]
    top_slice = np.full(pixels.shape, -1, np.int16)
    for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        np.copyto(top_slice[first:last], index, where=offsets[index, first:last] <= half[index])

    rows, columns = np.nonzero(top_slice >= 0)
    slices = top_slice[rows, columns].astype(np.intp)
    x, height, radius = xs[columns], heights[slices], radii[slices]
    z = (height * cos - ys[rows]) / sin
    across = np.clip(x / radius, -1, 1)
    along = np.copysign(np.sqrt(1 - across**2), z)
    up = -np.gradient(radii, heights)[slices]
    light = np.ones_like(x)

    on_top = slices == len(heights) - 1
    up[on_top] = 5
    if lathe.is_open:
        # Through the mouth one sees the far inner wall, which faces the axis and darkens with depth.
        inside = on_top & (np.hypot(x, z) < radius - 0.05)
        across[inside], along[inside], up[inside] = -across[inside], np.abs(along[inside]), 0.2
        light[inside] = 0.3 - 0.28 * z[inside] / radius[inside]
    normals = np.stack([across, up * cos - along * sin, up * sin + along * cos]) / np.sqrt(1 + up**2)
    return Surface(pixels[rows, columns], normals, z * cos + height * sin, height, np.arcsin(across), light)


def _tube(tube: Tube, camera: Camera) -> Surface:
    """Sweeps a ball along the path: a pixel shows the ball that bulges furthest towards it."""
    xs, ys, pixels = _window(tube, camera)
    centres, radii = _discs(tube, camera.tilt)[0].astype(np.float32), tube.radii.astype(np.float32)
    squared_chords = radii[:, None] ** 2 - (xs - centres[:, :1]) ** 2
    squared_rises = ((ys - centres[:, 1:]) ** 2)[..., None]
    firsts, lasts = np.searchsorted(ys, centres[:, 1] - radii), np.searchsorted(ys, centres[:, 1] + radii)
    bulge = np.zeros(pixels.shape, np.float32)
    front_ball = np.full(pixels.shape, -1, np.int16)
    for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        candidate = squared_chords[index] - squared_rises[index, first:last]
        np.copyto(front_ball[first:last], index, where=candidate > bulge[first:last])
        np.maximum(bulge[first:last], candidate, out=bulge[first:last])

    rows, columns = np.nonzero(front_ball >= 0)
    balls = front_ball[rows, columns].astype(np.intp)
    x, y, z = xs[columns], ys[rows], np.sqrt(bulge[rows, columns])
    normals = np.stack([x - centres[balls, 0], y - centres[balls, 1], z]) / radii[balls]
    height = y / float(np.cos(camera.tilt))
    light, kept = np.ones_like(x), np.ones(len(x), bool)
    if tube.is_open:
        # Potters cut a spout nearly level, so its mouth shows as a slanted ellipse.
        heading = centres[-1] - centres[-2]
        facing = heading / np.hypot(*heading) + np.array([0, 0.5], np.float32)
        cut_x, cut_y = facing / np.hypot(*facing)
        dx, dy = (x - centres[-1, 0]) / radii[-1], (y - centres[-1, 1]) / radii[-1]
        beyond = dx * cut_x + dy * cut_y
        from_mouth = np.hypot(dx * cut_y - dy * cut_x, beyond / 0.5)
        kept = (beyond < 0) | (from_mouth < 1)
        normals[:, from_mouth < 1] = np.array([[0], [0.8], [0.6]])
        light[from_mouth < 0.7] = 0.15
    depth = z + height * float(np.sin(camera.tilt))
    return _keep(Surface(pixels[rows, columns], normals, depth, height, np.zeros_like(x), light), kept)
