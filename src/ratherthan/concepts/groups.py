"""A gallery's concepts: groups of channels, frozen once they are fitted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.basis import Channels
from ratherthan.files import write_json
from ratherthan.store.cells import read_tag
from ratherthan.store.manifest import FORMAT, Manifest
from ratherthan.store.migrations import fingerprint_of, read_current

GROUPS = "concepts.json"


@dataclass(frozen=True)
class Groups:
    """A concept's id is its place in `channels`.

    In a signed layer, a channel is present as far as `(value − centre) × weight` is positive. After a ReLU
    both are empty, and the value itself counts. A near miss less similar than `far` is unusually far.
    """

    channels: tuple[Channels, ...]
    centres: tuple[float, ...]
    weights: tuple[float, ...]
    far: float

    @cached_property
    def _bags(self) -> tuple[Tensor, Tensor]:
        """All groups' channels in a row, and where each group starts in it."""
        members = torch.tensor([channel for channels in self.channels for channel in channels])
        return members, torch.tensor([0, *map(len, self.channels[:-1])]).cumsum(0)

    def pooled(self, by_channel: Tensor) -> Tensor:
        """From `(..., channels)` to each concept's sum, `(..., concepts)`."""
        members, starts = self._bags
        rows = by_channel.reshape(-1, by_channel.shape[-1]).T.contiguous()
        return functional.embedding_bag(members, rows, starts, mode="sum").T.reshape(*by_channel.shape[:-1], -1)

    def presence(self, response: Tensor, channels: Sequence[int]) -> Tensor:
        """How much of a concept each position shows: `(N, positions)` from a `Split.response`."""
        values = response[..., list(channels)]
        if not self.weights:
            return values.mean(-1)
        centres, weights = (
            torch.tensor([part[c] for c in channels]).to(values) for part in (self.centres, self.weights)
        )
        return ((values - centres) * weights).mean(-1).clamp(min=0)


def scope(manifest: Manifest) -> str:
    """The model and layer to which channel numbers belong."""
    return f"{manifest.digest}:{manifest.layer}"


def write_groups(folder: Path, manifest: Manifest, groups: Groups) -> None:
    content = {"scope": scope(manifest), **asdict(groups)}
    write_json(folder / GROUPS, {"format": FORMAT, "fingerprint": fingerprint_of(content), **content}, indent=None)


def read_fingerprint(folder: Path) -> str | None:
    """Tells the stored concepts from those of any other fit. It is stored, so that it outlasts a migration."""
    groups: str | None = read_current(folder / GROUPS).get("fingerprint")
    return groups and "-".join(filter(None, (groups, read_tag(folder))))


def read_groups(folder: Path, manifest: Manifest) -> Groups | None:
    """The stored groups, unless there are none for this model and layer."""
    content = read_current(folder / GROUPS)
    if content.get("scope") != scope(manifest):
        return None
    channels = tuple(map(tuple, content["channels"]))
    return Groups(channels, tuple(content["centres"]), tuple(content["weights"]), content["far"])
