"""`suppress`: cut the concepts' channels off, and train the head again on transplanted images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ratherthan.concepts.catalogue import Catalogue
from ratherthan.concepts.names import Concept
from ratherthan.errors import RatherthanError
from ratherthan.images.sources import ImageSet
from ratherthan.models.classifier import Classifier
from ratherthan.models.features import Pixels, Splits, check_splits, readable_batches, set_aside, split_images
from ratherthan.models.retraining import Recipe, retrain
from ratherthan.models.scores import Scores
from ratherthan.models.silencing import reading_masks, silenced
from ratherthan.studies.suppression.regions import locate
from ratherthan.studies.suppression.transplants import Transplant, plan
from ratherthan.terminal import note


class ClassAccuracy(NamedTuple):
    images: int
    before: float
    after: float


@dataclass(frozen=True)
class Outcome:
    """The scores are on the same unaltered held-out images, which `held_out` describes."""

    concepts: tuple[Concept, ...]
    before: Scores
    after: Scores
    held_out: str

    @property
    def by_class(self) -> dict[str, ClassAccuracy]:
        rows = zip(self.before.classes, self.before.confusion, self.after.confusion, strict=True)
        return {
            name: ClassAccuracy(sum(old), old[label] / sum(old), new[label] / sum(new))
            for label, (name, old, new) in enumerate(rows)
            if any(old)
        }


def _survey(
    catalogue: Catalogue, concepts: Sequence[Concept], pixels: Pixels, count: int
) -> tuple[Tensor, Tensor, list[int]]:
    """The concepts' presence `(N, concepts, rows, columns)`, the predictions `(N,)` and the readable positions."""
    store = catalogue.store
    grid = store.split.layer.grid(store.preprocessing.size)
    presence, predictions = torch.zeros(count, len(concepts), *grid), torch.zeros(count, dtype=torch.long)
    readable: list[int] = []
    for batch in readable_batches(pixels, count, "Finding the concepts", store.device):
        state = store.split.trunk(store.preprocessing.inputs([*batch.values()], store.device))
        response = store.split.response(state.activation)[:, -math.prod(grid) :]
        maps = torch.stack([catalogue.groups.presence(response, concept.channels) for concept in concepts], 1)
        presence[[*batch]] = maps.unflatten(2, grid).cpu()
        predictions[[*batch]] = store.split.logits(state).argmax(1).cpu()
        readable += batch
    return presence, predictions, readable


def _splits(images: ImageSet, labels: Tensor, readable: list[int], seed: int) -> tuple[Splits, str]:
    """Splits whose test images take no part in training or in choosing when to stop, and what those are."""
    splits = split_images(images, labels, readable, seed)
    if splits.test:
        return splits, "the test split"
    is_given = set(splits.validation) <= set(images.splits.get("val", ())) and "train" in images.splits
    held_out = "the validation split" if is_given else f"a fifth of each class, seed {seed}"
    return Splits(*set_aside(splits.train, labels, seed), splits.validation), held_out


def _covered(model: Classifier, labels: Tensor, recipe: Recipe) -> dict[int, str]:
    covered = {label: model.classes[label] for label in labels.unique().tolist()}
    if len(covered) < 2:
        raise RatherthanError("The images have one class only. Give the training images of two or more.")
    if len(covered) < len(model.classes):
        share = f"The images cover {len(covered)} of the model's {len(model.classes)} classes"
        if recipe.all_layers:
            raise RatherthanError(f"{share}, so --all-layers would spoil the others. Leave it out, or add them.")
        note(f"{share}. The others lose these concepts too, but are neither trained again nor measured.")
    return covered


def suppress_concepts(
    catalogue: Catalogue,
    images: ImageSet,
    labels: Tensor,
    concepts: Sequence[Concept],
    recipe: Recipe,
    *,
    transplant: bool = True,
) -> tuple[Classifier, Outcome]:
    """A new classifier. Without `transplant` it is trained on the images as they are."""
    model, layer = catalogue.store.classifier, catalogue.store.manifest.layer
    covered = _covered(model, labels, recipe)
    channels = [channel for concept in concepts for channel in concept.channels]
    masks = reading_masks(model.graph, model.preprocessing.shape, layer, channels)

    def pixels(position: int) -> Tensor:
        return model.preprocessing.inputs([model.preprocessing.pixels(images[position].image)])[0]

    presence, predictions, readable = _survey(catalogue, concepts, pixels, len(images))
    splits, held_out = _splits(images, labels, readable, recipe.seed)
    check_splits(splits, labels, covered)
    if transplant and presence[0, 0].numel() == 1:
        note(f"{layer} has no positions, so the concepts are only cut off. Other channels may stand in for them.")
        transplant = False

    # With its counterpart, each image occurs once with the concepts and once without.
    parts = [[Transplant(i, i, i) for i in part] for part in splits]
    random = np.random.default_rng(recipe.seed)
    for where in locate(presence, labels, splits.train, pixels) if transplant else ():
        parts[0] += plan(splits.train, where, random)
        parts[1] += plan(splits.validation, where, random)
    examples = [example for part in parts for example in part]
    owners = [number for number, part in enumerate(parts) for _ in part]
    trained, training = retrain(
        replace(model, graph=silenced(model.graph, masks)),
        lambda i: examples[i].pixels(pixels),
        labels[[example.host for example in examples]],
        lambda good: Splits(*([i for i in good if owners[i] == number] for number in range(3))),
        replace(recipe, masks=masks),
    )
    assert training.test is not None
    before = Scores.count(model.classes, labels[splits.test], predictions[splits.test])
    return trained, Outcome(tuple(concepts), before, training.test, held_out)
