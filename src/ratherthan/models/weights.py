"""A user's weights file, read without running code."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ratherthan.errors import RatherthanError
from ratherthan.models.tracing import first_line

_NESTS = ("state_dict", "model_state_dict", "model", "net")


def read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise RatherthanError(f"There is no weights file {path}. Check the path.")
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        content = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise RatherthanError(
            f"{path} is not a file of plain weights ({type(error).__name__}). "
            "Save them with torch.save(model.state_dict(), path), or as safetensors."
        ) from error
    while isinstance(content, Mapping) and (nests := [k for k in _NESTS if isinstance(content.get(k), Mapping)]):
        content = content[nests[0]]
    if not isinstance(content, Mapping):
        raise RatherthanError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), path).")
    return {name.replace("_orig_mod.", ""): value for name, value in content.items() if isinstance(value, Tensor)}


def count_outputs(weights: Mapping[str, Tensor]) -> int | None:
    """The classes of a library's model, whose head is a matrix with one of a few names."""
    heads = ("fc", "head", "heads", "classifier")
    matrices = [
        (name, len(weight))
        for name, weight in weights.items()
        if weight.ndim == 2 and name.endswith(".weight") and set(name.split(".")[-3:]) & set(heads)
    ]
    return min((rows for _, rows in matrices), default=None)


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    """Load every weight of the model, from under whatever prefix Lightning or DataParallel gave them."""
    wanted = list(model.state_dict())
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    prefixes = [name.removesuffix(needed[0]) for name in weights if needed and name.endswith(needed[0])]
    complete = [prefix for prefix in prefixes if all(prefix + name in weights for name in needed)]
    if len(complete) != 1:
        found = f"several models ({', '.join(complete)})" if complete else "the weights of another model"
        raise RatherthanError(f"{path} holds {found}. Give --weights the state dict of this model alone.")
    # What lies beside a prefix, such as a loss's weights, is not the model's; what lies under it must be.
    own = {name.removeprefix(complete[0]): weight for name, weight in weights.items() if name.startswith(complete[0])}
    try:
        model.load_state_dict(own)
    except RuntimeError as error:
        cause = first_line(RuntimeError(str(error).partition("\n")[2]))
        raise RatherthanError(f"{path} does not fit the model ({cause}). Check --model and --weights.") from error
