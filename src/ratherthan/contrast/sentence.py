"""An explanation in words."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ratherthan.concepts.names import Concept
from ratherthan.contrast.result import Reason, Side

_ARTICLE = re.compile(r"^(?:an?|the) ", re.IGNORECASE)
_VOWEL_SOUND = re.compile(r"(?!uni|uk|us|eu|ew|one)[aeiou]|hour|heir", re.IGNORECASE)

_VERBS: dict[tuple[Side, bool], str] = {
    ("contains", True): "contains",
    ("contains", False): "shows more of",
    ("lacks", True): "does not contain",
    ("lacks", False): "shows less of",
}


def a_class(name: str) -> str:
    if name.isdecimal():
        return f"class {name}"
    return f"{'an' if _VOWEL_SOUND.match(name) else 'a'} {name}"


def listed(items: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)


def _bare(concept: Concept) -> str:
    return _ARTICLE.sub("", concept.title).casefold()


def without_contradictions(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """A name that falls on both sides stays on one: that of a manual name, else of the most relevant concept."""
    named = [reason for reason in reasons if reason.concept.name]
    sides: dict[str, Side] = {}
    withheld = set()
    for reason in sorted(named, key=lambda r: r.concept.name is not None and r.concept.name.confidence is not None):
        parts = _bare(reason.concept).split(" and ")
        if all(sides.get(part, reason.side) == reason.side for part in parts):
            sides.update(dict.fromkeys(parts, reason.side))
        else:
            withheld.add(reason.concept.id)
    return tuple(replace(r, concept=replace(r.concept, name=None)) if r.concept.id in withheld else r for r in reasons)


def _opening(fact: str, foil: str) -> str:
    return f"The model classified the image as {a_class(fact)} instead of {a_class(foil)}"


def _because(clauses: Sequence[str]) -> str:
    *first, last = clauses
    return f" because it {', '.join(first)}, and {last}" if first else f" because it {last}"


def _mentions(reasons: Sequence[Reason], *, definite: bool, word: str = "and") -> str:
    names = {_bare(r.concept): name for r in reasons if (name := r.concept.name)}.values()
    phrases = [
        f"the {_ARTICLE.sub('', name.text)}" if definite else f"{name.article} {name.text}".lstrip() for name in names
    ]
    ids = [str(reason.concept.id) for reason in reasons if not reason.concept.name]
    if not phrases and len(ids) > 1:
        return f"concepts {listed(ids, word)}"
    return listed([*phrases, *(f"concept {id}" for id in ids)], word)


def verified_sentence(fact: str, foil: str, reasons: Sequence[Reason], *, flips: bool) -> str:
    # Concepts of one name are mentioned once, and called absent only if all of them are.
    partly = {_bare(reason.concept) for reason in reasons if not reason.nearly_absent}
    clauses = []
    for (side, absent), verb in _VERBS.items():
        if found := [r for r in reasons if r.side == side and (_bare(r.concept) not in partly) == absent]:
            word = "or" if verb == "does not contain" else "and"
            clauses.append(f"{verb} {_mentions(found, definite=not absent, word=word)}")
    if flips:
        return f"{_opening(fact, foil)}{_because(clauses)}."
    return f"{_opening(fact, foil)} partly{_because(clauses)}. No short list of concepts flips this decision."


def unverified_sentence(fact: str, foil: str, reasons: Sequence[Reason]) -> str:
    if not reasons:
        return f"{_opening(fact, foil)}, but no concept speaks for that. This is unverified."
    return f"{_opening(fact, foil)}, mostly on the strength of {_mentions(reasons, definite=True)}. This is unverified."


def paper_sentence(fact: str, foil: str, reasons: Sequence[Reason], range: str) -> str:
    clauses = []
    for side, verb in (("contains", "contains"), ("lacks", "does not contain")):
        concepts = [reason.concept for reason in reasons if reason.side == side]
        if items := list(dict.fromkeys(c.name.text if c.name else str(c.id) for c in concepts)):
            clauses.append(f"{verb} the concept{'s' * (len(items) > 1)} {listed(items)}")
    if not clauses:
        which = f"no concept of {range.replace('_', ' ')} relevance"
        return f"{_opening(fact, foil)}, but {which} sets it apart from its near miss."
    return f"{_opening(fact, foil)}{_because(clauses)}."
