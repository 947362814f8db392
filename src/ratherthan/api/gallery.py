"""An indexed gallery, and the questions that it answers."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import torch
from cachetools import LRUCache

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
from ratherthan.data.labels import ClassIndex, absence_of
from ratherthan.data.preprocessing import ImageLike
from ratherthan.data.views import DEFAULT_VIEWS
from ratherthan.errors import RatherthanError, choices
from ratherthan.graph.devices import pick_device
from ratherthan.graph.one_label import THRESHOLD, OneLabel
from ratherthan.models.loading import ModelLike, load_as_indexed
from ratherthan.report.frames import frame, listing
from ratherthan.report.listed import gallery_images, small_photo
from ratherthan.report.text import count
from ratherthan.store.queries import NotFinite, Query, ReadImage, run_queries, stored_image, stored_queries
from ratherthan.terminal import note

if TYPE_CHECKING:
    from pandas import DataFrame

_QUERIES_AT_ONCE = 8
_LABELS_KEPT = 32


class ExplainOptions(TypedDict, total=False):
    """The keywords of `Gallery.explain`. docs/reference.md describes them."""

    rather_than: str | int | None
    method: Method
    range: str
    near_miss: ImageLike | int | None
    concepts: Kind | None
    views: int
    max_concepts: int | None
    label: str | int | None
    threshold: float | None


class Gallery:
    """Labelled images indexed with one model. Get one from `index` or `load`."""

    def __init__(self, store: OpenGallery) -> None:
        self.store = store
        self.concepts = Concepts(store)
        self.path: Path = store.folder
        self.classes: tuple[str, ...] = store.manifest.classes
        self.layer: str = store.manifest.layer
        self.is_multi_label: bool = store.manifest.multi_label
        self._labels = LRUCache[OneLabel, Gallery](_LABELS_KEPT)
        self.skipped: tuple[str, ...] = store.manifest.skipped

    def __len__(self) -> int:
        return len(self.store.table)

    def __repr__(self) -> str:
        return f"<Gallery: {len(self)} images, {self.store.manifest.model} at {self.layer}, in {self.path}>"

    @property
    def accuracy(self) -> float:
        """For a multi-label model, the mean over its labels."""
        if self.is_multi_label:
            return fmean(self.of_label(label).accuracy for label in range(len(self.classes)))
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

    def of_label(self, label: str | int | None = None, threshold: float | None = None) -> "Gallery":
        """A multi-label gallery as one of two classes, such as "no rust" and "rust". Any other stays as it is.

        The model says "rust" if that label's probability is above the `threshold`.
        """
        if not self.is_multi_label:
            if label is not None or threshold is not None:
                raise RatherthanError(
                    "--label and --threshold are for a multi-label gallery as a whole. Leave them out."
                )
            return self
        if label is None:
            raise RatherthanError(f"The gallery is multi-label. Choose one with --label: {choices('', self.classes)}.")
        one = OneLabel(self.class_number(label), THRESHOLD if threshold is None else threshold)
        if one not in self._labels:
            self._labels[one] = Gallery(self.store.of_label(one))
        return self._labels[one]

    def weakest_label(self) -> int:
        """That of a multi-label gallery with the most mistakes."""
        return min(range(len(self.classes)), key=lambda label: self.of_label(label).accuracy)

    def _label_for(self, image: ImageLike | int, options: ExplainOptions) -> int | str:
        """The one that the foil names, else the surest that the model gets wrong, else its strongest."""
        if isinstance(foil := options.get("rather_than"), str):
            return next((name for name in self.classes if foil == absence_of(name)), foil)
        (query,) = run_queries(self.store, [self._read(image)])
        threshold, outputs = options.get("threshold"), range(len(self.classes))
        leads = [
            float(OneLabel(one, THRESHOLD if threshold is None else threshold).logits(query.logits[0]).diff())
            for one in outputs
        ]
        wrong = [
            one
            for own in self.store.table.read("labels", query.copies[:1])
            for one in outputs
            if (one in own) != (leads[one] > 0)
        ]
        return max(wrong, key=lambda one: abs(leads[one])) if wrong else max(outputs, key=leads.__getitem__)

    def _explained_by_label(self, image: ImageLike | int, options: ExplainOptions) -> Explanation | RatherthanError:
        try:
            view = self.of_label(self._label_for(image, options), options.get("threshold"))
            return view.explain(image, **options | {"threshold": None})
        except RatherthanError as error:
            return error

    def matches(self, words: str | None = None, *, like: Iterable[ImageLike | int] = ()) -> list[int]:
        """The ids of the concepts that the words stand for, and of those that the images have in common."""
        if isinstance(like, str | bytes | os.PathLike):
            raise RatherthanError("Give like= a list of images.")
        examples = [self._read(image) for image in like]
        if words is None and not examples:
            raise RatherthanError('Give some words, such as "snow", or example images with --like.')
        ids = [] if words is None else match_words(self.store, words)
        if examples:
            queries = [run_queries(self.store, [image])[0] for image in examples]
            ids += match_examples(self.store, queries)
        return sorted({*ids})

    def ask(
        self,
        words: str | None = None,
        *,
        like: Iterable[ImageLike | int] = (),
        label: str | int | None = None,
        threshold: float | None = None,
        sample: int = 24,
        seed: int = 0,
    ) -> Answer:
        """Whether the model relies on what the words or the example images stand for, by erasing it."""
        self.store.check_current()
        view = self.of_label(label, threshold)
        ids = view.matches(words, like=like)
        return answer(view.store, "the examples" if words is None else f'"{words}"', ids, sample, seed)

    def to_frame(self) -> "DataFrame":
        """A row for each image, and in a multi-label gallery for each of its labels."""
        views = map(self.of_label, self.classes) if self.is_multi_label else [self]
        rows = (row for view in views for row in view._rows())
        return frame(rows, ("index", "path", "subset", "label", "prediction", "correct", "margin", "id"))

    def _rows(self) -> Iterator[dict[str, Any]]:
        table = self.store.table
        listed = zip(
            gallery_images(table, table.indices.tolist()), table.margins.tolist(), table.ids(table.indices), strict=True
        )
        return (
            vars(one) | {"correct": one.label == one.prediction, "margin": margin, "id": id}
            for one, margin, id in listed
        )

    def _repr_html_(self) -> str:
        if self.is_multi_label:
            return self.of_label(self.weakest_label())._repr_html_()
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
        label, threshold = options.get("label"), options.get("threshold")
        if self.is_multi_label and label is None:
            yield from (self._explained_by_label(image, options) for image in images)
            return
        if (view := self.of_label(label, threshold)) is not self:
            yield from view.explain_each(images, **options | {"label": None, "threshold": None})
            return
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

    def _queries(self, images: Sequence[ReadImage], views: int) -> Sequence[Query | RatherthanError]:
        try:
            return run_queries(self.store, images, views) if images else []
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

    def _read_or_error(self, image: ImageLike | int) -> ReadImage | RatherthanError:
        try:
            return self._read(image)
        except RatherthanError as error:
            return error

    def _read(self, image: ImageLike | int) -> ReadImage:
        if (index := _as_index(image)) is not None:
            return stored_image(self.store, index)
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        pixels, original = self.store.preprocessing.read(image)  # type: ignore[arg-type]
        return ReadImage(pixels, name, original)

    def _donor(self, image: ImageLike | int) -> Query:
        if (index := _as_index(image)) is not None:
            return stored_queries(self.store, [index])[0]
        return run_queries(self.store, [self._read(image)])[0]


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
