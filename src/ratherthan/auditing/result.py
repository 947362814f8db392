"""An audit as plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ratherthan.concepts.examples import Example
from ratherthan.concepts.names import Concept
from ratherthan.contrast.result import Side
from ratherthan.models.scores import Scores
from ratherthan.report.paths import shareable

Flag = Literal["background", "fixed_place", "artefact", "spurious"]


def _concept_dict(concept: Concept) -> dict[str, Any]:
    return {"id": concept.id, "name": concept.name and concept.name.text, "channels": list(concept.channels)}


@dataclass(frozen=True)
class GalleryImage:
    """A gallery image. `index` is its position in the indexed images."""

    index: int
    path: str | None
    label: str
    prediction: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": self.path and shareable(self.path)}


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
    """A concept that sets two classes apart.

    `share` is its part of the gap between the two classes' mean margins. `typical_of` is the class that shows
    more of it, if one does. `verified` counts the pair's verified contrasts that list it.
    """

    concept: Concept
    share: float
    typical_of: str | None
    verified: int
    flags: tuple[Flag, ...]
    place: Place | None

    def to_dict(self) -> dict[str, Any]:
        return _concept_dict(self.concept) | {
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

    A swap was run for `explained` images, and for `verified` of them it flipped the decision.
    """

    fact: str
    foil: str
    images: int
    taken_for_fact: int
    taken_for_foil: int
    explained: int
    verified: int
    concepts: tuple[Decider, ...]

    @property
    def suspects(self) -> list[Decider]:
        """The concepts that seem to be no part of the subject, however small their share, most flags first."""
        flagged = [decider for decider in self.concepts if set(decider.flags) - {"fixed_place"}]
        return sorted(flagged, key=lambda decider: -len(decider.flags))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"concepts": [decider.to_dict() for decider in self.concepts]}


@dataclass(frozen=True)
class Mistake:
    """`margin` is the prediction's logit less the label's. `concepts` are the ids that its contrast lists."""

    picture: GalleryImage
    margin: float
    concepts: tuple[int, ...]
    verified: bool


@dataclass(frozen=True)
class MistakeGroup:
    """The mistakes whose contrasts lead with the same reason, on the same side. None: with no reason.

    `by_amount` says that each of them was seen to show more of the concept than its near miss, or less.
    """

    concept: Concept | None
    side: Side | None
    mistakes: tuple[Mistake, ...]
    by_amount: bool = False

    def to_dict(self) -> dict[str, Any]:
        images = [
            one.picture.to_dict() | {"margin": one.margin, "concepts": list(one.concepts), "verified": one.verified}
            for one in self.mistakes
        ]
        return {"concept": self.concept and _concept_dict(self.concept), "side": self.side, "images": images}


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
    """`scores` holds the classes that occur as a label or a prediction. `examples` gives each concept's crops."""

    model: str
    layer: str
    scores: Scores
    pairs: tuple[PairAudit, ...]
    mistakes: tuple[MistakeGroup, ...]
    mislabelled: tuple[Suspect, ...]
    duplicates: tuple[Duplicate, ...]
    examples: Mapping[int, tuple[Example, ...]]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "model": self.model,
            "layer": self.layer,
            "images": self.scores.images,
            "accuracy": self.scores.accuracy,
            "classes": list(self.scores.classes),
            "confusion": [list(row) for row in self.scores.confusion],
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
