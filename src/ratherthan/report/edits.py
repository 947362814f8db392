"""What is drawn of an explanation by parts: the regions on three photos, and each edit from close by."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from PIL import Image

from ratherthan.concepts.parts.edits import Edit, edited_area
from ratherthan.contrast.result import Side
from ratherthan.contrast.wording import class_words
from ratherthan.data.outlines import close_up, outlined, square_round
from ratherthan.report.overlays import TINTS, enlarged
from ratherthan.report.photos import Mark, Photo
from ratherthan.report.text import count, share
from ratherthan.report.view import Card, ExplanationView, Shot

_SOURCE_SIDE = 256


def _marks(view: ExplanationView, edits: Mapping[int, Edit]) -> list[Mark]:
    letters = {card.reason.concept.id: card.letter for card in view.cards}
    return [Mark(letters.get(id, ""), "lacks" if edit.source else "contains", edit.mask) for id, edit in edits.items()]


def edited_photo(
    view: ExplanationView, edits: Mapping[int, Edit], picture: Image.Image, prediction: str, margin: float
) -> Photo:
    """`picture` has those edits, by part, and the model gives it that prediction and margin."""
    pasted = sum(edit.source is not None for edit in edits.values())
    done = [f"{count(n, 'part')} {how}" for n, how in ((len(edits) - pasted, "erased"), (pasted, "pasted")) if n]
    detail = f"{', '.join(done)} · {share(edited_area(edits.values()))} of the photo" if edits else "no edits"
    side: Side = "contains" if prediction == view.contrast.fact else "lacks"
    photo = Photo("Edited photo", class_words(prediction), side, detail, picture, margin, view.photos[0].surround)
    return photo.marked(_marks(view, edits))


def _shots(view: ExplanationView, card: Card, edit: Edit, after: Image.Image) -> list[Shot]:
    mask, tint = edit.mask, TINTS[card.reason.side]
    box = square_round(mask)
    shots = [
        Shot("Before", close_up(view.query, mask, box, tint)),
        Shot("Pasted" if edit.source else "Erased", close_up(after, mask, box, tint)),
    ]
    if edit.source and edit.source_mask is not None:
        source = enlarged(Image.fromarray(edit.source.rgb), _SOURCE_SIDE)
        caption = "From the near miss" if view.is_from_near_miss(card.reason) else "From another photo"
        shots.append(Shot(caption, outlined(source, edit.source_mask, tint)))
    return shots


def with_edits(
    view: ExplanationView, edits: Mapping[int, Edit], edited: Photo, each_alone: Sequence[Image.Image]
) -> ExplanationView:
    """`edits` are the reasons', by part. `each_alone` is the photo with only one card's edit, for each card."""
    (query, near_miss), marks = view.photos, _marks(view, edits)
    taken = [
        mark._replace(region=edit.source_mask)
        for mark, edit, reason in zip(marks, edits.values(), view.contrast.reasons, strict=True)
        if edit.source_mask is not None and view.is_from_near_miss(reason)
    ]
    erased = [mark for mark in marks if mark.side == "contains"]
    cards = (
        replace(card, shots=_shots(view, card, edits[card.reason.concept.id], after))
        for card, after in zip(view.cards, each_alone, strict=True)
    )
    return replace(view, photos=(query.marked(erased), near_miss.marked(taken), edited), cards=tuple(cards))
