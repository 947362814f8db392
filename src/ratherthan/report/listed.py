"""Gallery images and their accuracy, as results list them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ratherthan.report.pages import data_uri
from ratherthan.report.paths import shareable
from ratherthan.report.surround import Surround, surrounded
from ratherthan.store.gallery import Store
from ratherthan.store.table import Table

_SIDE = 192


@dataclass(frozen=True)
class GalleryImage:
    """`index` is its position in the indexed images, and `subset` its folder and split."""

    index: int
    path: str | None
    label: str
    prediction: str
    subset: str | None = None

    @property
    def name(self) -> str:
        return shareable(self.path) if self.path else f"image {self.index}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": self.path and shareable(self.path)}


def gallery_images(table: Table, indices: Sequence[int]) -> list[GalleryImage]:
    classes = table.manifest.classes
    return [
        GalleryImage(
            index, path, classes[table.labels[at]], classes[table.predictions[at]], str(table.subsets[at]) or None
        )
        for index, path, at in zip(indices, table.paths(indices), table.places(indices), strict=True)
    ]


class Tally(NamedTuple):
    images: int
    wrong: int

    def __str__(self) -> str:
        return f"{self.wrong:,} of {self.images:,} wrong"


def tally(table: Table, chosen: NDArray[np.bool_]) -> Tally:
    return Tally(int(chosen.sum()), int((chosen & (table.labels != table.predictions)).sum()))


def by_subset(table: Table) -> dict[str, NDArray[np.bool_]]:
    """Each folder's or split's images, if the gallery has several."""
    names = np.unique(table.subsets).tolist()
    return {name or "the rest": table.subsets == name for name in names} if len(names) > 1 else {}


def small(picture: Image.Image) -> str:
    """For an `img` element."""
    picture.thumbnail((_SIDE, _SIDE))
    return data_uri(picture)


def whole_photo(store: Store, index: int, pixels: Tensor | None = None) -> Image.Image:
    """A gallery image, or an edit of it, with the model's view outlined if that cuts some off."""
    seen = store.preprocessing.picture(store.table.pixels([index])[0] if pixels is None else pixels)
    return surrounded(seen, Surround.of(store.table.originals([index])[0], store.preprocessing))


def small_photo(store: Store, index: int, pixels: Tensor | None = None) -> str:
    return small(whole_photo(store, index, pixels))
