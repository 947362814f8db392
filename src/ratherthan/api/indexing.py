"""`index`: from a model and labelled images to a gallery."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import Tensor

from ratherthan.api.class_order import named_by_labels
from ratherthan.api.gallery import Gallery, GalleryLike, load, open_current
from ratherthan.concepts.grouping import MOST_CHANNELS, fit_groups
from ratherthan.concepts.groups import GROUPS, read_groups, write_groups
from ratherthan.concepts.names import NAMES
from ratherthan.concepts.naming.vocabulary import read_vocabulary
from ratherthan.concepts.open_gallery import EMBEDDINGS, OpenGallery
from ratherthan.concepts.parts.storing import choose_part_layer, fit_on_listing, fit_on_rows
from ratherthan.data.batches import check_two_classes
from ratherthan.data.decode import UnreadableImage
from ratherthan.data.depth import with_depth
from ratherthan.data.image_tables import TableOptions, take_table_options
from ratherthan.data.labels import names_in
from ratherthan.data.sources import ImageSet, read_images
from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import HalvingBatches, default_batch_size, pick_device
from ratherthan.models.classifier import Classifier
from ratherthan.models.loading import ModelLike, ModelOptions, load_classifier
from ratherthan.relevance.attribution import Attribution, Relevance, check_relevance
from ratherthan.store.cells import PARTS, read_parts, read_tag
from ratherthan.store.gallery import attribution_for
from ratherthan.store.indexing import Worker, check_folder, update_gallery
from ratherthan.store.listing import list_images
from ratherthan.store.manifest import MANIFEST, Manifest, read_manifest
from ratherthan.store.migrations import migrate
from ratherthan.store.passes import Passes
from ratherthan.store.records import Entry, Recorder
from ratherthan.store.table import outdated
from ratherthan.store.writing import Written, sole_writer, write_rows
from ratherthan.terminal import note


class ModelAndTableOptions(ModelOptions, TableOptions, total=False):
    pass


def first_tensor(images: ImageSet) -> Tensor | None:
    """The first image, if the images come preprocessed."""
    try:
        image = images[0].image
    except UnreadableImage:
        return None
    return image if isinstance(image, Tensor) and image.is_floating_point() else None


def searched_folder(source: Any, images: ImageSet) -> Path | None:
    """The folder in which the images were found. What a table leaves out was removed, whatever its folder holds."""
    sources = source if isinstance(source, list | tuple) else [source]
    is_table = hasattr(source, "columns") or any(
        isinstance(one, str | os.PathLike) and not Path(one).expanduser().is_dir() for one in sources
    )
    return None if is_table else images.root


def _forget_concepts(folder: Path) -> None:
    """The names may be hours of work, so they are set aside."""
    if (folder / NAMES).exists():
        former = next(path for n in count(1) if not (path := folder / f"former-names-{n}.json").exists())
        (folder / NAMES).rename(former)
        note(f"These are other images, so they get their own concepts. The former names are in {former}.")
    for name in (GROUPS, PARTS, EMBEDDINGS):
        (folder / name).unlink(missing_ok=True)


def _in_this_process(
    folder: Path, attribution: Attribution, passes: Passes, images: ImageSet, batch_size: int, entries: Sequence[Entry]
) -> Iterator[Written]:
    manifest, split = read_manifest(folder), attribution.split
    parts = read_parts(folder, manifest)
    split.also_give(parts.layer if parts else None)
    return write_rows(folder, Recorder(attribution, manifest.preprocessing, batch_size, parts, passes), images, entries)


def _opened(folder: Path, device: torch.device, classifier: Classifier, attribution: Attribution) -> OpenGallery:
    """The gallery with the model that is in memory already, which shares nothing with the user's module."""
    store = OpenGallery(folder, device)
    store.classifier, store.attribution = classifier, attribution
    parts = store.fitted_parts
    attribution.split.also_give(parts.layer if parts else None)
    return store


def index(
    model: ModelLike,
    images: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    layer: str | None = None,
    names: bool = True,
    naming_model: str | None = None,
    vocabulary: str | os.PathLike[str] | None = None,
    relevance: Relevance | None = None,
    class_map: Mapping[str, str] | None = None,
    concepts_from: GalleryLike | None = None,
    regroup: bool = False,
    overwrite: bool = False,
    batch_size: int | None = None,
    device: str | torch.device = "auto",
    ray: str | None = None,
    seed: int = 0,
    **options: Unpack[ModelAndTableOptions],
) -> Gallery:
    """Index the images, or bring the gallery at `out` up to date with them. See docs/reference.md."""
    # On a cluster, `device` is the workers'. This machine only groups the channels.
    found, place = read_images(images, **take_table_options(options)), pick_device(device if ray is None else "auto")
    labels = found.labels()
    check_two_classes(labels)
    folder = None if out is None else Path(out).expanduser()
    lender = None if concepts_from is None else open_current(concepts_from).store
    if lender and folder and lender.folder.resolve() == folder.resolve():
        raise RatherthanError("--concepts-from is the gallery that is written. Choose another --out.")
    lent = lender.parts if lender else None
    bits = None
    if folder is not None:
        check_folder(folder)
        if (folder / MANIFEST).exists() and not overwrite:
            earlier = read_manifest(folder)
            layer, relevance = layer or earlier.layer, relevance or earlier.relevance
            bits = earlier.preprocessing.bits
    relevance = relevance or "lrp"
    check_relevance(relevance)
    if vocabulary is not None:
        read_vocabulary(vocabulary)
    batch_size = HalvingBatches(default_batch_size(place) if batch_size is None else batch_size).size

    hook_at = relevance == "gradient" and (layer or True)
    words = sorted({name for label in labels for name in names_in(label) if isinstance(name, str)})
    classifier = load_classifier(model, options, example=first_tensor(found), hook_at=hook_at, labels=words)
    classifier = classifier.for_labels(labels)
    if first_tensor(found) is None:
        preprocessing = with_depth(classifier.preprocessing, found, classifier.preprocessing.bits or bits)
        classifier = replace(classifier, preprocessing=preprocessing)
    attribution = attribution_for(classifier, layer, relevance, place)
    attribution.check_rules()
    if not choose_part_layer(attribution.split, classifier.preprocessing) and lent:
        raise RatherthanError(
            "No layer of this model has positions, so it can have no parts. Leave out --concepts-from."
        )
    is_settled = bool(class_map) or options.get("classes") is not None
    classifier = named_by_labels(classifier, attribution.split, found, labels, is_settled=is_settled)
    targets = classifier.targets(labels, class_map)
    chosen = attribution.split.layer
    if chosen.channels > MOST_CHANNELS:
        raise RatherthanError(f"{chosen.name!r} has more than {MOST_CHANNELS:,} channels. Choose another --layer.")
    note(f"Concept layer: {chosen.name} ({chosen.channels} channels at {chosen.positions} positions).")
    listing = list_images(found, searched_folder(images, found), targets)

    is_temporary = folder is None
    folder = folder or Path(tempfile.mkdtemp(prefix="ratherthan-"))
    cleanup = partial(shutil.rmtree, folder, ignore_errors=True)
    passes = Passes(attribution.split, classifier.preprocessing)
    worker: Worker = partial(_in_this_process, folder, attribution, passes, found, batch_size)
    if ray is not None:
        from ratherthan.store.cluster import check_cluster, on_cluster

        check_cluster(classifier)
        worker = on_cluster(ray, folder, found, batch_size, str(device))
    folder.mkdir(parents=True, exist_ok=True)
    refit_parts = regroup or (lent is not None and read_tag(folder) != lent.fitted.tag)

    def before_first_row(manifest: Manifest) -> None:
        nonlocal refit_parts
        if refit_parts or read_parts(folder, manifest) is None:
            fit_on_listing(folder, manifest, attribution, listing, seed, lent, passes)
        refit_parts = False

    try:
        with sole_writer(folder):
            update_gallery(
                folder,
                classifier,
                attribution,
                listing,
                worker,
                overwrite=overwrite,
                forget_concepts=partial(_forget_concepts, folder),
                before_first_row=before_first_row,
            )
            store = _opened(folder, place, classifier, attribution)
            # The groups' ids have to end before those of borrowed parts begin.
            kept = None if refit_parts else store.fitted_parts
            groups = None if regroup else read_groups(folder, store.manifest)
            most = lent.first if lent else (kept and kept.first) or MOST_CHANNELS
            if groups is None or len(groups.channels) > most:
                write_groups(folder, store.manifest, fit_groups(store, seed, most))
            if refit_parts:
                fit_on_rows(store, seed, lent)
            if lender and lent:
                same = lender.manifest.classes == store.manifest.classes
                store.names.borrow(lender.names, map(lent.key, lent.all_ids), same_classes=same)
    except BaseException:
        if is_temporary:
            cleanup()
        raise
    gallery = Gallery(_opened(folder, place, classifier, attribution))
    if is_temporary:
        weakref.finalize(gallery.store, cleanup)
    elif not classifier.is_storable:
        note("This model cannot be stored without its code. Pass it again to open the gallery (--model, model=).")
    if names:
        gallery.concepts.name_new(model=naming_model, vocabulary=vocabulary)
    return gallery


def upgrade(gallery: GalleryLike, *, names: bool = True, seed: int = 0) -> Gallery:
    """Bring a gallery to today's format and give it parts, from the pixels that it stores. Names and marks stay."""
    old = (gallery if isinstance(gallery, Gallery) else load(gallery)).store
    folder, device, model = old.folder, old.device, (old.classifier, old.attribution)
    _ = old.groups  # An unfinished gallery is refused before anything is written.
    migrate(folder)
    with sole_writer(folder):
        if (current := read_manifest(folder)).difference(old.manifest):
            raise outdated(folder)
        if read_parts(folder, current) is None and not fit_on_rows(_opened(folder, device, *model), seed):
            note("No layer of this model has positions, so it has no parts.")
    upgraded = Gallery(_opened(folder, device, *model))
    if names:
        upgraded.concepts.name_new()
    return upgraded
