"""The one place that knows earlier formats. Readers bring a file up to date in memory, and writers on disk.

Format 2 added:
- the columns `id`, `cells`, `subset`, `width`, `height`, `whole` and `labels`, which read as null if absent;
- `pixels` as PNG files, beside which rows of bare bytes stay as they are;
- `multi_label` in the manifests, which is false if absent;
- a version in `concepts.json` and `names.json`, and the fingerprint in the former;
- `border`, `bgr` and `bits` in the preprocessing. Their defaults do what format 1 did, so a model folder, which
  galleries may share, is never rewritten.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from ratherthan.errors import RatherthanError
from ratherthan.files import check_version, read_json, write_json
from ratherthan.store import writing
from ratherthan.store.columns import SCHEMA
from ratherthan.store.manifest import FORMAT, MANIFEST, read_manifest, write_manifest
from ratherthan.store.table import open_dataset

_CONCEPTS, _NAMES = "concepts.json", "names.json"


def fingerprint_of(concepts: Mapping[str, Any]) -> str:
    """In format 1, this is a hash of the file's bytes. The prefix keeps a spreadsheet from seeing a number."""
    return f"fit-{hashlib.sha256(json.dumps(concepts).encode()).hexdigest()[:10]}"


def read_current(path: Path) -> dict[str, Any]:
    """A gallery's concepts or names in today's format, and empty if there is no such file."""
    return _up_to_date(path, read_json(path)) if path.exists() else {}


def _up_to_date(path: Path, content: Any) -> dict[str, Any]:
    if isinstance(content, dict) and "format" not in content:
        added = {"fingerprint": fingerprint_of(content)} if path.name == _CONCEPTS else {}
        content = {"format": 2, **added, **content}
    return check_version(path, content, FORMAT)


def _rewritten(path: Path) -> dict[str, Any] | None:
    """The file's new content, if it needs any. A damaged one is left to its reader, since `index` may replace it."""
    try:
        content = read_json(path)
    except RatherthanError:
        return None
    current = _up_to_date(path, content)
    return None if current == content else current


def check_not_later(folder: Path) -> None:
    """A later release that was interrupted may have migrated some files, and not yet the manifest."""
    for name in (_CONCEPTS, _NAMES):
        _rewritten(folder / name)


def _add_columns(folder: Path) -> None:
    """One commit, which changes the schema and rewrites no row."""
    dataset = open_dataset(folder)
    if added := [field for field in SCHEMA if field.name not in dataset.schema.names]:
        dataset.add_columns(pa.schema(added))


def migrate_as_writer(folder: Path) -> bool:
    """`migrate` for the holder of the writer's lock. Each step is atomic, and does nothing the second time."""
    manifest = read_manifest(folder)
    check_not_later(folder)
    if writing.has_dataset(folder):
        _add_columns(folder)
    if concepts := _rewritten(folder / _CONCEPTS):
        write_json(folder / _CONCEPTS, concepts, indent=None)
    with writing.names_lock(folder):
        if names := _rewritten(folder / _NAMES):
            write_json(folder / _NAMES, names)
    if read_json(folder / MANIFEST)["format"] == FORMAT:
        return False
    # Last, so that the version never promises more than the other files hold.
    write_manifest(folder, manifest)
    return True


def migrate(folder: Path) -> bool:
    """Bring a gallery to today's format on disk, and say whether it had an earlier one. No model or image is needed."""
    # Before the lock, which would leave a file in a folder that is no gallery.
    read_manifest(folder)
    writing.check_hard_links(folder)
    with writing.sole_writer(folder):
        return migrate_as_writer(folder)
