"""Finding labelled images in a folder: one subfolder a class, perhaps under train, val and test."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ratherthan.errors import RatherthanError
from ratherthan.images.decode import IMAGE_SUFFIXES
from ratherthan.terminal import note

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

# Besides these, every name that starts with a dot. Thumbs.db and its kind have no image suffix.
_JUNK = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"})
# Pictures that a user would miss if they were left out without a word.
_OTHER_PICTURES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
    | {".dcm", ".eps", ".exr", ".jp2", ".jxl", ".pgm", ".ppm", ".psd", ".svg", ".tga"}
)

_Parts = tuple[str, ...]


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
    has_splits = _has_splits(images)
    found, loose = [], []
    for parts in images:
        split = SPLIT_NAMES.get(parts[0].casefold()) if has_splits else None
        below = parts[1:] if split else parts
        if len(below) < 2 or (has_splits and not split):
            loose.append(parts)
        else:
            found.append(LabelledFile("/".join(parts), _nfc(below[0]), split))
    if not found:
        raise RatherthanError(
            f"{root} has images but no class subfolders. Move each image into a folder named for its "
            "class, or give a table of paths and labels."
        )
    where = "outside the class folders of the splits" if has_splits else "outside the class folders"
    _note_left_out(loose, where, "Move into a class folder")
    return found


def _has_splits(images: Sequence[_Parts]) -> bool:
    """A lone "train" among other folders is the vehicle."""
    tops = {parts[0].casefold() for parts in images if len(parts) > 1}
    splits = {SPLIT_NAMES[top] for top in tops if top in SPLIT_NAMES}
    return bool(splits) and (len(splits) > 1 or tops <= SPLIT_NAMES.keys())


def _walk(folder: Path, parts: _Parts, above: frozenset[Path]) -> Iterator[_Parts]:
    """Follows links, except to a folder that the walk is already inside."""
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [e for e in listing if not e.name.startswith(".") and e.name.casefold() not in _JUNK]
    except OSError as error:
        note(f"Left out {folder}, which cannot be read ({error.strerror}).")
        return
    for entry in entries:
        here = (*parts, entry.name)
        if entry.is_symlink() and not os.access(entry, os.F_OK):
            if _suffix(here) in IMAGE_SUFFIXES:
                yield here  # It will be listed among the unreadable images.
            else:
                note(f"Left out {entry.path}, a link that leads nowhere.")
        elif entry.is_dir():
            yield from _walk(folder / entry.name, here, above | {real})
        else:
            yield here


def _suffix(parts: _Parts) -> str:
    _, dot, suffix = parts[-1].rpartition(".")
    return dot + suffix.lower()


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _note_left_out(files: Sequence[_Parts], why: str, remedy: str) -> None:
    if files:
        count = "1 image" if len(files) == 1 else f"{len(files):,} images"
        shown = ", ".join("/".join(parts) for parts in files[:3]) + (", ..." if len(files) > 3 else "")
        note(f"Left out {count} {why} ({shown}). {remedy} to include.")
