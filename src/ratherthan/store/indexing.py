"""Bringing a gallery up to date with a set of images, from wherever an earlier run stopped."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ratherthan.data.batches import note_skipped
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.files import check_not_stored, remove_result
from ratherthan.models.classifier import MANIFEST as MODEL_MANIFEST
from ratherthan.models.classifier import Classifier, save_classifier
from ratherthan.relevance.attribution import Attribution
from ratherthan.store import migrations, writing
from ratherthan.store.cells import SIZE
from ratherthan.store.columns import SKETCH_SIZE
from ratherthan.store.listing import Listing, are_other_images, out_of_reach, readable_pixels
from ratherthan.store.manifest import (
    IMAGES,
    MANIFEST,
    MODEL,
    Manifest,
    describe,
    read_manifest,
    write_manifest,
)
from ratherthan.store.records import Entry
from ratherthan.terminal import note, progress

# Indexes the entries into the gallery's folder: in this process, or on a cluster.
Worker = Callable[[Sequence[Entry]], Iterator[writing.Written]]

_THUMBNAIL_BYTES, _CELLS = 20_000, 196


def check_folder(folder: Path) -> None:
    """Refuse, before any work, a place that holds something other than a gallery, or that cannot hold one."""
    check_not_stored(folder)
    if folder.exists() and not (folder / MANIFEST).is_file():
        ours = (writing.LOCK, f".{MANIFEST}.")
        if not folder.is_dir() or not all(path.name.startswith(ours) for path in folder.iterdir()):
            raise RatherthanError(f"{folder} already holds other files. Choose a new or empty folder for --out.")
    writing.check_hard_links(folder)


def bytes_per_image(manifest: Manifest, attribution: Attribution) -> int:
    layer, embedding = attribution.split.layer, attribution.split.embedding
    halves = sum(math.prod(shape) for shape in {layer.node: layer.shape, embedding.node: embedding.shape}.values())
    pixels = math.prod(manifest.preprocessing.shape) * (1 if manifest.preprocessing.known else 4)
    cells = (SIZE + 2) * _CELLS
    return cells + 2 * (halves + SKETCH_SIZE) + 4 * (layer.channels + len(manifest.classes)) + pixels + _THUMBNAIL_BYTES


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise RatherthanError(
            f"The gallery needs about {needed / 1e6:,.0f} MB, and the disk of {folder} has {free / 1e6:,.0f} MB free. "
            "Make room, or choose another --out."
        )


def _check_same_images(folder: Path, images: ImageSet, rows: Sequence[writing.StoredRow]) -> None:
    """Refuse to drop every image unasked: the user most likely named the wrong folder."""
    paths = {row.path for row in rows} - {None}
    if not paths or not any(sample.path in paths for sample in images):
        raise RatherthanError(
            f"The gallery {folder} holds none of these images, and would lose all {len(rows)} of its own. "
            "Choose another --out, or pass --overwrite."
        )


def rows_to_overwrite(folder: Path, listing: Listing) -> list[writing.StoredRow]:
    """The gallery's rows, as far as they can be read. Refuses to lose one that cannot be indexed again now."""
    rows = []
    with suppress(ValueError, OSError):
        rows = writing.stored_rows(folder)
    if lost := out_of_reach(listing, rows):
        first = next(iter(lost))
        raise RatherthanError(
            f"--overwrite would lose {len(lost)} of the images in {folder} that cannot be read now, such as "
            f"{first.path or first.index!r}. Make them readable, remove them from the images, or choose another --out."
        )
    return rows


def _remove_rows(folder: Path) -> None:
    """Rename first, so that an interruption leaves all of them or none."""
    _remove_leftovers(folder)
    if (folder / IMAGES).exists():
        (folder / IMAGES).rename(folder / f".{IMAGES}.removed.partial")
    _remove_leftovers(folder)


def _remove_leftovers(folder: Path) -> None:
    for leftover in (path for name in (IMAGES, MODEL) for path in folder.glob(f".{name}.*.partial")):
        shutil.rmtree(leftover)


def update_gallery(
    folder: Path,
    classifier: Classifier,
    attribution: Attribution,
    listing: Listing,
    worker: Worker,
    *,
    overwrite: bool,
    forget_concepts: Callable[[], None],
    before_first_row: Callable[[Manifest], None],
) -> Manifest:
    """Index the images that the gallery lacks, and drop those that were removed.

    `forget_concepts` is called before other images overwrite the gallery's, so that a resumed run finds it done.
    `before_first_row` is called if the table is empty, just before the worker starts.
    """
    manifest = describe(classifier, attribution.split, attribution.kind)
    if (folder / MANIFEST).exists():
        reason = read_manifest(folder).difference(manifest)
        if reason and not overwrite:
            raise RatherthanError(
                f"The gallery {folder} was indexed with {reason}. Choose another --out, or pass --overwrite."
            )
        migrations.check_not_later(folder)
    former = rows_to_overwrite(folder, listing) if overwrite else []
    rows = writing.stored_rows(folder) if writing.has_dataset(folder) and not overwrite else []
    unreachable = {row.key: index for row, index in out_of_reach(listing, rows).items()}
    stood_in_for = set(unreachable.values())
    entries = [entry for entry in listing.entries if entry.index not in stood_in_for]
    stored, wanted = {row.key: row.index for row in rows}, {entry.key: entry.index for entry in entries} | unreachable
    kept, missing = len(stored.keys() & wanted.keys()), [entry for entry in entries if entry.key not in stored]
    if rows and not kept:
        _check_same_images(folder, listing.images, rows)
    if (rows or former) and not kept and next(readable_pixels(listing, missing, manifest.preprocessing), None) is None:
        raise RatherthanError(f"None of the images can be read, so {folder} stays as it is. Check their files.")
    needs_model = classifier.is_storable and (overwrite or not (folder / MODEL / MODEL_MANIFEST).exists())
    model_bytes = sum(weight.nbytes for weight in classifier.graph.weights.values()) if needs_model else 0
    _check_space(folder, model_bytes + len(missing) * bytes_per_image(manifest, attribution))

    if overwrite:
        if are_other_images(listing, former, manifest.preprocessing):
            forget_concepts()
        _remove_rows(folder)
        remove_result(folder / MODEL, marker=MODEL_MANIFEST)
    if (folder / MANIFEST).exists():
        migrations.migrate_as_writer(folder)
    write_manifest(folder, manifest)
    writing.create_dataset(folder)
    if needs_model:
        save_classifier(classifier, folder / MODEL)
    writing.keep_only(folder, stored, wanted)
    writing.correct_column(folder, "id", {entry.key: entry.id for entry in entries})
    writing.correct_column(folder, "subset", {entry.key: entry.subset for entry in entries})
    if stored:
        note(f"Keeping {kept} images, dropping {len(stored) - kept} and adding {len(missing)}.")
    if unreachable:
        note(f"The files of {len(unreachable)} of them cannot be read now, so they stay as they were indexed.")
    if not kept:
        before_first_row(manifest)
    problems: list[str] = []
    with progress("Indexing", len(missing)) as advance:
        for written in worker(missing) if missing else ():
            writing.commit(folder, written.fragments)
            problems += written.problems
            advance(written.count)
    writing.purge(folder)
    _remove_leftovers(folder)
    manifest = replace(manifest, complete=True, skipped=tuple(sorted(problems)))
    note_skipped(manifest.skipped, listed_in=str(folder / MANIFEST))
    if not kept and len(problems) == len(missing):
        raise RatherthanError("None of the images can be read. Check the files listed above.")
    write_manifest(folder, manifest)
    return manifest
