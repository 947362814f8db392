"""Choosing where the model runs, and running it in true float32 there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch

from ratherthan.errors import RatherthanError

T = TypeVar("T")
R = TypeVar("R")


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The name "auto" stands for CUDA if it is there, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(name).partition(":")
    counts: dict[str, Callable[[], int]] = {
        "cpu": lambda: 1,
        "cuda": torch.cuda.device_count,
        "mps": torch.backends.mps.is_available,
    }
    if kind not in counts or not (number or "0").isdecimal():
        raise RatherthanError(f"There is no device {str(name)!r}. Use auto, cpu, cuda or mps.")
    if int(number or 0) >= counts[kind]():
        raise RatherthanError(f"PyTorch finds no device {str(name)!r} on this machine. Use --device cpu.")
    return torch.device(name)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off the caller's autocast, and the 10-bit arithmetic that CUDA convolutions use by default."""
    with torch.autocast(device.type, enabled=False):
        if device.type == "cuda":
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield
        else:
            yield


@contextmanager
def recording(device: torch.device) -> Iterator[None]:
    """Record for a backward pass, also when the caller is under `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad(), full_precision(device):
        yield


def default_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 128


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
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise RatherthanError("One image does not fit on the GPU. Use --device cpu.") from error
                self.size = len(batch) // 2
                continue
            items = items[len(batch) :]
            yield result
