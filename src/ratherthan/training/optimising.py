"""Fitting some of a graph's weights: a new last layer by logistic regression, and any by Adam."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.data.batches import chunks
from ratherthan.graph.graph import CONSTANT, Graph
from ratherthan.models.scores import score
from ratherthan.terminal import track

_PENALTIES = (1.0, 0.1, 0.01, 0.001)
_BATCH = 32
_SMALLEST_GAIN = 0.002
_AGREEMENT = 1.0
_WARMING = 0.2
_FORGOTTEN = 0.1


@dataclass(frozen=True)
class Pace:
    """Adam's first `rate` grows by `boldness` after an epoch that gains, and shrinks by it after one that does not.

    Training stops after `patience` of those in a row. With no patience given it runs one cycle over all the epochs:
    up to the rate, and down to zero. It does not start if the cross-entropy is `good_enough`.
    """

    rate: float
    patience: int | None = None
    boldness: float = 1.0
    batch: int = _BATCH
    good_enough: float = _SMALLEST_GAIN


# A pretrained network bears a tenth of the rate that one trained from scratch needs, so the rate has to find itself.
# Unlearning a shortcut gets worse before it gets better, so it is judged at the end alone.
PACES = {"head": Pace(1e-5, 2), "all": Pace(1e-4, 4, 1.6), "best": Pace(1.5e-3, batch=16, good_enough=0.1)}


class _Validated(NamedTuple):
    """The `loss` is the cross-`entropy` and the versions' disagreement. Every class counts the same."""

    entropy: float
    loss: float
    accuracy: float


@dataclass(frozen=True)
class LabelledInputs:
    """`inputs(positions)` gives the graph's inputs for those examples; `labels` are those of `Classifier.targets`.

    Each image may come in several `versions` in a row, to which the model should give the same logits.
    """

    inputs: Callable[[Sequence[int]], Sequence[Tensor]]
    labels: Tensor
    versions: int = 1

    def outputs(self, graph: Graph) -> list[Tensor]:
        with torch.no_grad():
            parts = [graph(*self.inputs(batch)) for batch in chunks(range(len(self.labels)), _BATCH)]
        return [torch.cat(column) for column in zip(*parts, strict=True)]


def _balanced_loss(logits: Tensor, labels: Tensor, of_all: Tensor) -> Tensor:
    """Cross-entropy in which every class counts the same, however many images it has."""
    if labels.ndim > 1:
        shares, has = of_all.float().mean(0).clamp(0.01, 0.99).to(logits), labels.to(logits)
        return functional.binary_cross_entropy_with_logits(logits, has, (has / shares + (1 - has) / (1 - shares)) / 2)
    counts = torch.bincount(of_all, minlength=logits.shape[1]).clamp(min=1)
    return functional.cross_entropy(logits, labels.to(logits.device), weight=1 / counts.to(logits))


def _disagreement(logits: Tensor, labels: Tensor, versions: int) -> Tensor:
    """The variance of the logits among an image's versions (Heinze-Deml and Meinshausen 2021)."""
    if versions == 1:
        return logits.new_zeros(())
    margins = logits - logits.mean(1, keepdim=True) if labels.ndim == 1 else logits / (2 * logits.shape[1]) ** 0.5
    return _AGREEMENT * torch.unflatten(margins, 0, (-1, versions)).var(1).sum(1).mean()


def fit_last_layer(
    train: tuple[Tensor, Tensor],
    validation: tuple[Tensor, Tensor],
    classes: int,
    *,
    bias: bool = True,
    versions: int = 1,
    start: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Weight and bias for `(features, labels)`. The penalty is relaxed until validation stops gaining.

    It is on the distance from the weight of `start`, or else from zero.
    """
    features, labels = train
    first, first_offset = start or (features.new_zeros(classes, features.shape[1]), features.new_zeros(classes))
    given = features @ first.T + first_offset
    centre = features.mean(0) * bias
    scale = (features - centre).square().mean().sqrt().clamp(min=1e-12)
    standard = (features - centre) / scale
    weight, offset = (features.new_zeros(classes, *rest, requires_grad=True) for rest in (features.shape[1:], ()))
    best = (float("inf"), weight, offset)
    for penalty in _PENALTIES:
        optimiser = torch.optim.LBFGS([weight, offset], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

        def objective(penalty: float = penalty) -> Tensor:
            weight.grad = offset.grad = None
            logits = given + standard @ weight.T + offset * bias
            loss = (
                _balanced_loss(logits, labels, labels)
                + penalty * weight.square().sum() / (2 * classes if labels.ndim > 1 else 1)
                + _disagreement(logits, labels, versions)
            )
            loss.backward()
            return loss.detach()

        optimiser.step(objective)
        change = weight.detach() / scale
        plain, shift = first + change, first_offset + offset.detach() - change @ centre
        loss = float(_balanced_loss(validation[0] @ plain.T + shift, validation[1], validation[1]))
        if loss > best[0] - _SMALLEST_GAIN:
            break
        best = (loss, plain, shift)
    return best[1], best[2]


def trainable(graph: Graph) -> list[str]:
    """The graph's learned weights, which leaves out constants and batch norm's running statistics."""
    statistics = {node.ref(key) for node in graph.nodes for key in ("running_mean", "running_var")}
    return [
        name
        for name, weight in graph.weights.items()
        if weight.is_floating_point() and graph.users[name] and name not in statistics and not name.startswith(CONSTANT)
    ]


def train(
    graph: Graph,
    names: Collection[str],
    examples: LabelledInputs,
    validation: LabelledInputs,
    *,
    pace: Pace,
    epochs: int,
    seed: int,
    masks: Mapping[str, Tensor],
    must_move: bool = False,
) -> tuple[dict[str, Tensor], int]:
    """The named weights at the epoch with the best validation loss, and that epoch (0: before training).

    An entry whose mask is 0 does not move. With `must_move`, the weights from before training do not compete.
    """

    def validated(graph: Graph) -> _Validated:
        logits, labels = validation.outputs(graph)[0], validation.labels
        classes = score([*map(str, range(logits.shape[1]))], labels, logits.cpu()).by_class().values()
        losses = _balanced_loss(logits, labels, labels), _disagreement(logits, labels, validation.versions)
        return _Validated(float(losses[0]), float(sum(losses)), fmean(accuracy for _, accuracy in classes))

    best, best_epoch = {name: graph.weights[name] for name in names}, 0
    first = _Validated(math.inf, math.inf, 0) if must_move or not epochs else validated(graph)
    if not epochs or first.entropy <= pace.good_enough:
        return best, best_epoch
    best_loss = first.loss
    live = {name: weight.clone().requires_grad_() for name, weight in best.items()}
    for name in live.keys() & masks.keys():
        live[name].register_hook(masks[name].mul)
    graph = replace(graph, weights={**graph.weights, **live})
    optimiser, rate = torch.optim.Adam(live.values(), fused=True), pace.rate
    random, versions = torch.Generator().manual_seed(seed), examples.versions
    for epoch in range(1, epochs + 1):
        images = torch.randperm(len(examples.labels) // versions, generator=random)
        order = (versions * images[:, None] + torch.arange(versions)).flatten().tolist()
        batches = [*chunks(order, pace.batch // versions * versions)]
        for step, batch in enumerate(track(batches, f"Training, epoch {epoch}")):
            done = (epoch - 1 + (step + 0.5) / len(batches)) / epochs
            cycle = 1.0 if pace.patience else min(done / _WARMING, (1 - done) / (1 - _WARMING))
            optimiser.param_groups[0]["lr"] = rate * cycle
            logits = graph(*examples.inputs(batch))[0]
            loss = _balanced_loss(logits, examples.labels[list(batch)], examples.labels)
            (loss + _disagreement(logits, examples.labels, versions)).backward()
            optimiser.step()
            optimiser.zero_grad()
        if not pace.patience and epoch < epochs:
            continue
        # A network that has forgotten everything agrees with itself perfectly.
        if (now := validated(graph)).loss < best_loss - _SMALLEST_GAIN and now.accuracy > first.accuracy - _FORGOTTEN:
            best_loss, best_epoch = now.loss, epoch
            best = {name: weight.detach().clone() for name, weight in live.items()}
        elif epoch - best_epoch >= (pace.patience or 0):
            break
        rate *= pace.boldness ** (1 if epoch == best_epoch else -1)
    return best, best_epoch
