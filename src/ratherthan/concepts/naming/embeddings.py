"""Concepts and classes as the naming model sees them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.examples import Example, find_examples
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.data.outlines import Box
from ratherthan.store.gallery import Store
from ratherthan.terminal import track

# Each example is seen twice: its crop, and this much more widely, which tells what the crop is a part of.
_WIDER = 1.6
# Embeddings compare only if they were made of the same views.
VIEWS = f"plain, steered {_WIDER}, spot"
_WHOLE_IMAGES = 8
_FEWEST_CROPS = 3
# A concept is in two places if, as parts of its peak, a second peak is this high and its mean this low.
_SECOND_PEAK, _SPARSE = 0.6, 0.125


@dataclass(frozen=True)
class Sight:
    """A concept's `crops (N, size)`, the mean `spot (size,)` in them where it is active, and their commonest class."""

    crops: Tensor
    spot: Tensor
    label: int
    in_two_places: bool = False


def _widened(box: Box, size: tuple[int, int]) -> Box:
    side = min(int((box[2] - box[0]) * _WIDER), *size)
    left, top = (int(np.clip((box[a] + box[a + 2] - side) // 2, 0, size[1 - a] - side)) for a in (0, 1))
    return left, top, left + side, top + side


def _in_two_places(maps: Tensor, examples: Sequence[Example]) -> bool:
    """Whether the typical one of the `maps (N, H, W)` is blank but for its crop and a spot clear of it."""
    outside, gap = maps.clone(), min(maps.shape[1:]) // 14
    for one, example in zip(outside, examples, strict=True):
        left, top, right, bottom = example.box
        one[max(0, top - gap) : bottom + gap, max(0, left - gap) : right + gap] = 0
    peaks = maps.amax((1, 2))
    second, mean = (float((value / peaks).nanmedian()) for value in (outside.amax((1, 2)), maps.mean((1, 2))))
    return second >= _SECOND_PEAK and mean <= _SPARSE


def _look(basis: Basis, encoder: Encoder, id: int, examples: Sequence[Example]) -> Sight | None:
    table, preprocessing = basis.store.table, basis.store.preprocessing
    indices = [example.index for example in examples]
    maps = functional.interpolate(basis.presence(indices, [id]), preprocessing.size, mode="bilinear")
    pictures, focus = [], []
    for example, pixels, presence in zip(examples, table.pixels(indices), maps[:, 0], strict=True):
        left, top, right, bottom = example.box
        inside = torch.zeros_like(presence)
        inside[top:bottom, left:right] = presence[top:bottom, left:right]
        # A channel that never fires has no example, however the images are ranked.
        if inside.max() > 0:
            for box in (example.box, _widened(example.box, preprocessing.size)):
                pictures.append(preprocessing.picture(pixels).crop(box))
                focus.append(inside[box[1] : box[3], box[0] : box[2]])
    if len(pictures) < 2 * _FEWEST_CROPS:
        return None
    close, wide = encoder.focused(pictures[::2], focus[::2], alone=True), encoder.focused(pictures[1::2], focus[1::2])
    ((label, _),) = Counter(table.labels[table.places(indices)].tolist()).most_common(1)
    crops, spot = (close.plain + wide.steered) / 2, close.steered.mean(0)
    return Sight(crops, spot, label, _in_two_places(maps[:, 0], examples))


def look_at(basis: Basis, encoder: Encoder, ids: Sequence[int]) -> dict[int, Sight]:
    """Those of the concepts that have enough examples to be named."""
    sights = {
        id: _look(basis, encoder, id, find_examples(basis, [id])[0]) for id in track(ids, "Looking at the concepts")
    }
    return {id: sight for id, sight in sights.items() if sight}


def usual_sight(sights: Sequence[Sight]) -> Tensor:
    """The mean crop and the mean spot, `(2, size)`."""
    return torch.stack([torch.stack([sight.crops.mean(0), sight.spot]) for sight in sights]).mean(0)


def whole_class(store: Store, encoder: Encoder, label: int) -> Tensor:
    """The mean embedding of a few of its images."""
    members = store.table.indices[store.table.labels == label]
    sample = members[:: max(1, len(members) // _WHOLE_IMAGES)][:_WHOLE_IMAGES]
    return encoder.images([*map(store.preprocessing.picture, store.table.pixels(sample))]).mean(0)
