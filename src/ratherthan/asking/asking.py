"""From the concepts that match a question to its answer."""

from collections.abc import Sequence

import numpy as np

from ratherthan.asking.answer import Answer, Finding
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.errors import RatherthanError
from ratherthan.reliance.census import census_of
from ratherthan.reliance.measuring import PartRemoval, Removal, Remover
from ratherthan.reliance.themes import theme_of
from ratherthan.report.listed import GalleryImage, by_subset, gallery_images, small_photo, tally
from ratherthan.terminal import track

_SHOTS, _PHOTOS = 3, 24


def sides(store: OpenGallery, ids: Sequence[int]) -> list[list[int]]:
    """The concepts by the class that they go with, or snow would cancel grass. The others go with each."""
    if not ids:
        return []
    basis = store.basis_of(ids[0])
    census = census_of(basis)
    typical = {id: census.side([id - basis.first]) for id in ids if census.amounts[:, id - basis.first].any()}
    found = [
        [id for id in typical if typical[id] in (side, None)] for side in sorted({*typical.values()} - {None}, key=str)
    ]
    largest = sorted(found, key=lambda some: -census.amount([id - basis.first for id in some]).sum())[:3]
    return largest or ([[*typical]] if typical else [])


def shots(removal: Removal, places: Sequence[int]) -> dict[GalleryImage, list[str]]:
    """Each image as it is, erased, and as its control. Channels have no such pictures."""
    if not isinstance(removal, PartRemoval) or not places:
        return {}
    store = removal.store
    return {
        image: [small_photo(store, image.index), *(small_photo(store, image.index, one) for one in inputs)]
        for image, inputs in zip(
            gallery_images(store.table, store.table.indices[places].tolist()), removal.inputs(places), strict=True
        )
    }


def _finding(remover: Remover, ids: Sequence[int], sample: int) -> Finding:
    table, removal = remover.store.table, remover.of(ids)
    drawn, wrong = removal.sample(sample), removal.sample(sample, table.labels != table.predictions)
    both = removal.trial(sorted({*drawn, *wrong}))
    trial, of_mistakes = both.of(drawn), both.of(wrong)
    favoured, ranked = trial.favours(remover.classes), removal.census.ranked(removal.columns)
    fixed = [
        place for place, now in zip(wrong, of_mistakes.erased.argmax(1), strict=True) if now == table.labels[place]
    ]
    return Finding(
        theme=theme_of(remover.store, ids),
        favours=table.manifest.classes[favoured],
        reliance=trial.reliance(favoured, remover.mean_margin),
        sample=len(drawn),
        images=tuple(gallery_images(table, table.indices[ranked].tolist())),
        amounts=tuple(removal.census.amount(removal.columns)[ranked].tolist()),
        tried=len(wrong),
        fixed=tuple(gallery_images(table, table.indices[np.array(fixed, int)].tolist())),
        fixed_by_control=int((of_mistakes.control.argmax(1).numpy() == table.labels[wrong]).sum()),
        subsets={
            name: (tally(table, own & removal.showing), tally(table, own & ~removal.showing))
            for name, own in by_subset(table).items()
        },
        shots=shots(removal, [*dict.fromkeys([*fixed, *drawn])][:_SHOTS]),
    )


def answer(store: OpenGallery, question: str, ids: Sequence[int], sample: int, seed: int) -> Answer:
    if sample < 1:
        raise RatherthanError("Give --sample a number of 1 or more.")
    remover, asked = Remover(store, seed), sides(store, ids)
    findings = [_finding(remover, some, sample) for some in track(asked, "Erasing")] if asked else []
    photos = {image.index: small_photo(store, image.index) for one in findings for image in one.images[:_PHOTOS]}
    return Answer(question, tuple(sorted(findings, key=lambda one: -one.reliance.share)), photos)
