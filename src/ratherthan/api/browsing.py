"""A gallery for many callers at once: pages of its images, and explanations that are remembered for a while."""

import io
import math
import secrets
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from ratherthan.api.explanation import Explanation, Which
from ratherthan.api.gallery import Gallery
from ratherthan.concepts.basis import Basis, Kind
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.names import Concept
from ratherthan.contrast.explaining import Settings, explain_query
from ratherthan.contrast.result import Side
from ratherthan.errors import RatherthanError
from ratherthan.models.scores import Scores
from ratherthan.reliance.census import census_of
from ratherthan.report.listed import whole_photo
from ratherthan.report.overlays import smoothed, spotlight
from ratherthan.report.surround import Surround, surrounded
from ratherthan.store.pairs import NearMiss
from ratherthan.store.queries import Query, ReadImage, run_queries, stored_image, stored_queries

Order = Literal["mistakes", "closest", "surest"]

KEPT_UPLOADS = 64
# An explanation by parts holds the pixels of its edits and their sources, so it counts as several.
_KEPT_ANSWERS, _WEIGHT_OF_PARTS = 32, 4
_MOST_FOILS = 50
_MOST_USES = 10
_USAGE_SAMPLE = 128


class NotFound(RatherthanError):
    """An image or a concept that is not there."""


@dataclass(frozen=True)
class ListedImage:
    """One image of the gallery. `margin` is its best logit less its second."""

    index: int
    path: str | None
    label: str
    prediction: str
    margin: float


@dataclass(frozen=True)
class Question:
    """`image` is an index in the gallery, or an upload's id. `near_miss` is an index."""

    image: int | str
    foil: int | None = None
    near_miss: int | None = None
    settings: Settings = Settings()  # noqa: RUF009


@dataclass(frozen=True)
class Use:
    """A concept's mean share of the positive relevance, in images that the model gives this class."""

    prediction: str
    share: float


class Browser:
    """`upload`, `explain`, `heatmaps` and `examples` may run the whole model: call them from one thread."""

    def __init__(self, gallery: Gallery, sibling: "Browser | None" = None) -> None:
        """It shares the uploads of a `sibling`, which is for another label."""
        self.gallery, self.store, self.table = gallery, gallery.store, gallery.store.table
        # A model may have thousands of outputs, so the matrix has only the classes that occur.
        used, numbers = np.unique([self.table.labels, self.table.predictions], return_inverse=True)
        self.scores = Scores.count([gallery.classes[number] for number in used], *numbers.reshape(2, -1))
        self._uploads: LRUCache[str, ReadImage] = sibling._uploads if sibling else LRUCache(KEPT_UPLOADS)
        self._queries = LRUCache[tuple[int | str, int], Query](8)
        self._answers = LRUCache[Question, tuple[Explanation, list[Concept]]](
            _KEPT_ANSWERS, getsizeof=lambda answer: _WEIGHT_OF_PARTS if answer[0].kind == "parts" else 1
        )
        # Only the answers are read from a second thread.
        self._answers_lock = threading.Lock()
        self._usage = cache(self._measure_usage)

    def images(
        self,
        label: int | None = None,
        prediction: int | None = None,
        max_margin: float | None = None,
        order: Order = "mistakes",
    ) -> list[int]:
        """Indices. The order "mistakes" has the surest mistakes first, then the closest calls."""
        table, kept = self.table, np.ones(len(self.table), dtype=bool)
        if label is not None:
            kept &= table.labels == label
        if prediction is not None:
            kept &= table.predictions == prediction
        if max_margin is not None:
            kept &= table.margins <= max_margin
        signed = np.where(table.labels == table.predictions, table.margins, -1 - table.margins)
        key = {"mistakes": signed, "closest": table.margins, "surest": -table.margins}[order]
        return list(table.indices[kept][np.argsort(key[kept], kind="stable")].tolist())

    def listings(self, indices: Sequence[int]) -> list[ListedImage]:
        table, classes = self.table, self.gallery.classes
        return [
            ListedImage(
                index, path, classes[table.labels[at]], classes[table.predictions[at]], float(table.margins[at])
            )
            for index, path, at in zip(indices, table.paths(indices), table.places(indices), strict=True)
        ]

    def _held(self, index: int) -> list[int]:
        if not 0 <= index <= int(self.table.indices[-1]) or index not in self.table.indices:
            raise NotFound(f"The gallery holds no image number {index}. Choose one from its list.")
        return [index]

    def thumbnail(self, index: int) -> bytes:
        if not any(self.table.read("whole", self._held(index))):
            return self.table.thumbnails([index])[0]
        whole_photo(self.store, index).save(buffer := io.BytesIO(), "JPEG", quality=85)
        return buffer.getvalue()

    def upload(self, content: bytes, name: str) -> str:
        """Keep the pixels that the model sees, in memory only, and return their id."""
        preprocessing, id = self.store.preprocessing, f"upload-{secrets.token_hex(8)}"
        pixels, original = preprocessing.read(content, name=name)
        self._uploads[id] = ReadImage(pixels, name, original)
        return id

    def _query(self, image: int | str, views: int) -> Query:
        if known := self._queries.get((image, views)):
            return known
        source: ReadImage | None
        if isinstance(image, int):
            source = stored_image(self.store, *self._held(image))
        elif (source := self._uploads.get(image)) is None:
            raise NotFound(
                f"That upload is gone: the server keeps the last {KEPT_UPLOADS} while it runs. Upload it again."
            )
        (query,) = run_queries(self.store, [source], views)
        self._queries[image, views] = query
        return query

    def _answer(self, question: Question) -> tuple[Explanation, list[Concept]] | None:
        with self._answers_lock:
            return self._answers.get(question)

    def remembered(self, question: Question) -> Explanation | None:
        """A recent answer, whose names may be out of date."""
        answer = self._answer(question)
        return answer[0] if answer else None

    def explain(self, question: Question) -> Explanation:
        """As `Gallery.explain`. An answer is used again until a name changes, here or in another process."""
        store, settings = self.gallery.store, question.settings
        names = store.concepts(kind="channels" if settings.kind(store) == "channels" else None)
        if (answer := self._answer(question)) and answer[1] == names:
            return answer[0]
        donor = None if question.near_miss is None else stored_queries(self.store, self._held(question.near_miss))[0]
        query = self._query(question.image, settings.query_views(store))
        explanation = Explanation(store, explain_query(store, query, settings, question.foil, donor))
        with self._answers_lock:
            self._answers[question] = explanation, names
        return explanation

    def foils(self, explanation: Explanation) -> list[int]:
        """Other classes, best first: those of the gallery, then the model's best few that it lacks."""
        pair, held = explanation.pair, set(np.unique(self.table.labels).tolist())
        ranked = [number for number in pair.query.logits[0].argsort(descending=True).tolist() if number != pair.fact]
        foils = [number for number in ranked if number in held]
        return list(dict.fromkeys([*foils, pair.foil, *ranked[: max(0, _MOST_FOILS - len(foils))]]))

    def near_misses(self, explanation: Explanation, count: int) -> list[NearMiss]:
        """The closest correctly classified images of the foil."""
        query = explanation.pair.query
        found = self.store.search.closest(query.embedding, explanation.pair.foil, count=count, excluding=query.copies)
        paths = self.table.paths([index for index, _ in found])
        return [NearMiss(index, path, similarity) for (index, similarity), path in zip(found, paths, strict=True)]

    def heatmaps(self, explanation: Explanation, ids: Sequence[int]) -> list[dict[Which, Image.Image]]:
        """Each concept on both images. On the image that has less of it, it is as much dimmer."""
        picture, pair = self.store.preprocessing.picture, explanation.pair
        images: dict[Which, Query] = {"query": pair.query}
        if pair.donor is not None:
            images["near_miss"] = pair.donor
        strengths = {on: [*map(smoothed, explanation.heatmaps(on, ids))] for on in images}
        basis, drawn = self.store.basis(explanation.kind_of(ids)), []
        amounts = {on: basis.amounts_in(image, ids).tolist() for on, image in images.items()}
        lacking = {reason.concept.id for reason in explanation.lacks}
        for place, id in enumerate(ids):
            most, pictures = max(amounts, key=lambda on: amounts[on][place]), {}
            side: Side = "lacks" if id in lacking else "contains"
            for on, image in images.items():
                strength, share = strengths[on][place], amounts[on][place] / max(amounts[most][place], 1e-30)
                lit = spotlight(picture(image.pixels), strength, side, float(strength.max()) / max(share, 1e-6))
                pictures[on] = surrounded(lit, Surround.of(image.original, self.store.preprocessing))
            drawn.append(pictures)
        return drawn

    def showing(self, concept: Concept) -> list[int]:
        """The indices of the images that show a part or a group, from most to least."""
        basis = self.store.basis(concept.kind)
        return list(self.table.indices[census_of(basis).ranked([concept.id - basis.first])].tolist())

    def largest_use(self, kind: Kind) -> float:
        """Of any concept of that kind, by any class."""
        return float(self._usage(kind)[1].max())

    def _basis(self, id: int, kind: Kind | None) -> Basis:
        bases = self.store.bases(kind)
        if id not in (ids := range(bases[0].first, bases[-1].all_ids.stop)):
            raise NotFound(f"There is no concept {id}. Give a number from {ids[0]} to {ids[-1]}.")
        return self.store.basis_of(id, kind)

    def concept(self, id: int, kind: Kind | None) -> Concept:
        """Without a kind, a group or a part."""
        return self.gallery.concepts.get(id, kind=self._basis(id, kind).kind)

    def examples(
        self, id: int, kind: Kind | None, count: int, among: Sequence[int] = ()
    ) -> list[tuple[int, Image.Image]]:
        """Crops from those classes or from all, with the index of the image that each is from."""
        (examples,) = find_examples(self._basis(id, kind), [id], count, among)
        return [(example.index, crop(self.store, example)) for example in examples]

    def uses(self, concept: Concept) -> list[Use]:
        """The classes that rely on a concept, the most reliant first."""
        predictions, shares = self._usage(concept.kind)
        own = shares[:, concept.id - self.store.basis(concept.kind).first]
        best = own.argsort(descending=True, stable=True)[:_MOST_USES].tolist()
        return [Use(self.gallery.classes[predictions[row]], float(own[row])) for row in best]

    def _measure_usage(self, kind: Kind) -> tuple[list[int], Tensor]:
        """The predicted classes, and the shares `(classes, concepts)` in an even sample of each one's images."""
        predictions, shares = np.unique(self.table.predictions).tolist(), []
        for prediction in predictions:
            indices = self.table.indices[self.table.predictions == prediction]
            sample = indices[:: math.ceil(len(indices) / _USAGE_SAMPLE)]
            relevance = self.store.basis(kind).relevance(sample, positive=True)
            shares.append((relevance / relevance.sum(1, keepdim=True).clamp(min=1e-30)).mean(0))
        return predictions, torch.stack(shares)
