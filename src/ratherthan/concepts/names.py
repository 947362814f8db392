"""The names of concepts on disk. A name belongs to a model, a layer and a set of channels or a fitted part."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from typing_extensions import TypedDict

from ratherthan.concepts.basis import Basis, Channels, Key, Kind
from ratherthan.concepts.groups import scope
from ratherthan.concepts.naming.legend import Legend
from ratherthan.concepts.naming.vocabulary import LONGEST_NAME, Term, built_in_terms
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.files import write_json
from ratherthan.store.manifest import FORMAT, Manifest
from ratherthan.store.migrations import read_current
from ratherthan.store.writing import names_lock

NAMES = "names.json"
DEFAULT_MODEL = "google/siglip-base-patch16-224"
# Beside the concepts' records, whose keys are channel numbers or name a part.
_RECIPE, _LEGENDS = "recipe", "legends"


@dataclass(frozen=True)
class Name:
    """`confidence` runs from 0 to 1 for an automatic name, and is None for one that a person gave."""

    text: str
    article: str = ""
    confidence: float | None = None


@dataclass(frozen=True)
class Description:
    """What a name is put together from, anew for each image. Without a `noun`, it says only what can be measured.

    `colours` are shares of the concept's pixels. `legend` is the key of its family's, for a part.
    """

    noun: Term | None = None
    confidence: float = 0.0
    colours: Mapping[str, float] = field(default_factory=dict)
    pattern: str | None = None
    legend: str | None = None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        noun = content["noun"] and Term.from_json(content["noun"])
        return cls(noun, content["confidence"], content["colours"], content["pattern"], content.get("legend"))


class ConceptJson(TypedDict):
    """What `ratherthan concepts list --json` prints. `confidence` is that of an automatic name."""

    id: int
    kind: Kind
    name: str | None
    confidence: float | None
    manual: bool
    spurious: bool
    channels: list[int]


@dataclass(frozen=True)
class Concept:
    """`fingerprint` is that of the fitted concepts among which it has this id. A single channel has none."""

    id: int
    channels: Channels
    name: Name | None = None
    spurious: bool = False
    fingerprint: str | None = field(default=None, compare=False, repr=False)
    kind: Kind = "groups"
    description: Description | None = field(default=None, compare=False, repr=False)

    @property
    def title(self) -> str:
        return self.name.text if self.name else f"concept {self.id}"

    def to_dict(self) -> ConceptJson:
        return {
            "id": self.id,
            "kind": self.kind,
            "name": self.name.text if self.name else None,
            "confidence": self.name.confidence if self.name else None,
            "manual": self.name is not None and self.name.confidence is None,
            "spurious": self.spurious,
            "channels": list(self.channels),
        }


@dataclass(frozen=True)
class NamingRecipe:
    """The naming model, and the user's own terms."""

    model: str = DEFAULT_MODEL
    terms: tuple[Term, ...] = ()


def tidy_name(name: str | None) -> str | None:
    """On one line, with single spaces, and None if it is blank."""
    name = " ".join((name or "").split())
    if len(name) > LONGEST_NAME:
        raise RatherthanError(f"A name can have {LONGEST_NAME} characters at most. Shorten it.")
    if any("\ud800" <= char <= "\udfff" for char in name):
        raise RatherthanError("The name has bytes that are no text. Set the terminal to UTF-8, and type it again.")
    return name or None


def _key(key: Key) -> str:
    return key if isinstance(key, str) else " ".join(map(str, sorted(key)))


def _parsed(key: str) -> Key:
    return tuple(map(int, key.split())) if key[0].isdecimal() else key


class NameFile:
    """Reads the file each time, and changes it under a lock, so that no process loses another's edit."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.path, self.scope = folder / NAMES, scope(manifest)

    def _read(self) -> dict[str, Any]:
        content = read_current(self.path) or {"format": FORMAT}
        content.setdefault(self.scope, {})
        return content

    @contextmanager
    def _editing(self) -> Iterator[dict[str, dict[str, Any]]]:
        with names_lock(self.path.parent):
            content = self._read()
            yield content[self.scope]
            write_json(self.path, content)

    def concepts(self, bases: Mapping[int, Basis], fingerprint: str | None = None) -> list[Concept]:
        """The concepts with those ids, each in its basis. A manual name outranks an automatic one."""
        records, concepts = self._read()[self.scope], []
        for id, basis in bases.items():
            record = records.get(_key(basis.key(id)), {})
            name = Name(*record["automatic"]) if record.get("automatic") else None
            description = Description.from_json(record["description"]) if "description" in record else None
            if manual := record.get("manual"):
                term = built_in_terms().get(manual)
                name = Name(manual, term.article if term else "")
            concepts.append(
                Concept(
                    id, basis.channels(id), name, record.get("spurious", False), fingerprint, basis.kind, description
                )
            )
        return concepts

    def _get(self, field: str) -> dict[Key, Any]:
        records = self._read()[self.scope]
        return {_parsed(key): record[field] for key, record in records.items() if field in record}

    def manual(self) -> dict[Key, str]:
        return {key: name for key, name in self._get("manual").items() if name}

    def tried(self) -> set[Key]:
        """The concepts that automatic naming has looked at, whether or not it gave a name."""
        return set(self._get("automatic"))

    def recipe(self) -> NamingRecipe:
        """How the automatic names were made."""
        content = self._read()[self.scope].get(_RECIPE, {})
        return NamingRecipe(
            content.get("model", DEFAULT_MODEL), tuple(Term(*term) for term in content.get("terms", ()))
        )

    def legends(self, keys: Iterable[str]) -> dict[str, Legend]:
        stored = self._read()[self.scope].get(_LEGENDS, {})
        return {key: Legend.from_json(stored[key]) for key in keys}

    def set_manual(self, names: Mapping[Key, str | None], seen: Mapping[Key, str] | None = None) -> None:
        """Set all of them or none. An empty name takes the manual one away.

        `seen` has the names that the writer knew, empty for none. Any other manual name is then not replaced.
        """
        with self._editing() as records:
            for key, name in names.items():
                record, name = records.setdefault(_key(key), {}), tidy_name(name)
                if seen is not None and record.get("manual") not in (None, name, seen[key]):
                    change = f"{name!r} was not stored" if name else "its name was not removed"
                    raise Outdated(
                        f"The concept was named {record['manual']!r} in the meantime, so {change}. "
                        "Make the change again if you still want it."
                    )
                record["manual"] = name

    def set_automatic(
        self,
        names: Mapping[Key, Name | None],
        descriptions: Mapping[Key, Description] = MappingProxyType({}),
        recipe: NamingRecipe | None = None,
        legends: Mapping[str, Legend] = MappingProxyType({}),
    ) -> None:
        """None records that there is no name to be had."""
        with self._editing() as records:
            for key, description in descriptions.items():
                records.setdefault(_key(key), {})["description"] = asdict(description)
            for key, name in names.items():
                records.setdefault(_key(key), {})["automatic"] = name and astuple(name)
            if legends:
                records.setdefault(_LEGENDS, {}).update({key: one.to_json() for key, one in legends.items()})
            if recipe:
                records[_RECIPE] = {"model": recipe.model, "terms": [astuple(term)[:3] for term in recipe.terms]}

    def borrow(self, source: Self, keys: Iterable[Key], *, same_classes: bool) -> None:
        """Take over those concepts' names and marks, unless they have some here, and what names their regions."""
        theirs = source._read()[source.scope]
        with self._editing() as records:
            for key in (*map(_key, keys), _RECIPE):
                if key in theirs:
                    records[key] = theirs[key] | records.get(key, {})
            for key, legend in theirs.get(_LEGENDS, {}).items():
                records.setdefault(_LEGENDS, {}).setdefault(key, legend if same_classes else legend | {"colours": {}})

    def set_spurious(self, marks: Mapping[Key, bool]) -> None:
        with self._editing() as records:
            for key, spurious in marks.items():
                records.setdefault(_key(key), {})["spurious"] = spurious
