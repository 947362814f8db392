"""Crops that show what a concept is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.groups import Channels
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.batches import chunks
from ratherthan.errors import RatherthanError
from ratherthan.store.gallery import Store
from ratherthan.store.table import Table

Box = tuple[int, int, int, int]

_SHORTLIST = 32
_ROWS_AT_ONCE = 2048
# A crop's side, as a part of the image's shorter one.
_SMALLEST, _LARGEST = 0.4, 0.7
# Two pictures are one if no cell of their 16×16 versions differs by more than this, of 255.
_SAME_PICTURE = 8


@dataclass(frozen=True)
class Example:
    """`box` is (left, top, right, bottom) in the pixels that the model saw of the image `index`."""

    index: int
    box: Box


# A table is one committed version of a gallery, so what is remembered about it cannot go stale.
_shortlists: WeakKeyDictionary[Table, dict[tuple[Channels, int], Tensor]] = WeakKeyDictionary()
_examples: WeakKeyDictionary[OpenGallery, dict[tuple[Channels, int], list[Example]]] = WeakKeyDictionary()


def _most_relevant(table: Table, concepts: Sequence[Channels], depth: int) -> Tensor:
    """The indices `(concepts, depth)` of each concept's best images, in one pass and without exact copies."""
    members = torch.tensor([channel for channels in concepts for channel in channels])
    starts = torch.tensor([0, *map(len, concepts[:-1])]).cumsum(0)
    best, indices, seen = torch.empty(len(concepts), 0), torch.empty(len(concepts), 0, dtype=torch.long), set[str]()
    for batch in chunks(table.indices.tolist(), _ROWS_AT_ONCE):
        firsts = dict(zip(reversed(table.read("digest", batch)), reversed(batch), strict=True))
        if fresh := sorted(index for digest, index in firsts.items() if digest not in seen):
            seen.update(firsts)
            sums = functional.embedding_bag(members, table.relevance(fresh).T.contiguous(), starts, mode="sum")
            best = torch.cat([best, sums], 1)
            best, places = best.topk(min(depth, best.shape[1]))
            indices = torch.cat([indices, torch.tensor(fresh).expand(len(concepts), -1)], 1).gather(1, places)
    return indices


def _shortlist(store: OpenGallery, channels: Channels, depth: int) -> list[int]:
    table = store.table
    known = _shortlists.setdefault(table, {})
    if (channels, depth) not in known:
        # Reading the gallery is what takes time, so one pass serves every concept of this kind.
        concepts = [*{channels, *store.channels("channels" if len(channels) == 1 else "groups")}]
        known.update(zip(((c, depth) for c in concepts), _most_relevant(table, concepts, depth), strict=True))
    return known[channels, depth].tolist()


def presence_in(store: OpenGallery, activations: Tensor, concepts: Sequence[Channels]) -> Tensor:
    """How much of each concept each place of some images shows, `(images, concepts, rows, columns)`."""
    rows, columns = store.split.layer.grid(store.preprocessing.size)
    response = store.split.response(activations)[:, -rows * columns :]
    maps = torch.stack([store.groups.presence(response, channels) for channels in concepts], 1)
    return maps.reshape(len(maps), -1, rows, columns).cpu()


def presence_maps(store: OpenGallery, indices: Sequence[int], concepts: Sequence[Channels]) -> Tensor:
    """`presence_in` those images of the gallery."""
    return presence_in(store, store.table.activations(indices), concepts)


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


def _outline(store: Store, index: int) -> Tensor:
    picture = store.preprocessing.picture(store.table.pixels([index])[0])
    return torch.from_numpy(np.array(picture.resize((16, 16), Image.Resampling.BOX), np.int16))


def _find(store: OpenGallery, channels: Channels, count: int) -> list[Example]:
    examples, outlines = list[Example](), list[Tensor]()
    for batch in chunks(_shortlist(store, channels, max(_SHORTLIST, 2 * count)), min(2 * count, 32)):
        found = [region(one, store.preprocessing.size) for one in presence_maps(store, batch, [channels])[:, 0]]
        # In a signed layer, a concept's absence is relevant too, but there is nothing to show of it.
        faint = max(peak for _, peak in found) / 2
        for index, (box, _) in sorted(zip(batch, found, strict=True), key=lambda item: item[1][1] < faint):
            outline = _outline(store, index)
            if all((outline - other).abs().max() > _SAME_PICTURE for other in outlines):
                examples.append(Example(index, box))
                outlines.append(outline)
            if len(examples) == count:
                return examples
    return examples


def find_examples(store: OpenGallery, concepts: Sequence[Channels], count: int = 6) -> list[list[Example]]:
    """For each concept, up to `count` places where it matters most, each in another picture."""
    if count < 1:
        raise RatherthanError("Ask for 1 example or more.")
    known = _examples.setdefault(store, {})
    keys = [(tuple(channels), count) for channels in concepts]
    for key in keys:
        if key not in known:
            known[key] = _find(store, *key)
    return [list(known[key]) for key in keys]


def crop(store: Store, example: Example) -> Image.Image:
    return store.preprocessing.picture(store.table.pixels([example.index])[0]).crop(example.box)
