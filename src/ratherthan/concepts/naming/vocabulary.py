"""The words from which concepts are named."""

import os
import unicodedata
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from ratherthan.data.tables import read_lines
from ratherthan.errors import RatherthanError

LONGEST_NAME = 200
OWN, PARTS = "own", "parts"
_PARTS_OF = f"{PARTS} of "


@dataclass(frozen=True)
class Term:
    """`article` is "a", "an" or nothing; `kind` is the vocabulary's section, such as "parts"."""

    text: str
    article: str
    kind: str

    @property
    def phrase(self) -> str:
        return f"{self.article} {self.text}".lstrip()


def parse_term(line: str, kind: str = "") -> Term:
    first, _, rest = line.partition(" ")
    return Term(rest, first.lower(), kind) if rest and first.lower() in ("a", "an") else Term(line, "", kind)


@dataclass(frozen=True)
class Family:
    """Things of one sort, such as "a bottle" and "a cup", and the parts that they have."""

    subjects: tuple[str, ...]
    parts: tuple[Term, ...]


@cache
def _sections() -> dict[str, tuple[Term, ...]]:
    """By heading, whose first word is the terms' kind."""
    sections = (files(__package__) / "vocabulary.txt").read_text(encoding="utf-8").split("# ")[1:]
    return {
        heading: tuple(parse_term(line, heading.split()[0]) for line in lines)
        for heading, *lines in map(str.splitlines, sections)
    }


@cache
def built_in_terms() -> dict[str, Term]:
    return {term.text: term for terms in _sections().values() for term in terms}


def families() -> list[Family]:
    return [
        Family(tuple(heading.removeprefix(_PARTS_OF).split(", ")), terms)
        for heading, terms in _sections().items()
        if heading.startswith(_PARTS_OF)
    ]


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
