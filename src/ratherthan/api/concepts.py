"""`gallery.concepts`: listing, showing and naming a gallery's concepts."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from PIL import Image

from ratherthan.concepts.basis import Basis, Key, Kind
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.names import Concept, Description, NamingRecipe
from ratherthan.concepts.naming.namer import name_concepts
from ratherthan.concepts.naming.vocabulary import read_vocabulary
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.spreadsheet import export_names, import_names
from ratherthan.contrast.paper import ranking
from ratherthan.errors import RatherthanError
from ratherthan.models.pretrained import UnavailableModel
from ratherthan.report.frames import frame, listing
from ratherthan.report.listed import small
from ratherthan.terminal import note

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_CHANNELS = _DRAWN = 48
_SAMPLED_IMAGES = 512


class Concepts:
    """The groups of channels and then the parts, by id. With `kind="channels"`, an id is a channel's number."""

    def __init__(self, store: OpenGallery) -> None:
        self.store = store

    def __len__(self) -> int:
        return sum(map(len, self.store.bases()))

    def __str__(self) -> str:
        groups = f"{len(self.store.groups.channels)} groups of channels in {self.store.manifest.layer!r}"
        parts = self.store.fitted_parts
        return f"{len(parts.centres)} parts in {parts.layer!r}, and {groups}" if parts else groups

    def __iter__(self) -> Iterator[Concept]:
        return iter(self.store.concepts())

    def __getitem__(self, id: int) -> Concept:
        return self.get(id)

    def to_frame(self) -> "DataFrame":
        """A row for each group and part."""
        return frame((one.to_dict() for one in self), ("id", "kind", "name", "confidence", "manual", "spurious"))

    def _repr_html_(self) -> str:
        shown = self.all(kind=self.store.default_kind)[:_DRAWN]
        tiles = (
            (small(picture), one.title, f"concept {one.id}")
            for one in shown
            for picture in self.examples(one.id, count=1)
        )
        return listing(f"{self}.", tiles)

    @property
    def fingerprint(self) -> str | None:
        """Stands for these concepts and their ids, and changes when they are fitted anew."""
        return self.store.fingerprint

    def all(self, *, kind: Kind | None = None) -> list[Concept]:
        return self.store.concepts(kind=kind)

    def get(self, id: int, *, kind: Kind | None = None) -> Concept:
        return self.store.concepts([id], kind)[0]

    def examples(self, id: int, *, kind: Kind | None = None, count: int = 6) -> list[Image.Image]:
        (examples,) = find_examples(self.store.basis_of(id, kind), [id], count)
        return [crop(self.store, example) for example in examples]

    def rename(self, id: int, name: str | None, *, kind: Kind | None = None, previous: str | None = None) -> Concept:
        """Give a manual name, or with None take it away.

        `previous` is the name that you saw, or "" for none. If it is given, no other manual name is replaced.
        """
        self.store.check_current()
        key = self.store.basis_of(id, kind).key(int(id))
        self.store.names.set_manual({key: name}, None if previous is None else {key: previous})
        return self.get(id, kind=kind)

    def mark_spurious(self, id: int, spurious: bool = True) -> Concept:
        self.store.check_current()
        self.store.names.set_spurious({self.store.basis_of(id).key(int(id)): spurious})
        return self[id]

    def export_names(self, path: str | os.PathLike[str]) -> None:
        """Write CSV with a row for each group, part and each named channel."""
        export_names(self.store, path)

    def import_names(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> dict[Key, str | None]:
        """Set manual names from a table, all or none. Returns those that changed, by their channels.

        Names that were given after the table was exported are replaced only with `overwrite`.
        """
        return import_names(self.store, path, overwrite=overwrite)

    def _telling_channels(self) -> list[int]:
        """The channels that are most often in the paper's very strong range."""
        table = self.store.table
        sample = table.indices[:: math.ceil(len(table) / _SAMPLED_IMAGES)]
        counts = Counter(channel for image in table.relevance(sample) for channel in ranking(image)["very_strong"])
        return [channel for channel, _ in counts.most_common(_MOST_CHANNELS)]

    def _recipe(self, model: str | None, vocabulary: str | os.PathLike[str] | None) -> NamingRecipe:
        """What is not given stays as it was when the gallery was last named."""
        earlier = self.store.names.recipe()
        terms = earlier.terms if vocabulary is None else tuple(read_vocabulary(vocabulary))
        return NamingRecipe(os.fspath(model or earlier.model), terms)

    def name_automatically(
        self,
        ids: Iterable[int] | None = None,
        *,
        kind: Kind | None = None,
        model: str | None = None,
        vocabulary: str | os.PathLike[str] | None = None,
        vlm: str | None = None,
        vlm_model: str | None = None,
    ) -> list[Concept]:
        """Name these concepts afresh: by default all, or the single channels that matter most to the paper's method.

        With `vlm`, crops of their examples are sent to the model `vlm_model` at that OpenAI-compatible address.
        """
        self.store.check_current()
        concepts = self.store.concepts(self._telling_channels() if ids is None and kind == "channels" else ids, kind)
        wanted: dict[Basis, list[int]] = {}
        for concept in concepts:
            wanted.setdefault(self.store.basis(concept.kind), []).append(concept.id)
        if vlm or vlm_model:
            from ratherthan.concepts.naming.vlm import Vlm

            if model or vocabulary:
                raise RatherthanError("--naming-model and --vocabulary have no effect with --vlm. Leave them out.")
            Vlm(vlm or "", vlm_model or "").name_concepts(self.store, wanted)
        elif wanted:
            name_concepts(self.store, wanted, self._recipe(model, vocabulary))
        return self.store.concepts([concept.id for concept in concepts], kind)

    def name_new(self, *, model: str | None = None, vocabulary: str | os.PathLike[str] | None = None) -> None:
        """Name the concepts not yet tried, or all if the model or the vocabulary is new. Offline, say how to."""
        self.store.check_current()
        names, recipe = self.store.names, self._recipe(model, vocabulary)
        tried = names.tried()
        done = tried if recipe == names.recipe() else set()
        wanted = {
            basis: new
            for basis in self.store.bases()
            if (new := [id for id in basis.ids() if basis.key(id) not in done])
        }
        try:
            if wanted:
                name_concepts(self.store, wanted, recipe)
        except UnavailableModel as error:
            nameless = {basis.key(id) for basis, ids in wanted.items() for id in ids} - tried
            names.set_automatic({}, dict.fromkeys(nameless, Description()))
            command = ["ratherthan", "concepts", "name", "--auto", "--gallery", str(self.store.folder)]
            for option, value in (("--naming-model", model), ("--vocabulary", vocabulary)):
                command += [option, os.fspath(value)] if value else []
            note(
                f"{error}\nUntil then, concepts are described by colour and place. To name later: {shlex.join(command)}"
            )
