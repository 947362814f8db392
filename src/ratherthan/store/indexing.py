"""Bringing a gallery up to date with a set of images, from wherever an earlier run stopped."""

import hashlib
import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ratherthan.errors import RatherthanError
from ratherthan.images.batches import chunks, decoded, note_skipped
from ratherthan.images.sources import ImageSet
from ratherthan.models.classifier import Classifier, save_classifier
from ratherthan.relevance.attribution import Attribution
from ratherthan.store import writing
from ratherthan.store.columns import SKETCH_SIZE
from ratherthan.store.manifest import (
    IMAGES,
    MANIFEST,
    MODEL,
    Manifest,
    describe,
    read_manifest,
    write_manifest,
)
from ratherthan.store.records import Entry, content_hash
from ratherthan.store.table import open_dataset
from ratherthan.terminal import note, progress

# Indexes the entries into the gallery's folder: in this process, or on a cluster.
Worker = Callable[[Sequence[Entry]], Iterator[writing.Written]]

_THUMBNAIL_BYTES = 20_000


def check_folder(folder: Path) -> None:
    """Refuse, before any work, a place that holds something other than a gallery."""
    if folder.exists() and not (folder / MANIFEST).is_file():
        ours = (writing.LOCK, f".{MANIFEST}.")
        if not folder.is_dir() or not all(path.name.startswith(ours) for path in folder.iterdir()):
            raise RatherthanError(f"{folder} already holds other files. Choose a new or empty folder for --out.")


def list_entries(images: ImageSet, find_label: Callable[[str | int], int]) -> list[Entry]:
    def identify(index: int) -> tuple[int, int, str]:
        sample = images[index]
        label = find_label(sample.label)
        identity = ascii((sample.path, label, content_hash(sample.image)))
        return index, label, hashlib.sha256(identity.encode()).hexdigest()[:32]

    entries, seen = [], Counter[str]()
    with progress("Reading images", len(images)) as advance:
        for batch in decoded(identify, chunks(range(len(images)), 64)):
            for item in batch:
                if isinstance(item, Exception):
                    note(f"Skipped: {item}")
                    continue
                index, label, key = item
                seen[key] += 1
                entries.append(Entry(index, label, f"{key}-{seen[key]}"))
            advance(len(batch))
    return entries


def bytes_per_image(manifest: Manifest, attribution: Attribution) -> int:
    layer, embedding = attribution.split.layer, attribution.split.embedding
    halves = sum(math.prod(shape) for shape in {layer.node: layer.shape, embedding.node: embedding.shape}.values())
    pixels = math.prod(manifest.preprocessing.shape) * (1 if manifest.preprocessing.known else 4)
    return 2 * (halves + SKETCH_SIZE) + 4 * (layer.channels + len(manifest.classes)) + pixels + _THUMBNAIL_BYTES


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise RatherthanError(
            f"The gallery needs about {needed / 1e6:,.0f} MB, and the disk of {folder} has {free / 1e6:,.0f} MB free. "
            "Make room, or choose another --out."
        )


def _check_same_images(folder: Path, images: ImageSet, stored: Mapping[str, int], wanted: Mapping[str, int]) -> None:
    """Refuse to drop every image unasked: the user most likely named the wrong folder."""
    if stored and not stored.keys() & wanted.keys():
        paths = set(open_dataset(folder).to_table(columns=["path"])["path"].to_pylist()) - {None}
        if not paths or not any(sample.path in paths for sample in images):
            raise RatherthanError(
                f"The gallery {folder} holds none of these images, and would lose all {len(stored)} of its own. "
                "Choose another --out, or pass --overwrite."
            )


def _remove(folder: Path, name: str) -> None:
    """Rename first, so that an interruption leaves all of it or none."""
    if (path := folder / name).exists():
        path.rename(folder / f".{name}.removed.partial")
    for leftover in folder.glob(f".{name}.*.partial"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def update_gallery(
    folder: Path,
    classifier: Classifier,
    attribution: Attribution,
    images: ImageSet,
    entries: Sequence[Entry],
    worker: Worker,
    *,
    overwrite: bool,
) -> Manifest:
    """Index the entries that the gallery lacks, and drop its images that are not among them."""
    manifest = describe(classifier, attribution.split, attribution.kind)
    if (folder / MANIFEST).exists():
        reason = read_manifest(folder).difference(manifest)
        if reason and not overwrite:
            raise RatherthanError(
                f"The gallery {folder} was indexed with {reason}. Choose another --out, or pass --overwrite."
            )
    is_new = overwrite or not writing.has_dataset(folder)
    stored, wanted = (
        {} if is_new else writing.stored_indices(folder),
        {entry.key: entry.index for entry in entries},
    )
    _check_same_images(folder, images, stored, wanted)
    missing = [entry for entry in entries if entry.key not in stored]
    needs_model = classifier.is_storable and (overwrite or not (folder / MODEL).exists())
    model_bytes = sum(weight.nbytes for weight in classifier.graph.weights.values()) if needs_model else 0
    _check_space(folder, model_bytes + len(missing) * bytes_per_image(manifest, attribution))

    if overwrite:
        _remove(folder, IMAGES)
    if overwrite or needs_model:
        _remove(folder, MODEL)
    write_manifest(folder, manifest)
    writing.create_dataset(folder)
    if needs_model:
        save_classifier(classifier, folder / MODEL)
    writing.keep_only(folder, stored, wanted)
    if stored:
        kept = len(entries) - len(missing)
        note(f"Keeping {kept} images, dropping {len(stored) - kept} and adding {len(missing)}.")
    problems: list[str] = []
    with progress("Indexing", len(missing)) as advance:
        for written in worker(missing) if missing else ():
            writing.commit(folder, written.fragments)
            problems += written.problems
            advance(written.count)
    manifest = replace(manifest, complete=True, skipped=tuple(sorted(problems)))
    note_skipped(manifest.skipped, listed_in=str(folder / MANIFEST))
    if len(problems) == len(entries):
        raise RatherthanError("None of the images can be read. Check the files listed above.")
    write_manifest(folder, manifest)
    return manifest
