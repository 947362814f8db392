"""Writing so that a crash leaves the old content or the new, never a part, and nothing is lost unasked."""

import glob
import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratherthan.errors import RatherthanError

# Lists the files that a command wrote into its folder. Any other file there is the user's.
WRITTEN = ".ratherthan-files.json"


@dataclass(frozen=True)
class _Result:
    """A kind of output folder. Its marker file holds the `signature`, which a user's file of that name does not.

    `names` matches the files that it owns where it has no list of them, and `optional` those that only a list claims.
    """

    signature: bytes = b""
    names: str = ""
    optional: str = ""

    def may_write(self, name: str) -> bool:
        return bool(re.fullmatch(f"{self.names}|{self.optional}", name))


_MODEL = "ratherthan.json"
_RESULTS = {
    _MODEL: _Result(
        names=r"(ratherthan|graph|config)\.json|(model|constants)\.safetensors", optional=r"preprocessor_config\.json"
    ),
    "statistics.json": _Result(
        b'"r1"',
        r"statistics\.json|report\.html|(lengths|table1|controls|images|explanations|robustness|margins|changes)\.csv"
        r"|(figure3_lengths|figure4_rotate180|figure5_rotate10|figure6_noise|alteration\d+_[a-z0-9.-]*"
        r"|controls|faithfulness|sweep)\.(png|svg)",
    ),
    "audit.json": _Result(b'"pairs"', r"audit\.json|report\.html"),
    "compare.json": _Result(b'"broken"', r"compare\.json|report\.html"),
    "README.txt": _Result(b"drawn by ratherthan"),
}
_GALLERY_FILES = ("gallery.json", "concepts.json", "names.json", "images.lance", "model")


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_atomically(path: Path, content: bytes) -> None:
    check_not_stored(path)
    _write(path, content)


def _write(path: Path, content: bytes) -> None:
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


def share_file(source: Path, copy: Path) -> None:
    """Make an equal file a hard link, where the disk allows. Either can then be moved, replaced or deleted alone."""
    with suppress(OSError):
        os.link(source, scratch := _scratch_beside(copy))
        scratch.replace(copy)


def write_json(path: Path, content: Any, *, indent: int | None = 1) -> None:
    _write(path, json.dumps(content, indent=indent, allow_nan=False).encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RatherthanError(f"Cannot read {path} ({error}). Restore it from a copy.") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A manifest, unless a later release wrote it."""
    return check_version(path, read_json(path), newest)


def check_version(path: Path, content: Any, newest: int) -> dict[str, Any]:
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


def check_not_stored(path: Path) -> None:
    """Refuse to write to, or below, one of the files of a gallery or of a model folder."""
    real = path.resolve()
    for part in (real, *real.parents):
        # Windows and macOS ignore case.
        owner, name = part.parent, part.name.casefold()
        if name in _GALLERY_FILES and (owner / "gallery.json").is_file() and (owner / "images.lance").is_dir():
            raise RatherthanError(f"{path} is part of the gallery {owner}. Choose a place outside it.")
        if _RESULTS[_MODEL].may_write(name) and (owner / _MODEL).is_file():
            raise RatherthanError(f"{path} is part of the model {owner}. Choose a place outside it.")


def _written(folder: Path, marker: str) -> set[str]:
    """The names of the files of an earlier result in the folder, if there is one of that marker's kind."""
    if (folder / WRITTEN).is_file():
        listed = set(read_json(folder / WRITTEN))
        return (
            {path.name for path in folder.iterdir() if path.name in listed} | {WRITTEN} if marker in listed else set()
        )
    result = _RESULTS.get(marker, _Result())
    if not (folder / marker).is_file() or result.signature not in (folder / marker).read_bytes():
        return set()
    return {marker} | {path.name for path in folder.iterdir() if re.fullmatch(result.names, path.name)}


def _check_not_in_the_way(folder: Path, names: Collection[str]) -> None:
    if names:
        raise RatherthanError(
            f"{folder / min(names)} was not written by ratherthan, and could be replaced. "
            "Move it, or choose another --out."
        )


def check_output(folder: Path, *, marker: str, overwrite: bool, reading: Path | None = None) -> None:
    """Refuse an output folder that holds anything, unless it is an earlier result that may be replaced.

    `marker` is the file by which an earlier result of the same kind is known. `reading` is the command's input.
    """
    check_not_stored(folder)
    if is_vacant(folder):
        return
    if not (written := _written(folder, marker)):
        raise RatherthanError(f"{folder} already holds other files. Choose a new or empty folder for --out.")
    if reading and reading.exists() and any(reading.samefile(folder / name) for name in written):
        raise RatherthanError(f"--out would replace {reading}, which is the input. Choose another --out.")
    if not overwrite:
        raise RatherthanError(f"{folder} already exists. Choose another --out, or pass --overwrite.")
    may_write = _RESULTS.get(marker, _Result()).may_write
    _check_not_in_the_way(folder, {path.name for path in folder.iterdir() if may_write(path.name)} - written)


def _remove_files(folder: Path, names: Collection[str], marker: str) -> None:
    """The marker goes first, so that no part passes for the whole. The list says what an interruption left."""
    for name in sorted({*names} - {WRITTEN}, key=lambda name: name != marker):
        (folder / name).unlink(missing_ok=True)


def remove_result(folder: Path, *, marker: str) -> None:
    """Delete an earlier result, if there is one. Its folder stays only for the user's files."""
    if not (written := _written(folder, marker)):
        return
    if folder.is_symlink():  # Others may share what it leads to.
        folder.unlink()
    else:
        write_json(folder / WRITTEN, sorted(written - {WRITTEN} | {marker}))
        _remove_files(folder, written, marker)
        (folder / WRITTEN).unlink()
        if is_vacant(folder):
            folder.rmdir()


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder whose files take the place of the earlier result in `folder` once they are complete."""
    folder = folder.resolve()
    scratch = _scratch_beside(folder)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in scratch.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        _move_in(scratch, folder)
        # The old folder, and what killed runs left behind.
        for leftover in folder.parent.glob(f".{glob.escape(folder.name)}.????????.partial"):
            shutil.rmtree(leftover, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_in(scratch: Path, folder: Path) -> None:
    new = {path.name for path in scratch.iterdir()}
    marker = next(name for name in _RESULTS if name in new)
    write_json(scratch / WRITTEN, sorted(new))
    old = _written(folder, marker)
    if not (others := {path.name for path in folder.glob("*")} - old):
        if folder.exists():
            folder.rename(_scratch_beside(folder))
        scratch.rename(folder)
        return
    # The user's files never move, so that no interruption can mislay them.
    _check_not_in_the_way(folder, others & new)
    write_json(folder / WRITTEN, sorted(old - {WRITTEN} | new))
    _remove_files(folder, old, marker)
    for name in (*new - {marker}, marker, WRITTEN):
        (scratch / name).replace(folder / name)
