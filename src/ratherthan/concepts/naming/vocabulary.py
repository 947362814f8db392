"""The words from which concepts are named."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from ratherthan.data.tables import read_lines
from ratherthan.errors import RatherthanError

LONGEST_NAME = 200
OWN, PARTS, BACKGROUNDS, ARTEFACTS, PATTERNS = "own", "parts", "backgrounds", "artefacts", "patterns"
_PARTS_OF = f"{PARTS} of "


@dataclass(frozen=True)
class Term:
    """`article` is "a", "an" or nothing; `kind` is the vocabulary's section. vocabulary.txt describes the `tags`."""

    text: str
    article: str
    kind: str
    tags: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(**{**content, "tags": tuple(content["tags"])})

    @property
    def phrase(self) -> str:
        return f"{self.article} {self.text}".lstrip()

    @property
    def is_common(self) -> bool:
        return self.kind == OWN or "common" in self.tags

    @property
    def within(self) -> str | None:
        return next((tag.removeprefix("in ") for tag in self.tags if tag.startswith("in ")), None)

    @property
    def whole(self) -> str:
        """The word that it is within, or its own."""
        return self.within or self.text


def parse_term(line: str, kind: str = "", tags: Sequence[str] = ()) -> Term:
    first, _, rest = line.partition(" ")
    text, article = (rest, first.lower()) if rest and first.lower() in ("a", "an") else (line, "")
    return Term(text, article, kind, tuple(tags))


Prompts = tuple[str, ...]


@dataclass(frozen=True)
class Family:
    """Things of one sort, such as "a bottle" and "a cup", and their parts, of which the first is the general word."""

    subjects: tuple[str, ...]
    parts: tuple[Term, ...]

    def subject_prompts(self) -> list[Prompts]:
        return [(f"a photo of {subject}",) for subject in self.subjects]

    def prompts(self, term: Term) -> Prompts:
        """A word such as "lip" means little without an owner. The mean over several owners leaves the word itself."""
        words = [term.text, *(tag.removeprefix("or ") for tag in term.tags if tag.startswith("or "))]
        return (*(f"close-up of the {word} of {one}" for word in words for one in self.subjects), *plain_prompts(term))


def coloured_prompts(term: Term) -> Prompts:
    """Captions mention a plain part, such as a breast, mostly with its colour. The mean leaves the part."""
    return tuple(f"{colour} {term.text}" for colour in ("white", "black", "brown", "yellow"))


def plain_prompts(term: Term) -> Prompts:
    if term.kind == PATTERNS:
        return f"a {term.text} texture", f"a {term.text} pattern"
    return (f"a photo of {term.phrase}",)


@cache
def _sections() -> dict[str, tuple[Term, ...]]:
    """By heading, whose first word is the terms' kind."""
    sections = (files(__package__) / "vocabulary.txt").read_text(encoding="utf-8").split("\n# ")[1:]
    return {
        heading: tuple(
            parse_term(text, heading.split()[0], tags) for text, *tags in (line.split(" | ") for line in lines)
        )
        for heading, *lines in map(str.splitlines, sections)
    }


@cache
def built_in_terms() -> dict[str, Term]:
    return {term.text: term for terms in _sections().values() for term in terms}


def terms_of(*kinds: str) -> list[Term]:
    return [term for kind in kinds for term in _sections()[kind]]


def families() -> list[Family]:
    return [
        Family(tuple(heading.removeprefix(_PARTS_OF).split(", ")), terms)
        for heading, terms in _sections().items()
        if heading.startswith(_PARTS_OF)
    ]


def built_in_prompts() -> list[Prompts]:
    """All that naming asks about without words of the user's."""
    of_families = [[*family.subject_prompts(), *map(family.prompts, family.parts)] for family in families()]
    others = [*map(plain_prompts, terms_of(BACKGROUNDS, ARTEFACTS, PATTERNS))]
    others += [coloured_prompts(term) for family in families() for term in family.parts if term.is_common]
    return [*dict.fromkeys([*(prompts for some in of_families for prompts in some), *others])]


def read_vocabulary(path: str | os.PathLike[str]) -> list[Term]:
    """A user's terms, one a line. It loads no model, so it can check a file before any long work."""
    lines = [" ".join(line.split()) for line in read_lines(Path(path).expanduser())]
    if not lines:
        raise RatherthanError(f"The vocabulary {path} holds no terms. Write one on each line, such as: a spout")
    for line in lines:
        if len(line) > LONGEST_NAME or any(unicodedata.category(char) == "Cc" for char in line):
            raise RatherthanError(
                f"The vocabulary {path} has a line that is no term: {line[:40]!r}. "
                f"Save it as UTF-8 text, with one term of at most {LONGEST_NAME} characters on each line."
            )
    return list(dict.fromkeys(parse_term(line, OWN) for line in lines))
