"""From a pair to its explanation, by either method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor

from ratherthan.concepts.open_gallery import Kind, OpenGallery
from ratherthan.contrast import paper, sentence, swap_search
from ratherthan.contrast.pairs import Pair, Query
from ratherthan.contrast.result import Contrast, Difference, Method, Reason, Side, Status
from ratherthan.contrast.roles import LEAST_SHARE, swap_reasons
from ratherthan.contrast.swaps import Swaps
from ratherthan.contrast.views import VIEWS
from ratherthan.contrast.wording import a_class
from ratherthan.errors import RatherthanError
from ratherthan.store.gallery import Store

MOST_GROUPS = 16
_MOST_UNVERIFIED = 5


@dataclass(frozen=True)
class Settings:
    """`range` is for the paper's method; `concepts` and `max_concepts` are for the verified one."""

    method: Method = "verified"
    range: str = "very_strong"
    concepts: Kind = "groups"
    max_concepts: int | None = None

    def __post_init__(self) -> None:
        if self.method not in ("verified", "paper"):
            raise RatherthanError(f"There is no method {self.method!r}. Use 'verified' or 'paper'.")
        if self.range not in paper.RANGES:
            raise RatherthanError(f"There is no range {self.range!r}. Use one of {', '.join(paper.RANGES)}.")
        if self.max_concepts is not None and self.max_concepts < 1:
            raise RatherthanError("Give --max-concepts a number of 1 or more.")

    @property
    def kind(self) -> Kind:
        return "channels" if self.method == "paper" else self.concepts


def explain_pair(store: OpenGallery, pair: Pair, settings: Settings) -> Contrast:
    if settings.method == "paper":
        return _by_paper(store, pair, settings.range)
    return _unverified(store, pair, settings) if pair.donor is None else _verified(store, pair, pair.donor, settings)


def channel_relevance(store: Store, query: Query, target: int) -> Tensor:
    """`(channels,)`, from the gallery if it has it."""
    if query.relevance is not None and target == query.prediction:
        return query.relevance
    return store.attribution.read(query.state.take([0]), target).relevance[0].sum(0).cpu()


def _by_paper(store: OpenGallery, pair: Pair, range: str) -> Contrast:
    swaps = pair.swaps(store)
    assert pair.donor is not None
    query, near_miss = (
        channel_relevance(store, pair.query, pair.fact),
        channel_relevance(store, pair.donor, pair.foil),
    )
    ranges = paper.contrast_ranges(query, near_miss)
    sides: list[tuple[Side, tuple[int, ...], Tensor]] = [
        ("contains", ranges[range].contains, paper.shares(query)),
        ("lacks", ranges[range].lacks, paper.shares(near_miss)),
    ]
    reasons = [
        Reason(concept, side, float(shares[concept.id]), nearly_absent=False, margin_after=None)
        for side, channels, shares in sides
        for concept in store.concepts(channels, "channels")
    ]
    contrast = _swapped(store, pair, swaps, "paper", reasons, ranges)
    return replace(contrast, spans=sentence.paper_sentence(contrast.fact, contrast.foil, contrast.reasons, range))


def _verified(store: OpenGallery, pair: Pair, donor: Query, settings: Settings) -> Contrast:
    channels = store.channels(settings.kind)
    swaps = pair.swaps(store)
    limit = settings.max_concepts or (
        MOST_GROUPS if settings.kind == "groups" else max(MOST_GROUPS, len(channels) // 2)
    )
    choice = swap_search.choose(swaps, channels, pair.foil, -float(swap_search.lag(donor.logits[0], pair.foil)), limit)
    concepts = store.concepts(choice.ids, settings.kind)
    reasons = swap_reasons(swaps, store.groups, concepts, choice, pair.fact, pair.foil)
    contrast = _swapped(store, pair, swaps, "verified", reasons)
    words = sentence.verified_sentence(
        contrast.fact, contrast.foil, contrast.reasons, flips=contrast.status == "verified"
    )
    return replace(contrast, spans=words, notes=(*_cautions(store, pair, choice), *_view_notes(store, pair)))


def _cautions(store: OpenGallery, pair: Pair, choice: swap_search.Choice) -> list[str]:
    notes = []
    if choice.flips and not choice.stable:
        notes.append("The swap flips this image, but narrowly or not in every mild view of it.")
    if pair.near_miss and pair.near_miss.similarity < store.groups.far:
        notes.append(
            f"The near miss is far away (similarity {pair.near_miss.similarity:.2f}), so the two images differ in "
            "more than what matters. Index images that are more like this one."
        )
    return notes


def _view_notes(store: Store, pair: Pair) -> list[str]:
    predictions = pair.query.logits[1:].argmax(1).tolist()
    return [
        f"The prediction is fragile: shown {view}, the image becomes {a_class(store.manifest.classes[found])}."
        for view, found in zip(VIEWS, predictions, strict=False)
        if found != pair.fact
    ]


def _unverified(store: OpenGallery, pair: Pair, settings: Settings) -> Contrast:
    relevance = store.attribution.read(pair.query.state.take([0]), pair.fact, pair.foil).relevance[0].sum(0).cpu()
    shares = paper.shares(torch.stack([relevance[list(c)].sum() for c in store.channels(settings.kind)]))
    best = shares.argsort(descending=True, stable=True)[: settings.max_concepts or _MOST_UNVERIFIED].tolist()
    concepts = store.concepts([id for id in best if shares[id] > 0], settings.kind)
    reasons = tuple(
        Reason(concept, "contains", share, False, None, "reason" if share >= LEAST_SHARE else "minor")
        for concept, share in zip(concepts, shares[best].tolist(), strict=False)
    )
    contrast = _contrast(store, pair, "verified", "unverified", reasons)
    note = (
        f"The gallery has no correctly classified image of {contrast.foil!r}, so nothing could be swapped. "
        "These are the concepts' shares of the evidence for the margin. --near-miss gives a counter-example."
    )
    words = sentence.unverified_sentence(contrast.fact, contrast.foil, reasons)
    return replace(contrast, spans=words, notes=(note, *_view_notes(store, pair)))


def _swapped(
    store: Store,
    pair: Pair,
    swaps: Swaps,
    method: Method,
    reasons: Sequence[Reason],
    ranges: Mapping[str, Difference] | None = None,
) -> Contrast:
    """The contrast with what the model says as the reasons are swapped, most relevant first."""
    ordered = sorted(reasons, key=lambda reason: -reason.relevance)
    logits = swaps.logits(list(accumulate((reason.concept.channels for reason in ordered), initial=())))[:, 0]
    margins = (logits[:, pair.fact] - logits[:, pair.foil]).tolist()
    prediction = int(logits[-1].argmax())
    steps = tuple(replace(reason, margin_after=margin) for reason, margin in zip(ordered, margins[1:], strict=True))
    return replace(
        _contrast(store, pair, method, "verified" if prediction == pair.foil else "partial", steps),
        margin_after_swap=margins[-1],
        prediction_after_swap=store.manifest.classes[prediction],
        ranges=ranges,
    )


def _contrast(store: Store, pair: Pair, method: Method, status: Status, reasons: tuple[Reason, ...]) -> Contrast:
    logits, classes = pair.query.logits[0], store.manifest.classes
    return Contrast(
        image=pair.query.name,
        fact=classes[pair.fact],
        foil=classes[pair.foil],
        method=method,
        status=status,
        layer=store.manifest.layer,
        margin=float(logits[pair.fact] - logits[pair.foil]),
        margin_after_swap=None,
        prediction_after_swap=None,
        near_miss=pair.near_miss,
        reasons=reasons,
        spans=(),
    )
