"""What a newcomer wants to know of a model before any one explanation: what it relies on, and what it gets wrong."""

from dataclasses import dataclass

import numpy as np

from ratherthan.concepts.examples import crop
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.reliance.measuring import Reliance, Remover
from ratherthan.reliance.themes import Theme, examples_of, is_suspect, main_themes
from ratherthan.report.listed import GalleryImage, gallery_images, small, small_photo
from ratherthan.terminal import track

_EDITED, _MISTAKES = 6, 16


@dataclass(frozen=True)
class ReliedOn:
    theme: Theme
    favours: str
    reliance: Reliance
    is_suspect: bool
    crops: list[str]


@dataclass(frozen=True)
class Overview:
    """`mistakes` has a picture of each of the surest, of `wrong` in all. `label` is that of a multi-label model."""

    label: str | None
    relied_on: list[ReliedOn]
    mistakes: dict[GalleryImage, str]
    wrong: int


def overview(store: OpenGallery, concepts: int, seed: int) -> Overview:
    """About so many `concepts` are erased, each in a few images."""
    remover, table, found = Remover(store, seed), store.table, []
    for theme in track(main_themes(store, concepts), "Erasing concepts"):
        removal = remover.of(theme.ids)
        trial = removal.trial(removal.sample(_EDITED))
        favoured, crops = (
            trial.favours(remover.classes),
            [small(crop(store, one)) for one in examples_of(store, theme, 6)],
        )
        reliance = trial.reliance(favoured, remover.mean_margin)
        found.append(ReliedOn(theme, store.manifest.classes[favoured], reliance, is_suspect(theme), crops))
    wrong = np.flatnonzero(table.labels != table.predictions)
    surest = gallery_images(table, table.indices[wrong[np.argsort(-table.margins[wrong])[:_MISTAKES]]].tolist())
    return Overview(
        store.manifest.classes[1] if table.label else None,
        sorted(found, key=lambda one: -one.reliance.share)[:concepts],
        {image: small_photo(store, image.index) for image in surest},
        len(wrong),
    )
