"""The explorer's pages. They are drawn here, and explorer.js makes them respond."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from ratherthan.concepts.basis import Kind
from ratherthan.contrast.paper import RANGES
from ratherthan.report.pages import render
from ratherthan.report.text import naming
from ratherthan.web.shared import MAX_UPLOAD, Asked, Explorer, Filtered, Open, Ticked

_IMAGES_A_PAGE, _CONCEPTS_A_PAGE, _NEAR_MISSES = 60, 48, 8
_KINDS = {"parts": "parts", "groups": "groups of channels", "channels": "single channels"}

router = APIRouter(include_in_schema=False)
PageNumber = Annotated[int, Query(ge=1, alias="page")]


def address(path: str, base: dict[str, Any] | None = None, **changes: Any) -> str:
    given = {name: value for name, value in ((base or {}) | changes).items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def _options(values: Iterable[str], space: str = " ") -> list[tuple[str, str]]:
    """For a `select` element: each value, and its text."""
    return [(value, value.replace(space, " ")) for value in values]


def page(template: str, explorer: Explorer, status: int = 200, **context: Any) -> HTMLResponse:
    store = explorer.gallery.store
    context |= {
        "gallery": explorer.gallery,
        "max_upload": MAX_UPLOAD,
        "address": address,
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
        labels=[classes[label] for label in sorted(set(browser.table.labels.tolist()))],
        predictions=[classes[prediction] for prediction in sorted(set(browser.table.predictions.tolist()))],
        scores=browser.scores,
        cell_address=lambda label, prediction: address("/", label=label, prediction=prediction),
        total=len(indices),
        images=browser.listings(indices[(number - 1) * _IMAGES_A_PAGE : number * _IMAGES_A_PAGE]),
        number=number,
        pages=pages,
    )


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
            view=explanation.outline(),
            foils=[explorer.gallery.classes[foil] for foil in browser.foils(explanation)],
            near_misses=browser.near_misses(explanation, _NEAR_MISSES),
            others=[concept for concept in offered if concept.id not in listed and explanation.can_change(concept.id)],
        )

    return await explorer.in_turn(drawn)


@router.get("/images/{image}/edited")
async def edited_figure(explorer: Open, question: Asked, concept: Ticked) -> HTMLResponse:
    """The third photo of an explanation's page, for the parts that are ticked."""
    photo = await explorer.in_turn((await explorer.explain(question)).edited_photo, concept)
    return page("edited.html", explorer, photo=photo)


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
    concept = explorer.browser.concept(id, kind)
    return page(
        "concept.html",
        explorer,
        concept=concept,
        uses=explorer.browser.uses(concept),
        count=sum(map(len, explorer.gallery.store.bases(kind if kind == "channels" else None))),
        command=explorer.suppress_command(),
    )
