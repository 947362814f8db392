"""Helper models from the Hugging Face hub, which name concepts or teach where parts are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.modules import first_line
from ratherthan.graph.fast import onednn
from ratherthan.terminal import working

T = TypeVar("T")

_HUB_SECONDS = 10


class UnavailableModel(RatherthanError):
    """A helper model is neither on this machine nor to be had from the hub."""


def accelerate(model: nn.Module, device: torch.device) -> None:
    """Ready a helper model for passes in float32, with each dense layer's weight laid out once."""
    model.eval().requires_grad_(False).to(device, torch.float32)
    if device.type == "cpu" and onednn.is_usable():
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.weight = nn.Parameter(onednn.pack_linear(layer.weight), requires_grad=False)
                layer.forward = partial(onednn.linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]


@contextmanager
def _quiet(role: str) -> Iterator[None]:
    """transformers draws a bar for a load that takes a moment, and warns of settings that are not used here."""
    with working(f"Reading the {role}"):
        from transformers.utils import logging

        had_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()


def load_pretrained(name: str, role: str, load: Callable[[dict[str, Any]], T]) -> T:
    """`load` gets the options for `from_pretrained`. The hub is asked only if the model is not here yet."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    local = {"local_files_only": True, "trust_remote_code": False}
    try:
        if Path(name).is_dir():
            with _quiet(role):
                return load(local)
        with suppress(OSError, ValueError, TypeError), _quiet(role):
            return load(local)
        # Without a network this fails at once, where a download would try again for minutes.
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_HUB_SECONDS)
        return load(local | {"local_files_only": False})
    except Exception as error:
        raise UnavailableModel(
            f"Cannot load the {role} {name!r} ({first_line(error)}). "
            "Check the name and the connection, or give a folder."
        ) from error
