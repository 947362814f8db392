"""The explorer's pages. They are drawn here, and explorer.js makes them respond."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from ratherthan.concepts.basis import Kind
from ratherthan.contrast.paper import RANGES
from ratherthan.report.pages import render
from ratherthan.report.text import naming
from ratherthan.web.shared import MAX_UPLOAD, Asked, Explorer, Filtered, Open, Ticked
from ratherthan.web.wording import for_browser

_IMAGES_A_PAGE, _CONCEPTS_A_PAGE, _NEAR_MISSES, _SHOWING = 60, 48, 8, 18
_KINDS = {"parts": "parts", "groups": "groups of channels", "channels": "single channels"}

router = APIRouter(include_in_schema=False)
PageNumber = Annotated[int, Query(ge=1, alias="page")]


def address(path: str, base: dict[str, Any] | None = None, **changes: Any) -> str:
    given = {name: value for name, value in ((base or {}) | changes).items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def addresses(explorer: Explorer) -> Callable[..., str]:
    """`address`, which stays with the explorer's label."""
    return partial(address, of=explorer.label)


def _options(values: Iterable[str], space: str = " ") -> list[tuple[str, str]]:
    """For a `select` element: each value, and its text."""
    return [(value, value.replace(space, " ")) for value in values]


def page(template: str, explorer: Explorer, status: int = 200, **context: Any) -> HTMLResponse:
    store = explorer.gallery.store
    context |= {
        "gallery": explorer.gallery,
        "max_upload": MAX_UPLOAD,
        "address": addresses(explorer),
        "label": explorer.label,
        "all_labels": explorer.whole.classes if explorer.label else (),
        "options": _options,
        "naming": naming,
        "kinds": [(kind, text) for kind, text in _KINDS.items() if kind != "parts" or store.fitted_parts],
    }
    return HTMLResponse(render(__package__, template, **context), status)


@router.get("/")
def gallery_page(explorer: Open, filters: Filtered, number: PageNumber = 1) -> HTMLResponse:
    browser, classes, indices = explorer.browser, explorer.gallery.classes, filters.indices(explorer)
    pages = max(1, math.ceil(len(indices) / _IMAGES_A_PAGE))
    number = min(number, pages)
    return page(
        "gallery.html",
        explorer,
        filters=asdict(filters),
        concept=None if filters.concept is None else browser.concept(filters.concept, None),
        labels=[classes[label] for label in sorted(set(browser.table.labels.tolist()))],
        predictions=[classes[prediction] for prediction in sorted(set(browser.table.predictions.tolist()))],
        scores=browser.scores,
        cell_address=lambda label, prediction: addresses(explorer)("/", label=label, prediction=prediction) + "#images",
        total=len(indices),
        images=browser.listings(indices[(number - 1) * _IMAGES_A_PAGE : number * _IMAGES_A_PAGE]),
        number=number,
        pages=pages,
    )


@router.get("/findings")
async def findings(explorer: Open) -> HTMLResponse:
    """A piece of the front page, which takes a while."""
    return page("findings_card.html", explorer, audit=await explorer.in_turn(explorer.audit))


@router.get("/ask")
async def answer_page(explorer: Open, words: str = "") -> HTMLResponse:
    return page("ask.html", explorer, words=words, answer=await explorer.in_turn(explorer.gallery.ask, words))


@router.get("/images/{image}")
async def explanation_page(explorer: Open, question: Asked) -> HTMLResponse:
    def drawn() -> HTMLResponse:
        browser, settings = explorer.browser, question.settings
        explanation = browser.explain(question)
        asked = {
            "rather_than": None if question.foil is None else explanation.foil,
            "method": None if settings.method == "verified" else settings.method,
            "range": None if settings.range == RANGES[0] else settings.range,
            "concepts": settings.concepts,
            "near_miss": question.near_miss,
        }
        view, classes = explanation.outline(), explorer.gallery.classes
        listed = {reason.concept.id for reason in explanation.contrast.reasons}
        offered = [] if explanation.kind == "channels" else browser.store.concepts(kind=explanation.kind)
        return page(
            "why.html",
            explorer,
            image=question.image,
            asked=asked,
            ranges=RANGES,
            kind=explanation.kind,
            asked_kind=settings.kind(browser.store),
            view=replace(view, contrast=replace(view.contrast, notes=tuple(map(for_browser, view.contrast.notes)))),
            foils=[
                (classes[foil], classes[foil] + " (no near miss)" * (not len(browser.table.correct(foil))))
                for foil in browser.foils(explanation)
            ],
            near_misses=browser.near_misses(explanation, _NEAR_MISSES),
            others=[concept for concept in offered if concept.id not in listed and explanation.can_change(concept.id)],
        )

    return await explorer.in_turn(drawn)


@router.get("/images/{image}/edited")
async def edited_figure(explorer: Open, question: Asked, concept: Ticked) -> HTMLResponse:
    """The third photo of an explanation's page, for the parts that are ticked."""
    why = await explorer.explain(question)
    said, photo = await explorer.in_turn(lambda: (why.what_if(concept), why.edited_photo(concept)))
    return page("edited.html", explorer, photo=photo, said=said)


@router.get("/concepts")
def concepts_page(explorer: Open, kind: Kind | None = None, number: PageNumber = 1) -> HTMLResponse:
    concepts = sorted(explorer.gallery.store.concepts(kind=kind), key=lambda concept: concept.kind != "parts")
    pages = math.ceil(len(concepts) / _CONCEPTS_A_PAGE)
    number = min(number, pages)
    shown = concepts[(number - 1) * _CONCEPTS_A_PAGE : number * _CONCEPTS_A_PAGE]
    uses = [explorer.browser.uses(concept) for concept in shown]
    return page(
        "concepts.html",
        explorer,
        kind=kind,
        concepts=zip(shown, uses, strict=True),
        scale=max(first.share for first, *_ in uses),
        command=explorer.suppress_command(),
        number=number,
        pages=pages,
    )


@router.get("/concepts/{id}")
def concept_page(explorer: Open, id: int, kind: Kind | None = None) -> HTMLResponse:
    browser = explorer.browser
    concept = browser.concept(id, kind)
    showing = [] if kind == "channels" else browser.showing(concept)
    ids = [one.id for one in explorer.gallery.store.concepts(kind=kind if kind == "channels" else None)]
    return page(
        "concept.html",
        explorer,
        concept=concept,
        uses=explorer.browser.uses(concept),
        scale=browser.largest_use(concept.kind),
        neighbours=([None, *ids][ids.index(id)], [*ids, None][ids.index(id) + 1]),
        images=browser.listings(showing[:_SHOWING]),
        showing=len(showing),
        command=explorer.suppress_command(),
    )
