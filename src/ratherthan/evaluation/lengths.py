"""The table of explanation lengths: a row for each image and condition, a column for each range."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ratherthan.contrast.paper import RANGES
from ratherthan.data.alterations import PAPER_ALTERATIONS, parse_alteration
from ratherthan.data.tables import Row, read_table
from ratherthan.errors import RatherthanError

ORIGINAL = "original"
# The near miss gives way to any correct image of the foil, or keeps its relevances on shuffled channels.
CONTROLS = ("random_foil", "shuffled")
COLUMNS = ("image", "condition", *RANGES)

# By condition, then by image: the length in each range. Every image has an original.
Lengths = dict[str, dict[str, tuple[int, ...]]]

_WHOLE = re.compile(r"\+?(\d{1,9})(?:[.,]0{1,2}|[.,]0{4,})?", re.ASCII)


def _image_order(image: str) -> tuple[float, str]:
    return float(image) if image.isdecimal() else math.inf, image


def alterations_in(lengths: Lengths) -> list[str]:
    """The conditions that alter the query: the paper's in the order of its Table 1, then the others."""
    first = [alteration.name for alteration in PAPER_ALTERATIONS if alteration.name in lengths]
    return first + [name for name in lengths if name not in (ORIGINAL, *CONTROLS, *first)]


def length_rows(lengths: Lengths, conditions: list[str]) -> Iterator[tuple[object, ...]]:
    return ((image, name, *row) for name in conditions for image, row in lengths[name].items())


def read_lengths(path: Path) -> Lengths:
    """Rows are paired by their image, so their order does not matter."""
    lengths: Lengths = {}
    spellings: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    for row in read_table(path, dict.fromkeys(COLUMNS, ())):
        place = f"{path}, line {row.line}"
        if not row["image"] or not row["condition"]:
            raise RatherthanError(f"{place}: the image or the condition is blank. Fill it in, or remove the row.")
        whole = _WHOLE.fullmatch(row["image"])
        image = str(int(whole[1])) if whole else row["image"]
        condition = spellings.setdefault(row["condition"].casefold(), _condition(row["condition"]))
        if image in lengths.setdefault(condition, {}):
            raise RatherthanError(f"{place}: image {image!r} has a second {condition!r} row. Remove one of them.")
        first_lines.setdefault(image, row.line)
        lengths[condition][image] = tuple(_length(row, name, place) for name in RANGES)
    if ORIGINAL not in lengths:
        raise RatherthanError(f"{path} has no row whose condition is {ORIGINAL!r}. Give the unaltered images that one.")
    for image, line in first_lines.items():
        if image not in lengths[ORIGINAL]:
            raise RatherthanError(
                f"{path}, line {line}: image {image!r} has no row whose condition is {ORIGINAL!r}. "
                "Check the spelling of both, or remove the image's rows."
            )
    return {name: {image: rows[image] for image in sorted(rows, key=_image_order)} for name, rows in lengths.items()}


def _condition(text: str) -> str:
    if text.casefold() in (ORIGINAL, *CONTROLS):
        return text.casefold()
    with suppress(RatherthanError):
        return parse_alteration(text).name
    return text


def _length(row: Row, column: str, place: str) -> int:
    # 12.0 is how pandas writes 12. 1.000 could be one or a thousand.
    if whole := _WHOLE.fullmatch(row[column]):
        return int(whole[1])
    raise RatherthanError(
        f"{place}: {column} is {row[column][:40]!r}. Write a length as a whole number of 0 or more, in plain digits."
    )
