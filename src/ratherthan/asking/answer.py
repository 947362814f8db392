"""What `ask` finds, and its text, JSON and page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ratherthan.concepts.names import Concept
from ratherthan.errors import RatherthanError
from ratherthan.reliance.measuring import Reliance
from ratherthan.reliance.themes import Theme
from ratherthan.report.frames import embedded, frame
from ratherthan.report.listed import GalleryImage, Tally
from ratherthan.report.pages import render
from ratherthan.report.text import aligned, count, printable_lines

if TYPE_CHECKING:
    from pandas import DataFrame

_PRINTED = 10


@dataclass(frozen=True)
class Finding:
    """The matching concepts that speak for one class.

    `images` show them, with the `amounts` that they have. `sample` of those were edited. Of the `mistakes` among them,
    `tried` were edited; `fixed` are those that erasing puts right, and `fixed_by_control` counts the control's.
    """

    theme: Theme
    favours: str
    reliance: Reliance
    sample: int
    images: tuple[GalleryImage, ...]
    amounts: tuple[float, ...]
    tried: int
    fixed: tuple[GalleryImage, ...]
    fixed_by_control: int
    subsets: Mapping[str, tuple[Tally, Tally]]
    # For the page: an image as it is, erased, and its control.
    shots: Mapping[GalleryImage, list[str]] = field(repr=False, compare=False)

    @property
    def mistakes(self) -> int:
        return sum(image.label != image.prediction for image in self.images)

    @property
    def summary(self) -> list[str]:
        how = "erasing it" if self.theme.concepts[0].kind == "parts" else "silencing its channels"
        lines = [
            f"It favours {self.favours}." if self.reliance.is_clear else "The model does not clearly rely on it.",
            f"Reliance: {self.reliance} of the mean margin, by {how} in {self.sample} of the "
            f"{count(len(self.images), 'image')} that show it, less a control.",
        ]
        if not self.mistakes:
            return [*lines, "None of those images is misclassified."]
        some = f"{self.tried} tried of the " * (self.tried < self.mistakes)
        return [
            *lines,
            f"That fixes {len(self.fixed)} of the {some}{count(self.mistakes, 'mistake')} among them. "
            f"The control fixes {self.fixed_by_control}.",
        ]

    @property
    def subset_rows(self) -> list[list[object]]:
        rows: list[list[object]] = [[name, *both] for name, both in self.subsets.items()]
        return [["folder or split", "with it", "without"], *rows]

    def image_rows(self) -> list[dict[str, Any]]:
        return [
            image.to_dict() | {"amount": amount, "fixed": image in self.fixed}
            for image, amount in zip(self.images, self.amounts, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "concepts": self.theme.ids,
            "name": self.theme.title,
            "favours": self.favours,
            "reliance": self.reliance.share,
            "error": self.reliance.error,
            "sample": self.sample,
            "images": self.image_rows(),
            "mistakes": self.mistakes,
            "mistakes_tried": self.tried,
            "mistakes_fixed": len(self.fixed),
            "mistakes_fixed_by_control": self.fixed_by_control,
            "subsets": {name: {"with": a._asdict(), "without": b._asdict()} for name, (a, b) in self.subsets.items()},
        }


@dataclass(frozen=True, repr=False)
class Answer:
    """Prints as the command does. There is a finding for each class that the matches speak for, strongest first."""

    question: str
    findings: tuple[Finding, ...]
    # The first images of each finding, for the page.
    photos: Mapping[int, str]

    @property
    def concepts(self) -> list[Concept]:
        return [*dict.fromkeys(concept for finding in self.findings for concept in finding.theme.concepts)]

    @property
    def favours(self) -> str | None:
        return self.findings[0].favours if self.findings else None

    @property
    def reliance(self) -> float | None:
        return self.findings[0].reliance.share if self.findings else None

    @property
    def images(self) -> list[GalleryImage]:
        return [*self.findings[0].images] if self.findings else []

    @property
    def mistakes_fixed(self) -> int:
        return len(self.findings[0].fixed) if self.findings else 0

    @property
    def nothing(self) -> str:
        return f"Nothing in the gallery matches {self.question}."

    def failure(self, above: float) -> str | None:
        """Why a build should fail, if it should. Words that match nothing are an error, since they check nothing."""
        if self.reliance is None:
            raise RatherthanError(f"{self.nothing} Nothing was checked: use a name from `concepts list`, or --like.")
        return (
            f"The reliance on {self.question} is {self.reliance:.1%}, above {above:.1%}."
            if self.reliance > above
            else None
        )

    def to_dict(self) -> dict[str, Any]:
        nothing: dict[str, Any] = {"favours": None, "reliance": None, "sample": 0, "images": [], "mistakes_fixed": 0}
        first, *others = [finding.to_dict() for finding in self.findings] or [nothing]
        return {"question": self.question, **first, "concepts": [one.id for one in self.concepts], "others": others}

    def to_frame(self) -> "DataFrame":
        """A row for each image that shows the concepts."""
        rows = (row | {"name": one.theme.title} for one in self.findings for row in one.image_rows())
        return frame(rows, ("name", "index", "path", "label", "prediction", "subset", "amount", "fixed"))

    def to_html(self) -> str:
        return render(__package__, "answer.html", answer=self)

    def _repr_html_(self) -> str:
        return embedded(self.to_html())

    def __repr__(self) -> str:
        return f"<Answer: {self.findings[0].summary[0] if self.findings else self.nothing}>"

    def __str__(self) -> str:
        lines = []
        for finding in self.findings:
            lines += ["", f"{self.question} matches {finding.theme}.", *finding.summary]
            lines += aligned(finding.subset_rows) if finding.subsets else []
            lines.append("The images with most of it:")
            for image, amount in zip(finding.images[:_PRINTED], finding.amounts, strict=False):
                wrong = f", taken for {image.prediction}" * (image.label != image.prediction)
                much = f"{amount:4.0%}" if finding.theme.concepts[0].kind == "parts" else f"{amount:.2f}"
                lines.append(f"  {much}  {image.path or image.name} ({image.label}{wrong})")
        return printable_lines(lines[1:] or [self.nothing])
