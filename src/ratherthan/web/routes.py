"""The JSON API."""

import asyncio
import io
import re
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response

from ratherthan.api.explanation import WhatIf
from ratherthan.concepts.basis import Kind
from ratherthan.concepts.names import Concept
from ratherthan.contrast.result import ContrastJson
from ratherthan.errors import RatherthanError
from ratherthan.report.pages import data_uri
from ratherthan.store.pairs import NearMiss
from ratherthan.web import schemas
from ratherthan.web.shared import Asked, Filtered, Open, Ticked

_UPLOAD_SECONDS = 120
_FILE = {"schema": {"type": "string", "format": "binary"}}

router = APIRouter(prefix="/api", responses={"4XX": {"model": schemas.Problem}})
Ids = Annotated[list[int], Query(min_length=1, max_length=16, description="A concept's id. Repeat it for several.")]


@router.get("/gallery")
def describe_gallery(explorer: Open) -> schemas.GalleryInfo:
    gallery, classes = explorer.gallery, explorer.browser.scores.classes
    confusion = [
        schemas.ConfusionCell(label=label, prediction=prediction, count=count)
        for label, row in zip(classes, explorer.browser.scores.confusion, strict=True)
        for prediction, count in zip(classes, row, strict=True)
        if count
    ]
    return schemas.GalleryInfo(
        model=gallery.store.manifest.model,
        layer=gallery.layer,
        classes=list(gallery.classes),
        images=len(gallery),
        accuracy=gallery.accuracy,
        fingerprint=gallery.concepts.fingerprint,
        confusion=confusion,
    )


@router.get("/images")
def list_images(
    explorer: Open,
    filters: Filtered,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> schemas.ImagePage:
    """By default the surest mistakes come first, then the closest calls."""
    indices = filters.indices(explorer)
    return schemas.ImagePage(total=len(indices), images=explorer.browser.listings(indices[offset : offset + limit]))


@router.get("/images/{index}/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": _FILE}}})
def get_thumbnail(explorer: Open, index: int) -> Response:
    return Response(explorer.browser.thumbnail(index), media_type="image/jpeg")


@router.post(
    "/uploads", status_code=201, openapi_extra={"requestBody": {"required": True, "content": {"image/*": _FILE}}}
)
async def upload_image(
    explorer: Open, request: Request, name: Annotated[str, Query(max_length=255)] = "upload"
) -> schemas.Upload:
    """The body is the image file itself. It is kept in memory for a while, and does not join the gallery."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "The upload is a form. Send the file itself as the body: curl --data-binary @FILE.")
    async with explorer.receiving:
        try:
            content = await asyncio.wait_for(request.body(), _UPLOAD_SECONDS)
        except TimeoutError:
            raise HTTPException(408, "The upload took too long. Send it again.") from None
        return schemas.Upload(id=await explorer.in_turn(explorer.browser.upload, content, name))


@router.get("/explanations/{image}")
async def explain(explorer: Open, question: Asked) -> ContrastJson:
    return (await explorer.explain(question)).to_dict()


@router.get("/explanations/{image}/swap")
async def swap_concepts(explorer: Open, question: Asked, concept: Ticked) -> WhatIf:
    """What the model says with these parts edited or groups swapped, whether or not the explanation lists them."""
    return await explorer.swap(question, concept)


@router.get("/explanations/{image}/edited", response_class=Response, responses={200: {"content": {"image/png": _FILE}}})
async def draw_edited_photo(explorer: Open, question: Asked, concept: Ticked) -> Response:
    """The photo that the model is given with these parts edited, without marks."""
    picture = await explorer.in_turn((await explorer.explain(question)).edited_picture, concept)
    picture.save(buffer := io.BytesIO(), "PNG")
    return Response(buffer.getvalue(), media_type="image/png")


@router.get("/explanations/{image}/heatmaps")
async def draw_heatmaps(explorer: Open, question: Asked, concept: Ids) -> list[schemas.Heatmaps]:
    drawn = await explorer.in_turn(explorer.browser.heatmaps, await explorer.explain(question), concept)
    return [
        schemas.Heatmaps(id=id, **{on: data_uri(picture) for on, picture in pictures.items()})
        for id, pictures in zip(concept, drawn, strict=True)
    ]


@router.get("/explanations/{image}/near-misses")
async def list_near_misses(
    explorer: Open, question: Asked, count: Annotated[int, Query(ge=1, le=100)] = 8
) -> list[NearMiss]:
    """The closest correctly classified images of the foil."""
    return await explorer.in_turn(explorer.browser.near_misses, await explorer.explain(question), count)


@router.get(
    "/explanations/{image}/download",
    response_class=Response,
    responses={200: {"content": {"text/html": _FILE, "image/png": _FILE}}},
)
async def download(
    explorer: Open,
    question: Asked,
    format: Literal["html", "png"] = "html",
    swap: Annotated[
        str | None, Query(pattern=r"^(\d{1,9}(-\d{1,9})*)?$", description="Other ticks, as in 3-17.")
    ] = None,
) -> Response:
    why, ids = await explorer.explain(question), None if swap is None else [*map(int, filter(None, swap.split("-")))]
    near_miss, settings = question.near_miss, question.settings
    words = [
        f"why {question.image} {why.fact[:40]} not {why.foil[:40]}",
        why.kind if settings.method == "verified" else f"paper {settings.range}",
        "" if near_miss is None else f"near {near_miss}",
        "" if ids is None else f"with {(swap or 'none')[:60]}",
    ]
    name = re.sub(r"\W+", "-", " ".join(filter(None, words)))
    return Response(
        await explorer.in_turn(why.to_png if format == "png" else why.to_html, ids),
        media_type="image/png" if format == "png" else "text/html",
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.{format}"},
    )


@router.get("/ask")
async def ask(explorer: Open, words: str) -> dict[str, Any]:
    """What `ratherthan ask --json` prints."""
    return (await explorer.in_turn(explorer.gallery.ask, words)).to_dict()


def _described(explorer: Open, concept: Concept) -> schemas.ConceptInfo:
    return {**concept.to_dict(), "uses": explorer.browser.uses(concept)}


@router.get("/concepts")
def list_concepts(explorer: Open, kind: Kind | None = None) -> list[schemas.ConceptInfo]:
    """The groups and then the parts. With `kind=channels`, each channel is a concept, as in the paper's method."""
    concepts = explorer.gallery.store.concepts(kind=kind)
    return [_described(explorer, concept) for concept in concepts]


@router.get("/concepts/{id}")
def get_concept(explorer: Open, id: int, kind: Kind | None = None) -> schemas.ConceptInfo:
    return _described(explorer, explorer.browser.concept(id, kind))


@router.patch("/concepts/{id}")
def change_concept(
    explorer: Open, id: int, change: schemas.ConceptChange, kind: Kind | None = None
) -> schemas.ConceptInfo:
    """Rename a concept, or mark it as spurious. Both are stored in the gallery."""
    explorer.browser.concept(id, kind)
    if change.spurious is not None and kind == "channels":
        raise RatherthanError("A single channel cannot be marked as spurious. Mark the group that holds it.")
    if "name" in change.model_fields_set:
        previous = (change.previous_name or "") if "previous_name" in change.model_fields_set else None
        explorer.gallery.concepts.rename(id, change.name, kind=kind, previous=previous)
    if change.spurious is not None:
        explorer.gallery.concepts.mark_spurious(id, change.spurious)
    return get_concept(explorer, id, kind)


@router.get("/examples")
async def list_examples(
    explorer: Open,
    concept: Ids,
    among: Annotated[list[str], Query(default_factory=list, description="A class to take them from. Default: all.")],
    kind: Kind | None = None,
    count: Annotated[int, Query(ge=1, le=24)] = 6,
) -> list[schemas.Examples]:
    """Crops that show what each concept is."""
    classes = [*map(explorer.gallery.class_number, among)]
    found = await explorer.in_turn(lambda: [explorer.browser.examples(id, kind, count, classes) for id in concept])
    return [
        schemas.Examples(id=id, crops=[schemas.Crop(index=index, picture=data_uri(crop)) for index, crop in crops])
        for id, crops in zip(concept, found, strict=True)
    ]


@router.get("/suppress-command")
def suppress_command(explorer: Open, images: str = "IMAGES", out: str = "MODEL") -> schemas.Command:
    """The shell command that retrains the model without the concepts that are marked as spurious."""
    return schemas.Command(command=explorer.suppress_command(images, out))
