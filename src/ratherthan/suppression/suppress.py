"""`suppress` takes concepts away from a model."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from ratherthan.api.gallery import Gallery, GalleryLike, open_current
from ratherthan.comparison.changes import Rival, changes
from ratherthan.comparison.compare import Comparison
from ratherthan.concepts.names import Concept
from ratherthan.data.batches import chunks
from ratherthan.data.image_tables import TableOptions, take_table_options
from ratherthan.data.sources import read_images
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.files import check_output
from ratherthan.graph.split import Split
from ratherthan.models.classifier import MANIFEST, Classifier, read_classifier, save_classifier
from ratherthan.reliance.themes import main_themes, themes
from ratherthan.report.text import titled
from ratherthan.suppression.suppressing import BeforeAndAfter, suppress_concepts
from ratherthan.suppression.text import suppression_text
from ratherthan.terminal import note, printable, track
from ratherthan.training.retraining import TrainingRecipe

_COMPARED = 10


@dataclass(frozen=True, repr=False)
class Suppression(BeforeAndAfter):
    """Prints as the command's summary. `model` is the new folder, and `comparison` is on the gallery's images."""

    model: Path
    comparison: Comparison

    def __str__(self) -> str:
        return f"{suppression_text(self)}\n\nOn the gallery's images:\n{self.comparison}\n\n" + printable(
            f"Model: {self.model}"
        )

    def _repr_html_(self) -> str:
        return self.comparison._repr_html_()

    def __repr__(self) -> str:
        return f"<Suppression: accuracy from {self.before.accuracy:.1%} to {self.after.accuracy:.1%}, in {self.model}>"


def _ids(gallery: Gallery, given: int | str | Concept) -> list[int]:
    if not isinstance(given, str):
        return [given.id if isinstance(given, Concept) else operator.index(given)]
    if not (ids := gallery.matches(given)):
        raise RatherthanError(f"Nothing in the gallery matches {given!r}. Give --concept other words, or ids.")
    note(f'"{given}" matches {", ".join(map(titled, gallery.store.concepts(ids)))}.')
    return ids


def _chosen(gallery: Gallery, concepts: Iterable[int | str | Concept] | None, fingerprint: str | None) -> list[Concept]:
    """A part brings along those that are one thing with it, as the audit lists them."""
    if concepts is None:
        concepts = [concept for concept in gallery.concepts if concept.spurious]
    try:
        if isinstance(concepts, str) and concepts.strip().isdecimal():
            raise TypeError
        given = [concepts] if isinstance(concepts, str) else list(concepts)
        ids = [id for one in given for id in _ids(gallery, one)]
    except TypeError:
        raise RatherthanError('Give the concepts as a list of ids or words, such as [3, 17] or ["snow"].') from None
    if not ids:
        raise RatherthanError(
            "No concept is chosen or marked as spurious. Give --concept words, or ids from the audit."
        )
    fits = {one.fingerprint for one in given if isinstance(one, Concept)}
    if None in fits:
        raise RatherthanError("A single channel cannot be suppressed. Give the group that holds it.")
    if {*fits, fingerprint} - {None, gallery.concepts.fingerprint}:
        raise Outdated(
            f"These ids are those of other concepts than {gallery.path} has now, as happens after --regroup. "
            "Choose them again, in a new audit or on a reloaded page."
        )
    along = [id for theme in themes(gallery.store) if {*ids} & {*theme.ids} for id in theme.ids]
    return gallery.store.concepts([*ids, *along])


def _comparison(gallery: Gallery, model: Classifier, chosen: Sequence[Concept], seed: int) -> Comparison:
    """On the gallery's images, for what was suppressed and for the other concepts that matter most."""
    store, table = gallery.store, gallery.store.table
    split = Split(model.graph, store.manifest.layer, store.device)
    rival = Rival(
        split.of_label(table.label) if table.label else split, model.preprocessing, [*range(len(gallery.classes))]
    )
    batches = track([*chunks(table.indices.tolist(), 16)], "Comparing the models")
    logits = torch.cat([rival.logits(table.pixels(batch), store.preprocessing) for batch in batches])
    own = [theme for theme in themes(store) if {*chosen} & {*theme.concepts}]
    asked = [*dict.fromkeys([*own, *main_themes(store, 2)])]
    return Comparison(changes(store, rival, np.arange(len(table)), logits, asked, _COMPARED, seed), gallery)


def _check_model_output(gallery: Gallery, folder: Path, overwrite: bool) -> None:
    if folder.resolve().is_relative_to(gallery.path.resolve()):
        raise RatherthanError(f"{folder} is part of the gallery. Choose a new folder for --out.")
    if (folder / MANIFEST).is_file() and read_classifier(folder).digest == gallery.store.manifest.digest:
        raise RatherthanError(f"{folder} holds the original model, which is never replaced. Choose another --out.")
    check_output(folder, marker=MANIFEST, overwrite=overwrite)


def suppress(
    gallery: GalleryLike,
    images: Any,
    concepts: Iterable[int | str | Concept] | None = None,
    *,
    out: str | os.PathLike[str],
    fingerprint: str | None = None,
    all_layers: bool | None = None,
    epochs: int = 20,
    class_map: Mapping[str, str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    label: str | int | None = None,
    **table: Unpack[TableOptions],
) -> Suppression:
    """Train the gallery's model on the images without those concepts (default: the ones marked as spurious).

    By default the features are trained too, as far as that is quick. `all_layers` decides it.
    A multi-label model is trained for all its labels, and compared for one `label`.
    With the `fingerprint` of the concepts that the ids were chosen from, any other concepts are refused.
    """
    opened, found, folder = (
        open_current(gallery),
        read_images(images, **take_table_options(table)),
        Path(out).expanduser(),
    )
    if table:
        raise TypeError(f"unexpected keyword argument {min(table)!r}")
    if opened.store.table.label:
        raise RatherthanError("suppress trains a multi-label model as a whole. Give it the whole gallery, and label=.")
    view = opened.of_label(opened.weakest_label() if opened.is_multi_label and label is None else label)
    chosen = _chosen(view, concepts, fingerprint)
    recipe = TrainingRecipe(
        "best" if all_layers is None else "all" if all_layers else "head", epochs, seed, opened.store.device
    )
    _check_model_output(opened, folder, overwrite)
    with torch.inference_mode(False), torch.enable_grad():
        original = opened.store.classifier
        if not original.is_storable:
            raise RatherthanError("This model cannot be stored without its code. Train it yourself, then index it.")
        if original.for_labels(found.labels()) is not original:
            raise RatherthanError(
                "These images have several labels each, and the model chooses one class. Check --labels."
            )
        labels = original.targets(found.labels(), class_map)
        model, outcome = suppress_concepts(opened.store, found, labels, chosen, recipe)
    save_classifier(model, folder)
    return Suppression(**vars(outcome), model=folder, comparison=_comparison(view, model, chosen, seed))
