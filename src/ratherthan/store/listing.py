"""The images as they are now, beside the rows of a gallery: which are the same, and which only out of reach."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from torch import Tensor

from ratherthan.data.batches import chunks, decoded
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.data.sources import ImageSet, Sample
from ratherthan.errors import RatherthanError
from ratherthan.store.passes import pixel_digest
from ratherthan.store.records import Entry, content_hash, stored_path
from ratherthan.store.writing import StoredRow
from ratherthan.terminal import note, progress

_COMPARED = 64


@dataclass(frozen=True)
class Listing:
    """`unread` holds the images that cannot be read now, by index, with None where even fetching one fails.

    `root` is the folder in which they were found, if no table or list names them.
    """

    images: ImageSet
    root: Path | None
    entries: list[Entry]
    unread: dict[int, Sample | None]


def list_images(images: ImageSet, root: Path | None, targets: Tensor) -> Listing:
    """`targets` are those of `Classifier.targets`."""

    def identify(index: int) -> tuple[Any, str, str | None, Sample | None]:
        sample = images[index]
        label, content = targets[index].tolist(), content_hash(sample.image)
        key = hashlib.sha256(ascii((sample.path, label, content)).encode()).hexdigest()[:32]
        return label, key, content, None if content else sample

    listing, seen, indices = Listing(images, root, [], {}), Counter[str](), count()
    subsets = images.subsets()
    with progress("Reading images", len(images)) as advance:
        for batch in decoded(identify, chunks(range(len(images)), 64)):
            for item, index in zip(batch, indices, strict=False):
                if isinstance(item, Exception):
                    note(f"Skipped: {item}")
                    listing.unread[index] = None
                    continue
                label, key, content, unread = item
                seen[key] += 1
                own = tuple(output for output, has in enumerate(label) if has) if targets.ndim > 1 else None
                listing.entries.append(
                    Entry(
                        index,
                        [*own, len(label)][0] if own is not None else label,
                        f"{key}-{seen[key]}",
                        content,
                        stored_path(subsets[index]),
                        own,
                    )
                )
                if unread:
                    listing.unread[index] = unread
            advance(len(batch))
    return listing


def out_of_reach(listing: Listing, rows: Sequence[StoredRow]) -> dict[StoredRow, int]:
    """The rows whose images cannot be read now, as opposed to changed or removed, and a free index for each."""
    state, wanted = cache(_state), {entry.key for entry in listing.entries}
    places: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, sample in listing.unread.items():
        file = sample and sample.image
        if not (isinstance(file, Path) and state(file.parent) == "filled" and not _is_there(file)):
            places[stored_path(sample.path) if sample else None].append(index)
    nameless, beyond, found = set(places.pop(None, ())), count(len(listing.images)), {}

    def is_hidden(root: Path, path: str) -> bool:
        for folder in (root / parent for parent in reversed(Path(path).parents)):
            if state(folder) == "empty":
                raise RatherthanError(
                    f"{folder} is empty, as the place of an unplugged disk is, and the gallery holds images from it. "
                    "Plug the disk in, or delete the empty folder to drop them."
                )
            if state(folder) != "filled":
                return state(folder) == "closed"
        # A dataset that fails to fetch an image does not say which file it tried.
        return bool(nameless) and not os.access(root / path, os.R_OK) and _is_there(root / path)

    for row in (row for row in rows if row.key not in wanted):
        if places.get(row.path):
            found[row] = places[row.path].pop(0)
        elif row.index in nameless:
            found[row] = row.index
        elif listing.root and row.path and is_hidden(listing.root, row.path):
            found[row] = next(beyond)
    return found


def _is_there(path: Path) -> bool:
    """Whether its folder may hold that name, be it as a link that leads nowhere."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _state(folder: Path) -> str:
    """One of "filled", "empty", "closed" and "gone"."""
    try:
        with os.scandir(folder) as listing:
            return "filled" if any(listing) else "empty"
    except NotADirectoryError:
        return "gone"
    except OSError:
        return "closed" if _is_there(folder) else "gone"


def readable_pixels(listing: Listing, entries: Sequence[Entry], preprocessing: Preprocessing) -> Iterator[Tensor]:
    for batch in decoded(lambda entry: preprocessing.pixels(listing.images[entry.index].image), chunks(entries, 8)):
        yield from (pixels for pixels in batch if isinstance(pixels, Tensor))


def are_other_images(listing: Listing, rows: Sequence[StoredRow], preprocessing: Preprocessing) -> bool:
    """Whether the two sets share less than half of the smaller. Renamed images are known by a sample's pixels."""
    entries, keys, digests = listing.entries, {row.key for row in rows}, {row.digest for row in rows}
    half = min(len(entries), len(rows)) / 2
    if sum(entry.key in keys for entry in entries) >= half:
        return False
    sample = entries[:: max(1, len(entries) // _COMPARED)]
    known = sum(pixel_digest(pixels) in digests for pixels in readable_pixels(listing, sample, preprocessing))
    return known / len(sample) * len(entries) < half
