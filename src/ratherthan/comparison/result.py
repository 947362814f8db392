"""A comparison as plain data, and its text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ratherthan.reliance.measuring import Reliance
from ratherthan.reliance.themes import Theme
from ratherthan.report.listed import GalleryImage
from ratherthan.report.text import aligned, count

_PRINTED = 10


class ClassAccuracy(NamedTuple):
    images: int
    before: float
    after: float


def accuracy_rows(heading: str, accuracies: Mapping[str, ClassAccuracy]) -> list[list[object]]:
    rows = ([name, images, f"{before:.1%}", f"{after:.1%}"] for name, (images, before, after) in accuracies.items())
    return [[heading, "images", "before", "after"], *map(list[object], rows)]


@dataclass(frozen=True)
class ChangedImage:
    """`image` is the old gallery's, with the old prediction."""

    image: GalleryImage
    new: str

    @property
    def change(self) -> str:
        return f"{self.image.prediction}, now {self.new}"

    def to_dict(self) -> dict[str, Any]:
        known = self.image.to_dict()
        old = known.pop("prediction")
        return known | {"old": old, "new": self.new}


@dataclass(frozen=True)
class ChangedConcept:
    """Both reliances are for the class that it `favours` in the old model, from the same `sample` of edited photos."""

    theme: Theme
    favours: str
    old: Reliance
    new: Reliance
    sample: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.theme.ids[0],
            "ids": self.theme.ids,
            "name": self.theme.title,
            "favours": self.favours,
            "old": self.old.share,
            "new": self.new.share,
            "old_error": self.old.error,
            "new_error": self.new.error,
            "sample": self.sample,
            "spurious": any(concept.spurious for concept in self.theme.concepts),
        }


@dataclass(frozen=True)
class Changes:
    overall: ClassAccuracy
    by_class: Mapping[str, ClassAccuracy]
    by_subset: Mapping[str, ClassAccuracy]
    fixed: tuple[ChangedImage, ...]
    broken: tuple[ChangedImage, ...]
    concepts: tuple[ChangedConcept, ...]
    notes: tuple[str, ...]

    @property
    def summary(self) -> str:
        images, before, after = self.overall
        change = f"{len(self.fixed):,} fixed, {len(self.broken):,} broken"
        return f"On {count(images, 'image')}, accuracy goes from {before:.1%} to {after:.1%}: {change}."

    @property
    def accuracy_tables(self) -> list[list[list[object]]]:
        return [
            accuracy_rows(*pair) for pair in (("class", self.by_class), ("folder or split", self.by_subset)) if pair[1]
        ]

    def lines(self) -> list[str]:
        lines = [self.summary, *(line for table in self.accuracy_tables for line in ("", *aligned(table)))]
        if self.concepts:
            rows = ([f"{one.theme}, for {one.favours}", one.old, one.new] for one in self.concepts)
            lines += ["", *aligned([["reliance", "before", "after"], *rows])]
        for title, images in (("Broken", self.broken), ("Fixed", self.fixed)):
            lines += ["", f"{title}:"] * bool(images)
            lines += [f"  {one.image.path or one.image.name} ({one.change})" for one in images[:_PRINTED]]
            lines += [f"  and {len(images) - _PRINTED:,} more"] * (len(images) > _PRINTED)
        return [*lines, *(f"Note: {note}" for note in self.notes)]

    def failure(self, above: float) -> str | None:
        """Why a build should fail: that share of the images is broken, or is the reliance on a spurious concept."""
        if (share := len(self.broken) / self.overall.images) > above:
            return f"The new model breaks {share:.1%} of the images, above {above:.1%}."
        for one in self.concepts:
            if one.new.share > above and any(concept.spurious for concept in one.theme.concepts):
                return f"The new model's reliance on {one.theme} is {one.new.share:.1%}, above {above:.1%}."
        return None

    def to_dict(self) -> dict[str, Any]:
        def accuracy(one: ClassAccuracy) -> dict[str, float]:
            return {"images": one.images, "old": one.before, "new": one.after}

        return {
            "format": 1,
            "accuracy": accuracy(self.overall),
            "classes": [{"name": name, **accuracy(one)} for name, one in self.by_class.items()],
            "subsets": [{"name": name, **accuracy(one)} for name, one in self.by_subset.items()],
            "fixed": [one.to_dict() for one in self.fixed],
            "broken": [one.to_dict() for one in self.broken],
            "concepts": [one.to_dict() for one in self.concepts],
            "notes": list(self.notes),
        }
