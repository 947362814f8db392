"""The words from which concepts are named."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class Term:
    """`article` is "a", "an" or nothing; `kind` is the vocabulary's section, such as "parts"."""

    text: str
    article: str
    kind: str


def parse_term(line: str, kind: str = "") -> Term:
    first, _, rest = line.partition(" ")
    return Term(rest, first.lower(), kind) if rest and first.lower() in ("a", "an") else Term(line, "", kind)


@cache
def built_in_terms() -> dict[str, Term]:
    terms, kind = {}, ""
    for line in (files(__package__) / "vocabulary.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            kind = line.lstrip("# ")
        elif line:
            term = parse_term(line, kind)
            terms[term.text] = term
    return terms
