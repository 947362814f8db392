"""Crops that show what a concept is."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image

from ratherthan.concepts.catalogue import Catalogue
from ratherthan.concepts.groups import Channels
from ratherthan.images.batches import chunks
from ratherthan.store.gallery import Store


@dataclass(frozen=True)
class Example:
    """`box` is (left, top, right, bottom) in the pixels that the model saw of the image `index`."""

    index: int
    box: tuple[int, int, int, int]


def find_examples(catalogue: Catalogue, concepts: Sequence[Channels], count: int = 6) -> list[list[Example]]:
    """For each concept, the places where it matters most, each in another image."""
    store = catalogue.store
    indices = store.table.indices.tolist()
    relevance = torch.cat([store.table.relevance(batch) for batch in chunks(indices, 1024)])
    (height, width), found = store.preprocessing.size, []
    rows, columns = store.split.layer.grid((height, width))
    side = min(height, width) * 3 // 7
    for channels in concepts:
        best = [indices[i] for i in relevance[:, list(channels)].sum(1).argsort(descending=True)[:count]]
        maps = catalogue.groups.presence(store.split.response(store.table.activations(best)), channels)
        examples = []
        for index, peak in zip(best, maps[:, -rows * columns :].argmax(1).tolist(), strict=True):
            left = min(max(0, int((peak % columns + 0.5) * width / columns) - side // 2), width - side)
            top = min(max(0, int((peak // columns + 0.5) * height / rows) - side // 2), height - side)
            examples.append(Example(index, (left, top, left + side, top + side)))
        found.append(examples)
    return found


def crop(store: Store, example: Example) -> Image.Image:
    return store.preprocessing.picture(store.table.pixels([example.index])[0]).crop(example.box)
