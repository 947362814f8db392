"""`gallery.concepts`: listing, showing and naming a gallery's concepts."""

from collections.abc import Iterator

from PIL import Image

from ratherthan.concepts.catalogue import Catalogue, Kind
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.names import Concept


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
