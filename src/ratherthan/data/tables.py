"""Tables and word lists, read as spreadsheets save them and written so that they open them right."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ratherthan.errors import RatherthanError

if TYPE_CHECKING:
    from pandas import DataFrame

# What a message calls one.
FRAME = "The DataFrame"
PARQUET_SUFFIXES = (".parquet", ".pq")

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_CODE_FENCE = re.compile(r"^```\w*", re.MULTILINE)  # Around a list copied from Markdown.
# Text that already starts with apostrophes gets one more, so that the escape can be undone.
_FORMULA = re.compile(r"'*[=+\-@]")

_Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    """One row's cells by canonical column name, and the line of the file on which it starts."""

    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


def read_table(
    source: "str | os.PathLike[str] | DataFrame",
    columns: Mapping[str, Sequence[str]],
    *,
    optional: Collection[str] = (),
    remedy: str = "",
) -> list[Row]:
    """The rows under the header of a CSV, TSV or Parquet file or a DataFrame, without padding or blank rows.

    `columns` maps each canonical name to its other accepted spellings, best first. An `optional`
    column that the file lacks reads as blank cells. `remedy` is for a column that is missing.
    """
    spellings = {name: [_header_key(s) for s in (name, *others)] for name, others in columns.items()}
    required = [name for name in columns if name not in optional]
    path = Path(source if isinstance(source, str | os.PathLike) else FRAME)
    if not isinstance(source, str | os.PathLike):
        records = _frame_records(source)
    elif path.suffix.lower() in PARQUET_SUFFIXES:
        records = _parquet_records(path, {key for keys in spellings.values() for key in keys})
    else:
        text = _read_text(path)
        records = _text_records(path, text, _delimiter(text, spellings))
    header = _find_header(path, records, spellings, required, remedy)
    places = _places(header, spellings)
    keys = [_header_key(cell) for cell in header]
    for place in places.values():
        if keys.count(keys[place]) > 1:
            raise RatherthanError(f"{path} has two columns named {header[place]!r}. Rename or remove one.")
    rows = []
    for line, cells in records:
        if any(cells[len(header) :]):
            raise RatherthanError(
                f"{path}, line {line}: there are more cells than the header's {len(header)}. "
                "Put double quotes around a cell that holds the separator."
            )
        cells += [""] * (len(header) - len(cells))
        if any(cells) and cells != header:  # Tables joined end to end repeat their header.
            rows.append(Row(line, {n: _unescape(cells[places[n]]) if n in places else "" for n in columns}))
    return rows


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """One term a line, without padding, blank lines and lines that start with #."""
    lines = (line.strip() for line in _read_text(Path(path)).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def write_table(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which no text runs as a formula. None is a blank cell, and padding is dropped."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_escape(cell) for cell in row] for row in (header, *rows))
    text = buffer.getvalue()
    # Excel needs the byte order mark to see UTF-8; other readers are better off without it.
    data = text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace")
    with _reporting(Path(path), "written"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)


def _escape(cell: object) -> object:
    if not isinstance(cell, str | os.PathLike):
        return cell
    text = str(cell).strip()
    return f"'{text}" if _FORMULA.match(text) else text


def _unescape(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


@contextmanager
def _reporting(path: Path, done: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RatherthanError(
            f"{path} cannot be {done} ({error.strerror or error}). Check its path and permissions."
        ) from error


def _read_text(path: Path) -> str:
    try:
        with _reporting(path, "read"):
            text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RatherthanError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").') from None
    return _CODE_FENCE.sub("", text) if text.startswith("```") else text


def _text_records(path: Path, text: str, delimiter: str) -> Iterator[_Record]:
    # The added blank line comes back as an empty record, unless an open quote swallows it.
    reader = csv.reader(io.StringIO(text + "\r\n\r\n", newline=""), delimiter=delimiter, skipinitialspace=True)
    start, following, cells = 1, 1, []
    try:
        for cells in reader:
            start, following = following, reader.line_num + 1
            yield start, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise RatherthanError(f"{path}, line {following}: {error}. Check its double quotes.") from None
    if cells:
        raise RatherthanError(f"{path}, line {start}: a double quote is never closed. Close or remove it.")


def _parquet_records(path: Path, wanted: Collection[str]) -> Iterator[_Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        with _reporting(path, "read"), pyarrow.parquet.ParquetFile(path) as file:
            header = [name for name in file.schema_arrow.names if _header_key(name) in wanted]
            table = file.read(columns=header)
    except pyarrow.ArrowException:
        raise RatherthanError(f"{path} is not a whole Parquet file. Export it again.") from None
    for field in table.schema:
        kind = field.type.value_type if pyarrow.types.is_list(field.type) else field.type
        if pyarrow.types.is_nested(kind) or pyarrow.types.is_binary(kind):
            raise RatherthanError(
                f"Column {field.name!r} of {path} holds neither text nor numbers. "
                "If it holds images, load it with datasets.load_dataset and pass that from Python."
            )
    yield 0, header
    for line, cells in enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True), 1):
        yield line, [*map(_cell, cells)]


def _cell(value: Any) -> str:
    """As a spreadsheet shows it. A column of whole numbers with gaps comes as floats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set):
        return str([*map(_cell, value)])
    return (
        "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    )


def _frame_records(frame: "DataFrame") -> Iterator[_Record]:
    frame = frame.reset_index() if frame.index.name and frame.index.name not in frame.columns else frame
    yield 0, [*map(_cell, frame.columns)]
    for line, cells in enumerate(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None), 1):
        yield line, [*map(_cell, cells)]


def _delimiter(text: str, spellings: Mapping[str, Sequence[str]]) -> str:
    """The one that brings out most of the wanted columns. A `sep=` line is then just a title."""
    top = list(islice(io.StringIO(text, newline=None), _HEADER_WITHIN))

    def columns_found(delimiter: str) -> int:
        return max((len(_places(line.split(delimiter), spellings)) for line in top), default=0)

    return max(_DELIMITERS, key=columns_found)


def _header_key(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def _places(cells: Sequence[str], spellings: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Where each wanted column is, if these cells are the header."""
    keys = [_header_key(cell) for cell in cells]
    found = {name: [keys.index(s) for s in accepted if s in keys] for name, accepted in spellings.items()}
    return {name: places[0] for name, places in found.items() if places}


def _find_header(
    path: Path, records: Iterator[_Record], spellings: Mapping[str, Sequence[str]], required: Sequence[str], remedy: str
) -> list[str]:
    """Consumes the records up to the header, and with them any title above it."""
    missing, widest = list(required), list[str]()
    for _, cells in islice(records, _HEADER_WITHIN):
        places = _places(cells, spellings)
        lacking = [name for name in required if name not in places]
        if places and not lacking:
            return cells
        widest = max(widest, [*filter(None, cells)], key=len)
        missing = min(missing, lacking, key=len)
    seen = f" Its first row has: {', '.join(widest[:12])[:200]}." if remedy and widest else ""
    raise RatherthanError(
        f"{path} has no column named {' or '.join(map(repr, missing))}.{seen} "
        f"{remedy or 'Start it with a header such as: ' + ','.join(required)}"
    )
