"""Finding labelled images in a folder: one subfolder a class, perhaps under train, val and test."""

import errno
import mimetypes
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ratherthan.data.decode import IMAGE_SUFFIXES
from ratherthan.data.splits import Parts, place
from ratherthan.errors import RatherthanError
from ratherthan.terminal import note

# Besides these, every name that starts with a dot. Thumbs.db and its kind have no image suffix.
_JUNK = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "#recycle", "lost+found", "system volume information"}
)
# Pictures that a user would miss if they were left out without a word.
_OTHER_PICTURES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
    | {".dcm", ".eps", ".exr", ".jp2", ".jxl", ".pgm", ".ppm", ".psd", ".svg", ".tga"}
)


@dataclass(frozen=True, slots=True)
class LabelledFile:
    """`path` is POSIX and relative to the root. `split` is train, val, test or None."""

    path: str
    label: str
    split: str | None


def find_images(root: Path) -> list[LabelledFile]:
    """Every image in a class folder, in an order that is the same on every file system."""
    above = frozenset(root.resolve().parents)
    files = sorted(_walk(root, (), above), key=lambda parts: ([_nfc(part) for part in parts], parts))
    images = [parts for parts in files if _suffix(parts) in IMAGE_SUFFIXES]
    _note_left_out(
        [parts for parts in files if _suffix(parts) in _OTHER_PICTURES],
        "in an unsupported format",
        "Export as JPEG or PNG",
    )
    if not images:
        raise RatherthanError(f"{root} holds no images. Give a folder with one subfolder of images for each class.")
    placed = {one.parts: one for one in place(images)}
    found = [LabelledFile("/".join(p), _nfc(placed[p].label), placed[p].split) for p in images if p in placed]
    if not found:
        raise RatherthanError(
            f"{root} has images but no class subfolders. Move each image into a folder named for its "
            "class, or give a table of paths and labels."
        )
    has_splits = any(file.split for file in found)
    where = "outside the class folders of the splits" if has_splits else "outside the class folders"
    _note_left_out([parts for parts in images if parts not in placed], where, "Move into a class folder")
    return found


def _walk(folder: Path, parts: Parts, above: frozenset[Path]) -> Iterator[Parts]:
    """Follows links, except to a folder that the walk is already inside.

    A folder that cannot be read is refused: leaving it out would pass its images off as removed.
    """
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [e for e in listing if not e.name.startswith(".") and e.name.casefold() not in _JUNK]
    except OSError as error:
        raise RatherthanError(
            f"{folder} cannot be read ({error.strerror}). Check its permissions, or move it out of the images."
        ) from error
    for entry in entries:
        here = (*parts, entry.name)
        if _suffix(here) in IMAGE_SUFFIXES and entry.is_symlink() and not os.access(entry, os.F_OK):
            yield here  # It will be listed among the unreadable images.
        elif _is_folder(entry):
            yield from _walk(folder / entry.name, here, above | {real})
        else:
            yield here


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.is_symlink():
            entry.stat()
        return entry.is_dir()
    except OSError as error:
        # Neither a link to itself nor one that is named like a file can have held images.
        if error.errno == errno.ELOOP or mimetypes.guess_type(entry.name)[0]:
            return False
        raise RatherthanError(
            f"{entry.path} is a link that cannot be followed ({error.strerror}). Connect its disk, or remove the link."
        ) from error


def _suffix(parts: Parts) -> str:
    _, dot, suffix = parts[-1].rpartition(".")
    return dot + suffix.lower()


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _note_left_out(files: Sequence[Parts], why: str, remedy: str) -> None:
    if files:
        count = "1 image" if len(files) == 1 else f"{len(files):,} images"
        shown = ", ".join("/".join(parts) for parts in files[:3]) + (", ..." if len(files) > 3 else "")
        note(f"Left out {count} {why} ({shown}). {remedy} to include.")
