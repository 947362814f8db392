"""An explanation as plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict

from ratherthan.concepts.basis import Kind
from ratherthan.concepts.names import Concept
from ratherthan.data.outlines import Box
from ratherthan.store.pairs import NearMiss

Method = Literal["verified", "paper"]
Side = Literal["contains", "lacks"]
# What the swap showed: it flips the decision, it does not, or there was no near miss to swap with.
Status = Literal["verified", "partial", "unverified"]
# Where it flips: on an edited photo, or with activations swapped inside the model.
Proof = Literal["photo", "activation"]
# Why a concept is listed. "reason": it supports the fact, by being more or less present. "differs": it supports the
# fact, but not by its amount. The others are no reasons: the swap needs them against a third class or in a view, or
# they have too small a share.
Role = Literal["reason", "differs", "third_class", "view", "minor"]


class Span(NamedTuple):
    """A piece of a sentence. One that names a reason has that reason's side."""

    text: str
    side: Side | None = None


class NearMissJson(TypedDict):
    index: int | None
    path: str | None
    similarity: float


class SourceJson(TypedDict):
    index: int | None
    path: str | None
    box: list[int]


class ReasonJson(TypedDict):
    id: int
    kind: Kind
    name: str | None
    confidence: float | None
    channels: list[int]
    relevance: float
    role: Role
    nearly_absent: bool
    margin_after: float | None
    area: NotRequired[float]
    box: NotRequired[list[int]]
    source: NotRequired[SourceJson]


class ContrastJson(TypedDict):
    """What `ratherthan explain --json` prints, and the explorer serves."""

    image: str | None
    fact: str
    foil: str
    method: Method
    status: Status
    proof: Proof | None
    edited_area: float | None
    layer: str
    margin: float
    margin_after_swap: float | None
    prediction_after_swap: str | None
    near_miss: NearMissJson | None
    contains: list[ReasonJson]
    lacks: list[ReasonJson]
    sentence: str
    notes: list[str]
    ranges: NotRequired[dict[str, dict[Side, list[int]]]]


@dataclass(frozen=True)
class Source:
    """The image that a part is pasted from, and where in it. `index` is None outside the gallery."""

    index: int | None
    path: str | None
    box: Box


@dataclass(frozen=True)
class Region:
    """Where a part is erased, or pasted from a `source`. `area` is a share of the frame."""

    area: float
    box: Box
    source: Source | None


@dataclass(frozen=True)
class Reason:
    """One concept of an explanation.

    `nearly_absent` says that the other image shows almost none of it. `margin_after` is the margin once it and
    the reasons before it are swapped.
    """

    concept: Concept
    side: Side
    relevance: float
    nearly_absent: bool
    margin_after: float | None
    role: Role = "reason"
    region: Region | None = None

    @property
    def is_outright(self) -> bool:
        """Whether "contains" or "does not contain" is true of it, and not just "more" or "less"."""
        return self.nearly_absent or (self.region is not None and self.side == "contains")

    @property
    def supports(self) -> bool:
        """Whether it speaks for the fact, by a share worth naming."""
        return self.role in ("reason", "differs")

    def to_dict(self) -> ReasonJson:
        name = self.concept.name
        content: ReasonJson = {
            "id": self.concept.id,
            "kind": self.concept.kind,
            "name": name.text if name else None,
            "confidence": name.confidence if name else None,
            "channels": list(self.concept.channels),
            "relevance": self.relevance,
            "role": self.role,
            "nearly_absent": self.nearly_absent,
            "margin_after": self.margin_after,
        }
        if region := self.region:
            content["area"], content["box"] = region.area, list(region.box)
            if source := region.source:
                content["source"] = {"index": source.index, "path": source.path, "box": list(source.box)}
        return content


@dataclass(frozen=True)
class Difference:
    """The channels of one range that only the query has, and those that only the near miss has."""

    contains: tuple[int, ...]
    lacks: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.contains) + len(self.lacks)


@dataclass(frozen=True)
class Contrast:
    """`reasons` are all that is changed, by relevance. `ranges` is for the paper's method, `edited_area` for parts."""

    image: str | None
    fact: str
    foil: str
    method: Method
    status: Status
    layer: str
    margin: float
    margin_after_swap: float | None
    prediction_after_swap: str | None
    near_miss: NearMiss | None
    reasons: tuple[Reason, ...]
    spans: tuple[Span, ...]
    notes: tuple[str, ...] = ()
    ranges: Mapping[str, Difference] | None = None
    edited_area: float | None = None

    @property
    def proof(self) -> Proof | None:
        if self.status != "verified":
            return None
        return "activation" if self.edited_area is None else "photo"

    @property
    def sentence(self) -> str:
        return "".join(span.text for span in self.spans)

    @property
    def contains(self) -> list[Reason]:
        return [reason for reason in self.reasons if reason.side == "contains"]

    @property
    def lacks(self) -> list[Reason]:
        return [reason for reason in self.reasons if reason.side == "lacks"]

    @property
    def channels(self) -> list[int]:
        return [channel for reason in self.reasons for channel in reason.concept.channels]

    def to_dict(self) -> ContrastJson:
        content: ContrastJson = {
            "image": self.image,
            "fact": self.fact,
            "foil": self.foil,
            "method": self.method,
            "status": self.status,
            "proof": self.proof,
            "edited_area": self.edited_area,
            "layer": self.layer,
            "margin": self.margin,
            "margin_after_swap": self.margin_after_swap,
            "prediction_after_swap": self.prediction_after_swap,
            "near_miss": cast(NearMissJson, asdict(self.near_miss)) if self.near_miss else None,
            "contains": [reason.to_dict() for reason in self.contains],
            "lacks": [reason.to_dict() for reason in self.lacks],
            "sentence": self.sentence,
            "notes": list(self.notes),
        }
        if self.ranges is not None:
            content["ranges"] = {
                name: {"contains": list(found.contains), "lacks": list(found.lacks)}
                for name, found in self.ranges.items()
            }
        return content
