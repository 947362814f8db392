"""The tensors in a user's weights file, read without running code."""

import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.models.formats import TRUSTED, check_weights_format

# In a weight's name, this follows the key of each dict that it was nested in.
NESTED = " > "

_NESTS = ("state_dict", "model_state_dict", "model", "net")


class _Skipped(list[Any]):
    """Stands in for each class and function that a checkpoint names and PyTorch does not know to be harmless.

    Trainers save their arguments, paths and NumPy scores beside the weights, and none of those is needed.
    """

    def __new__(cls, *arguments: Any) -> Any:
        # What is built from nothing, or from a type, may be a dict, and PyTorch fills only the dicts that it knows.
        return OrderedDict() if all(isinstance(one, type) for one in arguments) else super().__new__(cls)

    def __init__(self, *arguments: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        pass

    __hash__ = object.__hash__  # type: ignore[assignment]


def read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise RatherthanError(f"There is no weights file {path}. Check the path.")
    check_weights_format(path)
    advice = "Save them with torch.save(model.state_dict(), path), or as safetensors."
    try:
        content = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
        while isinstance(content, Mapping) and (nests := [k for k in _NESTS if any(_tensors(content.get(k)))]):
            content = content[nests[0]]
        weights = dict(_tensors(content))
    except Exception as error:
        raise RatherthanError(f"{path} is not a file of plain weights ({type(error).__name__}). {advice}") from error
    if not weights:
        raise RatherthanError(f"{path} holds no plain weights, and a pickled model would run code. {advice} {TRUSTED}")
    return weights


def _unpickled(path: Path) -> Any:
    # PyTorch cannot list what a file from before its version 1.6 names.
    is_listed = zipfile.is_zipfile(path)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_listed else ["argparse.Namespace"]
    with torch.serialization.safe_globals([(_Skipped, name) for name in foreign]):
        return torch.load(path, "cpu", weights_only=True)


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors(value, f"{prefix}{key}{NESTED}")
