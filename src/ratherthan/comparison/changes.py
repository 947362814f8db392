"""Showing a gallery's images, and the edits that measure its model's reliance, to another model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ratherthan.comparison.result import ChangedConcept, ChangedImage, Changes, ClassAccuracy
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.batches import chunks
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.graph.split import Split
from ratherthan.models.decision import margins, predictions
from ratherthan.reliance.measuring import PartRemoval, Remover, Trial
from ratherthan.reliance.themes import Theme
from ratherthan.report.listed import by_subset, gallery_images
from ratherthan.terminal import track


@dataclass(frozen=True)
class Rival:
    """The other model. `order` has its output for each of the gallery's classes."""

    split: Split
    preprocessing: Preprocessing
    order: list[int]

    def logits(self, pixels: Sequence[Tensor], source: Preprocessing) -> Tensor:
        inputs = self.preprocessing.inputs([self.preprocessing.like(one, source) for one in pixels])
        return self.split.run(inputs)[:, self.order]


def _changed_concept(remover: Remover, rival: Rival, theme: Theme, sample: int, margin: float) -> ChangedConcept:
    store, removal = remover.store, remover.of(theme.ids)
    assert isinstance(removal, PartRemoval)
    places, old, new = removal.sample(sample), [], []
    for batch in chunks(places, 8):
        inputs = removal.inputs(batch).flatten(0, 1)
        old.append(store.split.run(inputs))
        new.append(rival.logits([*inputs], store.preprocessing))
    plain = store.table.logits(store.table.indices[places])
    before, after = (Trial(places, plain, *torch.cat(found).view(len(places), 2, -1).unbind(1)) for found in (old, new))
    favoured = before.favours(remover.classes)
    reliances = before.reliance(favoured, remover.mean_margin), after.reliance(favoured, margin)
    return ChangedConcept(theme, store.manifest.classes[favoured], *reliances, len(places))


def changes(
    store: OpenGallery,
    rival: Rival,
    places: NDArray[np.intp],
    logits: Tensor,
    themes: Sequence[Theme],
    sample: int,
    seed: int,
) -> Changes:
    """`logits` are the rival's for the images at those `places`, in the order of the gallery's classes."""
    table, classes, chosen = store.table, store.manifest.classes, predictions(logits).numpy()
    labels = table.labels[places]
    was_right, is_right = table.predictions[places] == labels, chosen == labels

    def accuracy(among: NDArray[np.bool_]) -> ClassAccuracy:
        return ClassAccuracy(int(among.sum()), float(was_right[among].mean()), float(is_right[among].mean()))

    def changed(among: NDArray[np.bool_]) -> tuple[ChangedImage, ...]:
        images = gallery_images(table, table.indices[places[among]].tolist())
        return tuple(ChangedImage(image, classes[now]) for image, now in zip(images, chosen[among], strict=True))

    found = Changes(
        overall=accuracy(labels >= 0),
        by_class={classes[label]: accuracy(labels == label) for label in np.unique(labels)},
        by_subset={name: accuracy(own[places]) for name, own in by_subset(table).items() if own[places].any()},
        fixed=changed(is_right & ~was_right),
        broken=changed(was_right & ~is_right),
        concepts=(),
        notes=(),
    )
    if store.fitted_parts is None:
        return replace(found, notes=("The old gallery has no parts, so reliance is not compared. See `upgrade`.",))
    remover, margin = Remover(store, seed), float(margins(logits).mean())
    concepts = (
        [_changed_concept(remover, rival, one, sample, margin) for one in track(themes, "Erasing")] if themes else []
    )
    return replace(found, concepts=tuple(sorted(concepts, key=lambda one: -abs(one.new.share - one.old.share))))
