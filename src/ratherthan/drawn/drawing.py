"""One drawing, with the masks of its parts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ratherthan.drawn import shapes
from ratherthan.drawn.glaze import choose_glaze, paint, shade
from ratherthan.drawn.raster import frame, visible_surfaces
from ratherthan.drawn.room import backdrop, choose_room
from ratherthan.errors import RatherthanError

Label = Literal["teapot", "vase"]
Mask = NDArray[np.bool_]

LABELS: tuple[Label, ...] = ("teapot", "vase")
PARTS = ("spout", "handle", "lid", "neck", "pattern")
SIZE = 256
# The vessel is drawn larger and averaged down, which smooths its edges.
OVERSAMPLING = 3
FINE_SIZE = OVERSAMPLING * SIZE


@dataclass(frozen=True)
class Drawing:
    """`masks` has the visible pixels (H, W) of each of PARTS, and of the whole "object"."""

    image: Image.Image
    label: str
    masks: dict[str, Mask]


def draw(label: Label, seed: int) -> Drawing:
    """A teapot or a vase. For one seed, the two differ only in their parts."""
    if label not in LABELS:
        raise RatherthanError(f"Cannot draw {label!r}: choose 'teapot' or 'vase'.")
    shared_rng, parts_rng, paint_rng = np.random.default_rng(seed).spawn(3)
    body, glaze, room = shapes.body(shared_rng), choose_glaze(shared_rng), choose_room(SIZE, shared_rng)
    teapot, vase = shapes.teapot(body, parts_rng), shapes.vase(body, parts_rng)
    # Framed for both at once, or the body's size and position would give the class away.
    camera = frame(teapot + vase, FINE_SIZE, shared_rng)
    solids = teapot if label == "teapot" else vase

    fine_colours = np.zeros((3, FINE_SIZE**2), np.float32)
    fine_masks = {name: np.zeros(FINE_SIZE**2, np.uint8) for name in (*PARTS, "object")}
    for solid, surface in zip(solids, visible_surfaces(solids, camera), strict=True):
        if solid is body:
            inks = paint(glaze, surface, float(body.heights[-1]), paint_rng)
            fine_masks["pattern"][surface.pixels] = inks > 0
        else:
            inks = np.zeros(len(surface.pixels), np.intp)
            fine_masks[solid.part][surface.pixels] = 1
        fine_masks["object"][surface.pixels] = 1
        for channel, values in zip(fine_colours, shade(glaze, surface, inks, room.light_side), strict=True):
            channel[surface.pixels] = values

    counts = {name: _sum_blocks(mask) for name, mask in fine_masks.items()}
    vessel = np.stack([*map(_sum_blocks, fine_colours), counts["object"]], dtype=np.float32) / OVERSAMPLING**2
    behind = backdrop(
        room,
        vessel,
        column=camera.column / OVERSAMPLING,
        row=camera.row / OVERSAMPLING,
        radius=camera.scale / OVERSAMPLING,
        foot=float(body.radii[0]) * camera.scale / OVERSAMPLING,
        tilt=camera.tilt,
    )
    colours = np.sqrt(np.clip(vessel[:3] + (1 - vessel[3]) * behind, 0, 1))
    image = Image.merge("RGB", [Image.fromarray(plane) for plane in (colours * 255 + 0.5).astype(np.uint8)])
    # A strict majority of the samples, so that no pixel belongs to two parts.
    return Drawing(image, label, {name: count > OVERSAMPLING**2 / 2 for name, count in counts.items()})


def _sum_blocks(fine: NDArray[np.number]) -> NDArray[np.number]:
    """Sums (SIZE, SIZE) over the blocks of a flat fine picture."""
    rows = fine.reshape(SIZE, OVERSAMPLING, FINE_SIZE).sum(axis=1, dtype=fine.dtype)
    columns = np.stack([rows[:, offset::OVERSAMPLING] for offset in range(OVERSAMPLING)])
    sums: NDArray[np.number] = columns.sum(axis=0, dtype=fine.dtype)
    return sums
