"""A graph for a model that `torch.export` cannot capture: the module itself, cut with a hook.

It serves gradient relevance. The head runs the whole module again, and the graph cannot be stored.
"""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ratherthan.errors import RatherthanError, choices
from ratherthan.graph.capture.calling import LogitsOf, try_out
from ratherthan.graph.capture.modules import first_line
from ratherthan.graph.capture.outputs import is_multi_label
from ratherthan.graph.capture.tracing import ending_in_logits, example_batch
from ratherthan.graph.devices import recording
from ratherthan.graph.graph import INPUT, Batch, Graph, Node, Ref

_SQUASHES = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid)


def _output_shapes(logits_of: LogitsOf, example: Tensor) -> dict[str, tuple[int, ...]]:
    """The shape for one image of each module that runs once, in running order."""
    calls: list[tuple[str, Any]] = []
    hooks = [
        module.register_forward_hook(lambda _, __, output, name=name: calls.append((name, output)))
        for name, module in logits_of.model.named_modules()
        if name and not isinstance(module, torch.jit.ScriptModule)
    ]
    with torch.no_grad():
        logits_of(example)
    for hook in hooks:
        hook.remove()
    counts = Counter(name for name, _ in calls)
    return {
        name: tuple(output.shape[1:])
        for name, output in calls
        if counts[name] == 1 and isinstance(output, Tensor) and output.ndim > 1 and len(output) == len(example)
    }


def _check_gradients(trunk: Callable[..., Tensor], head: Callable[..., Tensor], image: Tensor, layer: str) -> None:
    """Find out now whether gradients lead from the output to the layer, and from there to the pixels."""
    try:
        with recording(image.device):
            pixels = image.clone().requires_grad_()
            activation = trunk(pixels)
            torch.autograd.grad(activation.sum(), pixels)
            torch.autograd.grad(head(activation, image.clone()).sum(), activation)
    except RuntimeError as error:
        raise RatherthanError(
            f"No gradient passes through the model's {layer!r} ({first_line(error)}). "
            "Take no_grad, detach and NumPy out of its forward."
        ) from error


def opaque_graph(model: nn.Module, shape: tuple[int, ...], layer: str | None) -> Graph:
    """`model` is a `snapshot`, which this graph takes over."""
    example = example_batch(shape, 3)
    output = try_out(model, example).output
    multi_label = is_multi_label(model, output)
    logits_of = LogitsOf(model, output.place)
    with torch.no_grad():
        if not torch.allclose(logits_of(example), output.values, atol=1e-5, equal_nan=True):
            raise RatherthanError(
                "The model gives other outputs each time, even in evaluation mode. "
                "Turn off what is random or still learning in it, such as dropout or quantization observers."
            )
    shapes = _output_shapes(logits_of, example)
    if not shapes:
        raise RatherthanError("The model has no hidden layer that runs once and can hold concepts. Give it one.")
    if isinstance(model.get_submodule(last := list(shapes)[-1]), _SQUASHES):
        model.set_submodule(last, nn.Identity())
        output = try_out(model, example).output
    maps = [name for name, size in shapes.items() if len(size) == 3 and size[1] * size[2] > 1]
    layer = layer or (maps[-1] if maps else None)
    if layer is None or layer not in shapes:
        raise RatherthanError(f"Name one of this model's layers with --layer: {choices(layer or '', shapes)}.")
    module, lock = model.get_submodule(layer), threading.Lock()

    def hooked(images: Tensor, hook: Callable[[Tensor], Tensor]) -> Tensor:
        with lock, module.register_forward_hook(lambda _, __, output: hook(output)):
            # The model is free to mix images or to branch on them, so each goes alone.
            logits: Tensor = logits_of.to(images.device)(images.contiguous())
            return logits

    def trunk(images: Tensor) -> Tensor:
        seen: list[Tensor] = []

        def record(output: Tensor) -> Tensor:
            seen.append(output)
            return output.clone()

        for image in images.split(1):
            hooked(image, record)
        return torch.cat(seen)

    def head(activation: Tensor, images: Tensor) -> Tensor:
        pairs = zip(images.split(1), activation.split(1), strict=True)
        return torch.cat([hooked(image, lambda _, one=one: one.clone()) for image, one in pairs])  # type: ignore[misc]

    _check_gradients(trunk, head, example[:1], layer)
    size = shapes[layer]
    # The operator's name tells the channel axis: first for feature maps, last for tokens.
    kind = "opaque_tokens" if len(size) == 2 else "opaque_maps"
    nodes = (
        Node("layer", kind, {"images": Ref(INPUT)}, (Batch(), *size), trunk),
        Node(
            "head",
            "opaque",
            {"activation": Ref("layer"), "images": Ref(INPUT)},
            (Batch(), *output.values.shape[1:]),
            head,
        ),
    )
    graph = Graph(nodes, dict(model.state_dict()), ("head",), layers={layer: "layer"}, multi_label=multi_label)
    return ending_in_logits(graph, output.squash)
