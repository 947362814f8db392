"""Images that have been through a gallery's model."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ratherthan.data.views import with_views
from ratherthan.errors import RatherthanError
from ratherthan.graph.split import State
from ratherthan.models.decision import predictions
from ratherthan.store.gallery import Store
from ratherthan.store.records import pixel_digest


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

    @property
    def prediction(self) -> int:
        return int(predictions(self.logits[0]))


def run_queries(store: Store, pixels: Sequence[Tensor], names: Sequence[str | None], views: int = 0) -> list[Query]:
    """One forward pass for each image and view."""
    state = store.split.trunk(with_views(store.preprocessing.inputs(pixels, store.device), views))
    logits, embeddings = (value.cpu() for value in store.split.finish(state))
    if not logits.isfinite().all():
        raise NotFinite("The model gives NaN or infinity on this image. Check its preprocessing.")
    queries = []
    for place, (image, name) in enumerate(zip(pixels, names, strict=True)):
        rows = list(range(place * (1 + views), (place + 1) * (1 + views)))
        copies = tuple(store.table.copies_of(pixel_digest(image)))
        embedding, features = embeddings[rows[0]].clone(), None if state.features is None else state.features[rows[:1]]
        queries.append(Query(name, image, state.take(rows), logits[rows], embedding, copies, features=features))
    return queries


def stored_queries(store: Store, indices: Sequence[int]) -> list[Query]:
    """Gallery images from what is stored, without a forward pass and so without views."""
    table, state = store.table, store.state(indices)
    stored = zip(
        table.paths(indices),
        table.pixels(indices),
        table.logits(indices),
        table.embeddings(indices),
        table.relevance(indices),
        strict=True,
    )
    return [
        Query(path, pixels, state.take([place]), logits[None], embedding, (int(indices[place]),), relevance)
        for place, (path, pixels, logits, embedding, relevance) in enumerate(stored)
    ]
