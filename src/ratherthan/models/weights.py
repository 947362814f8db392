"""Finding a model's weights among a checkpoint's, whatever wrapped either."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from torch import Tensor, nn

from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.modules import first_line
from ratherthan.models.checkpoints import NESTED

# What DataParallel, torch.compile, FSDP, activation checkpointing and Lightning put into a name, at any depth.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"}
# Batch norm's and AveragedModel's counters, which evaluation does not read.
_COUNTERS = ("num_batches_tracked", "n_averaged")

# A head of this size stands out among a model's weights, since no layer is given such a width.
TELLTALE_OUTPUTS = 1009


def _unwrapped(name: str) -> str:
    nests, separator, path = name.rpartition(NESTED)
    return nests + separator + ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def _prefixes(tail: str, weights: Mapping[str, Tensor]) -> list[str]:
    """What stands before `tail`, in each name that ends in it."""
    found = (name.removesuffix(tail) for name in weights if name.endswith(tail))
    return [prefix for prefix in found if not prefix or prefix.endswith((".", NESTED))]


def under(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What lies beside a prefix, such as a loss's weights or an optimiser's state, is not the model's."""
    inside = {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}
    return {name: weight for name, weight in inside.items() if NESTED not in name}


def _spellings(
    names: list[str], weights: Mapping[str, Tensor]
) -> Iterator[tuple[dict[str, str], Mapping[str, Tensor]]]:
    """The model's name for each name to look for, and the weights to look among: the most literal way first."""
    yield {name: name for name in names}, weights
    own = {_unwrapped(name): name for name in names}
    bare = {_unwrapped(name): weight for name, weight in weights.items()}
    if len(own) < len(names) or len(bare) < len(weights):
        return
    yield own, bare
    # The model may be the wrapper, and the weights those of the one network in it.
    while len({name.partition(".")[0] for name in own}) == 1 and all("." in name for name in own):
        own = {short.partition(".")[2]: name for short, name in own.items()}
        yield own, bare


def _matches(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """For each prefix that has all of the model's weights under it, what is there, by the model's names."""
    state = model.state_dict(keep_vars=True)
    for own, found in _spellings([*state], weights):
        # safetensors keeps tied weights under one of their names.
        needed = {id(state[name]) for name in state if not name.endswith(_COUNTERS)}
        first = next((state[name] for name in state if id(state[name]) in needed), None)
        matches = {}
        for prefix in (one for short, name in own.items() if state[name] is first for one in _prefixes(short, found)):
            inside = {own.get(short, short): weight for short, weight in under(prefix, found).items()}
            if needed <= {id(state[name]) for name in inside if name in state}:
                matches[prefix] = inside
        if matches:
            return matches
    return {}


def holds_weights_of(model: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    return bool(_matches(model, weights))


def count_outputs(model: nn.Module, weights: Mapping[str, Tensor]) -> int | None:
    """The outputs that the weights have, where the model has `TELLTALE_OUTPUTS`."""
    bare = {_unwrapped(name): weight for name, weight in weights.items()}
    for name, own in model.state_dict().items():
        if own.ndim > 1 and len(own) == TELLTALE_OUTPUTS:
            for prefix in sorted(_prefixes(_unwrapped(name), bare), key=len):
                if (weight := bare[prefix + _unwrapped(name)]).shape[1:] == own.shape[1:]:
                    return len(weight)
    return None


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    matches = _matches(model, weights)
    if len(matches) != 1:
        found = f"several models ({', '.join(map(repr, matches))})" if matches else "the weights of another model"
        raise RatherthanError(f"{path} holds {found}. Give --weights the state dict of this model alone.")
    (own,) = matches.values()
    try:
        strays = [name for name in model.load_state_dict(own, strict=False)[1] if not name.endswith(_COUNTERS)]
        cause = strays and f"it has no {strays[0]!r}"
    except RuntimeError as error:
        cause = first_line(RuntimeError(str(error).partition("\n")[2]))
    if cause:
        raise RatherthanError(f"{path} does not fit the model ({cause}). Check --model and --weights.")
