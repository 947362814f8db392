"""Decoding many images side by side, and the seeded splits of a set."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ratherthan.data.decode import UnreadableImage
from ratherthan.errors import RatherthanError
from ratherthan.terminal import note

T = TypeVar("T")
R = TypeVar("R")

_LISTED = 20


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def decoded(
    decode: Callable[[T], R], batches: Iterable[Sequence[T]], *, ahead: bool = False
) -> Iterator[list[R | UnreadableImage]]:
    """Each batch decoded in threads, with the error in the place of a broken image.

    With `ahead`, the next batch is decoded while the caller works on this one. That pays on a GPU; on a CPU
    it only stalls the model's threads.
    """

    def attempt(item: T) -> R | UnreadableImage:
        try:
            return decode(item)
        except UnreadableImage as error:
            return error

    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        waiting = []
        for batch in batches:
            waiting.append(pool.map(attempt, batch))
            if len(waiting) > ahead:
                yield list(waiting.pop(0))
        yield from map(list, waiting)


def note_skipped(problems: Sequence[str], *, listed_in: str = "") -> None:
    if problems:
        note(f"Skipped {len(problems)} unreadable image{'s' * (len(problems) > 1)}:")
        shown = problems[:_LISTED] if listed_in else problems
        note("\n".join(f"  {problem}" for problem in shown))
        if len(shown) < len(problems):
            note(f"  and {len(problems) - len(shown)} more, listed in {listed_in}")


def check_two_classes(labels: Sequence[Hashable]) -> None:
    if len(set(labels)) < 2:
        raise RatherthanError(f"The images have one class only ({labels[0]!r}). Add images of another class.")


def hold_out(labels: Sequence[Hashable], share: float, seed: int) -> tuple[list[int], list[int]]:
    """The positions kept and those held out: that share of each class, leaving at least one on each side."""
    members = defaultdict(list)
    for position, label in enumerate(labels):
        members[label].append(position)
    random, held = np.random.default_rng(seed), set[int]()
    for positions in members.values():
        count = min(max(1, round(share * len(positions))), len(positions) - 1)
        held.update(random.permutation(positions)[:count].tolist())
    return [position for position in range(len(labels)) if position not in held], sorted(held)


def balanced_sample(labels: NDArray[np.integer], count: int, seed: int) -> NDArray[np.intp]:
    """The positions of up to `count` images, from each class in turn, in rising order."""
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:count]])
