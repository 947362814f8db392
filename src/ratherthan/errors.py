"""The one exception that means "the input is wrong", as opposed to a fault in ratherthan."""

from collections.abc import Iterable
from difflib import get_close_matches


class RatherthanError(ValueError):
    """A mistake that the user can mend. The message is one line: the cause, then the remedy."""


class CheckFailed(Exception):
    """A result is above the limit of --fail-above."""


class Outdated(RatherthanError):
    """The gallery, its concepts or a name have changed since the caller saw them."""


def choices(wanted: str, known: Iterable[str], *, most: int = 8) -> str:
    """What to offer for an unknown name: every known one if they are few, else the nearest."""
    names = list(known)
    if len(names) <= most:
        return ", ".join(map(repr, names))
    nearest = get_close_matches(wanted, names, n=most // 2, cutoff=0.0)
    return f"{', '.join(map(repr, nearest))} or {len(names) - len(nearest)} more"
