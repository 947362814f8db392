"""Results in a notebook: as tables of pandas, which is optional, and as pages."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from ratherthan.errors import RatherthanError
from ratherthan.report.pages import render

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = Iterable[Mapping[str, Any]]


def frame(rows: Rows, columns: Sequence[str]) -> "DataFrame":
    """An empty one has its columns too."""
    try:
        from pandas import DataFrame
    except ImportError as error:
        raise RatherthanError("to_frame() needs pandas. Install it: pip install pandas") from error
    return DataFrame([[row[column] for column in columns] for row in rows], columns=[*columns])


def chosen_frame(name: str, tables: Mapping[str, tuple[Rows, str]]) -> "DataFrame":
    """One of a result's tables, each of which is its rows and its columns' names between spaces."""
    if name not in tables:
        raise RatherthanError(f"There is no table {name!r}. Ask for one of: {', '.join(tables)}.")
    return frame(tables[name][0], tables[name][1].split())


def listing(title: str, tiles: Iterable[tuple[str, str, str]]) -> str:
    """For a notebook: pictures, each with a heading and a line under it."""
    return embedded(render(__package__, "listing.html", title=title, tiles=tiles), 440)


def embedded(page: str, height: int = 640) -> str:
    """A whole page inside a notebook's cell, which keeps its styles to itself."""
    return f'<iframe sandbox srcdoc="{escape(page)}" style="width: 100%; height: {height}px; border: 0"></iframe>'
