"""From an `nn.Module` or an exported program to a `Graph` that is checked against the original."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_leaves

from ratherthan.errors import RatherthanError
from ratherthan.models.devices import full_precision
from ratherthan.models.graph import CONSTANT, INPUT, Batch, Graph, Node, Ref
from ratherthan.models.importing import import_program
from ratherthan.models.modules import LogitsOf, pick_logits
from ratherthan.models.operators import RESHAPES, SOFTMAXES, find_operator, make_node

TWO_CLASSES = "two_classes"

_SQUASHES = SOFTMAXES | {"log_softmax", "_log_softmax", "sigmoid", "log_sigmoid"}


class Untraceable(RatherthanError):
    """The model runs, but cannot be written as a graph of operators."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"torch.export cannot capture this model ({reason}). "
            'Use --relevance gradient (relevance="gradient"), which needs no graph.'
        )


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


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


def run_example(model: Callable[[Tensor], Any], example: Tensor) -> Tensor:
    try:
        with torch.no_grad():
            return pick_logits(model(example.clone()))
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        if isinstance(error, RatherthanError):
            raise
        raise RatherthanError(
            f"The model fails on images of shape {tuple(example.shape[1:])} ({first_line(error)}). "
            "Give its input size with --size, and --grey if it takes one channel."
        ) from error


@full_precision(torch.device("cpu"))
def trace_module(model: nn.Module, shape: tuple[int, ...]) -> Graph:
    """The graph of a `snapshot`, for inputs `(N, *shape)` and ending in logits `(N, classes)`."""
    example = example_batch(shape, 3)
    expected = run_example(model, example)
    try:
        with _quiet_export():
            batch_of_two = example_batch(shape, 2)
            program = torch.export.export(LogitsOf(model), (batch_of_two,), dynamic_shapes=({0: Dim.AUTO},))
            graph = import_program(_functional(program), output=0, prefix="model.")
        _check(graph, example, expected)
    except Exception as error:
        raise Untraceable(first_line(error)) from error
    return ending_in_logits(graph)


@full_precision(torch.device("cpu"))
def trace_program(program: ExportedProgram, example: Tensor) -> Graph:
    """The graph of a `.pt2` file, for any batch size. `example` is a batch that the program accepts."""
    try:
        with _quiet_export():
            result = program.module()(example.clone())
            expected = pick_logits(result)
            output = next(place for place, leaf in enumerate(tree_leaves(result)) if leaf is expected)
            graph = import_program(_functional(program), output=output, prefix="")
        _check(graph, torch.cat([example, -example]), expected)
    except Exception as error:
        raise RatherthanError(
            f"Cannot use this exported program ({first_line(error)}). Export the model in evaluation mode, "
            "in float32 on the CPU, with a dynamic batch size."
        ) from error
    return ending_in_logits(graph)


def _functional(program: ExportedProgram) -> ExportedProgram:
    """The program without in-place operators, and with unusual ones spelled out in common ones."""
    program = program.run_decompositions({})
    unusual = {
        node.target
        for node in program.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and find_operator(node.target.__name__) is None
        and not node.target.__name__.startswith(("_native_batch_norm", "_assert", "new_", "lift_", "_unsafe"))
    }
    if not unusual:
        return program
    table = torch.export.default_decompositions()
    program = program.run_decompositions({op: table[op] for op in unusual if op in table})
    return program


def _check(graph: Graph, example: Tensor, expected: Tensor) -> None:
    with torch.no_grad():
        (found,) = graph(example)
    tolerance = 1e-3 * float(expected.abs().max()) + 1e-6
    if len(found) != len(example) or not torch.allclose(found[: len(expected)], expected, atol=tolerance):
        raise ValueError("its graph gives other outputs than the model, which may be random or mix images")


def ending_in_logits(graph: Graph) -> Graph:
    """Drop a final softmax or sigmoid, and let a single logit z score two classes as −z and z."""
    last = graph.by_name[graph.outputs[0]]
    classes = last.shape[1] if last.shape and len(last.shape) > 1 else 1
    node = last
    while node.kind in RESHAPES | _SQUASHES | {"log", "exp"} and node.ref("self") in graph.by_name:
        source = graph.by_name[node.args["self"].name]
        last = source if node.kind in _SQUASHES else last
        node = source
    nodes: list[Node] = [*graph.nodes]
    weights = dict(graph.weights)
    if last.shape != (Batch(), classes):
        arguments = {"self": Ref(last.name), "shape": [Batch(), classes]}
        nodes.append(last := make_node("scores", "reshape.default", arguments, (Batch(), classes)))
    if classes == 1:
        weights[CONSTANT + TWO_CLASSES] = torch.tensor([[-1.0], [1.0]])
        arguments = {"input": Ref(last.name), "weight": Ref(CONSTANT + TWO_CLASSES), "bias": None}
        nodes.append(last := make_node(TWO_CLASSES, "linear.default", arguments, (Batch(), 2)))
    pruned = replace(graph, nodes=tuple(nodes)).between([INPUT], [last.name])
    # Unused weights stay, so that a stored model is still a whole state dict.
    return replace(pruned, weights=weights)
