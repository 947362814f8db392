"""`gallery.concepts`: listing, showing and naming a gallery's concepts."""

import os
import shlex
from collections.abc import Iterator

from PIL import Image

from ratherthan.concepts.catalogue import Catalogue, Kind
from ratherthan.concepts.encoder import UnavailableModel
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.names import Concept, Recipe
from ratherthan.concepts.naming import name_concepts
from ratherthan.concepts.vocabulary import read_vocabulary
from ratherthan.terminal import note


class Concepts:
    """The groups of channels, by id. With `kind="channels"`, an id is a channel's number."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue

    def __len__(self) -> int:
        return len(self.catalogue.channels())

    def __iter__(self) -> Iterator[Concept]:
        return iter(self.catalogue.concepts())

    def __getitem__(self, id: int) -> Concept:
        return self.get(id)

    def get(self, id: int, *, kind: Kind = "groups") -> Concept:
        return self.catalogue.concepts([id], kind)[0]

    def examples(self, id: int, *, kind: Kind = "groups", count: int = 6) -> list[Image.Image]:
        (examples,) = find_examples(self.catalogue, [self.get(id, kind=kind).channels], count)
        return [crop(self.catalogue.store, example) for example in examples]

    def rename(self, id: int, name: str | None, *, kind: Kind = "groups") -> Concept:
        """Give a manual name, or with None take it away."""
        self.catalogue.names.set_manual({self.get(id, kind=kind).channels: name})
        return self.get(id, kind=kind)

    def mark_spurious(self, id: int, spurious: bool = True) -> Concept:
        self.catalogue.names.set_spurious({self[id].channels: spurious})
        return self[id]

    def _recipe(self, model: str | None, vocabulary: str | os.PathLike[str] | None) -> Recipe:
        """What is not given stays as it was when the gallery was last named."""
        earlier = self.catalogue.names.recipe()
        terms = earlier.terms if vocabulary is None else tuple(read_vocabulary(vocabulary))
        return Recipe(os.fspath(model or earlier.model), terms)

    def name_new(self, *, model: str | None = None, vocabulary: str | os.PathLike[str] | None = None) -> None:
        """Name the groups not yet tried, or all if the model or the vocabulary is new. Offline, say how to."""
        names, recipe = self.catalogue.names, self._recipe(model, vocabulary)
        tried = names.tried() if recipe == names.recipe() else set()
        if new := [channels for channels in self.catalogue.channels() if channels not in tried]:
            try:
                name_concepts(self.catalogue, new, recipe)
            except UnavailableModel as error:
                command = ["ratherthan", "concepts", "name", "--auto", "--gallery", str(self.catalogue.store.folder)]
                for option, value in (("--naming-model", model), ("--vocabulary", vocabulary)):
                    command += [option, os.fspath(value)] if value else []
                note(f"{error}\nThe gallery is complete without new names. To name later: {shlex.join(command)}")
