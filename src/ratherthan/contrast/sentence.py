"""An explanation in words, as spans that a report can colour. Of a concept it needs only the id and the name."""

import re
from collections.abc import Sequence

from ratherthan.contrast.result import Reason, Role, Side, Span
from ratherthan.contrast.wording import a_class, class_words
from ratherthan.data.labels import absence_of

Spans = tuple[Span, ...]

_ARTICLE = re.compile(r"^(?:an?|the) ", re.IGNORECASE)
_VERBS: dict[tuple[Side, bool], str] = {
    ("contains", True): "contains",
    ("contains", False): "shows more of",
    ("lacks", True): "does not contain",
    ("lacks", False): "shows less of",
}
PURPOSES: dict[Role, str] = {"third_class": "to beat a third class", "view": "to hold in a mild view"}


def _spans(*parts: str | Spans) -> Spans:
    return tuple(span for part in parts for span in ((Span(part),) if isinstance(part, str) else part))


def _joined(items: Sequence[Spans], last: str) -> Spans:
    separators = ["", *[", "] * (len(items) - 2), last]
    return _spans(*(_spans(separator, item) for separator, item in zip(separators, items, strict=False)))


def _bare(reason: Reason) -> str:
    return _ARTICLE.sub("", reason.concept.title).casefold()


def _ambiguous(reasons: Sequence[Reason]) -> set[int]:
    """The concepts whose name, or a part of it, is also that of one of which something else is said."""
    claims = [
        (r.concept.id, set(_bare(r).split(" and ")), r.side if r.role == "reason" else r.role)
        for r in reasons
        if r.concept.name and r.role != "minor"
    ]
    return {id for id, parts, claim in claims if any(parts & other and claim != its for _, other, its in claims)}


def _name(reason: Reason, text: str, ambiguous: set[int]) -> Spans:
    id = reason.concept.id
    return _spans((Span(text, reason.side if reason.supports else None),), f" (concept {id})" * (id in ambiguous))


def _mentions(reasons: Sequence[Reason], ambiguous: set[int], *, definite: bool = True, word: str = "and") -> Spans:
    """Concepts of one name are mentioned once, unless it takes their ids to tell them from others."""
    named: dict[str | int, Spans] = {}
    for reason in reasons:
        if name := reason.concept.name:
            article, text = ("the", _ARTICLE.sub("", name.text)) if definite else (name.article, name.text)
            key = reason.concept.id if reason.concept.id in ambiguous else _bare(reason)
            named.setdefault(key, _spans(f"{article} ".lstrip(), _name(reason, text, ambiguous)))
    ids = [_name(reason, str(reason.concept.id), ambiguous) for reason in reasons if not reason.concept.name]
    if not named and len(ids) > 1:
        return _spans("concepts ", _joined(ids, f" {word} "))
    return _joined([*named.values(), *(_spans("concept ", id) for id in ids)], f" {word} ")


def _opening(fact: str, foil: str) -> str:
    this, that = a_class(fact), a_class(foil)
    if absence_of(fact) == foil or absence_of(foil) == fact:
        this, that = class_words(fact), class_words(foil)
    if this == that:
        this, that = f"class {fact}", f"class {foil}"
    return f"The model classified the image as {this} instead of {that}"


def _because(clauses: Sequence[Spans]) -> Spans:
    return _spans(" because it ", _joined(clauses, ", and "), ".")


def _clauses(reasons: Sequence[Reason], ambiguous: set[int]) -> list[Spans]:
    by_amount = [reason for reason in reasons if reason.role == "reason"]
    # A name is called absent only if all that bears it is.
    partly = {_bare(reason) for reason in by_amount if not reason.is_outright or reason.concept.id in ambiguous}
    clauses = []
    for (side, absent), verb in _VERBS.items():
        if found := [r for r in by_amount if r.side == side and (_bare(r) not in partly) == absent]:
            word = "or" if verb == "does not contain" else "and"
            clauses.append(_spans(f"{verb} ", _mentions(found, ambiguous, definite=not absent, word=word)))
    if found := [reason for reason in reasons if reason.role == "differs"]:
        clauses.append(_spans("differs in ", _mentions(found, ambiguous)))
    return clauses


def _also_swapped(reasons: Sequence[Reason], ambiguous: set[int]) -> Spans:
    """What the swap takes that is no reason."""
    parts = [
        _spans(_mentions(found, ambiguous), f" {purpose}")
        for role, purpose in PURPOSES.items()
        if (found := [reason for reason in reasons if reason.role == role])
    ]
    if minor := sum(reason.role == "minor" for reason in reasons):
        parts.append(_spans(f"{minor} minor concept{'s' * (minor > 1)}"))
    change = "The edit" if any(reason.region for reason in reasons) else "The swap"
    also = "also " * any(reason.supports for reason in reasons)
    return _spans(f" {change} {also}takes ", _joined(parts, ", and "), ".") if parts else ()


def verified_sentence(fact: str, foil: str, reasons: Sequence[Reason], *, flips: bool) -> Spans:
    ambiguous = _ambiguous(reasons)
    clauses = _clauses(reasons, ambiguous)
    return _spans(
        _opening(fact, foil),
        _spans("" if flips else " partly", _because(clauses))
        if clauses
        else ", but no concept stands out as a reason.",
        _also_swapped(reasons, ambiguous),
        "" if flips else " No short list of concepts flips this decision.",
    )


def unverified_sentence(fact: str, foil: str, reasons: Sequence[Reason]) -> Spans:
    if not (strong := [reason for reason in reasons if reason.supports]):
        return _spans(_opening(fact, foil), ", but no concept stands out as a reason. This is unverified.")
    names = _mentions(strong, set())
    return _spans(_opening(fact, foil), ", mostly on the strength of ", names, ". This is unverified.")


def paper_sentence(fact: str, foil: str, reasons: Sequence[Reason], range: str) -> Spans:
    clauses, ambiguous = [], _ambiguous(reasons)
    for side, verb in (("contains", "contains"), ("lacks", "does not contain")):
        mentions = (
            _name(r, r.concept.name.text if r.concept.name else str(r.concept.id), ambiguous)
            for r in reasons
            if r.side == side
        )
        if items := list(dict.fromkeys(mentions)):
            clauses.append(_spans(f"{verb} the concept{'s' * (len(items) > 1)} ", _joined(items, " and ")))
    if not clauses:
        which = f"no concept of {range.replace('_', ' ')} relevance"
        return _spans(f"{_opening(fact, foil)}, but {which} sets it apart from its near miss.")
    return _spans(_opening(fact, foil), _because(clauses))
