"""`suppress` takes concepts away from a model."""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ratherthan.api.gallery import Gallery, GalleryLike, open_current
from ratherthan.concepts.names import Concept
from ratherthan.data.sources import read_images
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.files import check_output
from ratherthan.models.classifier import MANIFEST, read_classifier, save_classifier
from ratherthan.suppression.suppressing import BeforeAndAfter, suppress_concepts
from ratherthan.suppression.text import suppression_text
from ratherthan.terminal import printable
from ratherthan.training.retraining import TrainingRecipe


@dataclass(frozen=True, repr=False)
class Suppression(BeforeAndAfter):
    """Prints as the command's summary. `model` is the new model's folder."""

    model: Path

    def __str__(self) -> str:
        return suppression_text(self) + printable(f"\nModel: {self.model}")

    def __repr__(self) -> str:
        return f"<Suppression: accuracy from {self.before.accuracy:.1%} to {self.after.accuracy:.1%}, in {self.model}>"


def _chosen(gallery: Gallery, concepts: Iterable[int | Concept] | None, fingerprint: str | None) -> list[Concept]:
    if concepts is None:
        concepts = [concept for concept in gallery.concepts if concept.spurious]
    try:
        given = list(concepts)
        ids = dict.fromkeys(one.id if isinstance(one, Concept) else operator.index(one) for one in given)
    except TypeError:
        raise RatherthanError("Give the concepts as a list of ids, such as [3, 17].") from None
    if not ids:
        raise RatherthanError("No concept is chosen or marked as spurious. Give --concept ids from the audit.")
    fits = {one.fingerprint for one in given if isinstance(one, Concept)}
    if None in fits:
        raise RatherthanError("A single channel cannot be suppressed. Give the group that holds it.")
    if {*fits, fingerprint} - {None, gallery.concepts.fingerprint}:
        raise Outdated(
            f"These ids are those of other concepts than {gallery.path} has now, as happens after --regroup. "
            "Choose them again, in a new audit or on a reloaded page."
        )
    chosen = gallery.store.concepts(ids)
    if parts := [concept.id for concept in chosen if concept.kind == "parts"]:
        raise RatherthanError(
            f"Concept {parts[0]} is a part, and suppress takes groups. Give --concept ids from the audit."
        )
    return chosen


def _check_model_output(gallery: Gallery, folder: Path, overwrite: bool) -> None:
    if folder.resolve().is_relative_to(gallery.path.resolve()):
        raise RatherthanError(f"{folder} is part of the gallery. Choose a new folder for --out.")
    if (folder / MANIFEST).is_file() and read_classifier(folder).digest == gallery.store.manifest.digest:
        raise RatherthanError(f"{folder} holds the original model, which is never replaced. Choose another --out.")
    check_output(folder, marker=MANIFEST, overwrite=overwrite)


def suppress(
    gallery: GalleryLike,
    images: Any,
    concepts: Iterable[int | Concept] | None = None,
    *,
    out: str | os.PathLike[str],
    fingerprint: str | None = None,
    all_layers: bool | None = None,
    epochs: int = 20,
    class_map: Mapping[str, str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Suppression:
    """Train the gallery's model on the images without those concepts (default: the ones marked as spurious).

    By default the features are trained too if that takes a few minutes at most. `all_layers` decides it.
    With the `fingerprint` of the concepts that the ids were chosen from, any other concepts are refused.
    """
    opened, found, folder = open_current(gallery), read_images(images), Path(out).expanduser()
    chosen = _chosen(opened, concepts, fingerprint)
    recipe = TrainingRecipe(
        "best" if all_layers is None else "all" if all_layers else "head", epochs, seed, opened.store.device
    )
    _check_model_output(opened, folder, overwrite)
    with torch.inference_mode(False), torch.enable_grad():
        original = opened.store.classifier
        if not original.is_storable:
            raise RatherthanError("This model cannot be stored without its code. Train it yourself, then index it.")
        find = original.class_index(class_map).find
        labels = torch.tensor([find(label) for label in found.labels()])
        model, outcome = suppress_concepts(opened.store, found, labels, chosen, recipe)
    save_classifier(model, folder)
    return Suppression(**vars(outcome), model=folder)
