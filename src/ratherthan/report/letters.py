"""Where a region's letter stands on a picture: beside it, and clear of other regions and letters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

# Lengths are shares of the picture's longer side.
RADIUS = 0.04
_CLEARANCE, _LEADER = 0.015, 0.04
_GRID = 160
# What it costs to cover a region and another letter, against a leader that is that much longer.
_COVERING, _CROWDING = 200, 2000

Mask = NDArray[np.bool_]


class Place(NamedTuple):
    """A letter's middle, and the tip of its leader."""

    x: float
    y: float
    tip_x: float
    tip_y: float


def _on_grid(mask: Mask) -> Mask:
    height, width = (max(1, round(length * _GRID / max(mask.shape))) for length in mask.shape)
    return np.asarray(Image.fromarray(mask.astype(np.float32)).resize((width, height), Image.Resampling.BOX)) > 0


def _largest_piece(mask: Mask) -> Mask:
    pieces, _ = ndimage.label(mask)
    return np.asarray(pieces == np.bincount(pieces[mask]).argmax())


def letter_places(targets: Sequence[Mask], regions: Sequence[Mask]) -> list[Place | None]:
    """For each of the `targets` that is not empty, a place outside all `regions` as far as the frame allows."""
    if not any(target.any() for target in targets):
        return [None] * len(targets)
    marked = _on_grid(np.any([*targets, *regions], axis=0))
    y, x = (np.indices(marked.shape) + 0.5) / _GRID
    # Negative inside a region, so that a letter with no free place goes to the rim.
    depth = ndimage.distance_transform_edt(np.pad(marked, 1))[1:-1, 1:-1]
    room = np.where(marked, -depth, ndimage.distance_transform_edt(~marked)) / _GRID
    to_edge = np.minimum(np.minimum(x, x[:, ::-1]), np.minimum(y, y[::-1]))
    cost = _COVERING * (RADIUS + _CLEARANCE - room).clip(0) + _CROWDING * (RADIUS + _CLEARANCE / 2 - to_edge).clip(0)

    places: list[Place | None] = []
    for target in map(_on_grid, targets):
        if not target.any():
            places.append(None)
            continue
        piece = _largest_piece(target)
        distance, nearest = ndimage.distance_transform_edt(~piece, return_indices=True)
        off_centre = np.hypot(x - x[piece].mean(), y - y[piece].mean())
        own = cost + np.abs(distance / _GRID - RADIUS - _LEADER) + 0.3 * off_centre
        at = np.unravel_index(own.argmin(), own.shape)
        tip = tuple(nearest[:, *at])
        places.append(Place(float(x[at]), float(y[at]), float(x[tip]), float(y[tip])))
        cost += _CROWDING * (2 * RADIUS + _CLEARANCE - np.hypot(x - x[at], y - y[at])).clip(0)
    return places
