"""The control of a counterfactual: edits of the same shapes and kinds, made elsewhere in the frame."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ratherthan.concepts.parts.edits import Edit, edited, filled
from ratherthan.concepts.parts.scene import Scene

_TRIED_SHIFTS = 20


def _elsewhere(alpha: Tensor, taken: Tensor, random: np.random.Generator) -> list[int]:
    """The shift, of some random ones that keep the shape in the frame, at which it covers least of what is taken."""
    covered = zip(np.nonzero(alpha.numpy()), alpha.shape, strict=True)
    spans = [(-places.min(), side - places.max()) for places, side in covered]
    shifts = [[int(random.integers(*span)) for span in spans] for _ in range(_TRIED_SHIFTS)]
    return min(shifts, key=lambda shift: float((alpha.roll(shift, (0, 1)) * taken).sum()))


def control(scene: Scene, edits: Sequence[Edit], random: np.random.Generator) -> Tensor:
    """The input `(C, H, W)` with another place erased for each erasure, and another of its source for each paste."""
    taken, moved = torch.stack([edit.alpha for edit in edits]).amax(0), []
    for edit in edits:
        alpha = edit.alpha.roll(_elsewhere(edit.alpha, taken, random), (0, 1))
        if edit.source is None:
            moved.append(filled(scene, alpha))
        else:
            shift = _elsewhere(alpha, torch.from_numpy(edit.source_mask), random)
            values = edit.source.inputs.roll([-step for step in shift], (1, 2))
            moved.append(Edit(values, alpha, edit.area, edit.source))
    return edited(scene.inputs, moved)
