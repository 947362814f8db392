"""Mild views of a query, across which a verified contrast must hold.

None rotates or adds noise: those are kept for measuring whether it does.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.errors import RatherthanError

DEFAULT_VIEWS = 2


def _resized(inputs: Tensor, height: int, width: int) -> Tensor:
    return functional.interpolate(inputs, (max(1, height), max(1, width)), mode="bilinear", antialias=True)


def _smaller_and_mirrored(inputs: Tensor) -> Tensor:
    height, width = inputs.shape[2:]
    rows, columns = height // 14, width // 14
    smaller = _resized(inputs, height - 2 * rows, width - 2 * columns)
    return functional.pad(smaller, (columns, columns, rows, rows), mode="replicate").flip(-1)


def _softer(inputs: Tensor) -> Tensor:
    height, width = inputs.shape[2:]
    blurred = _resized(_resized(inputs, height // 2, width // 2), height, width)
    return blurred.lerp(inputs.mean((2, 3), keepdim=True), 0.2)


def _closer(inputs: Tensor) -> Tensor:
    height, width = inputs.shape[2:]
    rows, columns = height // 14, width // 14
    return _resized(inputs[:, :, rows : height - rows, columns : width - columns], height, width)


VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "a little smaller and mirrored": _smaller_and_mirrored,
    "a little softer": _softer,
    "a little closer": _closer,
    "mirrored": lambda inputs: inputs.flip(-1),
}


def check_views(count: int) -> None:
    if count not in range(len(VIEWS) + 1):
        raise RatherthanError(f"Give --views a number from 0 to {len(VIEWS)}.")


def with_views(inputs: Tensor, count: int) -> Tensor:
    """Each preprocessed image followed by its first `count` views: `(N × (1 + count), C, H, W)`."""
    check_views(count)
    return torch.stack([inputs, *(view(inputs) for view in list(VIEWS.values())[:count])], dim=1).flatten(0, 1)
