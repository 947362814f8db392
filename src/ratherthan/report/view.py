"""All that is drawn of one explanation, and the words that its page and its PNG share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from ratherthan.contrast.result import Contrast, Reason
from ratherthan.contrast.wording import class_words
from ratherthan.report.overlays import OUTLINE_AT, enlarged, smoothed, spotlight
from ratherthan.report.paths import shareable
from ratherthan.report.photos import Mark, Photo
from ratherthan.report.surround import CAPTION, Surround
from ratherthan.report.text import caveat, count, image_name, naming, proof, share

_MOST_GROUPS, _MOST_CHANNELS = 16, 8
# A heatmap's letter points at where it has this much of its peak.
_CORE = 0.9


class Shot(NamedTuple):
    caption: str
    picture: Image.Image


@dataclass(frozen=True)
class Card:
    """A reason and its pictures: a `heatmap` of channels, or `shots` of a part's edit. `letter` marks it elsewhere."""

    reason: Reason
    letter: str
    heading: str
    heatmap: Image.Image | None = None
    shots: Sequence[Shot] = ()
    examples: Sequence[Image.Image] = ()

    @property
    def detail(self) -> str:
        concept, region = self.reason.concept, self.reason.region
        details = [f"concept {concept.id}"] * bool(concept.name)
        if region is None:
            return " · ".join([*details, count(len(concept.channels), "channel")])
        how = f"pasted from {_tail(image_name(region.source))}" if region.source else "erased"
        return " · ".join([f"{share(region.area)} of the photo, {how}", *details])

    @property
    def naming(self) -> str:
        return naming(self.reason.concept)


@dataclass(frozen=True)
class ExplanationView:
    """`photos` are the query, then any near miss, then any edited photo. `cards` are for the first reasons.

    `true_class` is there for a mistake.
    """

    contrast: Contrast
    layer_channels: int
    photos: tuple[Photo, ...]
    true_class: str | None
    cards: tuple[Card, ...]

    @property
    def query(self) -> Image.Image:
        return self.photos[0].seen

    @property
    def has_edits(self) -> bool:
        return self.contrast.edited_area is not None

    @property
    def fact(self) -> str:
        return class_words(self.contrast.fact)

    @property
    def foil(self) -> str:
        return class_words(self.contrast.foil)

    @property
    def rest(self) -> tuple[Reason, ...]:
        return self.contrast.reasons[len(self.cards) :]

    @property
    def proof(self) -> str:
        return proof(self.contrast, self.layer_channels)

    @property
    def verdict(self) -> str:
        if self.contrast.status == "verified":
            return "Verified by editing the photo" if self.has_edits else "Verified by swap"
        return "Unverified" if self.contrast.status == "unverified" else "The swap does not flip it"

    @property
    def chart_title(self) -> str:
        return f"The margin, as the {'parts are edited' if self.has_edits else 'concepts are swapped'}"

    @property
    def chart_caption(self) -> str:
        if self.has_edits:
            return "Each point is the photo with one more edit."
        return "A swap gives the image the near miss's channels for a concept."

    @property
    def share_of(self) -> str:
        if self.contrast.method == "paper":
            return "of its image's relevance"
        return "of the evidence" if self.contrast.near_miss is None else "of the margin's fall"

    @property
    def thumbnail(self) -> Image.Image:
        return enlarged(self.photos[0].picture, 192)

    def is_from_near_miss(self, reason: Reason) -> bool:
        source, near_miss = reason.region.source if reason.region else None, self.contrast.near_miss
        return source is not None and near_miss is not None and source.index == near_miss.index


def _tail(path: str | None) -> str:
    """The file and, within the gallery, its folder."""
    return "/".join(re.split(r"[/\\]", shareable(path or ""))[-2:])


def _heading(contrast: Contrast, reason: Reason) -> str:
    if reason.role != "reason":
        return "Differs in" if reason.supports else caveat(reason).capitalize()
    if contrast.method == "paper" or contrast.status == "unverified" or reason.is_outright:
        return "Contains" if reason.side == "contains" else "Does not contain"
    return "Shows more of" if reason.side == "contains" else "Shows less of"


def outline(
    contrast: Contrast,
    layer_channels: int,
    query: Image.Image,
    near_miss: Image.Image | None,
    label: str | None,
    surrounds: Sequence[Surround | None] = (None, None),
) -> ExplanationView:
    """The view without edits, heatmaps and examples. `label` is the query's class in the gallery, if it is there."""
    most = _MOST_GROUPS if len(contrast.channels) > len(contrast.reasons) else _MOST_CHANNELS
    drawn = zip(contrast.reasons[:most], ascii_uppercase, strict=False)
    cards = tuple(Card(reason, letter, _heading(contrast, reason)) for reason, letter in drawn)
    is_mistake = label not in (None, contrast.fact)
    detail = " · ".join(
        filter(
            None, [f"a mistake: labelled {label}"] * is_mistake + [_tail(contrast.image), CAPTION * bool(surrounds[0])]
        )
    )
    role, margin = ("This image", None) if contrast.edited_area is None else ("This photo", contrast.margin)
    photos = [Photo(role, class_words(contrast.fact), "contains", detail, query, margin, surrounds[0])]
    if near_miss and contrast.near_miss:
        detail = f"similarity {contrast.near_miss.similarity:.2f} · {_tail(image_name(contrast.near_miss))}"
        photos.append(Photo("Near miss", class_words(contrast.foil), "lacks", detail, near_miss, None, surrounds[1]))
    if contrast.edited_area is None:
        # They match their heatmaps in size. A photo that is edited keeps the model's own pixels.
        photos = [replace(photo, seen=enlarged(photo.seen)) for photo in photos]
    return ExplanationView(
        contrast, layer_channels, tuple(photos), class_words(label) if label and is_mistake else None, cards
    )


def with_heatmaps(view: ExplanationView, heatmaps: Sequence[Tensor]) -> ExplanationView:
    """With each card's heatmap `(H, W)` and letter on the image that has its concept."""
    cards, photos = list(view.cards), []
    for photo in view.photos:
        marks = []
        for place, card in enumerate(view.cards):
            if card.reason.side == photo.side:
                strength = smoothed(heatmaps[place])
                cards[place] = replace(card, heatmap=spotlight(photo.seen, strength, photo.side))
                region, core = ((strength > level * strength.max()).numpy() for level in (OUTLINE_AT, _CORE))
                marks.append(Mark(card.letter, photo.side, region, core))
        photos.append(photo.lettered(marks))
    return replace(view, photos=tuple(photos), cards=tuple(cards))


def with_examples(view: ExplanationView, examples: Sequence[Sequence[Image.Image]]) -> ExplanationView:
    cards = (replace(card, examples=crops) for card, crops in zip(view.cards, examples, strict=True))
    return replace(view, cards=tuple(cards))
