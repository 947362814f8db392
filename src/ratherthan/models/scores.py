"""How well a classifier does on a set of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ratherthan.data.labels import absence_of
from ratherthan.models.decision import predictions
from ratherthan.terminal import printable

_WIDEST_MATRIX = 20


@dataclass(frozen=True)
class Scores:
    """`confusion[true][predicted]` counts images."""

    classes: tuple[str, ...]
    confusion: tuple[tuple[int, ...], ...]

    @classmethod
    def count(cls, classes: Sequence[str], labels: ArrayLike, chosen: ArrayLike) -> Self:
        confusion = np.zeros((len(classes), len(classes)), dtype=int)
        np.add.at(confusion, (np.asarray(labels, dtype=int), np.asarray(chosen, dtype=int)), 1)
        return cls(tuple(classes), tuple(map(tuple, confusion.tolist())))

    @property
    def images(self) -> int:
        return sum(map(sum, self.confusion))

    @property
    def accuracy(self) -> float:
        return sum(row[number] for number, row in enumerate(self.confusion)) / self.images

    def by_class(self) -> dict[str, tuple[int, float]]:
        """The number of images and the accuracy of each class that has any."""
        rows = enumerate(zip(self.classes, self.confusion, strict=True))
        return {name: (sum(row), row[label] / sum(row)) for label, (name, row) in rows if any(row)}

    def __str__(self) -> str:
        """The confusion matrix, or for many classes its largest mistakes."""
        names = [printable(name) for name in self.classes]
        if len(names) > _WIDEST_MATRIX:
            cells = [(n, i, j) for i, row in enumerate(self.confusion) for j, n in enumerate(row) if n and i != j]
            worst = sorted(cells, reverse=True)[:_WIDEST_MATRIX]
            return "\n".join(f"{count:5d}  {names[i]} taken for {names[j]}" for count, i, j in worst)
        rows = [
            ["true \\ predicted", *names],
            *([name, *map(str, row)] for name, row in zip(names, self.confusion, strict=True)),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


@dataclass(frozen=True)
class LabelScores:
    """Of a multi-label model: for each label, its scores as a choice between two classes."""

    by_label: dict[str, Scores]

    @property
    def images(self) -> int:
        return next(iter(self.by_label.values())).images

    @property
    def accuracy(self) -> float:
        return sum(one.accuracy for one in self.by_label.values()) / len(self.by_label)

    def by_class(self) -> dict[str, tuple[int, float]]:
        return {name: figures for one in self.by_label.values() for name, figures in one.by_class().items()}

    def __str__(self) -> str:
        return "\n".join(
            f"{printable(name)}: {found} of {found + missed} found, and {false} false alarms in {false + clear}"
            for name, one in self.by_label.items()
            for (clear, false), (missed, found) in [one.confusion]
        )


def score(classes: Sequence[str], targets: Tensor, logits: Tensor) -> Scores | LabelScores:
    """`targets` are `(N,)`, or for a multi-label model `(N, labels)`."""
    if targets.ndim == 1:
        return Scores.count(classes, targets, predictions(logits))
    columns = zip(classes, targets.T, logits.T > 0, strict=True)
    return LabelScores({name: Scores.count((absence_of(name), name), own, said) for name, own, said in columns})
