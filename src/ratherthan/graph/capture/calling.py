"""Calling a user's model in float32 on the images' device, wherever and however its code says to run."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.lineage import Lineage
from ratherthan.graph.capture.modules import first_convolution, first_line
from ratherthan.graph.capture.outputs import Output, candidates, find_output

_READS = (Tensor.__bool__, Tensor.__float__, Tensor.__int__, Tensor.item, Tensor.tolist)


class _Redirected(TorchFunctionMode):
    """Moves and casts lead to where a `snapshot` has the weights. `read` answers for `tensor.item()` and its like."""

    def __init__(self, device: torch.device, read: Callable[[Callable[[Tensor], Any], Tensor], Any]) -> None:
        self.device, self.read = device, read

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS:
            return self.read(func, args[0])
        if func is Tensor.cuda:
            return args[0].to(self.device)
        if func in (Tensor.half, Tensor.bfloat16):
            return args[0].float()
        kwargs = dict(kwargs or {})
        if kwargs.get("device") is not None:
            kwargs["device"] = self.device
        if func is Tensor.to:
            if len(args) > 1 and isinstance(args[1], str | int | torch.device):
                args = (args[0], self.device, *args[2:])
            args = [_widened(value) for value in args]
        if "dtype" in kwargs:
            kwargs["dtype"] = _widened(kwargs["dtype"])
        # Unlike torch.autocast, this switch leaves no trace in an exported program.
        was_on = torch.is_autocast_enabled(self.device.type)
        torch.set_autocast_enabled(self.device.type, False)
        try:
            return func(*args, **kwargs)
        finally:
            torch.set_autocast_enabled(self.device.type, was_on)


def _widened(value: Any) -> Any:
    return torch.float32 if value is torch.float16 or value is torch.bfloat16 else value


class LogitsOf(nn.Module):
    """The model's output at `place`. `answers` are those of a `TrialRun`, for when tensors hold no numbers."""

    def __init__(self, model: nn.Module, place: int, answers: Sequence[Any] = ()) -> None:
        super().__init__()
        self.model, self.place, self.answers = model, place, tuple(answers)

    def forward(self, images: Tensor) -> Tensor:
        answers = iter(self.answers)

        def read(func: Callable[[Tensor], Any], tensor: Tensor) -> Any:
            answer = next(answers, None)
            return func(tensor) if answer is None else answer

        with _Redirected(images.device, read):
            # The clone protects the caller's batch from a model that normalises in place.
            return candidates(self.model(images.clone()))[self.place]


@dataclass(frozen=True)
class TrialRun:
    """One run of a model. `answers` has each number that its code read from a tensor, None if from the images.

    `torch.export` cannot read any, and so fails on as little as `Normalize` checking that no deviation is 0.
    """

    result: Any
    output: Output
    answers: tuple[Any, ...]


def try_out(model: nn.Module, example: Tensor) -> TrialRun:
    answers = []

    def read(func: Callable[[Tensor], Any], tensor: Tensor) -> Any:
        answer = func(tensor)
        answers.append(None if lineage.step(tensor) else answer)
        return answer

    with torch.inference_mode(False), torch.no_grad():
        images = example.clone()
        lineage = Lineage(images)
        try:
            with lineage, _Redirected(images.device, read):
                result = model(images)
        except Exception as error:
            raise RatherthanError(_why_it_fails(model, example, error)) from error
    return TrialRun(result, find_output(result, lineage), tuple(answers))


def _why_it_fails(model: nn.Module, example: Tensor, error: Exception) -> str:
    shape = tuple(example.shape[1:])
    parameters = list(inspect.signature(model.forward).parameters.values())[1:]
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if needed:
        return (
            f"The model needs a second input, {needed[0]!r}, and ratherthan gives it only images. "
            "Wrap it in a module whose forward takes the images alone."
        )
    first, cause = first_convolution(model), first_line(error)
    if first is not None and first.in_channels != shape[0] and f"to have {first.in_channels} channels" in str(error):
        bands = first.in_channels
        takes = f"The model takes {bands} channels, and the images have {shape[0]}."
        if bands in (1, 3):
            return f"{takes} Give it {'grey' if bands == 1 else 'colour'} images: --grey (grey=True) makes one channel."
        return f"{takes} Pictures are read as grey or RGB, so give it float tensors ({bands}, H, W) from Python."
    with contextlib.suppress(Exception):
        LogitsOf(model, 0)(example[:1])
        return f"The model takes only one image at a time ({cause}). Make its forward work on a batch."
    if isinstance(error, RuntimeError | AssertionError | ValueError):
        return f"The model fails on images of shape {shape} ({cause}). If it takes another size, give that with --size."
    return (
        f"The model's own code fails on a batch of images ({type(error).__name__}: {cause}). "
        "Wrap it in a module whose forward takes one tensor (N, C, H, W)."
    )
