"""An indexed gallery, and the questions that it answers."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import torch
from torch import Tensor

from ratherthan.api.concepts import Concepts
from ratherthan.api.explanation import Explanation, Explanations
from ratherthan.asking.answer import Answer
from ratherthan.asking.asking import answer
from ratherthan.asking.matching import match_examples, match_words
from ratherthan.concepts.basis import Kind
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.contrast.explaining import Settings, explain_query
from ratherthan.contrast.result import Method
from ratherthan.data.batches import balanced_sample, decoded
from ratherthan.data.labels import ClassIndex
from ratherthan.data.preprocessing import ImageLike
from ratherthan.data.views import DEFAULT_VIEWS
from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import pick_device
from ratherthan.models.loading import ModelLike, load_as_indexed
from ratherthan.report.frames import frame, listing
from ratherthan.report.listed import gallery_images, small_photo
from ratherthan.report.text import count
from ratherthan.store.queries import NotFinite, Query, run_queries, stored_queries
from ratherthan.terminal import note

if TYPE_CHECKING:
    from pandas import DataFrame

_QUERIES_AT_ONCE = 8


class ExplainOptions(TypedDict, total=False):
    """The keywords of `Gallery.explain`. docs/reference.md describes them."""

    rather_than: str | int | None
    method: Method
    range: str
    near_miss: ImageLike | int | None
    concepts: Kind | None
    views: int
    max_concepts: int | None


class Gallery:
    """Labelled images indexed with one model. Get one from `index` or `load`."""

    def __init__(self, store: OpenGallery) -> None:
        self.store = store
        self.concepts = Concepts(store)
        self.path: Path = store.folder
        self.classes: tuple[str, ...] = store.manifest.classes
        self.layer: str = store.manifest.layer
        self.skipped: tuple[str, ...] = store.manifest.skipped

    def __len__(self) -> int:
        return len(self.store.table)

    def __repr__(self) -> str:
        return f"<Gallery: {len(self)} images, {self.store.manifest.model} at {self.layer}, in {self.path}>"

    @property
    def accuracy(self) -> float:
        return float((self.store.table.labels == self.store.table.predictions).mean())

    @cached_property
    def _class_index(self) -> ClassIndex:
        return ClassIndex(self.classes, self.store.classifier.aliases, hint="Name one of the model's classes.")

    def class_number(self, name: str | int) -> int:
        """The model's output for a class name, one of its synonyms, or a number."""
        return self._class_index.find(name if isinstance(name, str) else operator.index(name))

    def only(self, *subsets: str) -> "Gallery":
        """The images of those folders or splits, with the same model and concepts."""
        return Gallery(self.store.only(subsets)) if subsets else self

    def matches(self, words: str | None = None, *, like: Iterable[ImageLike | int] = ()) -> list[int]:
        """The ids of the concepts that the words stand for, and of those that the images have in common."""
        if isinstance(like, str | bytes | os.PathLike):
            raise RatherthanError("Give like= a list of images.")
        examples = [self._read(image) for image in like]
        if words is None and not examples:
            raise RatherthanError('Give some words, such as "snow", or example images with --like.')
        ids = [] if words is None else match_words(self.store, words)
        if examples:
            queries = [run_queries(self.store, [pixels], [name])[0] for pixels, name in examples]
            ids += match_examples(self.store, queries)
        return sorted({*ids})

    def ask(
        self, words: str | None = None, *, like: Iterable[ImageLike | int] = (), sample: int = 24, seed: int = 0
    ) -> Answer:
        """Whether the model relies on what the words or the example images stand for, by erasing it."""
        self.store.check_current()
        ids = self.matches(words, like=like)
        return answer(self.store, "the examples" if words is None else f'"{words}"', ids, sample, seed)

    def to_frame(self) -> "DataFrame":
        """A row for each image."""
        table = self.store.table
        listed = zip(
            gallery_images(table, table.indices.tolist()), table.margins.tolist(), table.ids(table.indices), strict=True
        )
        rows = (
            vars(one) | {"correct": one.label == one.prediction, "margin": margin, "id": id}
            for one, margin, id in listed
        )
        return frame(rows, ("index", "path", "subset", "label", "prediction", "correct", "margin", "id"))

    def _repr_html_(self) -> str:
        table = self.store.table
        shown = gallery_images(table, table.indices[balanced_sample(table.labels, 16, 0)].tolist())
        title = f"{count(len(self), 'image')}, {self.accuracy:.1%} classified correctly. {self.concepts}."
        return listing(
            title, ((small_photo(self.store, one.index), one.label, f"called {one.prediction}") for one in shown)
        )

    def explain(self, image: ImageLike | int, **options: Unpack[ExplainOptions]) -> Explanation:
        """Why the model chose its class for this image (or for the gallery's image with this index)."""
        return self.explain_many([image], **options)[0]

    def explain_many(self, images: Iterable[ImageLike | int], **options: Unpack[ExplainOptions]) -> Explanations:
        """As `explain`, with the images going through the model in batches."""
        explanations = Explanations()
        for outcome in self.explain_each(images, **options):
            if isinstance(outcome, RatherthanError):
                raise outcome
            explanations.append(outcome)
        return explanations

    def explain_each(
        self, images: Iterable[ImageLike | int], **options: Unpack[ExplainOptions]
    ) -> Iterator[Explanation | RatherthanError]:
        """As `explain_many`, in flat memory, and with the error in the place of an image that cannot be explained."""
        if unknown := set(options) - ExplainOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if isinstance(images, str | bytes | os.PathLike):
            raise RatherthanError("This takes a list of images. Use explain() for one.")
        settings = Settings(
            options.get("method", "verified"),
            options.get("range", "very_strong").replace("-", "_").replace(" ", "_"),
            options.get("concepts"),
            options.get("max_concepts"),
            options.get("views", DEFAULT_VIEWS),
        )
        foil, chosen = options.get("rather_than"), options.get("near_miss")
        foil = None if foil is None else self.class_number(foil)
        donor = None if chosen is None else self._donor(chosen)
        remaining, views = iter(images), settings.query_views(self.store)
        for batch in decoded(self._read_or_error, iter(lambda: list(islice(remaining, _QUERIES_AT_ONCE)), [])):
            queries = iter(self._queries([item for item in batch if not isinstance(item, Exception)], views))
            for item in batch:
                query = item if isinstance(item, Exception) else next(queries)
                yield query if isinstance(query, Exception) else self._outcome(query, foil, donor, settings)

    def _queries(self, images: Sequence[tuple[Tensor, str | None]], views: int) -> Sequence[Query | RatherthanError]:
        try:
            return run_queries(self.store, [p for p, _ in images], [n for _, n in images], views) if images else []
        except NotFinite as error:
            # One at a time, to find whose fault it is.
            return [error] if len(images) == 1 else [self._queries([image], views)[0] for image in images]

    def _outcome(
        self, query: Query, foil: int | None, donor: Query | None, settings: Settings
    ) -> Explanation | RatherthanError:
        try:
            return Explanation(self.store, explain_query(self.store, query, settings, foil, donor))
        except RatherthanError as error:
            return error

    def _read_or_error(self, image: ImageLike | int) -> tuple[Tensor, str | None] | RatherthanError:
        try:
            return self._read(image)
        except RatherthanError as error:
            return error

    def _read(self, image: ImageLike | int) -> tuple[Tensor, str | None]:
        if (index := _as_index(image)) is not None:
            return self.store.table.pixels([index])[0], self.store.table.paths([index])[0]
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        return self.store.preprocessing.pixels(image), name  # type: ignore[arg-type]

    def _donor(self, image: ImageLike | int) -> Query:
        if (index := _as_index(image)) is not None:
            return stored_queries(self.store, [index])[0]
        pixels, name = self._read(image)
        return run_queries(self.store, [pixels], [name])[0]


def _as_index(image: Any) -> int | None:
    """Any sort of whole number, but not a truth value, nor an array that holds one number."""
    if isinstance(image, bool) or getattr(image, "ndim", 0) > 0:
        return None
    try:
        return operator.index(image)
    except TypeError:
        return None


def load(
    gallery: str | os.PathLike[str],
    *,
    model: ModelLike | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str | torch.device = "auto",
) -> Gallery:
    """Open a gallery. It holds its model; one that is given all the same must be that model, by content."""
    store = OpenGallery(Path(gallery).expanduser(), pick_device(device))
    manifest = store.manifest
    if model is not None:
        hook_at = manifest.relevance == "gradient" and manifest.layer
        store.use_model(load_as_indexed(model, weights, manifest.preprocessing, hook_at))
    if not manifest.complete:
        note(
            f"Indexing of {gallery} has not finished: it has {len(store.table)} images. `ratherthan index` resumes it."
        )
    return Gallery(store)


GalleryLike = Gallery | str | os.PathLike[str]


def open_current(gallery: GalleryLike) -> Gallery:
    """The gallery or its folder's, unless its concepts have been replaced since it was opened."""
    opened = gallery if isinstance(gallery, Gallery) else load(gallery)
    opened.store.check_current()
    return opened
