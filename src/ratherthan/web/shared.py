"""What the pages and the JSON API share: the open gallery, the model's queue, and the parameters of requests."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

from fastapi import Depends, Header, Path, Query, Request
from pydantic import BeforeValidator

from ratherthan.api.browsing import Browser, Order, Question
from ratherthan.api.explanation import Explanation, WhatIf
from ratherthan.api.gallery import Gallery
from ratherthan.auditing.audit import Audit, audit
from ratherthan.concepts.basis import Kind
from ratherthan.concepts.names import Concept
from ratherthan.contrast.explaining import Settings
from ratherthan.contrast.result import Method
from ratherthan.errors import Outdated

P = ParamSpec("P")
R = TypeVar("R")

MAX_UPLOAD = 32 * 2**20
_UPLOADS_AT_ONCE, _AUDITED = 4, 32


class Explorer:
    """Passes through the whole model, edits too, take turns. Swaps need the head only, and have their own queue."""

    def __init__(self, gallery: Gallery, threshold: float | None = None) -> None:
        """It is for the first label of a multi-label gallery, and `of` gives those for the others."""
        self.whole, self.threshold = gallery, threshold
        self.label = gallery.classes[0] if gallery.is_multi_label else None
        self.gallery = gallery.of_label(self.label, threshold)
        self.browser, self._labels = Browser(self.gallery), {self.label: self}
        self.receiving = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._model = ThreadPoolExecutor(1)
        # MPS must not be entered from two threads, not even to copy a tensor.
        self._head = self._model if gallery.store.device.type == "mps" else ThreadPoolExecutor(1)
        self._audits: dict[str | None, tuple[list[Concept], Audit]] = {}

    def of(self, label: str | None) -> "Explorer":
        """The same queues and uploads, for that label."""
        if label and label not in self._labels:
            other = copy(self)
            other.label, other.gallery = label, self.whole.of_label(label, self.threshold)
            other.browser = Browser(other.gallery, self.browser)
            self._labels[label] = other
        return self._labels[label] if label else self

    def audit(self) -> Audit:
        """A small one, which is kept until a name or a mark changes."""
        concepts = self.gallery.concepts.all()
        if (known := self._audits.get(self.label)) is None or known[0] != concepts:
            known = self._audits[self.label] = concepts, audit(self.gallery, top=1, sample=_AUDITED)
        return known[1]

    async def in_turn(self, function: Callable[P, R], *args: P.args, **keywords: P.kwargs) -> R:
        return await asyncio.wrap_future(self._model.submit(function, *args, **keywords))

    async def explain(self, question: Question) -> Explanation:
        return await self.in_turn(self.browser.explain, question)

    async def swap(self, question: Question, concepts: Sequence[int]) -> WhatIf:
        explanation = self.browser.remembered(question) or await self.explain(question)
        queue = self._model if explanation.kind_of(concepts) == "parts" else self._head
        return await asyncio.wrap_future(queue.submit(explanation.what_if, concepts))

    def warm_up(self) -> None:
        """Have the model ready by the first click, without holding up the first page."""
        self._model.submit(self.browser.explain, Question(self.browser.images()[0]))

    def close(self) -> None:
        for queue in (self._model, self._head):
            queue.shutdown(wait=False, cancel_futures=True)

    def class_number(self, name: str | None) -> int | None:
        return self.gallery.class_number(name) if name else None

    def suppress_command(self, images: str = "IMAGES", out: str = "MODEL") -> str | None:
        """For the concepts that are marked as spurious, if any are."""
        ids = [str(concept.id) for concept in self.gallery.concepts if concept.spurious]
        # A path that starts with a dash would be read as an option.
        images, out = (f"./{path}" if path.startswith("-") else path for path in (images, out))
        words = ["ratherthan", "suppress", images, "--gallery", str(self.gallery.path.resolve()), "--concept", *ids]
        fingerprint = str(self.gallery.concepts.fingerprint)
        return shlex.join([*words, "--fingerprint", fingerprint, "--out", out]) if ids else None


def _explorer(
    request: Request,
    concepts_fingerprint: Annotated[
        str | None, Header(description="From /api/gallery. If the concepts are no longer those, the answer is 409.")
    ] = None,
    of: Annotated[str | None, Query(description="The label, in a multi-label gallery. Default: the first.")] = None,
) -> Explorer:
    """Nothing is answered unless the caller, this server and the gallery mean the same concepts by an id."""
    explorer: Explorer = request.app.state.explorer
    explorer.gallery.store.check_current()
    if concepts_fingerprint and concepts_fingerprint != explorer.gallery.concepts.fingerprint:
        raise Outdated("The server now has other concepts, so the ids on this page are out of date. Reload the page.")
    return explorer.of(of)


def _blank_is_none(value: Any) -> Any:
    """A form sends its empty fields too."""
    return None if value == "" else value


Open = Annotated[Explorer, Depends(_explorer)]


async def _question(
    explorer: Open,
    image: Annotated[str, Path(max_length=40, description="An index in the gallery, or the id of an upload.")],
    rather_than: Annotated[str | None, Query(description="The foil's name.")] = None,
    near_miss: Annotated[int | None, Query(description="An index. Default: the closest.")] = None,
    method: Method = "verified",
    range: Literal["very_strong", "strong", "low", "very_low"] = "very_strong",
    concepts: Annotated[Kind | None, Query(description="Default: parts, if the gallery has them.")] = None,
) -> Question:
    source = int(image) if image.isdecimal() else image
    return Question(source, explorer.class_number(rather_than), near_miss, Settings(method, range, concepts))


Asked = Annotated[Question, Depends(_question)]
Ticked = Annotated[list[int], Query(default_factory=list, description="A concept's id. Repeat it for several.")]


@dataclass(frozen=True)
class Filters:
    label: str | None = None
    prediction: str | None = None
    max_margin: Annotated[float | None, BeforeValidator(_blank_is_none), Query()] = None
    order: Order = "mistakes"
    mistakes: Annotated[bool | None, Query(description="Only the misclassified images.")] = None
    images: Annotated[str | None, Query(pattern=r"^[\d-]*$", description="Only these indices, as in 3-17-20.")] = None
    concept: Annotated[int | None, Query(description="Only the images that show it, from most to least.")] = None

    def indices(self, explorer: Explorer) -> list[int]:
        label, prediction = map(explorer.class_number, (self.label, self.prediction))
        browser, table = explorer.browser, explorer.browser.table
        found = browser.images(label, prediction, self.max_margin, self.order)
        kept = {*(table.indices[table.labels != table.predictions].tolist() if self.mistakes else found)} & {*found}
        if self.images:
            kept &= {int(index[:18]) for index in self.images.split("-") if index}
        ranked = found if self.concept is None else browser.showing(browser.concept(self.concept, None))
        return [index for index in ranked if index in kept]


Filtered = Annotated[Filters, Depends()]
