"""`run` and `demo`: from a folder of images to a report, in one call."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import torch

from ratherthan.api.explanation import Explanation
from ratherthan.api.finetuning import finetune
from ratherthan.api.first_report import first_report
from ratherthan.api.gallery import Gallery
from ratherthan.api.indexing import first_tensor, index, searched_folder
from ratherthan.concepts.naming.vocabulary import read_vocabulary
from ratherthan.contrast.explaining import Settings
from ratherthan.contrast.result import Method
from ratherthan.data.batches import hold_out
from ratherthan.data.decode import UnreadableImage, open_image
from ratherthan.data.image_tables import TableOptions, take_table_options
from ratherthan.data.labels import ClassIndex, LabelSet
from ratherthan.data.sources import ImageSet, read_images
from ratherthan.errors import RatherthanError
from ratherthan.evaluation.evaluate import STATISTICS, evaluate
from ratherthan.files import check_output, remove_result, share_file, write_atomically
from ratherthan.graph.layers import find_layer
from ratherthan.models.classifier import WEIGHTS
from ratherthan.models.loading import ModelLike, ModelOptions, load_classifier
from ratherthan.models.scores import score
from ratherthan.relevance.attribution import Relevance, check_relevance
from ratherthan.store.indexing import check_folder, rows_to_overwrite
from ratherthan.store.listing import list_images
from ratherthan.store.manifest import MODEL
from ratherthan.terminal import note
from ratherthan.training.features import check_splits, split_images
from ratherthan.training.finetuning import class_names
from ratherthan.training.retraining import Training

# Marks a folder as one that `run` or `demo` made, finished or not.
_MARKER = ".ratherthan-run"
_HELD_OUT = 0.5
_DRAWN = "These teapots and vases are drawn by ratherthan, not photographed."


@dataclass(frozen=True)
class Run:
    training: Training
    gallery: Gallery
    explanations: list[Explanation]
    report: Path


class RunOptions(TypedDict, total=False):
    """The keywords of `run` and `demo`. docs/reference.md describes them."""

    method: Method
    evaluate: bool
    all_layers: bool
    crop: bool
    layer: str | None
    relevance: Relevance | None
    names: bool
    naming_model: str | None
    vocabulary: str | os.PathLike[str] | None
    overwrite: bool
    seed: int
    device: str | torch.device


class _RunAndModelOptions(RunOptions, ModelOptions, TableOptions, total=False):
    pass


def run(
    data: Any, *, out: str | os.PathLike[str], model: ModelLike = "vgg16", **options: Unpack[_RunAndModelOptions]
) -> Run:
    """Fine-tune on the training split, index the held-out one, explain some of it, and write `out`/report.html."""
    folder = Path(out).expanduser()
    _check_folder(folder, options.get("overwrite", False))
    return _run(data, folder, model, dict(options), [])


def demo(
    *, out: str | os.PathLike[str] = "ratherthan-demo", model: ModelLike = "vgg16", **options: Unpack[RunOptions]
) -> Run:
    """`run` on teapots and vases that are drawn into `out`/drawn, with a mask for each part."""
    from ratherthan.drawn import write_drawn_set
    from ratherthan.drawn.folder import MARKER

    folder = Path(out).expanduser()
    _check_folder(folder, options.get("overwrite", False))
    check_output(folder / "drawn", marker=MARKER, overwrite=True)
    note(_DRAWN)
    write_atomically(folder / _MARKER, b"")
    write_drawn_set(folder / "drawn", train=30, test=40, seed=options.get("seed", 0))
    return _run(folder / "drawn" / "images", folder, model, dict(options), [_DRAWN])


def _check_folder(folder: Path, overwrite: bool) -> None:
    # A run that failed before it made anything leaves nothing to lose.
    if not (folder.is_dir() and {path.name for path in folder.iterdir()} == {_MARKER}):
        check_output(folder, marker=_MARKER, overwrite=overwrite)
    check_folder(folder / "gallery")


def _held_out(images: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """The images with their splits, and those that training never sees."""
    splits = images.splits
    if "train" not in splits or len(splits) == 1:
        kept, held = hold_out(images.labels(), _HELD_OUT, seed)
        note(f"The images have no train/test split, so {len(held)} of {len(images)} are held out.")
        splits = {"train": kept, "test": held}
    elif "test" not in splits:
        splits = {"train": splits["train"], "test": splits["val"]}
    return replace(images, splits=splits), images.subset(splits["test"])


def _is_readable(images: ImageSet, index: int) -> bool:
    try:
        if not isinstance(image := images[index].image, torch.Tensor):
            open_image(image, bits=16)
    except UnreadableImage:
        return False
    return True


def _check_classes(images: ImageSet, classes: ClassIndex, seed: int) -> None:
    """Every class needs training images, and a contrast needs held-out images of two."""
    if any(isinstance(label, LabelSet) for label in images.labels()):
        return
    outputs = [classes.find(label, hint="Add it to --classes.") for label in images.labels()]
    labels = torch.tensor(outputs)
    check_splits(split_images(images, labels, range(len(images)), seed), labels, dict(enumerate(classes.classes)))
    held = set[int]()
    for position in images.splits["test"]:
        if outputs[position] not in held and _is_readable(images, position):
            held.add(outputs[position])
    if len(held) < 2:
        found = f"one class only ({classes.classes[held.pop()]!r})" if held else "no class"
        raise RatherthanError(
            f"The held-out split has readable images of {found}, and a contrast needs two. "
            "Add test images of another class, or without splits give each class more images."
        )


def _run(data: Any, folder: Path, model: ModelLike, options: dict[str, Any], summary: Sequence[str]) -> Run:
    images = read_images(data, **take_table_options(options))
    method, with_study = Settings(options.pop("method", "verified")).method, options.pop("evaluate", True)
    shared = {key: options.pop(key) for key in ("seed", "device") if key in options}
    indexing = {
        key: options.pop(key) for key in ("layer", "relevance", "names", "naming_model", "vocabulary") if key in options
    }
    training_options = {key: options.pop(key, False) for key in ("all_layers", "crop")}
    options.pop("overwrite", None)
    # Mistakes that would otherwise show only after minutes of training.
    classes, aliases = class_names(images.labels(), options.get("classes"))
    check_relevance(indexing.get("relevance") or "lrp")
    if indexing.get("vocabulary"):
        read_vocabulary(indexing["vocabulary"])
    if indexing.get("layer"):
        base = load_classifier(
            model, cast(ModelOptions, options | {"classes": None}), example=first_tensor(images), outputs=len(classes)
        )
        find_layer(base.graph, indexing["layer"])
    images, held_out = _held_out(images, shared.get("seed", 0))
    _check_classes(images, ClassIndex(classes, aliases), shared.get("seed", 0))
    if (folder / "gallery").exists():
        rows_to_overwrite(
            folder / "gallery", list_images(held_out, searched_folder(data, images), torch.zeros(len(held_out)))
        )

    write_atomically(folder / _MARKER, b"")
    # The held-out images are scored when they are indexed.
    seen = replace(images, splits={name: split for name, split in images.splits.items() if name != "test"})
    training = finetune(model, seen, out=folder / "model", overwrite=True, **training_options, **shared, **options)
    # These describe the former model.
    (report := folder / "report.html").unlink(missing_ok=True)
    remove_result(folder / "evaluation", marker=STATISTICS)
    gallery = index(folder / "model", held_out, out=folder / "gallery", overwrite=True, **shared, **indexing)
    share_file(folder / "model" / WEIGHTS, folder / "gallery" / MODEL / WEIGHTS)
    table, targets = gallery.store.table, gallery.store.classifier.targets(held_out.labels())
    test = score(gallery.classes, targets[table.indices], table.logits(table.indices))
    explanations, page = first_report(gallery, test, summary, method, shared.get("seed", 0))
    write_atomically(report, page({}))
    if with_study and not gallery.is_multi_label:
        note(f"{report} is ready. The paper's study follows, which --no-evaluate leaves out.")
        try:
            study = evaluate(
                gallery, out=folder / "evaluation", paper_only=True, overwrite=True, seed=shared.get("seed", 0)
            )
            write_atomically(report, page({"The paper's study of this model": "evaluation/report.html"}))
            note("\n".join(study.conclusions))
        except RatherthanError as error:
            note(f"The paper's study is left out: {error}")
    return Run(replace(training, test=test), gallery, explanations, report)
