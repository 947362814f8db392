"""An open gallery: its images and model, and its concepts with their names."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch

from ratherthan.concepts.basis import Basis, Kind, checked_ids
from ratherthan.concepts.channel_sets import ChannelSets
from ratherthan.concepts.groups import Groups, read_fingerprint, read_groups
from ratherthan.concepts.names import Concept, NameFile
from ratherthan.concepts.parts.basis import Parts
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.store.gallery import Store
from ratherthan.store.table import Table

# How the naming model sees the concepts.
EMBEDDINGS = "embeddings.safetensors"


class OpenGallery(Store):
    """The concepts are those of the moment of opening. `fingerprint` stands for them, or is None if there are none."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(folder, device)
        self.names = NameFile(folder, self.manifest)
        self.fingerprint: str | None = None
        self._channel_sets: dict[Kind, ChannelSets] = {}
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

    def _view(self, table: Table) -> Self:
        view = super()._view(table)
        view._channel_sets = {}
        vars(view).pop("parts", None)
        return view

    def check_current(self) -> None:
        """Refuse to act on ids that now stand for other concepts."""
        if self.fingerprint and self.fingerprint != read_fingerprint(self.folder):
            raise Outdated(
                f"The concepts of {self.folder} were replaced after it was opened, and their ids with them. "
                "Reopen the gallery: load it again, or restart its server."
            )

    def channel_sets(self, kind: Kind = "groups") -> ChannelSets:
        if kind not in ("groups", "channels"):
            raise RatherthanError(f"There are no concepts of the kind {kind!r}. Use 'parts', 'groups' or 'channels'.")
        if kind not in self._channel_sets:
            singles = tuple((channel,) for channel in range(self.manifest.channels))
            groups = self.groups if kind == "groups" else replace(self.groups, channels=singles)
            self._channel_sets[kind] = ChannelSets(self, kind, groups)
        return self._channel_sets[kind]

    @cached_property
    def parts(self) -> Parts:
        if self.fitted_parts is None:
            raise RatherthanError(
                f"The gallery {self.folder} has no parts. Give it some with `ratherthan upgrade`, or use groups."
            )
        return Parts(self, self.fitted_parts, self.fitted_parts.first or len(self.groups.channels))

    @property
    def default_kind(self) -> Kind:
        return "parts" if self.fitted_parts else "groups"

    def basis(self, kind: Kind) -> Basis:
        return self.parts if kind == "parts" else self.channel_sets(kind)

    def bases(self, kind: Kind | None = None) -> list[Basis]:
        """That kind's basis, or else the groups and the parts, whose ids follow each other."""
        return [self.basis(kind)] if kind else [self.channel_sets(), *([self.parts] if self.fitted_parts else [])]

    def basis_of(self, id: int, kind: Kind | None = None) -> Basis:
        bases = self.bases(kind)
        noun = "channel" if kind == "channels" else "concept"
        checked_ids([id], range(bases[0].first, bases[-1].all_ids.stop), noun)
        basis = next((basis for basis in bases if id in basis.all_ids), bases[0])
        basis.ids([id])
        return basis

    def concepts(self, ids: Iterable[int] | None = None, kind: Kind | None = None) -> list[Concept]:
        """All concepts of that kind, or those with these ids, in that order. Without a kind: groups and parts."""
        wanted = [id for basis in self.bases(kind) for id in basis.all_ids] if ids is None else ids
        found = {int(id): basis for id in wanted for basis in [self.basis_of(id, kind)]}
        return self.names.concepts(found, None if kind == "channels" else self.fingerprint)
