"""An open gallery: its images and model, and its concepts with their names."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch

from ratherthan.concepts.groups import Channels, Groups, read_fingerprint, read_groups
from ratherthan.concepts.names import Concept, NameFile
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.store.gallery import Store

Kind = Literal["groups", "channels"]


class OpenGallery(Store):
    """The concepts are those of the moment of opening. `fingerprint` stands for them, or is None if there are none."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(folder, device)
        self.names = NameFile(folder, self.manifest)
        self.fingerprint: str | None = None
        # An unfinished gallery opens all the same, and says so when its concepts are asked for.
        with suppress(RatherthanError, OSError):
            _ = self.groups

    @cached_property
    def groups(self) -> Groups:
        # Read first, so that a refit between the two reads counts as one after them.
        fingerprint = read_fingerprint(self.folder)
        groups = read_groups(self.folder, self.manifest)
        if groups is None:
            raise RatherthanError(
                f"The gallery {self.folder} has no concepts yet, since indexing has not finished. "
                "Run the same `ratherthan index` again: it resumes."
            )
        self.fingerprint = fingerprint
        return groups

    def check_current(self) -> None:
        """Refuse to act on ids that now stand for other concepts."""
        if self.fingerprint and self.fingerprint != read_fingerprint(self.folder):
            raise Outdated(
                f"The concepts of {self.folder} were replaced after it was opened, and their ids with them. "
                "Reopen the gallery: load it again, or restart its server."
            )

    def channels(self, kind: Kind = "groups") -> tuple[Channels, ...]:
        if kind not in ("groups", "channels"):
            raise RatherthanError(f"There are no concepts of the kind {kind!r}. Use 'groups' or 'channels'.")
        return self.groups.channels if kind == "groups" else tuple((c,) for c in range(self.manifest.channels))

    def concepts(self, ids: Iterable[int] | None = None, kind: Kind = "groups") -> list[Concept]:
        """All concepts of that kind, or those with these ids, in that order."""
        channels = self.channels(kind)
        wanted = range(len(channels)) if ids is None else list(ids)
        for id in wanted:
            if id not in range(len(channels)):
                noun = "concept" if kind == "groups" else "channel"
                raise RatherthanError(f"There is no {noun} {id!r}. Give a number from 0 to {len(channels) - 1}.")
        fingerprint = self.fingerprint if kind == "groups" else None
        return self.names.concepts({int(id): channels[int(id)] for id in wanted}, fingerprint)
