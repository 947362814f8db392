"""Writing so that a crash leaves the old content or the new, never a part, and nothing is lost unasked."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ratherthan.errors import RatherthanError


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch_beside(path)
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: Any, *, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(content, indent=indent, allow_nan=False).encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RatherthanError(f"Cannot read {path} ({error}). Restore it from a copy.") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A manifest, unless a later release wrote it."""
    content = read_json(path)
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise RatherthanError(f"{path} states no format version. Restore it from a copy.")
    if version > newest:
        raise RatherthanError(
            f"{path.parent} has format version {version}, and this ratherthan reads up to {newest}. Upgrade ratherthan."
        )
    return dict(content)


def is_vacant(folder: Path) -> bool:
    """Whether writing there would lose nothing."""
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def check_output(folder: Path, *, marker: str, overwrite: bool) -> None:
    """Refuse an output folder that holds anything, unless it is an earlier result that may be replaced.

    `marker` is the file by which an earlier result of the same kind is known.
    """
    if is_vacant(folder):
        return
    if not (folder / marker).is_file():
        raise RatherthanError(f"{folder} already holds other files. Choose a new or empty folder for --out.")
    if not overwrite:
        raise RatherthanError(f"{folder} already exists. Choose another --out, or pass --overwrite.")


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder that takes the place of `folder` once it is complete."""
    folder = folder.resolve()
    scratch, old = _scratch_beside(folder), _scratch_beside(folder)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in scratch.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if folder.exists():
            folder.rename(old)
        scratch.rename(folder)
        # The old folder, and what killed runs left behind.
        for leftover in folder.parent.glob(f".{glob.escape(folder.name)}.????????.partial"):
            shutil.rmtree(leftover, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
