"""Helper models from the Hugging Face hub, which name concepts or teach where parts are."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.modules import first_line

T = TypeVar("T")

_HUB_SECONDS = 10


class UnavailableModel(RatherthanError):
    """A helper model is neither on this machine nor to be had from the hub."""


def load_pretrained(name: str, role: str, load: Callable[[dict[str, Any]], T]) -> T:
    """`load` gets the options for `from_pretrained`. The hub is asked only if the model is not here yet."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    local = {"local_files_only": True, "trust_remote_code": False}
    try:
        if Path(name).is_dir():
            return load(local)
        with suppress(OSError, ValueError, TypeError):
            return load(local)
        # Without a network this fails at once, where a download would try again for minutes.
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_HUB_SECONDS)
        return load(local | {"local_files_only": False})
    except Exception as error:
        raise UnavailableModel(
            f"Cannot load the {role} {name!r} ({first_line(error)}). "
            "Check the name and the connection, or give a folder."
        ) from error
