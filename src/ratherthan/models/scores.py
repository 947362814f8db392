"""How well a classifier does on a set of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ratherthan.terminal import printable

_WIDEST_MATRIX = 20


@dataclass(frozen=True)
class Scores:
    """`confusion[true][predicted]` counts images."""

    classes: tuple[str, ...]
    confusion: tuple[tuple[int, ...], ...]

    @classmethod
    def count(cls, classes: Sequence[str], labels: ArrayLike, predictions: ArrayLike) -> Self:
        confusion = np.zeros((len(classes), len(classes)), dtype=int)
        np.add.at(confusion, (np.asarray(labels, dtype=int), np.asarray(predictions, dtype=int)), 1)
        return cls(tuple(classes), tuple(map(tuple, confusion.tolist())))

    @property
    def images(self) -> int:
        return sum(map(sum, self.confusion))

    @property
    def accuracy(self) -> float:
        return sum(row[number] for number, row in enumerate(self.confusion)) / self.images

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
