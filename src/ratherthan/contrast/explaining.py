"""From a pair to its explanation, by either method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from torch import Tensor

from ratherthan.concepts.basis import Basis, Intervention, Kind
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.edits import edited_area
from ratherthan.concepts.swaps import Swaps
from ratherthan.contrast import edit_search, paper, sentence, swap_search
from ratherthan.contrast.region_names import name_edits, name_swaps
from ratherthan.contrast.result import Contrast, Difference, Method, Reason, Side, Status
from ratherthan.contrast.roles import LEAST_SHARE, edit_reasons, swap_reasons
from ratherthan.contrast.wording import a_class
from ratherthan.data.views import DEFAULT_VIEWS, VIEWS, check_views
from ratherthan.errors import RatherthanError
from ratherthan.store.gallery import Store
from ratherthan.store.pairs import Pair, make_pair
from ratherthan.store.queries import Query, ReadImage, run_queries

MOST_GROUPS = 16
_MOST_UNVERIFIED = 5


@dataclass(frozen=True)
class Settings:
    """`range` is for the paper's method; the others are for the verified one. No `concepts` means the default."""

    method: Method = "verified"
    range: str = "very_strong"
    concepts: Kind | None = None
    max_concepts: int | None = None
    views: int = DEFAULT_VIEWS

    def __post_init__(self) -> None:
        if self.method not in ("verified", "paper"):
            raise RatherthanError(f"There is no method {self.method!r}. Use 'verified' or 'paper'.")
        if self.range not in paper.RANGES:
            raise RatherthanError(f"There is no range {self.range!r}. Use one of {', '.join(paper.RANGES)}.")
        if self.method == "verified":
            check_views(self.views)
        if self.max_concepts is not None and self.max_concepts < 1:
            raise RatherthanError("Give --max-concepts a number of 1 or more.")

    def kind(self, store: OpenGallery) -> Kind:
        return "channels" if self.method == "paper" else self.concepts or store.default_kind

    def query_views(self, store: OpenGallery) -> int:
        """How many views of the query go through the model with it. With parts, it is the edited photo's that do."""
        return self.views if self.method == "verified" and self.kind(store) != "parts" else 0


@dataclass(frozen=True, eq=False)
class Answer:
    """A contrast, the pair and basis that it speaks of, and what changes the query's concepts, given a near miss."""

    contrast: Contrast
    pair: Pair
    basis: Basis
    intervention: Intervention | None


def explain_query(
    store: OpenGallery, query: Query, settings: Settings, foil: int | None = None, donor: Query | None = None
) -> Answer:
    """The one way from a query to its contrast. The foil and the near miss are chosen unless they are given."""
    return explain_pair(store, make_pair(store, query, foil, donor), settings)


def explain_pair(store: OpenGallery, pair: Pair, settings: Settings) -> Answer:
    if settings.kind(store) == "parts":
        return _by_edits(store, pair, settings) or _by_groups_instead(store, pair, settings)
    basis = store.channel_sets(settings.kind(store))
    if pair.donor is None and settings.method == "verified":
        return Answer(_unverified(store, pair, settings), pair, basis, None)
    swaps = basis.intervention(pair)
    explain = _by_paper if settings.method == "paper" else _by_swap
    return Answer(explain(store, pair, swaps, settings), pair, basis, swaps)


def _by_edits(store: OpenGallery, pair: Pair, settings: Settings) -> Answer | None:
    parts = store.parts
    if pair.donor is None:
        return None
    editor = parts.intervention(pair)
    choice = edit_search.choose(editor, pair.decision, settings.max_concepts or edit_search.LONGEST, settings.views)
    if choice is None:
        return None
    editor.keep_only(choice.candidates)
    reasons = edit_reasons(store, editor, choice, pair.decision, pair.donor.name)
    reasons = name_edits(store, reasons, choice.candidates, pair.fact, pair.foil)
    contrast = _changed(store, pair, editor, "verified", reasons)
    contrast = replace(
        contrast,
        spans=sentence.verified_sentence(contrast.fact, contrast.foil, contrast.reasons, flips=True),
        notes=() if choice.stable else ("The edits flip this photo, but narrowly or not in every mild view of it.",),
        edited_area=edited_area(candidate.edit for candidate in choice.candidates),
    )
    return Answer(contrast, pair, parts, editor)


def _by_groups_instead(store: OpenGallery, pair: Pair, settings: Settings) -> Answer:
    """For evidence that has no place, such as a colour cast or blur."""
    (query,) = run_queries(store, [ReadImage(pair.query.pixels, pair.query.name, pair.query.original)], settings.views)
    answer = explain_pair(store, replace(pair, query=query), replace(settings, concepts="groups"))
    if pair.donor is None:
        return answer
    note = (
        "No short list of edits flips the photo itself, so the evidence may have no one place. "
        "These concepts are groups of channels, which are swapped inside the model."
    )
    return replace(answer, contrast=replace(answer.contrast, notes=(note, *answer.contrast.notes)))


def channel_relevance(store: Store, query: Query, target: int) -> Tensor:
    """`(channels,)`, from the gallery if it has it."""
    if query.relevance is not None and target == query.prediction:
        return query.relevance
    return store.attribution.read(query.state.take([0]), target).relevance[0].sum(0).cpu()


def _by_paper(store: OpenGallery, pair: Pair, swaps: Swaps, settings: Settings) -> Contrast:
    range = settings.range
    query, near_miss = (
        channel_relevance(store, pair.query, pair.fact),
        channel_relevance(store, pair.needed_donor(store), pair.foil),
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
    contrast = _changed(store, pair, swaps, "paper", reasons, ranges)
    return replace(contrast, spans=sentence.paper_sentence(contrast.fact, contrast.foil, contrast.reasons, range))


def _by_swap(store: OpenGallery, pair: Pair, swaps: Swaps, settings: Settings) -> Contrast:
    limit = settings.max_concepts or (
        MOST_GROUPS if settings.kind(store) == "groups" else max(MOST_GROUPS, swaps.concepts // 2)
    )
    donor_lead = -float(pair.decision.lag(pair.needed_donor(store).logits[0]))
    choice = swap_search.choose(swaps, pair.decision, donor_lead, limit)
    reasons = swap_reasons(swaps, store.concepts(choice.ids, settings.kind(store)), choice, pair.decision)
    contrast = _changed(
        store, pair, swaps, "verified", name_swaps(store.channel_sets(settings.kind(store)), pair, reasons)
    )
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
    predictions = pair.decision.outcome(pair.query.logits[1:]).tolist()
    return [
        f"The prediction is fragile: shown {view}, the image becomes {a_class(store.manifest.classes[found])}."
        for view, found in zip(VIEWS, predictions, strict=False)
        if found != pair.fact
    ]


def _unverified(store: OpenGallery, pair: Pair, settings: Settings) -> Contrast:
    shares = paper.shares(store.basis(settings.kind(store)).evidence(pair.query, pair.decision))
    best = shares.argsort(descending=True, stable=True)[: settings.max_concepts or _MOST_UNVERIFIED].tolist()
    concepts = store.concepts([id for id in best if shares[id] > 0], settings.kind(store))
    reasons = tuple(
        Reason(concept, "contains", share, False, None, "reason" if share >= LEAST_SHARE else "minor")
        for concept, share in zip(concepts, shares[best].tolist(), strict=False)
    )
    reasons = tuple(name_swaps(store.channel_sets(settings.kind(store)), pair, reasons))
    contrast = _contrast(store, pair, "verified", "unverified", reasons)
    note = (
        f"The gallery has no correctly classified image of {contrast.foil!r}, so nothing could be swapped. "
        "These are the concepts' shares of the evidence for the margin. --near-miss gives a counter-example."
    )
    words = sentence.unverified_sentence(contrast.fact, contrast.foil, reasons)
    return replace(contrast, spans=words, notes=(note, *_view_notes(store, pair)))


def _changed(
    store: Store,
    pair: Pair,
    intervention: Intervention,
    method: Method,
    reasons: Sequence[Reason],
    ranges: Mapping[str, Difference] | None = None,
) -> Contrast:
    """The contrast with what the model says as the reasons are swapped or edited, most relevant first."""
    ordered = sorted(reasons, key=lambda reason: -reason.relevance)
    logits = intervention.logits(list(accumulate(((reason.concept.id,) for reason in ordered), initial=())))[:, 0]
    margins = pair.decision.margin(logits).tolist()
    prediction = int(pair.decision.outcome(logits[-1]))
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
        margin=float(pair.decision.margin(logits)),
        margin_after_swap=None,
        prediction_after_swap=None,
        near_miss=pair.near_miss,
        reasons=reasons,
        spans=(),
    )
