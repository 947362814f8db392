"""Training a classifier's head on images: its last layer by logistic regression, then more of it by Adam."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from ratherthan.data.batches import decoded
from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import full_precision, is_out_of_memory
from ratherthan.graph.fast.dense import is_dense, tuned
from ratherthan.graph.graph import INPUT, Graph, Node
from ratherthan.graph.layers import embedding_layer
from ratherthan.graph.operators import NORMS, TWO_CLASSES
from ratherthan.models.classifier import Classifier
from ratherthan.models.scores import LabelScores, Scores, score
from ratherthan.training.features import Pixels, Splits, cached_features, held_outputs
from ratherthan.training.optimising import PACES, LabelledInputs, Pace, fit_last_layer, train, trainable

# Updating a weight of this size takes longer than a batch's passes.
_SLOW_TO_UPDATE = 10**7


@dataclass(frozen=True)
class TrainingRecipe:
    """`masks` holds, for some weights, a factor of 0 for each entry that is zero and has to stay so.

    The `layers` "best" are all that follow the node `cut`, if that validates better than the fitted last layer alone.
    Each training image may come in several `versions` in a row. With `refit`, a last layer that is kept is fitted once
    more with the validation images, whose scores then mean nothing.
    """

    layers: Literal["head", "all", "best"]
    epochs: int
    seed: int
    device: torch.device
    masks: Mapping[str, Tensor] = field(default_factory=dict)
    versions: int = 1
    cut: str = INPUT
    refit: bool = False

    def __post_init__(self) -> None:
        if self.epochs < 0:
            raise RatherthanError("Give --epochs a number of 0 or more.")


@dataclass(frozen=True)
class Training:
    """What fine-tuning achieved. `test` is there if the images had a test split."""

    validation: Scores | LabelScores
    test: Scores | LabelScores | None
    epoch: int

    def __str__(self) -> str:
        parts = {"Validation": self.validation, "Test": self.test}
        lines = [f"{name} accuracy: {s.accuracy:.1%} of {s.images} images" for name, s in parts.items() if s]
        return "\n".join([*lines, str(self.test or self.validation)])


def last_layers(graph: Graph) -> list[Node]:
    """The layers that give the logits: one, or two that are averaged."""
    weighted = [node for node in graph.nodes if node.kind in ("linear", "conv2d") and node.name != TWO_CLASSES]
    names = {node.name for node in weighted}
    last = [node for node in weighted if graph.downstream([node.name]) & names == {node.name}]
    if not last or not all(node.args["weight"].name in graph.weights for node in last):
        raise RatherthanError("This model does not end in a layer that can be replaced. End it with nn.Linear.")
    return last


def _classifier_inputs(graph: Graph) -> list[str]:
    """Where the features end and the dense layers begin."""
    after = graph.downstream([embedding_layer(graph).node])
    dense = [node for node in graph.nodes if node.name in after and is_dense(node, graph)]
    inside = graph.downstream(node.name for node in (*dense, *last_layers(graph)))
    used = (name for node in graph.nodes if node.name in inside for name in graph.sources(node))
    return list(dict.fromkeys(name for name in used if name not in inside))


def reads_positions(graph: Graph) -> bool:
    """Whether the dense layers take a map of one size, as VGG's do, and not its mean."""
    channels = embedding_layer(graph).channels
    shapes = (graph.by_name[name].shape or () for name in _classifier_inputs(graph) if name != INPUT)
    return any(math.prod(size for size in shape if isinstance(size, int)) > 2 * channels for shape in shapes)


def _plan(part: Graph, recipe: TrainingRecipe) -> tuple[list[str], Pace]:
    """The weights to train, and how."""
    names, pace = trainable(part), PACES[recipe.layers]
    if recipe.layers != "best":
        return names, pace
    # Without norms, as in VGG, the full rate kills the activations.
    has_norms = any(node.kind in NORMS | {"batch_norm"} for node in part.nodes)
    small = [name for name in names if part.weights[name].numel() <= _SLOW_TO_UPDATE]
    return small, pace if has_norms else replace(pace, rate=pace.rate / 10)


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise RatherthanError("Training does not fit on the GPU. Use --device cpu.") from error
        raise


@_within_memory()
def retrain(
    model: Classifier, pixels: Pixels, labels: Tensor, split: Callable[[list[int]], Splits], recipe: TrainingRecipe
) -> tuple[Classifier, Training]:
    """Fit the last layer, then train the dense layers (or all layers) from there.

    `labels` are targets, and `split` divides the positions of the readable images. If they cover only some of the
    model's classes, nothing changes but those classes' rows of the last layer.
    """
    cut, device, all_layers = _classifier_inputs(model.graph), recipe.device, recipe.layers == "all"
    cut = [recipe.cut] if recipe.layers == "best" else cut
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, full_precision(device):
        features, readable = cached_features(model, pixels, len(labels), cut, Path(scratch), device)
        splits = split(readable)

        def cached(part: list[int]) -> LabelledInputs:
            return LabelledInputs(
                lambda batch: [f[[part[i] for i in batch]].to(device) for f in features], labels[part], recipe.versions
            )

        def from_pixels(part: list[int]) -> LabelledInputs:
            def inputs(batch: Sequence[int]) -> list[Tensor]:
                (found,) = decoded(pixels, [[part[i] for i in batch]])
                if broken := [item for item in found if isinstance(item, Exception)]:
                    raise broken[0]
                return [model.preprocessing.inputs([one for one in found if isinstance(one, Tensor)], device)]

            return LabelledInputs(inputs, labels[part], recipe.versions)

        masks = {name: mask.to(device) for name, mask in recipe.masks.items()}
        graph = model.graph.to(device)
        to_fit, to_check = (_last_inputs(graph, cut, cached(part)) for part in splits[:2])
        fitted = partial(_fitted, graph, validation=to_check, masks=masks, versions=recipe.versions)
        graph = fitted(to_fit)
        part = tuned(graph if all_layers else graph.between(cut, graph.outputs))
        training, validation, test = map(from_pixels if all_layers else cached, splits)
        names, pace = _plan(part, recipe)
        weights, epoch = train(
            part,
            names,
            training,
            validation,
            pace=pace,
            epochs=recipe.epochs if len(held_outputs(training.labels)) == len(model.classes) else 0,
            seed=recipe.seed,
            masks=masks,
            must_move=recipe.layers == "all",
        )
        if recipe.refit and not epoch:
            weights = dict(fitted([torch.cat(both) for both in zip(to_fit, to_check, strict=True)]).weights)
        part = replace(part, weights={name: weights.get(name, old) for name, old in part.weights.items()})

        def scores(examples: LabelledInputs) -> Scores | LabelScores:
            return score(model.classes, examples.labels, examples.outputs(part)[0].cpu())

        outcome = Training(scores(validation), scores(test) if splits.test else None, epoch)
    trained = replace(graph, weights={**graph.weights, **weights}).to(torch.device("cpu"))
    return replace(model, graph=trained), outcome


def _last_inputs(graph: Graph, cut: Sequence[str], examples: LabelledInputs) -> list[Tensor]:
    """What each last layer takes, and then the labels. A convolution that is pooled afterwards acts on the mean."""
    found = examples.outputs(tuned(graph.between(cut, [node.refs[0] for node in last_layers(graph)])))
    widths = (graph.weights[node.args["weight"].name].shape[1] for node in last_layers(graph))
    means = (one.reshape(len(one), width, -1).mean(2) for one, width in zip(found, widths, strict=True))
    return [*means, examples.labels]


def _fitted(
    graph: Graph, training: list[Tensor], *, validation: list[Tensor], masks: Mapping[str, Tensor], versions: int
) -> Graph:
    """The graph with its last layers fitted afresh, or corrected in the rows of the classes that there are."""
    weights, held = dict(graph.weights), held_outputs(training[-1])
    for number, node in enumerate(last_layers(graph)):
        name, bias = node.args["weight"].name, node.ref("bias")
        old, is_partial = weights[name], len(held) < len(weights[name])
        count, width = old.shape[:2]
        keep = masks.get(name, old.new_ones(1, width)).flatten(1)[0]
        train_set, validation_set = (
            (found[number] * keep, torch.searchsorted(held, labels) if labels.ndim == 1 else labels[:, held])
            for *found, labels in (training, validation)
        )
        kernel = old.reshape(count, width, -1)
        offsets = old.new_zeros(count) if bias is None else weights[bias]
        start = (kernel[held].sum(2), offsets[held]) if is_partial else None
        weight, offset = fit_last_layer(
            train_set, validation_set, len(held), bias=bias is not None, versions=versions, start=start
        )
        if count == 1:  # One logit z stands for the two classes' (−z, z).
            weight, offset = weight.diff(dim=0) / 2, offset.diff() / 2
        rows = (held if is_partial else torch.arange(count)).to(old.device)
        spread = (weight[..., None] / kernel.shape[2]).expand(-1, -1, kernel.shape[2])
        weights[name] = kernel.index_copy(0, rows, spread).reshape(old.shape)
        if bias is not None:
            weights[bias] = offsets.index_copy(0, rows, offset)
    return replace(graph, weights=weights)
