"""The misclassified images, grouped by the concept that misled the model most."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ratherthan.auditing.pairs import Explain
from ratherthan.auditing.result import GalleryImage, Mistake, MistakeGroup
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.contrast.result import Side
from ratherthan.data.batches import chunks
from ratherthan.store.table import Table
from ratherthan.terminal import track


def pictures(table: Table, indices: Sequence[int]) -> list[GalleryImage]:
    classes = table.manifest.classes
    return [
        GalleryImage(index, path, classes[table.labels[place]], classes[table.predictions[place]])
        for index, path, place in zip(indices, table.paths(indices), table.places(indices), strict=True)
    ]


def mistake_margins(table: Table) -> dict[int, float]:
    """For each misclassified image's index, its prediction's logit less its label's, the largest first."""
    margins: dict[int, float] = {}
    for batch in chunks(table.indices[table.labels != table.predictions].tolist(), 1024):
        logits = table.logits(batch).numpy()
        found = logits.max(1) - logits[np.arange(len(batch)), table.labels[table.places(batch)]]
        margins.update(zip(batch, found.tolist(), strict=True))
    return dict(sorted(margins.items(), key=lambda item: -item[1]))


def group_mistakes(
    store: OpenGallery, margins: Mapping[int, float], explain: Explain, most: int
) -> tuple[MistakeGroup, ...]:
    """The largest group first. All but the `most` surest mistakes go unexplained into a last group."""
    table = store.table
    wrong, labels = pictures(table, [*margins]), table.labels[table.places([*margins])].tolist()
    groups: dict[tuple[int, Side], list[Mistake]] = defaultdict(list)
    rest: list[Mistake] = []
    not_by_amount = set()
    for picture, label in track([*zip(wrong, labels, strict=True)][:most], "Explaining mistakes") if wrong else ():
        contrast = explain(picture.index, label)
        ids = tuple(reason.concept.id for reason in contrast.reasons)
        mistake = Mistake(picture, margins[picture.index], ids, contrast.status == "verified")
        if (first := next((reason for reason in contrast.reasons if reason.supports), None)) is None:
            rest.append(mistake)
            continue
        groups[first.concept.id, first.side].append(mistake)
        if first.role != "reason" or contrast.near_miss is None:
            not_by_amount.add((first.concept.id, first.side))
    rest += [Mistake(picture, margins[picture.index], (), verified=False) for picture in wrong[most:]]
    named = [
        MistakeGroup(store.concepts([id])[0], side, tuple(mistakes), (id, side) not in not_by_amount)
        for (id, side), mistakes in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]
    return (*named, *([MistakeGroup(None, None, tuple(rest))] if rest else []))
