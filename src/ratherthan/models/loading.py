"""From what the user gave as `model` to a `Classifier`."""

import importlib
import os
import re
import runpy
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.hooked import opaque_graph
from ratherthan.graph.capture.modules import first_line, input_channels, snapshot
from ratherthan.graph.capture.tracing import Untraceable, example_batch, trace_module, trace_program
from ratherthan.graph.graph import CONSTANT, Graph
from ratherthan.models import libraries
from ratherthan.models.checkpoints import read_weights
from ratherthan.models.classifier import MANIFEST, Classifier, read_classifier
from ratherthan.models.formats import unsupported
from ratherthan.models.weights import TELLTALE_OUTPUTS, count_outputs, load_weights
from ratherthan.terminal import note, working

ModelLike = str | os.PathLike[str] | nn.Module

_FACTORY = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<factory>[\w.]+)")


class ModelOptions(TypedDict, total=False):
    """What a model does not say about itself, or says wrongly. See docs/models.md."""

    classes: Sequence[str] | None
    weights: str | os.PathLike[str] | None
    size: int | tuple[int, int] | None
    resize: int | None
    stretch: bool
    mean: ArrayLike | None
    std: ArrayLike | None
    grey: bool
    bits: int | None
    prompt: str | None


@working("Reading the model")
def load_classifier(
    model: ModelLike,
    options: ModelOptions,
    *,
    example: Tensor | None = None,
    outputs: int | None = None,
    hook_at: str | bool = False,
    is_snapshot: bool = False,
    labels: Sequence[str] = (),
) -> Classifier:
    """`example` is one of the user's images if they come preprocessed; `outputs` asks for a new head.

    With `hook_at`, a model that cannot be traced is cut with a hook at that layer (True: at the default one).
    A zero-shot model without `classes` gets the `labels`.
    The classifier shares no memory with `model`, unless that `is_snapshot`, which nothing will change.
    """
    if unknown := set(options) - ModelOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    name = type(model).__name__ if isinstance(model, nn.Module) else os.fspath(model)
    module, given = None, options.get("classes")
    has_classes = given is not None and len(given) > 0
    if not isinstance(model, nn.Module) and (Path(name) / MANIFEST).is_file():
        _check_prompt(None, options)
        stored = read_classifier(Path(name))
        preprocessing = _preprocessing(stored.preprocessing, options, example, len(stored.preprocessing.mean))
        if preprocessing.shape != stored.preprocessing.shape or options.get("weights"):
            raise RatherthanError(
                f"The model in {name} has its own weights and takes images of shape "
                f"{stored.preprocessing.shape}. Leave out --weights, --size and --grey."
            )
        classifier = replace(stored, preprocessing=preprocessing)
        return _named(classifier, given) if has_classes else classifier
    if not isinstance(model, nn.Module) and name.endswith(".pt2"):
        graph, preprocessing = _from_program(Path(name), options, example, new_head=bool(outputs))
    else:
        is_open = is_snapshot and isinstance(model, nn.Module)
        prompts = libraries.Prompts(labels if given is None or not has_classes else given, options.get("prompt"))
        module = (
            cast(nn.Module, model)
            if is_open
            else open_module(model, options.get("weights"), outputs=outputs, prompts=prompts)
        )
        _check_prompt(module, options)
        own = _own_preprocessing(module, options, example)
        preprocessing = _preprocessing(own, options, example, input_channels(module))
        graph = graph_of(module, preprocessing.shape, hook_at=hook_at, new_head=bool(outputs))
    count = count_classes(graph)
    stated = assumed = None
    if not has_classes and not outputs:
        stated = None if module is None else libraries.own_names(module, count)
        assumed = None if stated else libraries.assumed_names(count)
    classes, aliases = stated or assumed or (numbered_classes(count), ())
    config = libraries.own_config(module) if module is not None else {}
    shown = Path(name).name if Path(name).exists() or _FACTORY.fullmatch(name) else name
    classifier = Classifier(shown, graph, classes, preprocessing, aliases, config, assumes_imagenet=bool(assumed))
    return _named(classifier, given if has_classes else classes, aliases)


def _check_prompt(module: nn.Module | None, options: ModelOptions) -> None:
    if options.get("prompt") and not libraries.is_zero_shot(module):
        raise RatherthanError("--prompt is for a CLIP or SigLIP model by name, used without training. Leave it out.")


def graph_of(
    module: nn.Module, shape: tuple[int, ...], *, hook_at: str | bool = False, new_head: bool = False
) -> Graph:
    try:
        graph = trace_module(module, shape, new_head=new_head)
    except Untraceable:
        if not hook_at:
            raise
        return opaque_graph(snapshot(module, share_weights=True), shape, None if hook_at is True else hook_at)
    # A global or a closure's tensor is no part of a snapshot, so it is still the user's own.
    constants = {name: weight.clone() for name, weight in graph.weights.items() if name.startswith(CONSTANT)}
    return replace(graph, weights={**graph.weights, **constants})


def count_classes(graph: Graph) -> int:
    count = (graph.by_name[graph.outputs[0]].shape or ())[1]
    assert isinstance(count, int)
    return count


def numbered_classes(count: int) -> tuple[str, ...]:
    """The class names of a model that has none."""
    return tuple(map(str, range(count)))


def _named(
    classifier: Classifier, classes: Sequence[str] | None, aliases: tuple[tuple[str, ...], ...] = ()
) -> Classifier:
    names, count = tuple(map(str, () if classes is None else classes)), len(classifier.classes)
    if isinstance(classes, str) or len(names) != count:
        raise RatherthanError(f"The model has {count} outputs. Give classes as a list of {count} names, in order.")
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise RatherthanError(f"Two of the model's classes are called {name!r}. Give each its own name in classes.")
    return replace(classifier, classes=names, aliases=aliases)


def open_module(
    model: ModelLike,
    weights: str | os.PathLike[str] | None = None,
    *,
    outputs: int | None = None,
    prompts: libraries.Prompts | None = None,
) -> nn.Module:
    """A `snapshot` of the module, the factory's result or the library's model."""
    state = None if weights is None else read_weights(Path(weights))
    if isinstance(model, nn.Module):
        module = snapshot(model)
    elif not Path(model).exists() and (match := _FACTORY.fullmatch(os.fspath(model))):
        module = snapshot(_call_factory(match["module"], match["factory"]))
    else:
        path, name = Path(model), os.fspath(model)
        if path.is_file() or (path.is_dir() and not (path / "config.json").is_file()):
            raise unsupported(path)
        if not path.exists() and (name.startswith((".", "~")) or path.is_absolute() or len(path.parts) > 2):
            raise RatherthanError(f"There is no model folder {path}. Check the path.")
        if state is not None:
            outputs = count_outputs(libraries.create_model(name, outputs=TELLTALE_OUTPUTS, pretrained=False), state)
        module = snapshot(
            libraries.create_model(name, outputs=outputs, pretrained=state is None, prompts=prompts), share_weights=True
        )
    if state is not None:
        load_weights(module, libraries.own_weights(module, state), Path(weights or ""))
    return module


def _call_factory(source: str, factory: str) -> nn.Module:
    # As with `python -m` and `python file.py`, the user's code finds its neighbours.
    folder = str(Path(source).resolve().parent if source.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        first, *rest = factory.split(".")
        found: Any = (runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source)))[
            first
        ]
        for attribute in rest:
            found = getattr(found, attribute)
        model = found if isinstance(found, nn.Module) else found()
    except Exception as error:
        raise RatherthanError(
            f"{source}:{factory} gave no model ({type(error).__name__}: {first_line(error)}). "
            "Name a function or class that builds it without arguments."
        ) from error
    finally:
        sys.path.remove(folder)
    if not isinstance(model, nn.Module):
        raise RatherthanError(f"{source}:{factory} returned {type(model).__name__}. Make it return an nn.Module.")
    return model


def _from_program(
    path: Path, options: ModelOptions, example: Tensor | None, *, new_head: bool
) -> tuple[Graph, Preprocessing]:
    if not path.is_file() or options.get("weights"):
        raise RatherthanError(f"Give a .pt2 file that exists, and no --weights beside it: {path}.")
    try:
        program = torch.export.load(path)
    except Exception as error:
        raise RatherthanError(
            f"Cannot open {path} ({first_line(error)}). Export it again with this version of PyTorch."
        ) from error
    source = next(node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
    count, channels, height, width = (
        size if isinstance(size, int) else size.node.hint for size in source.meta["val"].shape
    )
    preprocessing = _preprocessing(None, {**options, "size": (height, width)}, example, channels)
    return trace_program(program, example_batch(preprocessing.shape, count), new_head=new_head), preprocessing


def _own_preprocessing(module: nn.Module, options: ModelOptions, example: Tensor | None) -> Preprocessing | None:
    """What the model's library prescribes. A processor that cannot be matched is refused, unless it is not needed."""
    try:
        return libraries.own_preprocessing(module)
    except libraries.UnmatchedProcessor as error:
        has_colours = error.colours or (options.get("mean") is not None and options.get("std") is not None)
        if options.get("size") is not None and has_colours:
            return error.colours and replace(error.colours, resize=min(error.colours.size))
        if example is None:
            raise
        return error.colours and replace(error.colours, known=False)


def _numbers(option: str, given: ArrayLike | None) -> list[float]:
    """One number, or a sequence, array or tensor of any shape."""
    try:
        return [] if given is None else torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    except (TypeError, ValueError) as error:
        raise RatherthanError(f"Give {option} as a number or a list of numbers.") from error


def _preprocessing(
    own: Preprocessing | None, options: ModelOptions, example: Tensor | None, channels: int
) -> Preprocessing:
    """The model's own preprocessing (else ImageNet's), changed where the user or their tensors say so."""
    base = own or Preprocessing()
    mean, std = _numbers("mean", options.get("mean")), _numbers("std", options.get("std"))
    sides = [*map(int, _numbers("size", options.get("size")))]
    if len(sides) > 2:
        raise RatherthanError("Give --size one number, or a height and a width.")
    if example is not None and example.ndim != 3:
        raise RatherthanError(f"Give each image tensor the shape (C, H, W), not {tuple(example.shape)}.")
    sides = sides or [*(base.size if example is None else example.shape[1:])]
    size = (sides[0], sides[-1])
    if example is not None:
        channels = len(example)
    elif options.get("grey"):
        channels = 1
    described = bool(mean or std) or (own is not None and own.known and own.shape == (channels, *size))
    known = base.known and (example is None or described)
    if not known and example is not None and not own and 0 <= example.min() <= example.max() <= 1:
        mean, std = [0.0], [1.0]
    if own is None and known and not (mean or std):
        note("The model does not state its normalisation, so ImageNet's is used. --mean and --std change that.")
    return replace(
        base,
        size=size,
        resize=options.get("resize") or (base.resize if size == base.size else min(size)),
        stretch=options.get("stretch") or base.stretch,
        mean=_per_channel(mean, base.mean, channels),
        std=_per_channel(std, base.std, channels),
        known=known,
        bits=options.get("bits") or base.bits,
        border=None if options.get("stretch") else base.border,
    )


def _per_channel(given: Sequence[float] | None, own: tuple[float, ...], channels: int) -> tuple[float, ...]:
    values = tuple(map(float, given or (own if len(own) == channels else [round(sum(own) / len(own), 3)])))
    if len(values) not in (1, channels):
        raise RatherthanError(f"The model takes {channels} channels. Give --mean and --std one value, or one for each.")
    return values * (channels // len(values))


def load_as_indexed(
    model: ModelLike,
    weights: str | os.PathLike[str] | None,
    preprocessing: Preprocessing,
    hook_at: str | bool,
) -> Classifier:
    """The model for a gallery that already has its preprocessing."""
    options: ModelOptions = {"weights": weights, "mean": preprocessing.mean, "std": preprocessing.std}
    classifier = load_classifier(model, options, example=torch.zeros(preprocessing.shape), hook_at=hook_at)
    return replace(classifier, preprocessing=preprocessing)
