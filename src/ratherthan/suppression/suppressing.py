"""`suppress`: cut the concepts' channels off, and train the model again on transplanted images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ratherthan.concepts.names import Concept
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.batches import check_two_classes
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.split import State
from ratherthan.models import decision
from ratherthan.models.classifier import Classifier
from ratherthan.models.scores import Scores
from ratherthan.suppression.regions import locate
from ratherthan.suppression.silencing import reading_masks, silenced
from ratherthan.suppression.transplants import plan
from ratherthan.terminal import note
from ratherthan.training.features import Pixels, Splits, check_splits, readable_batches, set_aside, split_images
from ratherthan.training.retraining import TrainingRecipe, retrain

# About three minutes on two cores.
_OPERATIONS, _GPU_SPEED = 3e13, 100
_FEWEST_EPOCHS = 4
_LARGE_FALL = 0.1


class ClassAccuracy(NamedTuple):
    images: int
    before: float
    after: float


@dataclass(frozen=True)
class BeforeAndAfter:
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

    @property
    def harmed(self) -> dict[str, ClassAccuracy]:
        """The classes that lost ten points of accuracy or more."""
        return {name: one for name, one in self.by_class.items() if round(one.before - one.after, 9) >= _LARGE_FALL}


def _presence(store: OpenGallery, concepts: Sequence[Concept], state: State) -> Tensor:
    """`(N, concepts, rows, columns)`."""
    return store.channel_sets().presence_in(state.activation, [concept.id for concept in concepts])


def _survey(
    store: OpenGallery, concepts: Sequence[Concept], pixels: Pixels, count: int
) -> tuple[Tensor, Tensor, list[int]]:
    """The concepts' presence in every image, the predictions `(N,)` and the readable positions."""
    grid = store.split.layer.grid(store.preprocessing.size)
    presence, predictions = torch.zeros(count, len(concepts), *grid), torch.zeros(count, dtype=torch.long)
    readable: list[int] = []
    for batch in readable_batches(pixels, count, "Finding the concepts", store.device):
        state = store.split.trunk(store.preprocessing.inputs([*batch.values()], store.device))
        presence[[*batch]] = _presence(store, concepts, state)
        predictions[[*batch]] = decision.predictions(store.split.logits(state)).cpu()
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


def _covered(model: Classifier, labels: Tensor, recipe: TrainingRecipe) -> dict[int, str]:
    covered = {label: model.classes[label] for label in labels.unique().tolist()}
    check_two_classes([*covered.values()])
    if len(covered) < len(model.classes):
        share = f"The images cover {len(covered)} of the model's {len(model.classes)} classes"
        if recipe.layers == "all":
            raise RatherthanError(f"{share}, so --all-layers would spoil the others. Leave it out, or add them.")
        note(f"{share}. The others lose these concepts too, but are neither trained again nor measured.")
    return covered


def _affordable(model: Classifier, examples: int, recipe: TrainingRecipe) -> TrainingRecipe:
    """Train the features too, for as many epochs as take minutes. They may have learnt little but the shortcut."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.graph(torch.zeros(1, *model.preprocessing.shape))
    budget = _OPERATIONS * (1 if recipe.device.type == "cpu" else _GPU_SPEED)
    # The way back costs twice the way forward.
    epochs = int(budget / (3 * examples * max(counter.get_total_flops(), 1)))
    if epochs < _FEWEST_EPOCHS:
        note("Only the head is trained, to save time. If the features were trained on these images, add --all-layers.")
        return replace(recipe, layers="head")
    return replace(recipe, epochs=min(epochs, recipe.epochs))


def suppress_concepts(
    store: OpenGallery,
    images: ImageSet,
    labels: Tensor,
    concepts: Sequence[Concept],
    recipe: TrainingRecipe,
    *,
    transplant: bool = True,
) -> tuple[Classifier, BeforeAndAfter]:
    """A new classifier. Without `transplant` it is trained on the images as they are."""
    model, layer = store.classifier, store.manifest.layer
    covered = _covered(model, labels, recipe)
    channels = [channel for concept in concepts for channel in concept.channels]
    masks = reading_masks(model.graph, model.preprocessing.shape, layer, channels)

    def pixels(position: int) -> Tensor:
        return model.preprocessing.inputs([model.preprocessing.pixels(images[position].image)])[0]

    presence, predictions, readable = _survey(store, concepts, pixels, len(images))
    splits, held_out = _splits(images, labels, readable, recipe.seed)
    check_splits(splits, labels, covered)
    if transplant and presence[0, 0].numel() == 1:
        note(f"{layer} has no positions, so the concepts are only cut off. Other channels may stand in for them.")
        transplant = False

    def presence_now(edited: Tensor) -> Tensor:
        return _presence(store, concepts, store.split.trunk(edited.to(recipe.device)))

    wheres = locate(presence, presence_now, labels, splits.train, pixels) if transplant else []
    random = np.random.default_rng(recipe.seed)
    parts = [plan(splits.train, wheres, random), plan(splits.validation, wheres, random), plan(splits.test, [], random)]
    examples = [example for part in parts for example in part]
    owners = [number for number, part in enumerate(parts) for _ in part]
    if len(covered) < len(model.classes):
        recipe = replace(recipe, layers="head")
    elif recipe.layers == "best":
        recipe = _affordable(model, len(parts[0]), recipe)
    trained, training = retrain(
        replace(model, graph=silenced(model.graph, masks)),
        lambda i: examples[i].pixels(pixels),
        labels[[example.host for example in examples]],
        lambda good: Splits(*([i for i in good if owners[i] == number] for number in range(3))),
        replace(recipe, masks=masks),
    )
    assert training.test is not None
    before = Scores.count(model.classes, labels[splits.test], predictions[splits.test])
    return trained, BeforeAndAfter(tuple(concepts), before, training.test, held_out)
