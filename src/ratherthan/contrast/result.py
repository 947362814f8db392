"""An explanation as plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from ratherthan.concepts.names import Concept

Method = Literal["verified", "paper"]
Side = Literal["contains", "lacks"]
# What the swap showed: it flips the decision, it does not, or there was no near miss to swap with.
Status = Literal["verified", "partial", "unverified"]
# Why a concept is listed. "reason": it supports the fact, by being more or less present. "differs": it supports the
# fact, but not by its amount. The others are no reasons: the swap needs them against a third class or in a view, or
# they have too small a share.
Role = Literal["reason", "differs", "third_class", "view", "minor"]


class Span(NamedTuple):
    """A piece of a sentence. One that names a reason has that reason's side."""

    text: str
    side: Side | None = None


@dataclass(frozen=True)
class NearMiss:
    """`index` is None for an image from outside the gallery."""

    index: int | None
    path: str | None
    similarity: float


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

    @property
    def supports(self) -> bool:
        """Whether it speaks for the fact, by a share worth naming."""
        return self.role in ("reason", "differs")

    def to_dict(self) -> dict[str, Any]:
        name = self.concept.name
        return {
            "id": self.concept.id,
            "name": name and name.text,
            "confidence": name and name.confidence,
            "channels": list(self.concept.channels),
            "relevance": self.relevance,
            "role": self.role,
            "nearly_absent": self.nearly_absent,
            "margin_after": self.margin_after,
        }


@dataclass(frozen=True)
class Difference:
    """The channels of one range that only the query has, and those that only the near miss has."""

    contains: tuple[int, ...]
    lacks: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.contains) + len(self.lacks)


@dataclass(frozen=True)
class Contrast:
    """`reasons` are all that is swapped, by relevance. `ranges` is there for the paper's method only."""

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

    def to_dict(self) -> dict[str, Any]:
        plain = ("image", "fact", "foil", "method", "status", "layer", "margin", "margin_after_swap")
        content = {name: getattr(self, name) for name in (*plain, "prediction_after_swap")} | {
            "near_miss": self.near_miss and asdict(self.near_miss),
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
