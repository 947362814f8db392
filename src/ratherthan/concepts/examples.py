"""Crops that show what a concept is."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ratherthan.concepts.basis import Basis
from ratherthan.data.batches import chunks
from ratherthan.data.outlines import Box, close_up, square_round
from ratherthan.errors import RatherthanError
from ratherthan.store.gallery import Store

# The classes to take examples from, or none for all.
Among = frozenset[int]

_SHORTLIST = 32
_ROWS_AT_ONCE = 512
# A crop's side, as a part of the image's shorter one.
_SMALLEST, _LARGEST = 0.4, 0.7
# Two pictures are one if no cell of their 16×16 versions differs by more than this, of 255.
_SAME_PICTURE = 8


@dataclass(frozen=True)
class Example:
    """`box` is (left, top, right, bottom) in the pixels that the model saw of the image `index`.

    `mask` holds the concept's own pixels in that image, if its kind has them.
    """

    index: int
    box: Box
    mask: NDArray[np.bool_] | None = field(default=None, compare=False, repr=False)


# A basis belongs to one committed version of a gallery, so what is remembered about it cannot go stale.
_shortlists: WeakKeyDictionary[Basis, LRUCache[tuple[int, Among], Tensor]] = WeakKeyDictionary()
_examples: WeakKeyDictionary[Basis, LRUCache[tuple[int, int, Among], list[Example]]] = WeakKeyDictionary()


def _most_relevant(basis: Basis, depth: int, among: Among = frozenset()) -> Tensor:
    """The indices `(concepts, depth)` of each concept's best images, in one pass and without exact copies."""
    table = basis.store.table
    best, indices, seen = torch.empty(len(basis), 0), torch.empty(len(basis), 0, dtype=torch.long), set[str]()
    held = table.indices[np.isin(table.labels, [*among])] if among else table.indices
    for batch in chunks(held.tolist(), _ROWS_AT_ONCE):
        firsts = dict(zip(reversed(table.read("digest", batch)), reversed(batch), strict=True))
        if fresh := sorted(index for digest, index in firsts.items() if digest not in seen):
            seen.update(firsts)
            best = torch.cat([best, basis.prominence(fresh).T], 1)
            best, places = best.topk(min(depth, best.shape[1]))
            indices = torch.cat([indices, torch.tensor(fresh).expand(len(basis), -1)], 1).gather(1, places)
    return indices


def _shortlist(basis: Basis, id: int, depth: int, among: Among) -> list[int]:
    # Reading the gallery is what takes time, so one pass serves every concept.
    known = _shortlists.setdefault(basis, LRUCache(16))
    if (depth, among) not in known:
        known[depth, among] = _most_relevant(basis, depth, among)
    return known[depth, among][id - basis.first].tolist()


@lru_cache(maxsize=8)
def _spread(cells: int, pixels: int, sigma: float) -> Tensor:
    """Gaussian weights `(pixels, cells)` that take a map's cells to the pixels."""
    distance = (torch.arange(pixels)[:, None] + 0.5) - (torch.arange(cells) + 0.5) * pixels / cells
    return (-0.5 * (distance / max(sigma, 0.6 * pixels / cells)) ** 2).softmax(1)


def region(presence: Tensor, size: tuple[int, int]) -> tuple[Box, float]:
    """The square round the strongest part of a map `(rows, columns)`, and how strong that part is."""
    (height, width), shorter = size, min(size)
    smooth = _spread(len(presence), height, shorter / 16) @ presence @ _spread(presence.shape[1], width, shorter / 16).T
    row, column = divmod(int(smooth.argmax()), width)
    peak = float(smooth[row, column])
    # The runs through the peak that stay above half of it: a second blob elsewhere does not widen the crop.
    runs = []
    for line, place in ((smooth[:, column], row), (smooth[row], column)):
        low = np.flatnonzero(line.numpy() < min(peak, peak / 2))
        runs.append((int(max(low[low < place], default=-1)) + 1, int(min(low[low > place], default=len(line)))))
    side = max(1, round(min(max(_SMALLEST * shorter, *(end - start for start, end in runs)), _LARGEST * shorter)))
    top, left = (
        # The run's middle, as far as the peak stays well inside the crop and the crop inside the image.
        int(np.clip(np.clip((start + end) // 2, place - side // 4, place + side // 4) - side // 2, 0, limit - side))
        for (start, end), place, limit in zip(runs, (row, column), size, strict=True)
    )
    return (left, top, left + side, top + side), peak


def _miniature(store: Store, index: int) -> Tensor:
    picture = store.preprocessing.picture(store.table.pixels([index])[0])
    return torch.from_numpy(np.array(picture.resize((16, 16), Image.Resampling.BOX), np.int16))


def _example(basis: Basis, index: int, id: int, box: Box) -> Example | None:
    if basis.kind != "parts":
        return Example(index, box)
    mask = basis.mask(index, id)
    return None if mask is None else Example(index, square_round(mask), mask)


def _find(basis: Basis, id: int, count: int, among: Among) -> list[Example]:
    store, examples, miniatures = basis.store, list[Example](), list[Tensor]()
    for batch in chunks(_shortlist(basis, id, max(_SHORTLIST, 2 * count), among), min(2 * count, 32)):
        found = [region(one, store.preprocessing.size) for one in basis.presence(batch, [id])[:, 0]]
        # In a signed layer, a concept's absence is relevant too, but there is nothing to show of it.
        faint = max(peak for _, peak in found) / 2
        for index, (box, _) in sorted(zip(batch, found, strict=True), key=lambda item: item[1][1] < faint):
            miniature = _miniature(store, index)
            is_new = all((miniature - other).abs().max() > _SAME_PICTURE for other in miniatures)
            if is_new and (example := _example(basis, index, id, box)):
                examples.append(example)
                miniatures.append(miniature)
            if len(examples) == count:
                return examples
    return examples


def find_examples(basis: Basis, ids: Iterable[int], count: int = 6, among: Iterable[int] = ()) -> list[list[Example]]:
    """For each concept, up to `count` places where it matters most, each in another picture."""
    if count < 1:
        raise RatherthanError("Ask for 1 example or more.")
    known, classes = _examples.setdefault(basis, LRUCache(256)), frozenset(among)
    keys = [(id, count, classes) for id in basis.ids(ids)]
    found = {key: known[key] if key in known else _find(basis, *key) for key in keys}
    known.update(found)
    return [list(found[key]) for key in keys]


def crop(store: Store, example: Example) -> Image.Image:
    picture = store.preprocessing.picture(store.table.pixels([example.index])[0])
    return picture.crop(example.box) if example.mask is None else close_up(picture, example.mask, example.box)
