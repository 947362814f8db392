"""Changing a gallery's images. Every change is one Lance commit, so a reader sees all of it or none."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute
from filelock import BaseFileLock, FileLock, Timeout
from lance.file import LanceFileReader
from lance.fragment import DataFile, FragmentMetadata, write_fragments

from ratherthan.data.batches import chunks
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.store.columns import SCHEMA, STORAGE_VERSION
from ratherthan.store.manifest import IMAGES
from ratherthan.store.records import Entry, Recorder
from ratherthan.store.table import open_dataset

LOCK = ".index.lock"

# Rows wait in memory up to this size, which is also the most that an interruption loses.
_FRAGMENT_BYTES = 2**25
# Each is on disk twice while it is rewritten.
_REWRITTEN_AT_ONCE = 8
# What Lance lists in the place of a data file's column that a later file replaces.
_REPLACED = -2


@dataclass(frozen=True)
class Written:
    """The outcome for `count` entries: fragments on disk but not yet committed, and unreadable images."""

    count: int
    fragments: list[FragmentMetadata]
    problems: list[str]


@dataclass(frozen=True, slots=True)
class StoredRow:
    """What identifies an image that the gallery holds."""

    key: str
    index: int
    path: str | None
    digest: str


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The system releases the lock when its holder dies, so a crash leaves nothing to clean up."""
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout as error:
        raise RatherthanError(f"Another process is writing to {folder}. Wait for it to finish.") from error
    with lock:
        yield


def names_lock(folder: Path) -> BaseFileLock:
    """Names have a lock of their own, so that they can change while the gallery is indexed."""
    return FileLock(folder / ".names.lock")


def check_hard_links(folder: Path) -> None:
    """Lance commits by making a hard link."""
    existing = next(place for place in (folder.resolve(), *folder.resolve().parents) if place.exists())
    with tempfile.TemporaryDirectory(prefix=f"{LOCK}.", dir=existing) as scratch:
        (file := Path(scratch, "file")).touch()
        try:
            os.link(file, file.with_name("link"))
        except OSError as error:
            raise RatherthanError(
                f"A gallery needs hard links, which the disk of {folder} lacks ({error.strerror}), as exFAT and some "
                "mounts do. Choose an --out on another disk. A finished gallery can be copied here and read."
            ) from error


def has_dataset(folder: Path) -> bool:
    return any((folder / IMAGES).glob("_versions/*.manifest"))


def create_dataset(folder: Path) -> None:
    """An empty table, unless there is one."""
    if not has_dataset(folder):
        lance.write_dataset(SCHEMA.empty_table(), folder.resolve() / IMAGES, data_storage_version=STORAGE_VERSION)


def _write_fragments(folder: Path, rows: pa.Table) -> list[FragmentMetadata]:
    return write_fragments(rows, folder.resolve() / IMAGES, schema=SCHEMA, data_storage_version=STORAGE_VERSION)


def write_rows(folder: Path, recorder: Recorder, images: ImageSet, entries: Sequence[Entry]) -> Iterator[Written]:
    """Index the entries into fragments. This is all that a worker on a cluster does."""
    waiting: list[pa.RecordBatch] = []
    done = 0
    for rows, problems in recorder.record(images, entries):
        waiting += rows
        count = sum(map(len, rows)) + len(problems)
        done += count
        fragments = []
        if waiting and (done == len(entries) or sum(part.nbytes for part in waiting) >= _FRAGMENT_BYTES):
            table, waiting = pa.Table.from_batches(waiting), []
            fragments = _write_fragments(folder, table)
        yield Written(count, fragments, problems)


def commit(folder: Path, fragments: list[FragmentMetadata]) -> None:
    if fragments:
        dataset = open_dataset(folder)
        lance.LanceDataset.commit(dataset, lance.LanceOperation.Append(fragments), read_version=dataset.version)


def stored_rows(folder: Path) -> list[StoredRow]:
    table = open_dataset(folder).to_table(columns=["key", "index", "path", "digest"])
    return [StoredRow(**row) for row in table.sort_by("index").to_pylist()]


def keep_only(folder: Path, stored: Mapping[str, int], wanted: Mapping[str, int]) -> None:
    """Delete the rows whose keys are not wanted, and give the others their new index."""
    dataset = open_dataset(folder)
    for keys in chunks([key for key in stored if key not in wanted], 10_000):
        dataset.delete(pa.compute.field("key").isin(keys))
    fill_column(folder, "index", {key: wanted[key] for key, index in stored.items() if wanted.get(key, index) != index})


def correct_column(folder: Path, column: str, values_by_key: Mapping[str, Any]) -> None:
    """As `fill_column`, for those rows only that hold another value."""
    rows = open_dataset(folder).to_table(columns=["key", column]).to_pydict()
    held = zip(rows["key"], rows[column], strict=True)
    fill_column(
        folder, column, {key: values_by_key[key] for key, value in held if values_by_key.get(key, value) != value}
    )


def fill_column(folder: Path, column: str, values_by_key: Mapping[str, Any]) -> None:
    """Set a column of some rows in one commit. Only for the sole writer, and a migrated gallery.

    The column is written anew for each fragment that holds one of the rows, so give neighbours together.
    """
    if values_by_key:
        values = pa.array([*values_by_key.values()], SCHEMA.field(column).type)
        update = open_dataset(folder).merge_insert("key").when_matched_update_all().write_mode("rewrite_columns")
        update.execute(pa.table({"key": [*values_by_key], column: values}))


def _holds_replaced_blobs(folder: Path, file: DataFile) -> bool:
    if _REPLACED not in file.fields:
        return False
    reader = LanceFileReader(str(folder.resolve() / IMAGES / "data" / file.path))
    columns = zip(file.fields, reader.metadata().schema.types, reader.file_statistics().columns, strict=True)
    return any(field == _REPLACED and kind == pa.large_binary() and held.size_bytes for field, kind, held in columns)


def purge(folder: Path) -> None:
    """Take deleted rows, replaced blobs, old versions and uncommitted fragments off the disk. For the sole writer."""
    # Lance's own compaction would also merge the untouched fragments, and so copy the whole gallery.
    stale = [
        fragment
        for fragment in open_dataset(folder).get_fragments()
        if fragment.metadata.deletion_file or any(_holds_replaced_blobs(folder, file) for file in fragment.data_files())
    ]
    for fragments in chunks(stale, _REWRITTEN_AT_ONCE):
        dataset = open_dataset(folder)
        rewrite = lance.LanceOperation.Update(
            removed_fragment_ids=[fragment.fragment_id for fragment in fragments],
            new_fragments=[new for fragment in fragments for new in _write_fragments(folder, fragment.to_table())],
        )
        lance.LanceDataset.commit(dataset, rewrite, read_version=dataset.version)
        _drop_old_versions(folder)
    _drop_old_versions(folder)


def _drop_old_versions(folder: Path) -> None:
    open_dataset(folder).cleanup_old_versions(timedelta(0), delete_unverified=True, error_if_tagged_old_versions=False)
