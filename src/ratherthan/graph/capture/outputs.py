"""Which of a model's outputs holds the class scores, and whether they stand for one choice among classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.lineage import Derivation, Lineage
from ratherthan.graph.operators import RESHAPES

Squash = Literal["softmax", "sigmoid"]

_UNTRACED = "untraced"
_WEIGHTED = {_UNTRACED, "addmm", "mm", "bmm", "mv", "addmv", "baddbmm", "convolution"}
# Probabilities that are moved, scaled or averaged are still probabilities.
_MIXING = (
    RESHAPES
    | {"view", "unsafe_view", "slice", "select", "clone", "to_copy", "detach", "alias", "cat", "stack"}
    | {"add", "mul", "div", "mean", "sum", "clamp"}
)
_SIGMOIDS = {"sigmoid", "log_sigmoid_forward"}


@dataclass(frozen=True)
class Output:
    """The scores' `place` among the `candidates`, their `values` in one run, and what made them probabilities."""

    place: int
    values: Tensor
    squash: Squash | None
    is_independent: bool


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    if isinstance(getattr(result, "logits", None), Tensor):
        return [result.logits]
    if isinstance(result, Mapping):
        named = [result[key] for key in ("out", "output", "scores") if key in result]
        result = [result["logits"]] if "logits" in result else named or list(result.values())
    return [tensor for item in result for tensor in _tensors(item)] if isinstance(result, tuple | list) else []


def candidates(result: Any) -> list[Tensor]:
    """What could be class scores in a tensor, tuple, dict or `ModelOutput`. An entry so named stands alone."""
    scores = [
        tensor
        for tensor in _tensors(result)
        if tensor.is_floating_point() and tensor.ndim and all(size == 1 for size in tensor.shape[2:])
    ]
    if not scores:
        raise RatherthanError("The model returns no tensor of shape (images, classes). Give it a classification head.")
    return scores


def _origins(step: Derivation) -> list[Derivation]:
    """The steps whose values it only mixes."""
    return [one for one in step.history(lambda earlier: earlier.kind in _MIXING) if one.kind not in _MIXING]


def _endings(step: Derivation) -> set[str]:
    return {origin.kind for origin in _origins(step)}


def _is_side_head(step: Derivation, later: Derivation) -> bool:
    """Whether it is a dense layer's result that `later` reads beside the features, and so no features itself."""
    origin, *others = _origins(step)
    if others or origin.kind not in ("addmm", "mm"):
        return False
    return any(one.kind == "input" for one in later.history(lambda earlier: earlier is not origin))


def find_output(result: Any, lineage: Lineage) -> Output:
    """The one output that is neither features for a later layer nor worked out from another output."""
    found = candidates(result)
    # What passes through NumPy leaves no trace, and may be a head of its own.
    steps = {
        lineage.step(tensor) or Derivation(_UNTRACED, ()): place
        for place, tensor in enumerate(found)
        if len(found) == 1 or len(tensor) == len(lineage.images)
    } or {Derivation(_UNTRACED, ()): 0}
    history = {step: step.history() for step in steps}
    layers = {step: {earlier for earlier in history[step] if earlier.kind in _WEIGHTED} for step in steps}
    last = [
        step
        for step in steps
        if not any(layers[step] < layers[other] and not _is_side_head(step, other) for other in steps)
    ]
    heads = [step for step in last if not any(layers[one] == layers[step] for one in history[step] & {*last} - {step})]
    if len(heads) > 1:
        widths = " and ".join(str(found[steps[step]][0].numel()) for step in heads)
        raise RatherthanError(
            f"The model has {len(heads)} outputs that could be its class scores, of {widths} values. "
            'Make it return the class scores alone, or in a dict under "logits".'
        )
    place, endings = steps[heads[0]], _endings(heads[0])
    values = found[place]
    squash: Squash | None = None
    if endings <= {"softmax", "sigmoid"} and 0 <= values.min() <= values.max() <= 1:
        squash = "sigmoid" if "sigmoid" in endings else "softmax"
    sigmoids = (step for step in last if _endings(step) - {"softmax"} and _endings(step) <= _SIGMOIDS | {"softmax"})
    return Output(place, values, squash, any(found[steps[step]][0].numel() > 1 for step in sigmoids))


def is_multi_label(model: nn.Module, output: Output) -> bool:
    """Whether its outputs do not compete. A regression is refused, since "this rather than that" says nothing of it."""
    heads = (module for module in model.modules() if hasattr(module, "classifier"))
    problems = {getattr(getattr(module, "config", None), "problem_type", None) for module in heads}
    if "regression" in problems:
        raise RatherthanError(
            "The model's config has the problem_type 'regression', and ratherthan explains classes. "
            "Train a classifier from it with `ratherthan finetune`."
        )
    return output.is_independent or (output.values[0].numel() > 1 and "multi_label_classification" in problems)
