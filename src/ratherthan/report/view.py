"""All that is drawn of one explanation, and the words that its page and its PNG share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from PIL import Image
from torch import Tensor

from ratherthan.contrast.result import Contrast, Reason
from ratherthan.report.overlays import enlarged, pins, smoothed, spotlight
from ratherthan.report.paths import shareable
from ratherthan.report.text import caveat, count, image_name, naming, proof

_MOST_GROUPS, _MOST_CHANNELS = 16, 8
_VERDICTS = {"verified": "Verified by swap", "partial": "The swap does not flip it", "unverified": "Unverified"}


@dataclass(frozen=True)
class Card:
    """A reason and its pictures. `letter` marks it in the chart, and at `pin` on the image that has it."""

    reason: Reason
    letter: str
    heading: str
    heatmap: Image.Image | None = None
    pin: tuple[float, float] | None = None
    examples: Sequence[Image.Image] = ()

    @property
    def detail(self) -> str:
        concept = self.reason.concept
        channels = count(len(concept.channels), "channel")
        return f"concept {concept.id} · {channels}" if concept.name else channels

    @property
    def naming(self) -> str:
        return naming(self.reason.concept)


@dataclass(frozen=True)
class ExplanationView:
    """`cards` are for the first reasons. `label` is the query's class in the gallery, if it is there."""

    contrast: Contrast
    layer_channels: int
    query: Image.Image
    near_miss: Image.Image | None
    label: str | None
    cards: tuple[Card, ...]

    @property
    def rest(self) -> tuple[Reason, ...]:
        return self.contrast.reasons[len(self.cards) :]

    @property
    def proof(self) -> str:
        return proof(self.contrast, self.layer_channels)

    @property
    def verdict(self) -> str:
        return _VERDICTS[self.contrast.status]

    @property
    def share_of(self) -> str:
        if self.contrast.method == "paper":
            return "of its image's relevance"
        return "of the evidence" if self.near_miss is None else "of the margin's fall"

    @property
    def thumbnail(self) -> Image.Image:
        return enlarged(self.query, 192)

    @property
    def is_mistake(self) -> bool:
        return self.label not in (None, self.contrast.fact)

    @property
    def query_detail(self) -> str:
        details = [f"a mistake: labelled {self.label}"] * self.is_mistake + [_tail(self.contrast.image)]
        return " · ".join(filter(None, details))

    @property
    def near_miss_detail(self) -> str:
        near_miss = self.contrast.near_miss
        return f"similarity {near_miss.similarity:.2f} · {_tail(image_name(near_miss))}" if near_miss else ""


def _tail(path: str | None) -> str:
    """The file and, within the gallery, its folder."""
    return "/".join(re.split(r"[/\\]", shareable(path or ""))[-2:])


def _heading(contrast: Contrast, reason: Reason) -> str:
    if reason.role != "reason":
        return "Differs in" if reason.supports else caveat(reason).capitalize()
    if contrast.method == "paper" or contrast.status == "unverified" or reason.nearly_absent:
        return "Contains" if reason.side == "contains" else "Does not contain"
    return "Shows more of" if reason.side == "contains" else "Shows less of"


def outline(
    contrast: Contrast, layer_channels: int, query: Image.Image, near_miss: Image.Image | None, label: str | None
) -> ExplanationView:
    """The view without heatmaps and examples, which take the time."""
    most = _MOST_GROUPS if len(contrast.channels) > len(contrast.reasons) else _MOST_CHANNELS
    drawn = zip(contrast.reasons[:most], ascii_uppercase, strict=False)
    cards = tuple(Card(reason, letter, _heading(contrast, reason)) for reason, letter in drawn)
    return ExplanationView(contrast, layer_channels, enlarged(query), near_miss and enlarged(near_miss), label, cards)


def illustrated(
    view: ExplanationView, heatmaps: Sequence[Tensor], examples: Sequence[Sequence[Image.Image]]
) -> ExplanationView:
    """With each card's heatmap `(H, W)` on the image that has its concept, and its examples."""
    cards = list(view.cards)
    for side, picture in (("contains", view.query), ("lacks", view.near_miss or view.query)):
        places = [place for place, card in enumerate(cards) if card.reason.side == side]
        strengths = [smoothed(heatmaps[place]) for place in places]
        for place, strength, pin in zip(places, strengths, pins(strengths), strict=True):
            heatmap = spotlight(picture, strength, cards[place].reason.side)
            cards[place] = replace(cards[place], heatmap=heatmap, pin=pin, examples=examples[place])
    return replace(view, cards=tuple(cards))
