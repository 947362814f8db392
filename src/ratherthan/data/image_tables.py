"""The images that a table lists, however its authors wrote their paths and labels."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, cast

from ratherthan.data.decode import IMAGE_SUFFIXES
from ratherthan.data.folders import LabelledFile
from ratherthan.data.labels import LabelSet, absence_of
from ratherthan.data.splits import split_named
from ratherthan.data.tables import FRAME, Row, read_table
from ratherthan.errors import RatherthanError

if TYPE_CHECKING:
    from pandas import DataFrame

IMAGE_COLUMNS = {
    "path": (
        "file path",
        "image path",
        "img path",
        "file name",
        "file",
        "image",
        "img",
        "image name",
        "image id",
        "id",
    ),
    "label": ("class", "class name", "label name", "labels", "category", "target"),
    "split": ("set", "subset", "partition"),
}
_REMEDY = "Start it with a header such as path,label, or name its columns with --paths and --labels."
_FIELD = re.compile(r"\{([^{}]+)\}")
_YES = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("", "false", "no", "n"), False)


class TableOptions(TypedDict, total=False):
    """How to read a table. See docs/inputs.md."""

    paths: str | None
    labels: str | Sequence[str] | None
    codes: Mapping[Any, str] | None
    multi_label: bool | None


def take_table_options(options: Any) -> TableOptions:
    """Those that are set, out of a call's keywords."""
    taken = {key: options.pop(key, None) for key in TableOptions.__optional_keys__}
    return cast(TableOptions, {key: value for key, value in taken.items() if value is False or value})


def display_path(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _filled(table: object, row: Row, column: str) -> str:
    if not row[column]:
        raise RatherthanError(f"{table}, line {row.line}: the {column} is blank. Fill it in or remove the row.")
    return row[column]


def _found(table: object, root: Path, written: list[str]) -> list[str]:
    """Paths as they are written, or else the one image under the root that has each as its name or stem."""
    if any((root / path).is_file() for path in written):
        return written
    by_name = defaultdict[str, list[str]](list)
    if not any("/" in path for path in written):
        for folder, below, files in os.walk(root):
            below[:] = [
                name
                for name in below
                if not name.startswith(".") and len(Path(folder, name).relative_to(root).parts) < 4
            ]
            for file in (Path(folder, name) for name in files if Path(name).suffix.lower() in IMAGE_SUFFIXES):
                for name in (file.name, file.stem):
                    by_name[name].append(display_path(file, root))
    matches = [by_name.get(path, []) for path in written]
    hint = 'give a pattern such as --paths "images/{id}.jpg".'
    if twice := next((sorted(found) for found in matches if len(found) > 1), None):
        raise RatherthanError(f"In {table}, one name fits both {twice[0]!r} and {twice[1]!r}. To say which, {hint}")
    # A few numbers may fit some files by chance.
    if sum(map(len, matches)) <= len(written) / 2:
        raise RatherthanError(
            f"None of the images in {table} exists, such as {str(root / written[0])!r}. "
            f"Write their paths relative to the table, or {hint}"
        )
    return [found[0] if found else path for path, found in zip(written, matches, strict=True)]


def _tick(cell: str) -> bool | None:
    """None if it says neither yes nor no."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell))
    except ValueError:
        return _YES.get(cell.casefold())


def _is_ticked(table: object, row: Row, column: str) -> bool:
    if (tick := _tick(row[column])) is None:
        raise RatherthanError(
            f"{table}, line {row.line}: {column} is {row[column]!r}. With several --labels, write 0 or 1 in each."
        )
    return tick


def _pieces(cell: str, separators: str) -> list[str]:
    inner = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "()", "{}") else cell
    return [piece for part in re.split(separators, inner) if (piece := part.strip().strip("'\"").strip())]


def _lists_several(table: object, cells: Sequence[str], wanted: bool | None) -> str | None:
    """What separates the labels in a cell, if cells list several."""
    distinct, signs = {*cells}, "[;,|]"
    counts = Counter(piece for cell in distinct for piece in {*_pieces(cell, signs)})
    listed = [pieces for cell in distinct if len(pieces := _pieces(cell, signs)) > 1]
    is_python = all(cell[:1] + cell[-1:] == "[]" for cell in distinct if cell)
    if wanted is not None:
        return (signs if listed or is_python else r"\s+") if wanted else None
    if (is_python and any(distinct)) or any(all(piece in distinct for piece in pieces) for pieces in listed):
        return signs
    # "crane, bird" is one class. But "miner rust" may be two, if those are also met elsewhere.
    unclear = [cell for cell in distinct if len(words := cell.split()) > 1 and distinct >= {*words}]
    unclear += [
        cell
        for cell in distinct
        if len(pieces := _pieces(cell, signs)) > 1 and max(map(counts.__getitem__, pieces)) > 1
    ]
    if unclear:
        raise RatherthanError(
            f"In {table}, {min(unclear)!r} may be one class or several labels. "
            "Say which with --multi-label or --no-multi-label (multi_label=)."
        )
    return None


def _labels(table: object, rows: Sequence[Row], columns: Sequence[str], options: TableOptions) -> Sequence[str]:
    codes = {str(code): name for code, name in (options.get("codes") or {}).items()}

    def named(label: str) -> str:
        if codes and label not in codes:
            raise RatherthanError(f"{table} has the label {label!r}, which --codes does not name. Add {label}=NAME.")
        return unicodedata.normalize("NFC", codes.get(label, label))

    if len(columns) > 1:
        if options.get("multi_label") is not False:
            return [LabelSet(named(one) for one in columns if _is_ticked(table, row, one)) for row in rows]
        ticked = [(row, [one for one in columns if _is_ticked(table, row, one)]) for row in rows]
        if odd := next((row for row, own in ticked if len(own) != 1), None):
            raise RatherthanError(
                f"{table}, line {odd.line}: not exactly one class is ticked. Leave out --no-multi-label."
            )
        return [named(own[0]) for _, own in ticked]
    (column,), cells = columns, [row[columns[0]] for row in rows]
    if separators := _lists_several(table, cells, options.get("multi_label")):
        return [LabelSet(map(named, _pieces(cell, separators))) for cell in cells]
    cells = [_filled(table, row, column) for row in rows]
    # A column that is named for a finding says whether the image has it.
    is_finding = column.casefold() not in ("label", *IMAGE_COLUMNS["label"]) and not codes
    if is_finding and None not in map(_tick, cells):
        return [column if _tick(cell) else absence_of(column) for cell in cells]
    return [*map(named, cells)]


def listed_files(source: "Path | DataFrame", root: Path, options: TableOptions) -> list[LabelledFile]:
    """A table's images, in its own order, so that a position leads back to a row."""
    table, paths, given = source if isinstance(source, Path) else FRAME, options.get("paths"), options.get("labels")
    pattern = paths if paths and _FIELD.search(paths) else f"{{{paths or 'path'}}}"
    label_columns = [given] if isinstance(given, str) else [*dict.fromkeys(given or ["label"])]
    wanted = {name: IMAGE_COLUMNS.get(name, ()) for name in (*_FIELD.findall(pattern), *label_columns, "split")}
    rows = read_table(source, wanted, optional=("split",), remedy=_REMEDY)
    if not rows:
        raise RatherthanError(f"{table} lists no images. Add a row with a path and a label for each.")

    def path_of(row: Row) -> str:
        written = _FIELD.sub(lambda field: _filled(table, row, field[1]), pattern)
        return display_path(Path(written.replace("\\", "/")), root)

    written, labels = [*map(path_of, rows)], _labels(table, rows, label_columns, options)
    splits = [split_named(row["split"]) for row in rows]
    if any(row["split"] for row in rows) and None in splits:
        odd = rows[splits.index(None)]
        raise RatherthanError(f"{table}, line {odd.line}: {odd['split']!r} is no split. Write train, val or test.")
    return [*map(LabelledFile, _found(table, root, written), labels, splits)]
