"""The layout of the margin's chart and of the confusion matrix, for whatever draws them."""

from dataclasses import dataclass

import numpy as np

from ratherthan.contrast.result import Side
from ratherthan.models.scores import Scores
from ratherthan.report.text import signed
from ratherthan.report.view import ExplanationView

_WIDEST_MATRIX = 12
_MOST_CONFUSIONS = 12
_ROOMY_STEPS = 8


@dataclass(frozen=True)
class Step:
    """The margin once a concept and those before it are edited or swapped. The first step has no side."""

    x: float
    y: float
    margin: float
    side: Side | None
    letter: str
    shows_value: bool

    @property
    def value(self) -> str:
        return signed(self.margin)

    @property
    def value_offset(self) -> tuple[float, float]:
        """To the middle of the value, which stands clear of the falling line and of zero."""
        return (8, -21) if self.margin >= 0 else (-8, 22)


@dataclass(frozen=True)
class MarginChart:
    """y runs downwards, and the margin is 0 at `zero`."""

    width: float
    height: float
    zero: float
    steps: tuple[Step, ...]


def margin_chart(view: ExplanationView, width: float = 400, height: float = 276) -> MarginChart | None:
    reasons = view.contrast.reasons
    margins = [view.contrast.margin, *(r.margin_after for r in reasons if r.margin_after is not None)]
    if len(margins) == 1:
        return None
    top, bottom = max(*margins, 0.0), min(*margins, 0.0)
    scale, last = (height - 96) / ((top - bottom) or 1.0), len(reasons)
    zero = 48 + top * scale
    sides = [None, *(reason.side for reason in reasons)]
    letters = ["", *(card.letter if not view.rest else "" for card in view.cards), *[""] * len(view.rest)]
    steps = (
        Step(
            x=34 + (width - 68) * place / last,
            y=zero - margin * scale,
            margin=margin,
            side=side,
            letter=letter,
            shows_value=last <= _ROOMY_STEPS or place in (0, last),
        )
        for place, (margin, side, letter) in enumerate(zip(margins, sides, letters, strict=True))
    )
    return MarginChart(width, height, zero, tuple(steps))


@dataclass(frozen=True)
class Cell:
    """`share` is of the images with that label."""

    label: int
    prediction: int
    count: int
    share: float


@dataclass(frozen=True)
class Matrix:
    """`rows` has the classes that occur. If they are too many, it is empty, and `confusions` has the commonest."""

    classes: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    confusions: tuple[Cell, ...]


def confusion_matrix(scores: Scores) -> Matrix:
    counts = np.array(scores.confusion)
    totals = counts.sum(1)

    def cell(label: int, prediction: int) -> Cell:
        count = int(counts[label, prediction])
        return Cell(label, prediction, count, count / int(totals[label]))

    used = np.flatnonzero(totals + counts.sum(0)).tolist()
    if len(used) <= _WIDEST_MATRIX:
        rows = tuple(tuple(cell(label, other) for other in used) for label in used if totals[label])
        return Matrix(scores.classes, rows, ())
    mistakes = [cell(label, other) for label, other in np.argwhere(counts).tolist() if label != other]
    return Matrix(scores.classes, (), tuple(sorted(mistakes, key=lambda one: -one.count)[:_MOST_CONFUSIONS]))
