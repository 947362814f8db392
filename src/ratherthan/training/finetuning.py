"""Giving a pretrained model a new head, with one output for each class of a set of images."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ratherthan.data.batches import check_two_classes
from ratherthan.data.labels import names_in
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.graph import Graph
from ratherthan.graph.operators import TWO_CLASSES
from ratherthan.models import libraries
from ratherthan.models.classifier import Classifier
from ratherthan.training.features import Splits, check_splits, split_images
from ratherthan.training.retraining import Training, TrainingRecipe, last_layers, retrain

__all__ = ["Training", "class_names", "finetune_classifier"]


def class_names(labels: Sequence[str | int], classes: Sequence[str] | None) -> libraries.ClassNames:
    """The new head's classes. ImageNet's folder names, such as n04398044, become words."""
    found = sorted(
        {name for label in labels for name in names_in(label)}, key=lambda label: (isinstance(label, str), label)
    )
    check_two_classes(found or labels)
    if classes:
        if isinstance(classes, str) or len(set(classes)) < len(classes):
            raise RatherthanError("Give --classes (classes=) as a list that names each class once.")
        return tuple(classes), ()
    if isinstance(found[-1], int):
        return tuple(map(str, range(found[-1] + 1))), ()
    names = [str(label) for label in found]
    if not any(map(libraries.is_synset, names)):
        return tuple(names), ()
    words = {aliases[0]: word for word, aliases in zip(*libraries.imagenet_names(), strict=True)}
    return tuple(words.get(name, name) for name in names), tuple((name,) for name in names)


def _with_outputs(graph: Graph, count: int) -> Graph:
    """The graph with last layers of `count` outputs, all zero."""
    if graph.outputs == (TWO_CLASSES,):
        graph = replace(graph, nodes=graph.nodes[:-1], outputs=graph.nodes[-1].refs[:1])
    last, weights = last_layers(graph), dict(graph.weights)
    for name in (name for node in last for name in node.refs[1:]):
        weights[name] = torch.zeros(count, *weights[name].shape[1:])
    after, nodes = graph.downstream(node.name for node in last), []
    for node in graph.nodes:
        if node.name in after and node.shape and len(node.shape) > 1:
            shape = (node.shape[0], count, *node.shape[2:])
            node = replace(node, shape=shape, args={**node.args, **{k: [*shape] for k in ["shape"] if k in node.args}})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), weights=weights)


def finetune_classifier(
    base: Classifier, images: ImageSet, names: libraries.ClassNames, recipe: TrainingRecipe
) -> tuple[Classifier, Training]:
    classes, aliases = names
    model = replace(base, graph=_with_outputs(base.graph, len(classes)), classes=classes, aliases=aliases)
    model = replace(model, graph=replace(model.graph, multi_label=False)).for_labels(images.labels())
    if images.splits.get("train"):
        images = images.subset(sorted({position for split in images.splits.values() for position in split}))
    labels = model.targets(images.labels(), hint="Add it to --classes.")

    def split(readable: list[int]) -> Splits:
        splits = split_images(images, labels, readable, recipe.seed)
        check_splits(splits, labels, dict(enumerate(classes)))
        return splits

    return retrain(model, lambda i: model.preprocessing.pixels(images[i].image), labels, split, recipe)
