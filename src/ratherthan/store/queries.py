"""Images that have been through a gallery's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ratherthan.data.preprocessing import Original
from ratherthan.data.views import with_views
from ratherthan.errors import RatherthanError
from ratherthan.graph.split import State
from ratherthan.models.decision import predictions
from ratherthan.store.gallery import Store
from ratherthan.store.passes import pixel_digest


class NotFinite(RatherthanError):
    """The model's output is NaN or infinite for an image of a batch."""


@dataclass(frozen=True, eq=False)
class Query:
    """An image that has been through the model. `state` and `logits` hold the image, then its views.

    `copies` are the gallery's images with the same pixels. `relevance` is `(channels,)`, for the predicted
    class, where the gallery has it already. `features` is the part layer, `(1, positions, channels)`, after a pass.
    """

    name: str | None
    pixels: Tensor
    state: State
    logits: Tensor
    embedding: Tensor
    copies: tuple[int, ...] = ()
    relevance: Tensor | None = None
    features: Tensor | None = None
    original: Original | None = None

    @property
    def prediction(self) -> int:
        return int(predictions(self.logits[0]))


class ReadImage(NamedTuple):
    pixels: Tensor
    name: str | None = None
    original: Original | None = None


def stored_image(store: Store, index: int) -> ReadImage:
    table = store.table
    return ReadImage(table.pixels([index])[0], table.paths([index])[0], table.originals([index])[0])


def run_queries(store: Store, images: Sequence[ReadImage], views: int = 0) -> list[Query]:
    """One forward pass for each image and view."""
    pixels = [image.pixels for image in images]
    state = store.split.trunk(with_views(store.preprocessing.inputs(pixels, store.device), views))
    logits, embeddings = (value.cpu() for value in store.split.finish(state))
    if not logits.isfinite().all():
        raise NotFinite("The model gives NaN or infinity on this image. Check its preprocessing.")
    queries = []
    for place, (image, name, original) in enumerate(images):
        rows = list(range(place * (1 + views), (place + 1) * (1 + views)))
        copies = tuple(store.table.copies_of(pixel_digest(image)))
        embedding, features = embeddings[rows[0]].clone(), None if state.features is None else state.features[rows[:1]]
        queries.append(Query(name, image, state.take(rows), logits[rows], embedding, copies, None, features, original))
    return queries


def stored_queries(store: Store, indices: Sequence[int]) -> list[Query]:
    """Gallery images from what is stored, without a forward pass and so without views."""
    table, state = store.table, store.state(indices)
    stored = zip(
        table.paths(indices),
        table.pixels(indices),
        table.logits(indices),
        table.embeddings(indices),
        # What is stored is for the label with the highest logit.
        [None] * len(indices) if table.label else [*table.relevance(indices)],
        table.originals(indices),
        strict=True,
    )
    return [
        Query(
            path,
            pixels,
            state.take([place]),
            logits[None],
            embedding,
            (int(indices[place]),),
            relevance,
            None,
            original,
        )
        for place, (path, pixels, logits, embedding, relevance, original) in enumerate(stored)
    ]
