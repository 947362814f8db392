"""PyTorch's switches for fast, inexact float32, which hold for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


def _switches() -> list[Any]:
    """Those of a whole backend come before the ones that inherit from them."""
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    all_onednn = type(onednn.conv)("mkldnn", "all")  # The module's own attribute sets that of every backend.
    return [cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, all_onednn, onednn.conv, onednn.rnn, onednn.matmul]


def _set_exact() -> None:
    for switch in _switches():
        switch.fp32_precision = "ieee"


def _put_back(switch: Any, precision: str) -> None:
    """A value that the switch would inherit is left to be inherited."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


@contextmanager
def _switched_off() -> Iterator[None]:
    """The older switches are set too: PyTorch raises wherever it reads one that disagrees with the newer."""
    before = [(switch, switch.fp32_precision) for switch in _switches()]
    _set_exact()
    matmul = torch.get_float32_matmul_precision()
    try:
        convolutions = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # It disagrees, so it is on.
        convolutions = True
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    _set_exact()
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = convolutions
        for switch, precision in before:
            _put_back(switch, precision)


class _ExactFloat32:
    """The first thread to enter turns the switches off, and the last to leave puts the caller's values back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._undo.enter_context(_switched_off())
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


exact_float32 = _ExactFloat32()
