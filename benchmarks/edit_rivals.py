"""Other ways to edit a photo, as rivals. Each gives the edited input `(C, H, W)`."""

import math

import numpy as np
import torch
from torch.nn import functional

from ratherthan.graph.split import State

_CELLS = 7
_TRIED_SQUARES = 24


def _sides(edits, size):
    return [min(*size, round(math.sqrt(edit.area * size[0] * size[1]))) for edit in edits]


def _with_square(inputs, donor, side, here, there):
    result = inputs.clone()
    result[:, here[0] : here[0] + side, here[1] : here[1] + side] = donor[
        :, there[0] : there[0] + side, there[1] : there[1] + side
    ]
    return result


def random_regions(inputs, donor, edits, random):
    """Squares of the edits' areas, from anywhere in the near miss to anywhere in the photo."""
    for side in _sides(edits, inputs.shape[1:]):
        corners = (random.integers(np.array(inputs.shape[1:]) - side + 1) for _ in range(2))
        inputs = _with_square(inputs, donor, side, *corners)
    return inputs


def _evidence(store, inputs, decision):
    """The relevance for the margin at each pixel, from the concept layer."""
    rows, columns = store.split.layer.grid(inputs.shape[1:])
    relevance = store.attribution.read(store.split.trunk(inputs[None]), decision.fact, decision.foil).relevance
    return functional.interpolate(
        relevance.sum(2)[:, -rows * columns :].view(1, 1, rows, columns), inputs.shape[1:], mode="bilinear"
    )[0]


def _best_corners(evidence, side, count):
    """Of squares with the most evidence, which differ by a third of their side."""
    step = max(1, side // 3)
    sums = functional.avg_pool2d(evidence, side, step)[0]
    return [
        (place // sums.shape[1] * step, place % sums.shape[1] * step)
        for place in sums.flatten().argsort(descending=True)[:count].tolist()
    ]


def best_squares(store, inputs, donor, edits, decision):
    """Squares of the edits' areas, each the best of several real passes, from and to where the relevance is highest."""
    sides = _sides(edits, inputs.shape[1:])
    theirs, tries = -_evidence(store, donor, decision), round(math.sqrt(_TRIED_SQUARES / len(sides)))
    for side in sides:
        ours = _evidence(store, inputs, decision)
        options = torch.stack(
            [
                _with_square(inputs, donor, side, here, there)
                for here in _best_corners(ours, side, tries)
                for there in _best_corners(theirs, side, tries)
            ]
        )
        inputs = options[decision.lag(store.split.logits(store.split.trunk(options))).argmin()]
    return inputs


def cell_swaps(store, inputs, donor, decision, count=None):
    """Goyal et al. (2019), "Counterfactual visual explanations": the edited input, and the number of swaps.

    Each step copies the one of the near miss's 7×7 feature cells to the one of the query's that helps the foil most,
    until the head flips, or `count` times. The same cells are copied on the photo. The gain is taken from the head's
    gradient, which is exact for a linear head on pooled features.
    """
    split, side = store.split, inputs.shape[1] // _CELLS
    rows, columns = split.layer.grid(inputs.shape[1:])
    places = torch.arange(split.layer.positions)[-rows * columns :]
    cells = places.view(_CELLS, rows // _CELLS, _CELLS, -1).transpose(1, 2).flatten(2).flatten(0, 1)
    mine, theirs = split.trunk(torch.stack([inputs, donor])).activation
    used = torch.zeros(len(cells), len(cells), dtype=torch.bool)
    for _ in range(count or len(cells)):
        slope = split.gradient(State(mine[None]), decision.lag)[0][cells].flatten(1)
        gains = (slope * mine[cells].flatten(1)).sum(1, keepdim=True) - slope @ theirs[cells].flatten(1).T
        here, there = divmod(int(gains.masked_fill(used, -math.inf).argmax()), len(cells))
        used[here], used[:, there], mine[cells[here]] = True, True, theirs[cells[there]]
        inputs = _with_square(
            inputs, donor, side, *([side * place for place in divmod(cell, _CELLS)] for cell in (here, there))
        )
        if count is None and decision.lag(split.logits(State(mine[None]))) < 0:
            break
    return inputs, int(used.all(1).sum())
