"""Choosing where the model runs, and running it in true float32 there."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch

from ratherthan.errors import RatherthanError
from ratherthan.graph.precision import exact_float32

T = TypeVar("T")
R = TypeVar("R")

_MPS_TURN = threading.RLock()


def device_named(name: str | torch.device) -> tuple[str, int]:
    """The kind and number of a device, which may be another machine's."""
    kind, _, number = str(name).partition(":")
    if name != "auto" and (kind not in ("cpu", "cuda", "mps") or not (number or "0").isdecimal()):
        raise RatherthanError(f"There is no device {str(name)!r}. Use auto, cpu, cuda or mps.")
    return kind, int(number or 0)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The name "auto" stands for CUDA if it is there, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, number = device_named(name)
    counts: dict[str, Callable[[], int]] = {
        "cpu": lambda: 1,
        "cuda": torch.cuda.device_count,
        "mps": torch.backends.mps.is_available,
    }
    if number >= counts[kind]():
        raise RatherthanError(f"PyTorch finds no device {str(name)!r} on this machine. Use --device cpu.")
    return torch.device(name)


def taking_turns(device: torch.device) -> AbstractContextManager[object]:
    """Keep other threads off MPS, which crashes when two enter it. Other devices need no turns."""
    return _MPS_TURN if device.type == "mps" else nullcontext()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off the caller's autocast, TF32 and bfloat16 products, and put their settings back afterwards."""
    with taking_turns(device), exact_float32, torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def recording(device: torch.device) -> Iterator[None]:
    """Record for a backward pass, also when the caller is under `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad(), full_precision(device):
        yield


def default_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 128


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS raises no OutOfMemoryError, and has other words for one tensor that is too large."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("MPS backend out of memory", "Invalid buffer size")
    )


class HalvingBatches:
    """Applies a function to items in batches, which are halved for good when the device runs out of memory."""

    def __init__(self, size: int) -> None:
        if size < 1:
            raise RatherthanError("Give a --batch-size of 1 or more.")
        self.size = size

    def map(self, function: Callable[[Sequence[T]], R], items: Sequence[T]) -> Iterator[R]:
        while items:
            batch = items[: self.size]
            try:
                result = function(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise RatherthanError("One image does not fit on the GPU. Use --device cpu.") from error
                self.size = len(batch) // 2
                continue
            items = items[len(batch) :]
            yield result
