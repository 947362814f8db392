"""Training a model again on images in which some concepts no longer tell the class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ratherthan.comparison.result import ClassAccuracy
from ratherthan.concepts.names import Concept
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.storing import choose_part_layer, parts_of_rows
from ratherthan.data.batches import check_two_classes
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.graph import INPUT
from ratherthan.graph.layers import Layer, find_layer
from ratherthan.models.classifier import Classifier
from ratherthan.models.scores import LabelScores, Scores, score
from ratherthan.suppression.silencing import reading_masks, silenced
from ratherthan.suppression.training_images import read_training_images, versions
from ratherthan.terminal import note
from ratherthan.training.features import Splits, check_splits, held_outputs, set_aside, split_images
from ratherthan.training.retraining import TrainingRecipe, retrain

# About 20 s on two cores.
_OPERATIONS, _GPU_SPEED = 4.5e12, 100
_FEWEST_EPOCHS = 3
_LARGE_FALL = 0.1


@dataclass(frozen=True)
class BeforeAndAfter:
    """The scores are on the same unaltered held-out images, which `held_out` describes."""

    concepts: tuple[Concept, ...]
    before: Scores | LabelScores
    after: Scores | LabelScores
    held_out: str

    @property
    def by_class(self) -> dict[str, ClassAccuracy]:
        after = self.after.by_class()
        return {
            name: ClassAccuracy(images, old, after[name][1]) for name, (images, old) in self.before.by_class().items()
        }

    @property
    def harmed(self) -> dict[str, ClassAccuracy]:
        """The classes that lost ten points of accuracy or more."""
        return {name: one for name, one in self.by_class.items() if round(one.before - one.after, 9) >= _LARGE_FALL}


def _splits(images: ImageSet, labels: Tensor, readable: list[int], seed: int) -> tuple[Splits, str]:
    """Splits whose test images take no part in training or in choosing when to stop, and what those are."""
    splits = split_images(images, labels, readable, seed)
    if splits.test:
        return splits, "the test split"
    is_given = set(splits.validation) <= set(images.splits.get("val", ())) and "train" in images.splits
    held_out = "the validation split" if is_given else f"a fifth of each class, seed {seed}"
    return Splits(*set_aside(splits.train, labels, seed), splits.validation), held_out


def _covered(model: Classifier, labels: Tensor, recipe: TrainingRecipe) -> dict[int, str]:
    covered = {label: model.classes[label] for label in held_outputs(labels).tolist()}
    check_two_classes([*covered.values()])
    if len(covered) < len(model.classes):
        share = f"The images cover {len(covered)} of the model's {len(model.classes)} classes"
        if recipe.layers == "all":
            raise RatherthanError(f"{share}, so --all-layers would spoil the others. Leave it out, or add them.")
        note(f"{share}. The others lose these concepts too, but are neither trained again nor measured.")
    return covered


def _affordable(model: Classifier, part_layer: Layer | None, examples: int, recipe: TrainingRecipe) -> TrainingRecipe:
    """Train the features too, or the later ones, if that is quick. They may know little but the shortcut."""
    budget, graph = _OPERATIONS * (1 if recipe.device.type == "cpu" else _GPU_SPEED), model.graph
    later = [find_layer(graph, part_layer.name).node] if part_layer and part_layer.cuts else []
    for cut in (INPUT, *later):
        with torch.no_grad():
            values = graph.between([INPUT], [cut])(torch.zeros(1, *model.preprocessing.shape))
            with FlopCounterMode(display=False) as counter:
                graph.between([cut], graph.outputs)(*values)
        # The way back costs twice the way forward.
        if (epochs := int(budget / (3 * examples * max(counter.get_total_flops(), 1)))) >= _FEWEST_EPOCHS:
            # A network that is small enough to train whole may have everything to learn.
            return replace(recipe, epochs=min(epochs if cut == INPUT else _FEWEST_EPOCHS, recipe.epochs), cut=cut)
    note("Only the head is trained, to save time. If the features were trained on these images, add --all-layers.")
    return replace(recipe, layers="head")


def suppress_concepts(
    store: OpenGallery, images: ImageSet, labels: Tensor, concepts: Sequence[Concept], recipe: TrainingRecipe
) -> tuple[Classifier, BeforeAndAfter]:
    """A new classifier. A group's channels are cut off, and the parts that it lies on are edited as any others."""
    model, layer = store.classifier, store.manifest.layer
    covered, groups = _covered(model, labels, recipe), [concept for concept in concepts if concept.kind != "parts"]
    channels = [channel for group in groups for channel in group.channels]
    masks = reading_masks(model.graph, model.preprocessing.shape, layer, channels) if groups else {}
    fitted = store.fitted_parts
    if fitted is None and choose_part_layer(store.split, store.preprocessing):
        fitted = parts_of_rows(store, recipe.seed)

    def pixels(position: int) -> Tensor:
        return model.preprocessing.pixels(images[position].image)

    found = read_training_images(store, fitted, groups, pixels, labels)
    splits, held_out = _splits(images, labels, found.readable, recipe.seed)
    check_splits(splits, labels, covered)
    parts = sorted({*found.carried, *(one.id - store.parts.first for one in concepts if one.kind == "parts")})
    if found.photos is None:
        note(f"{layer} has no positions, so the concepts are only cut off. Other channels may stand in for them.")
    elif not found.photos.census.amounts[splits.train][:, parts].any():
        raise RatherthanError(
            "No training image shows these concepts. Give the images that the model learnt them from."
        )
    version = found.photos and versions(found.photos, parts, splits.train, recipe.seed)
    # An image as it is, without the parts, and with them.
    kinds = (None, False, True) if version else (None,)
    examples = [
        (number, position, has)
        for number, split in enumerate(splits)
        for position in split
        for has in (kinds if number < 2 else (None,))
    ]

    def inputs(example: int) -> Tensor:
        _, position, has = examples[example]
        return version(position, has) if version and has is not None else pixels(position)

    if len(covered) < len(model.classes):
        recipe = replace(recipe, layers="head")
    elif recipe.layers == "best":
        recipe = _affordable(model, store.split.part_layer, len(kinds) * len(splits.train), recipe)
    trained, training = retrain(
        replace(model, graph=silenced(model.graph, masks)),
        inputs,
        labels[[position for _, position, _ in examples]],
        lambda _: Splits(*([at for at, example in enumerate(examples) if example[0] == number] for number in range(3))),
        replace(recipe, masks=masks, versions=len(kinds), refit=True),
    )
    assert training.test is not None
    before = score(model.classes, labels[splits.test], found.logits[splits.test])
    return trained, BeforeAndAfter(tuple(concepts), before, training.test, held_out)
