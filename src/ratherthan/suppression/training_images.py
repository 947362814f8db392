"""A set of training images as the gallery's parts see them, and the versions in which some parts tell no class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.names import Concept
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.edits import edited
from ratherthan.concepts.parts.scene import Layout, Scene
from ratherthan.reliance.census import Census, ground_parts
from ratherthan.reliance.erasing import PartEraser, Photos
from ratherthan.store.cells import FittedParts, observe
from ratherthan.training.features import Pixels, readable_batches, strata

# A group lies on the parts on which it has this share of its strongest presence.
_CARRIES = 0.5
_SURVEYED = 48


@dataclass(frozen=True)
class TrainingImages:
    """By position, with zeros for an image that is not `readable`. `carried` are the parts that the groups lie on."""

    readable: list[int]
    logits: Tensor
    photos: Photos | None
    carried: list[int]


def read_training_images(
    store: OpenGallery, fitted: FittedParts | None, groups: Sequence[Concept], pixels: Pixels, labels: Tensor
) -> TrainingImages:
    """One pass of the model."""
    split, preprocessing, count = store.split, store.preprocessing, len(fitted.centres) if fitted else 0
    readable, chosen, blobs = list[int](), torch.zeros(len(labels), len(store.manifest.classes)), dict[int, bytes]()
    amounts, presence = torch.zeros(len(labels), count), torch.zeros(len(groups), count)
    for batch in readable_batches(pixels, len(labels), "Finding the concepts", store.device):
        state = split.trunk(preprocessing.inputs([*batch.values()], store.device))
        reading = store.attribution.read(state)
        chosen[[*batch]] = reading.logits.cpu()
        readable += batch
        if fitted:
            cells = fitted.cells(observe(split, preprocessing, [*batch.values()], state.features, reading.relevance))
            blobs.update(zip(batch, fitted.pack(cells), strict=True))
            amounts[[*batch]] = (members := fitted.members(cells)).mean(1)
            if groups:
                maps = store.channel_sets().presence_in(state.activation, [group.id for group in groups])
                presence += (functional.interpolate(maps, fitted.grid, mode="bilinear").flatten(2) @ members).sum(0)
    if fitted is None or not readable:
        return TrainingImages(readable, chosen, None, [])

    def layout(position: int) -> Layout:
        return Layout(fitted.unpack([blobs[position]], store.folder)[0], fitted)

    def scene(position: int) -> Scene:
        seen = pixels(position)
        return Scene(
            layout(position), np.asarray(preprocessing.picture(seen)), preprocessing.inputs([seen])[0].contiguous()
        )

    parts: Sequence[Concept | None] = store.concepts(kind="parts") if store.fitted_parts else [None] * count
    ground = ground_parts([*map(layout, readable[:: -(-len(readable) // _SURVEYED)])], parts)
    density = presence / (amounts.sum(0) + 1e-9)
    carried = (density > _CARRIES * density.amax(1, keepdim=True)).any(0).nonzero()[:, 0].tolist()
    return TrainingImages(
        readable, chosen, Photos(scene, Census(amounts.numpy(), strata(labels).numpy()), ground), carried
    )


def versions(photos: Photos, parts: Sequence[int], among: Sequence[int], seed: int) -> Callable[[int, bool], Tensor]:
    """Gives an image's input without the parts, or with those of another image from `among`.

    Parts that are typical of one class go together.
    """
    census, sides = photos.census, dict[int | None, list[int]]()
    for part in (part for part in parts if census.amounts[among, part].any()):
        sides.setdefault(census.typical_of([part]), []).append(part)
    ground: list[int] = np.flatnonzero(photos.ground).tolist()
    # The training images show which other pieces of ground go with the same class.
    for side, own in sides.items():
        if side is not None and photos.ground[own].any():
            own += [part for part in ground if part not in own and census.typical_of([part]) == side]

    erasers = [PartEraser(photos, some, seed, among) for some in sides.values()]
    # One whole ground would cover another, so they take turns.
    grounds = [eraser for eraser in erasers if eraser.is_whole_ground]

    def version(position: int, has: bool) -> Tensor:
        inputs = photos.scene(position).inputs
        # Each side is in one version or the other by chance, so that two sides do not stand in for each other.
        flips = np.random.default_rng([seed, position]).integers(2, size=len(erasers)).tolist()
        for eraser, flip in zip(erasers, flips, strict=True):
            if eraser in grounds and eraser is not grounds[position % len(grounds)]:
                continue
            inputs = edited(inputs, eraser.edits(position, has != flip))
        return inputs

    return version
