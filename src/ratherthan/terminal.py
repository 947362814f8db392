"""Notes and progress bars, on standard error so that results can be piped."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a file name cannot steer the terminal."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A progress bar. Yields the function that advances it by a number of steps."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda steps: bar.advance(task, steps)


@contextmanager
def working(description: str) -> Iterator[None]:
    """A spinner on a terminal, for a step of unknown length. It leaves no line behind."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn

    columns = TextColumn(description), SpinnerColumn()
    with Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as spinner:
        spinner.add_task(description)
        yield


def track(items: Sequence[T], description: str) -> Iterable[T]:
    """The items, under a progress bar."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
