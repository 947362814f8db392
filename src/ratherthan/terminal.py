"""Notes and progress bars, on standard error so that results can be piped."""

import sys
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

T = TypeVar("T")

_drawing = threading.local()


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a file name cannot steer the terminal."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def _line(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """One at a time, or they would overwrite each other. An inner one stays hidden."""
    if getattr(_drawing, "is_on", False):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    counts = () if total is None else (MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *counts,
        console=Console(file=sys.stderr),
        transient=total is None,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task, _drawing.is_on = bar.add_task(printable(description), total=total), True
        try:
            yield lambda steps: bar.advance(task, steps)
        finally:
            _drawing.is_on = False


def progress(description: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    """A progress bar. Yields the function that advances it by a number of steps."""
    return _line(description, total)


@contextmanager
def working(description: str) -> Iterator[None]:
    """A moving bar on a terminal, for a step of unknown length. It leaves no line behind."""
    with _line(description, None) if sys.stderr.isatty() else nullcontext():
        yield


def track(items: Sequence[T], description: str) -> Iterable[T]:
    """The items, under a progress bar."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
