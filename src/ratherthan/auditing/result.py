"""An audit as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ratherthan.concepts.examples import Example
from ratherthan.concepts.names import Concept
from ratherthan.models.scores import Scores
from ratherthan.reliance.measuring import Reliance
from ratherthan.reliance.themes import Theme
from ratherthan.report.listed import GalleryImage, Tally

Flag = Literal["background", "fixed_place", "artefact", "spurious"]


def _theme_dict(theme: Theme) -> dict[str, Any]:
    first = theme.concepts[0]
    name = None if theme.title == f"concept {first.id}" else theme.title
    return {"id": first.id, "ids": theme.ids, "kind": first.kind, "name": name, "channels": list(first.channels)}


@dataclass(frozen=True)
class Place:
    """Where in the frame a concept lies, in the images that show it most.

    `map` is its mean share of each position, by row. `at_edge` is its density along the frame's edge over its
    density in the whole frame. `sameness` is the mean correlation of one image's map with the others'.
    `centred` is the correlation of `map` with a broad blob in the middle of the frame.
    """

    map: tuple[tuple[float, ...], ...]
    at_edge: float
    sameness: float
    centred: float


@dataclass(frozen=True)
class Decider:
    """Concepts that are one thing, and that set two classes apart.

    `share` is their part of the gap between the two classes' mean margins. `typical_of` is the class that shows
    more of them, if one does. They are in `shown` images, `sample` of which were edited and `verified` flipped.
    """

    theme: Theme
    share: float
    typical_of: str | None
    favours: str
    reliance: Reliance
    shown: int
    sample: int
    verified: int
    flags: tuple[Flag, ...]
    place: Place | None
    examples: tuple[Example, ...]

    @property
    def concept(self) -> Concept:
        return self.theme.concepts[0]

    def to_dict(self) -> dict[str, Any]:
        return _theme_dict(self.theme) | {
            "favours": self.favours,
            "reliance": self.reliance.share,
            "error": self.reliance.error,
            "shown": self.shown,
            "sample": self.sample,
            "share": self.share,
            "typical_of": self.typical_of,
            "verified": self.verified,
            "flags": list(self.flags),
            "at_edge": self.place and self.place.at_edge,
            "sameness": self.place and self.place.sameness,
            "centred": self.place and self.place.centred,
        }


@dataclass(frozen=True)
class PairAudit:
    """`taken_for_fact` counts the foil's images that the model calls the fact, and `taken_for_foil` the reverse.

    `explained` edits were run, and `verified` of them flipped the decision between the two.
    """

    fact: str
    foil: str
    images: int
    taken_for_fact: int
    taken_for_foil: int
    explained: int
    verified: int
    concepts: tuple[Decider, ...]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"concepts": [decider.to_dict() for decider in self.concepts]}


@dataclass(frozen=True)
class Mistake:
    """`margin` is the prediction's logit less the label's."""

    picture: GalleryImage
    margin: float


@dataclass(frozen=True)
class MistakeGroup:
    """The mistakes that erasing the `theme` puts right, or with None the rest. A control fixes `by_control` of them."""

    theme: Theme | None
    mistakes: tuple[Mistake, ...]
    by_control: int = 0

    @property
    def concept(self) -> Concept | None:
        return self.theme.concepts[0] if self.theme else None

    def to_dict(self) -> dict[str, Any]:
        ids = self.theme.ids if self.theme else []
        images = [
            one.picture.to_dict() | {"margin": one.margin, "concepts": ids, "verified": bool(ids)}
            for one in self.mistakes
        ]
        concept = _theme_dict(self.theme) if self.theme else None
        return {"concept": concept, "side": concept and "contains", "by_control": self.by_control, "images": images}


@dataclass(frozen=True)
class Slice:
    """A class does worse with the theme, or without it. `images` are the mistakes on the worse side."""

    label: str
    theme: Theme
    showing: Tally
    lacking: Tally
    p: float
    images: tuple[GalleryImage, ...]

    def __str__(self) -> str:
        return f"{self.label} with {self.theme.title}: {self.showing}; without: {self.lacking}"

    def to_dict(self) -> dict[str, Any]:
        tallies = {"with": self.showing._asdict(), "without": self.lacking._asdict()}
        return {"label": self.label, "concept": _theme_dict(self.theme), **tallies, "p": self.p}


@dataclass(frozen=True)
class Cue:
    """A `measure` of the photo that alone tells two classes apart. It is `higher` in the one, with that `auc`."""

    measure: str
    higher: str
    lower: str
    auc: float

    def __str__(self) -> str:
        return (
            f"{self.measure} alone tells {self.higher} (higher) from {self.lower} in {self.auc:.0%} of pairs of photos"
        )


@dataclass(frozen=True)
class Lead:
    """Something to check first. `anchor` is its place on the page, and `command` carries out the next `step`.

    `images` are the indices that it is about, and `concept` is the id.
    """

    finding: str
    anchor: str
    step: str
    command: str | None = None
    images: tuple[int, ...] = ()
    concept: int | None = None


@dataclass(frozen=True)
class Suspect:
    """An image that looks mislabelled: the model is sure of another class, and most `neighbours` bear that label."""

    picture: GalleryImage
    margin: float
    neighbours: tuple[GalleryImage, ...]

    def to_dict(self) -> dict[str, Any]:
        return self.picture.to_dict() | {"margin": self.margin, "neighbours": [one.index for one in self.neighbours]}


@dataclass(frozen=True)
class Duplicate:
    """One picture under two labels. `similarity` is the correlation of their pixels."""

    images: tuple[GalleryImage, GalleryImage]
    similarity: float


@dataclass(frozen=True)
class Findings:
    """`scores` holds the classes that occur as a label or a prediction."""

    model: str
    layer: str
    scores: Scores
    subsets: Mapping[str, Tally]
    check_first: tuple[Lead, ...]
    slices: tuple[Slice, ...]
    cues: tuple[Cue, ...]
    pairs: tuple[PairAudit, ...]
    mistakes: tuple[MistakeGroup, ...]
    mislabelled: tuple[Suspect, ...]
    duplicates: tuple[Duplicate, ...]
    notes: tuple[str, ...]

    @property
    def examples(self) -> dict[int, tuple[Example, ...]]:
        """Each listed concept's crops, from the first pair that lists it."""
        return {one.concept.id: one.examples for pair in reversed(self.pairs) for one in pair.concepts}

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "model": self.model,
            "layer": self.layer,
            "images": self.scores.images,
            "accuracy": self.scores.accuracy,
            "classes": list(self.scores.classes),
            "confusion": [list(row) for row in self.scores.confusion],
            "subsets": {name: tally._asdict() for name, tally in self.subsets.items()},
            "check_first": [vars(lead) | {"images": list(lead.images)} for lead in self.check_first],
            "slices": [one.to_dict() for one in self.slices],
            "cues": [vars(cue) for cue in self.cues],
            "pairs": [pair.to_dict() for pair in self.pairs],
            "mistakes": [group.to_dict() for group in self.mistakes],
            "mislabelled": [suspect.to_dict() for suspect in self.mislabelled],
            "duplicates": [
                {"images": [*map(GalleryImage.to_dict, duplicate.images)], "similarity": duplicate.similarity}
                for duplicate in self.duplicates
            ],
            "examples": {
                str(id): [{"index": example.index, "box": list(example.box)} for example in examples]
                for id, examples in self.examples.items()
            },
            "notes": list(self.notes),
        }
