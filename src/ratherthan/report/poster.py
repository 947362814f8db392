"""One explanation as a PNG: the sentence, the photos, the margin's chart, and a card for each concept."""

import io
import math
from itertools import pairwise

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ratherthan.contrast.result import Side
from ratherthan.report.canvas import Canvas, text_width
from ratherthan.report.charts import margin_chart
from ratherthan.report.letters import RADIUS
from ratherthan.report.overlays import TINTS
from ratherthan.report.photos import Photo
from ratherthan.report.text import count, range_lengths, sign, signed, told_apart
from ratherthan.report.view import Card, ExplanationView
from ratherthan.terminal import printable

_WIDTH, _EDGE, _GAP, _PHOTO = 1120, 36, 20, 290
_INNER = _WIDTH - 2 * _EDGE
_THIRD = (_INNER - 2 * _GAP) / 3
_LOWEST_CHART, _CHART_OF_PARTS = 190, 196
_MOST_LISTED = 60

# The light theme of style.css.
_INK, _MUTED, _LINE, _GOOD, _WARN = "#1c1f24", "#5b626d", "#e0ded8", "#00704f", "#855600"
_COLOURS: dict[Side | None, str] = {"contains": "#b84f00", "lacks": "#00669f", None: _INK}


def poster(view: ExplanationView) -> bytes:
    canvas, contrast = Canvas(_WIDTH, "white"), view.contrast
    runs = [(text, _COLOURS[side], side is not None) for text, side in contrast.spans]
    y = canvas.paragraph(runs, _EDGE, _EDGE - 4, 22 if len(contrast.sentence) < 260 else 15, _INNER) + 8
    verdict = (f"{view.verdict}. ", _GOOD if contrast.status == "verified" else _WARN, True)
    y = canvas.paragraph([verdict, (view.proof, _MUTED, False)], _EDGE, y, 13, _INNER) + _GAP
    if view.has_edits:
        y = _parts(canvas, view, _three_photos(canvas, view, y))
    else:
        y = _cards(canvas, view, _pair(canvas, view, y))
    for remark in _remarks(view):
        y = canvas.paragraph([(remark, _MUTED, False)], _EDGE, y, 12, _INNER) + 3
    description = PngInfo()
    description.add_text("Description", printable(f"{contrast.sentence} {view.proof}"))
    canvas.finished(y + _EDGE - 10).save(buffer := io.BytesIO(), "PNG", pnginfo=description)
    return buffer.getvalue()


def _remarks(view: ExplanationView) -> list[str]:
    remarks = [f"Note: {note}" for note in view.contrast.notes]
    if view.has_edits:
        remarks.append("Orange regions are erased, and blue ones pasted.")
    if view.contrast.ranges is not None:
        remarks.insert(0, range_lengths(view.contrast.ranges))
    if view.rest:
        named = [f"{sign(r)}{r.concept.title}" for r in view.rest[:_MOST_LISTED]]
        ending = ", …" if len(view.rest) > _MOST_LISTED else "."
        remarks.insert(0, f"{count(len(view.rest), 'more concept')}: {', '.join(named)}{ending}")
    return remarks


def _fitted(picture: Image.Image, side: float) -> tuple[float, float]:
    return picture.width * side / max(picture.size), picture.height * side / max(picture.size)


def _pin(canvas: Canvas, x: float, y: float, letter: str, side: Side | None, radius: float = 10) -> None:
    canvas.disc(x, y, radius + 1.5, "white")
    canvas.disc(x, y, radius, _COLOURS[side])
    canvas.text(letter, x, y, radius * 1.15, "white", bold=True, anchor="mm")


def _photo(canvas: Canvas, photo: Photo, x: float, y: float, side: float) -> float:
    """With its marks and its caption. Returns the picture's height."""
    width, height = _fitted(photo.picture, side)
    canvas.box(x - 1, y - 1, width + 2, height + 2, _LINE, 11)
    canvas.picture(photo.flattened, x, y, width, height, 10)
    canvas.text(photo.detail, x, y + height + 7, 11, _MUTED, width=side)
    for _, colour, place in photo.pins:
        leader = [(x + place.x * side, y + place.y * side), (x + place.tip_x * side, y + place.tip_y * side)]
        canvas.line(leader, "#333", 2.6)
        canvas.line(leader, TINTS[colour], 1.6)
    for letter, colour, place in photo.pins:
        _pin(canvas, x + place.x * side, y + place.y * side, letter, colour, RADIUS * side - 1.5)
    return height


def _class_name(view: ExplanationView, photo: Photo) -> str:
    return told_apart(photo.name, view.foil if photo.name == view.fact else view.fact)


def _three_photos(canvas: Canvas, view: ExplanationView, y: float) -> float:
    height = 0.0
    for place, photo in enumerate(view.photos):
        x = _EDGE + place * (_THIRD + _GAP)
        canvas.text(photo.role, x, y, 12, _MUTED)
        if photo.margin is not None:
            right = x + max(_fitted(photo.picture, _THIRD)[0], 200)
            canvas.text(f"margin {signed(photo.margin)}", right, y, 12, _MUTED, anchor="ra")
        canvas.text(_class_name(view, photo), x, y + 17, 17, _COLOURS[photo.side], bold=True, width=_THIRD)
        height = max(height, _photo(canvas, photo, x, y + 46, _THIRD))
    return y + height + 76 + _GAP


def _pair(canvas: Canvas, view: ExplanationView, y: float) -> float:
    x, height = float(_EDGE), 0.0
    for photo in view.photos:
        indent = text_width(f"{photo.role}: ", 14)
        canvas.text(f"{photo.role}: ", x, y, 14, _INK)
        canvas.text(_class_name(view, photo), x + indent, y, 14, _COLOURS[photo.side], bold=True, width=_PHOTO - indent)
        height = max(height, _photo(canvas, photo, x, y + 26, _PHOTO))
        x += _PHOTO + _GAP
    height = max(height, _LOWEST_CHART) if view.contrast.near_miss else height
    _chart(canvas, view, x, y, _WIDTH - _EDGE - x, height)
    return y + height + 50 + _GAP


def _chart(canvas: Canvas, view: ExplanationView, x: float, y: float, width: float, height: float) -> None:
    if (chart := margin_chart(view, width, height)) is None:
        return
    canvas.text(view.chart_title, x, y, 14, _INK)
    y += 26
    canvas.box(x, y, width, height, "#eaf3f9", 10)
    canvas.box(x, y, width, chart.zero, "#fcf2e9", 10)
    canvas.box(x, y + chart.zero - 12, width, 12, "#fcf2e9")
    canvas.line([(x, y + chart.zero), (x + width, y + chart.zero)], _MUTED, 1)
    canvas.text("0", x + 7, y + chart.zero - 16, 11, _MUTED)
    fact, foil, room = (
        f"{told_apart(view.fact, view.foil, 18)} leads",
        f"{told_apart(view.foil, view.fact, 18)} leads",
        width * 0.6,
    )
    canvas.text(fact, x + width - 12, y + 9, 12, _COLOURS["contains"], bold=True, anchor="ra", width=room)
    canvas.text(foil, x + 12, y + height - 24, 12, _COLOURS["lacks"], bold=True, width=room)
    for before, step in pairwise(chart.steps):
        canvas.line([(x + before.x, y + before.y), (x + step.x, y + step.y)], _COLOURS[step.side], 2.5)
    for step in chart.steps:
        if step.letter or step.shows_value:
            _pin(canvas, x + step.x, y + step.y, step.letter, step.side, 10 if step.letter else 5)
        if step.shows_value:
            right, down = step.value_offset
            canvas.text(step.value, x + step.x + right, y + step.y + down, 12, _INK, bold=True, anchor="mm")
    canvas.paragraph([(view.chart_caption, _MUTED, False)], x, y + height + 7, 11, width)


def _name(canvas: Canvas, card: Card, x: float, y: float, width: float) -> None:
    reason, title = card.reason, card.reason.concept.title
    _pin(canvas, x + 13, y + 18, card.letter, reason.side, 13)
    canvas.text(card.heading, x + 34, y, 11, _COLOURS[reason.side])
    size = max(11, min(17, math.floor(17 * (width - 34) / text_width(title, 17, True))))
    canvas.text(title, x + 34, y + 31, size, _INK, bold=True, anchor="ls", width=width - 34)


def _share(canvas: Canvas, view: ExplanationView, card: Card, x: float, y: float, width: float) -> None:
    reason = card.reason
    canvas.box(x, y, width, 3, _LINE, 1)
    canvas.box(x, y, width * min(1, max(0, reason.relevance)), 3, _COLOURS[reason.side], 1)
    canvas.text(f"{reason.relevance:z.0%} {view.share_of}", x, y + 8, 11, _MUTED, width=width)


def _parts(canvas: Canvas, view: ExplanationView, y: float) -> float:
    """A row for each part, and the chart under the edited photo."""
    _chart(canvas, view, _WIDTH - _EDGE - _THIRD, y + 17, _THIRD, _CHART_OF_PARTS)
    chart_end = y + _CHART_OF_PARTS + 90
    for card in view.cards:
        y = _part(canvas, view, card, y, 2 * _THIRD + _GAP) + _GAP
    return max(y, chart_end)


def _part(canvas: Canvas, view: ExplanationView, card: Card, y: float, width: float) -> float:
    """Three shots and two rows of three examples fill the width."""
    gap, apart = 4, 12
    side = (width - apart - 3.5 * gap) / 4.5
    small, left = (side - gap) / 2, _EDGE + 3 * side + 2 * gap + apart
    _name(canvas, card, _EDGE, y, left - _EDGE - apart)
    _share(canvas, view, card, left, y + 11, _EDGE + width - left)
    y += 43
    for place, (caption, picture) in enumerate(card.shots):
        canvas.picture(picture, _EDGE + place * (side + gap), y, *_fitted(picture, side), 8)
        canvas.text(caption, _EDGE + place * (side + gap), y + side + 5, 11, _INK)
    for place, example in enumerate(card.examples):
        row, column = divmod(place, 3)
        canvas.picture(example, left + column * (small + gap), y + row * (small + gap), small, small, 5)
    if card.examples:
        canvas.text("Examples in the two classes", left, y + side + 5, 11, _INK)
    details = [card.detail, card.naming] if card.reason.concept.name else [card.detail]
    canvas.text(" · ".join(details), _EDGE, y + side + 23, 11, _MUTED, width=width)
    return y + side + 40


def _cards(canvas: Canvas, view: ExplanationView, y: float) -> float:
    if not view.cards:
        return y
    rows = math.ceil(len(view.cards) / 5)
    columns = max(2, math.ceil(len(view.cards) / rows))
    width = (_INNER + _GAP) / columns - _GAP
    for first in range(0, len(view.cards), columns):
        row = enumerate(view.cards[first : first + columns])
        y = max(_card(canvas, view, card, _EDGE + place * (width + _GAP), y, width) for place, card in row) + _GAP
    return y


def _card(canvas: Canvas, view: ExplanationView, card: Card, x: float, y: float, width: float) -> float:
    """The examples stand beside the heatmap where there is room, else under it."""
    _share(canvas, view, card, x, y, width)
    _name(canvas, card, x, y + 29, width)
    y += 72

    beside, gap = width > 300, 4
    across = 2 if beside and width < 400 else 3
    # Beside the heatmap, the rows of examples are together as high as it is.
    side = (width + gap) / (5 if beside else 3) - gap
    box = width - across * (side + gap) if beside else width
    shown_width, height = _fitted(view.query, box)
    if card.heatmap:
        canvas.picture(card.heatmap, x, y, shown_width, height, 8)
    left, top = (x + box + gap, y) if beside else (x, y + height + gap)
    bottom = y + height
    for place, example in enumerate(card.examples):
        row, column = divmod(place, across)
        canvas.picture(example, left + column * (side + gap), top + row * (side + gap), side, side, 5)
        bottom = max(bottom, top + row * (side + gap) + side)
    lines = [card.detail, card.naming] if card.reason.concept.name else [card.detail]
    bottom += 7
    for line in [" · ".join(lines)] if beside else lines:
        canvas.text(line, x, bottom, 11, _MUTED, width=width)
        bottom += 15
    return bottom
