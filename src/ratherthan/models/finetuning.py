"""Giving a pretrained model a new head, with one output for each class of a set of images."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.images.batches import chunks, decoded, hold_out, note_skipped
from ratherthan.images.sources import ImageSet
from ratherthan.models import libraries
from ratherthan.models.classifier import Classifier
from ratherthan.models.devices import full_precision
from ratherthan.models.folding import fold
from ratherthan.models.graph import INPUT, Graph, Node
from ratherthan.models.kernels import fused, is_dense, tuned
from ratherthan.models.layers import embedding_layer
from ratherthan.models.scores import Scores
from ratherthan.models.tracing import TWO_CLASSES
from ratherthan.models.training import Examples, fit_last_layer, train, trainable
from ratherthan.terminal import progress

_VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Training:
    """What fine-tuning achieved. `test` is there if the images had a test split."""

    validation: Scores
    test: Scores | None
    epoch: int

    def __str__(self) -> str:
        parts = {"Validation": self.validation, "Test": self.test}
        lines = [f"{name} accuracy: {s.accuracy:.1%} of {s.images} images" for name, s in parts.items() if s]
        return "\n".join([*lines, str(self.test or self.validation)])


def class_names(labels: Sequence[str | int], classes: Sequence[str] | None) -> libraries.Names:
    """The new head's classes. ImageNet's folder names, such as n04398044, become words."""
    found = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    if len(found) < 2:
        raise RatherthanError(
            f"The images have one class only ({found[0]!r}). A contrast needs two or more: add another class's folder."
        )
    if classes:
        return tuple(classes), ()
    if isinstance(found[-1], int):
        return tuple(map(str, range(found[-1] + 1))), ()
    names = [str(label) for label in found]
    if not any(map(libraries.is_synset, names)):
        return tuple(names), ()
    words = {aliases[0]: word for word, aliases in zip(*libraries.imagenet_names(), strict=True)}
    return tuple(words.get(name, name) for name in names), tuple((name,) for name in names)


def _last_layers(graph: Graph) -> list[Node]:
    """The layers that give the logits: one, or two that are averaged."""
    weighted = [node for node in graph.nodes if node.kind in ("linear", "conv2d") and node.name != TWO_CLASSES]
    names = {node.name for node in weighted}
    last = [node for node in weighted[-4:] if graph.downstream([node.name]) & names == {node.name}]
    if not last or not all(node.args["weight"].name in graph.weights for node in last):
        raise RatherthanError("This model does not end in a layer that can be replaced. End it with nn.Linear.")
    return last


def _with_outputs(graph: Graph, count: int) -> Graph:
    """The graph with last layers of `count` outputs, all zero."""
    if graph.outputs == (TWO_CLASSES,):
        graph = replace(graph, nodes=graph.nodes[:-1], outputs=graph.nodes[-1].refs[:1])
    last, weights = _last_layers(graph), dict(graph.weights)
    for name in (name for node in last for name in node.refs[1:]):
        weights[name] = torch.zeros(count, *weights[name].shape[1:])
    after, nodes = graph.downstream(node.name for node in last), []
    for node in graph.nodes:
        if node.name in after and node.shape and len(node.shape) > 1:
            shape = (node.shape[0], count, *node.shape[2:])
            node = replace(node, shape=shape, args={**node.args, **{k: [*shape] for k in ["shape"] if k in node.args}})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), weights=weights)


def _classifier_inputs(graph: Graph) -> list[str]:
    """Where the features end and the dense layers begin."""
    after = graph.downstream([embedding_layer(graph).node])
    dense = [node for node in graph.nodes if node.name in after and is_dense(node, graph)] or _last_layers(graph)
    inside = graph.downstream(node.name for node in dense)
    used = (name for node in graph.nodes if node.name in inside for name in graph.sources(node))
    return list(dict.fromkeys(name for name in used if name not in inside))


def _features(
    classifier: Classifier, images: ImageSet, cut: Sequence[str], scratch: Path, device: torch.device
) -> tuple[list[Tensor], list[int]]:
    """Every image's features, kept on disk, and the positions of the readable images."""
    extractor = fused(tuned(fold(classifier.graph.between([INPUT], cut))).to(device))
    features: list[Tensor] = []
    readable, problems, preprocessing = list[int](), list[str](), classifier.preprocessing
    batches = chunks(range(len(images)), 4 if device.type == "cpu" else 64)
    with progress("Computing features", len(images)) as advance, torch.no_grad():
        for batch in decoded(lambda i: (i, preprocessing.pixels(images[i].image)), batches, ahead=device.type != "cpu"):
            problems += [str(item) for item in batch if isinstance(item, Exception)]
            if good := dict(item for item in batch if not isinstance(item, Exception)):
                values = extractor(preprocessing.inputs([*good.values()], device))
                features = features or [
                    torch.from_numpy(
                        np.memmap(scratch / str(n), np.float32, "w+", shape=(len(images), *value.shape[1:]))
                    )
                    for n, value in enumerate(values)
                ]
                for store, value in zip(features, values, strict=True):
                    store[[*good]] = value.cpu()
                readable += good
            advance(len(batch))
    note_skipped(problems)
    return features, readable


def _splits(images: ImageSet, labels: Tensor, readable: Sequence[int], seed: int) -> list[list[int]]:
    """Positions for training, validation and test."""
    usable = set(readable)
    given = {name: [i for i in positions if i in usable] for name, positions in images.splits.items()}
    if not given.get("train"):
        given = {"train": list(readable)}
    if not given.get("val"):
        pool = given["train"]
        given["train"], given["val"] = (
            [pool[i] for i in part] for part in hold_out(labels[pool].tolist(), _VALIDATION_SHARE, seed)
        )
    return [given["train"], given["val"], given.get("test", [])]


def finetune_classifier(
    base: Classifier,
    images: ImageSet,
    names: libraries.Names,
    *,
    all_layers: bool,
    epochs: int,
    seed: int,
    device: torch.device,
) -> tuple[Classifier, Training]:
    """Fit the last layer, then train the dense layers (or all layers) from there."""
    classes, aliases = names
    config = libraries.with_classes(base.config, classes)
    model = replace(
        base, graph=_with_outputs(base.graph, len(classes)), classes=classes, aliases=aliases, config=config
    )
    find, cut = model.class_index().find, _classifier_inputs(model.graph)
    labels = torch.tensor([find(label) for label in images.labels()])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, full_precision(device):
        features, readable = _features(model, images, cut, Path(scratch), device)
        splits = _splits(images, labels, readable, seed)
        if missing := sorted(set(range(len(classes))) - set(labels[splits[0]].tolist())):
            raise RatherthanError(
                f"The class {classes[missing[0]]!r} has no readable training image. Add some, or remove it."
            )
        if not splits[1]:
            raise RatherthanError("No image is left for validation. Give each class two images or more.")

        def cached(split: list[int]) -> Examples:
            return Examples(lambda batch: [f[[split[i] for i in batch]].to(device) for f in features], labels[split])

        def from_pixels(split: list[int]) -> Examples:
            def inputs(batch: Sequence[int]) -> list[Tensor]:
                (pixels,) = decoded(lambda i: model.preprocessing.pixels(images[split[i]].image), [batch])
                return [model.preprocessing.inputs([one for one in pixels if isinstance(one, Tensor)], device)]

            return Examples(inputs, labels[split])

        graph = _fitted(model.graph.to(device), cut, cached(splits[0]), cached(splits[1]))
        part = graph if all_layers else graph.between(cut, graph.outputs)
        training, validation, test = map(from_pixels if all_layers else cached, splits)
        rate = 1e-4 if all_layers else 1e-5
        weights, epoch = train(part, trainable(part), training, validation, rate=rate, epochs=epochs, seed=seed)
        part = tuned(replace(part, weights={**part.weights, **weights}))

        def scores(examples: Examples) -> Scores:
            return Scores.count(classes, examples.labels, examples.outputs(part)[0].argmax(1).cpu())

        outcome = Training(scores(validation), scores(test) if splits[2] else None, epoch)
    trained = replace(graph, weights={**graph.weights, **weights}).to(torch.device("cpu"))
    return replace(model, graph=trained), outcome


def _fitted(graph: Graph, cut: Sequence[str], training: Examples, validation: Examples) -> Graph:
    weights = dict(graph.weights)
    for node in _last_layers(graph):
        before, name, bias = (
            tuned(graph.between(cut, node.refs[:1])),
            node.args["weight"].name,
            node.ref("bias"),
        )
        count, width = weights[name].shape[:2]
        # A last convolution that is pooled afterwards acts on the mean over positions.
        train_set, validation_set = (
            (examples.outputs(before)[0].reshape(len(examples.labels), width, -1).mean(2), examples.labels)
            for examples in (training, validation)
        )
        weight, offset = fit_last_layer(train_set, validation_set, count, bias=bias is not None)
        kernel = weights[name][0, 0].numel()
        weights[name] = (weight[..., None] / kernel).expand(-1, -1, kernel).reshape(weights[name].shape)
        if bias is not None:
            weights[bias] = offset
    return replace(graph, weights=weights)
