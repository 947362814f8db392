"""Running many images through the first part of a graph once, and splitting those that can be read."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ratherthan.data.batches import chunks, decoded, hold_out, note_skipped
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import HalvingBatches
from ratherthan.graph.fast.dense import tuned
from ratherthan.graph.fast.forward import Forward
from ratherthan.graph.folding import fold
from ratherthan.graph.graph import INPUT
from ratherthan.models.classifier import Classifier
from ratherthan.terminal import progress

# The pixels of the image at a position. It raises UnreadableImage for a broken one.
Pixels = Callable[[int], Tensor]

_HELD_SHARE = 0.2
_GPU_BATCH = 64


class Splits(NamedTuple):
    train: list[int]
    validation: list[int]
    test: list[int]


def readable_batches(pixels: Pixels, count: int, description: str, device: torch.device) -> Iterator[dict[int, Tensor]]:
    """Batches of pixels by position, under a progress bar. Broken images are left out, and listed at the end."""
    problems, batches = list[str](), chunks(range(count), 16 if device.type == "cpu" else _GPU_BATCH)
    with progress(description, count) as advance:
        for batch in decoded(lambda i: (i, pixels(i)), batches, ahead=device.type != "cpu"):
            problems += [str(item) for item in batch if isinstance(item, Exception)]
            if good := dict(item for item in batch if not isinstance(item, Exception)):
                yield good
            advance(len(batch))
    note_skipped(problems)


@torch.no_grad()
def cached_features(
    model: Classifier, pixels: Pixels, count: int, cut: Sequence[str], scratch: Path, device: torch.device
) -> tuple[list[Tensor], list[int]]:
    """Every image's values at `cut`, kept on disk, and the positions of the readable images."""
    before = model.graph.between([INPUT], cut)
    extractor = Forward(tuned(fold(before)).to(device)) if before.nodes else before
    features, readable, batches = list[Tensor](), list[int](), HalvingBatches(_GPU_BATCH)

    def extract(part: Sequence[Tensor]) -> list[Tensor]:
        return [value.cpu() for value in extractor(model.preprocessing.inputs(part, device))]

    for batch in readable_batches(pixels, count, "Computing features", device):
        values = [torch.cat(column) for column in zip(*batches.map(extract, [*batch.values()]), strict=True)]
        if not all(value.isfinite().all() for value in values):
            raise RatherthanError("The model gives NaN or infinity. Check its weights and preprocessing.")
        features = features or [
            torch.from_numpy(np.memmap(scratch / str(number), np.float32, "w+", shape=(count, *value.shape[1:])))
            for number, value in enumerate(values)
        ]
        for store, value in zip(features, values, strict=True):
            store[[*batch]] = value
        readable += batch
    return features, readable


def strata(labels: Tensor) -> Tensor:
    """A number for each image's class, or for its combination of labels."""
    return labels if labels.ndim == 1 else labels.unique(dim=0, return_inverse=True)[1]


def held_outputs(labels: Tensor) -> Tensor:
    """Those that some image has, in rising order."""
    held: Tensor = labels.unique() if labels.ndim == 1 else labels.any(0).nonzero()[:, 0]
    return held


def set_aside(pool: Sequence[int], labels: Tensor, seed: int) -> tuple[list[int], list[int]]:
    """The positions kept, and a seeded share of each class."""
    kept, held = hold_out(strata(labels)[list(pool)].tolist(), _HELD_SHARE, seed)
    return [pool[i] for i in kept], [pool[i] for i in held]


def split_images(images: ImageSet, labels: Tensor, readable: Sequence[int], seed: int) -> Splits:
    """The images' own splits. Without one for validation, that is taken from the training images."""
    usable = set(readable)
    given = {name: [i for i in positions if i in usable] for name, positions in images.splits.items()}
    if not images.splits.get("train"):
        given = {"train": list(readable)}
    if not given.get("val"):
        given["train"], given["val"] = set_aside(given["train"], labels, seed)
    return Splits(given["train"], given["val"], given.get("test", []))


def check_splits(splits: Splits, labels: Tensor, classes: dict[int, str]) -> None:
    """Refuse splits that leave one of those classes untrained, or nothing to validate on."""
    if missing := sorted(set(classes) - set(held_outputs(labels[splits.train]).tolist())):
        raise RatherthanError(
            f"The class {classes[missing[0]]!r} has no readable training image. Add some, or remove it."
        )
    if not splits.validation:
        raise RatherthanError("No image is left for validation. Give each class more images.")
