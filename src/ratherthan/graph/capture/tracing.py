"""From an `nn.Module` or an exported program to a `Graph` that is checked against the original."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_leaves

from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.calling import LogitsOf, try_out
from ratherthan.graph.capture.importing import import_program
from ratherthan.graph.capture.modules import first_line
from ratherthan.graph.capture.outputs import Squash, is_multi_label
from ratherthan.graph.capture.simplifying import simplified
from ratherthan.graph.devices import full_precision
from ratherthan.graph.graph import CONSTANT, INPUT, Batch, Graph, Node, Ref
from ratherthan.graph.operators import RESHAPES, SOFTMAXES, TWO_CLASSES, UNSQUASHED, make_node

_SQUASHES = SOFTMAXES | {"log_softmax", "_log_softmax", "sigmoid", "log_sigmoid"}


class Untraceable(RatherthanError):
    """The model runs, but cannot be written as a graph of operators."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"torch.export cannot capture this model ({reason}). "
            'To index it, use --relevance gradient (relevance="gradient"), which needs no graph. '
            "It cannot be fine-tuned."
        )


def example_batch(shape: tuple[int, ...], count: int) -> Tensor:
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(count)) * 2 - 1


@contextlib.contextmanager
def _quiet_export() -> Iterator[None]:
    """Export logs pages about a failure that is reported here in one line."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            yield
    finally:
        logging.disable(before)


@full_precision(torch.device("cpu"))
def trace_module(model: nn.Module, shape: tuple[int, ...], *, new_head: bool = False) -> Graph:
    """The graph of a `snapshot`, for inputs `(N, *shape)` and ending in logits `(N, classes)`.

    A model that is about to get a `new_head` may have been trained for any task.
    """
    example = example_batch(shape, 3)
    trial = try_out(model, example)
    multi_label = not new_head and is_multi_label(model, trial.output)
    try:
        with _quiet_export():
            logits_of = LogitsOf(model, trial.output.place, trial.answers)
            program = torch.export.export(logits_of, (example_batch(shape, 2),), dynamic_shapes=({0: Dim.AUTO},))
            graph = import_program(simplified(program), output=0, prefix="model.")
        _check(graph, example, trial.output.values)
    except Exception as error:
        raise Untraceable(first_line(error)) from error
    return ending_in_logits(replace(graph, multi_label=multi_label), trial.output.squash)


@full_precision(torch.device("cpu"))
def trace_program(program: ExportedProgram, example: Tensor, *, new_head: bool = False) -> Graph:
    """The graph of a `.pt2` file, for any batch size. `example` is a batch that the program accepts."""
    with _quiet_export():
        module = program.module()
        trial = try_out(module, example)
    multi_label = not new_head and is_multi_label(module, trial.output)
    try:
        with _quiet_export():
            expected = trial.output.values
            output = next(place for place, leaf in enumerate(tree_leaves(trial.result)) if leaf is expected)
            graph = import_program(simplified(program), output=output, prefix="")
        _check(graph, torch.cat([example, -example]), expected)
    except Exception as error:
        raise RatherthanError(
            f"Cannot use this exported program ({first_line(error)}). Export the model in evaluation mode, "
            "in float32 on the CPU, with a dynamic batch size."
        ) from error
    return ending_in_logits(replace(graph, multi_label=multi_label), trial.output.squash)


def _check(graph: Graph, example: Tensor, expected: Tensor) -> None:
    with torch.no_grad():
        (found,) = graph(example)
    tolerance = 1e-3 * float(expected.abs().max()) + 1e-6
    if len(found) != len(example) or not torch.allclose(found[: len(expected)], expected, atol=tolerance):
        raise ValueError("its graph gives other outputs than the model, which may be random or mix images")


def ending_in_logits(graph: Graph, squash: Squash | None) -> Graph:
    """Drop a final softmax or sigmoid, and let a single logit z score two classes as −z and z.

    Probabilities whose `squash` cannot be dropped, such as an ensemble's mean, are turned back into logits.
    """
    last = graph.by_name[graph.outputs[0]]
    classes = last.shape[1] if last.shape and len(last.shape) > 1 else 1
    node = last
    while node.kind in RESHAPES | _SQUASHES | {"log", "exp"} and node.ref("self") in graph.by_name:
        source = graph.by_name[node.args["self"].name]
        last = source if node.kind in _SQUASHES else last
        node = source
    nodes: list[Node] = [*graph.nodes]
    weights = dict(graph.weights)
    if squash and last.name == graph.outputs[0]:
        bounds = {"self": Ref(last.name), "min": 1e-30, "max": 1 - 1e-7 if squash == "sigmoid" else None}
        nodes.append(make_node("probabilities", "clamp.default", bounds, last.shape))
        inverse = "logit.default" if squash == "sigmoid" else "log.default"
        nodes.append(last := make_node(UNSQUASHED, inverse, {"self": Ref("probabilities")}, last.shape))
    if last.shape != (Batch(), classes):
        arguments: dict[str, Any] = {"self": Ref(last.name), "shape": [Batch(), classes]}
        nodes.append(last := make_node("scores", "reshape.default", arguments, (Batch(), classes)))
    if classes == 1:
        weights[CONSTANT + TWO_CLASSES] = torch.tensor([[-1.0], [1.0]])
        arguments = {"input": Ref(last.name), "weight": Ref(CONSTANT + TWO_CLASSES), "bias": None}
        nodes.append(last := make_node(TWO_CLASSES, "linear.default", arguments, (Batch(), 2)))
    pruned = replace(graph, nodes=tuple(nodes)).between([INPUT], [last.name])
    # Unused weights stay, so that a stored model is still a whole state dict.
    return replace(pruned, weights=weights)
