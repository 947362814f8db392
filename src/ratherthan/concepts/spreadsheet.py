"""Names as a table, to be edited in a spreadsheet and read back."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ratherthan.concepts.basis import Key, Kind
from ratherthan.concepts.names import tidy_name
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.tables import Row, read_table, write_table
from ratherthan.errors import RatherthanError
from ratherthan.files import check_not_stored
from ratherthan.terminal import note

_HEADER = ("id", "name", "automatic_name", "confidence", "kind", "model", "channels", "fingerprint", "exported_name")
_COLUMNS = {
    "name": ("concept name", "names", "label"),
    "id": ("concept id", "concept"),
    "automatic_name": (),
    "kind": (),
    "model": (),
    "channels": ("channel",),
    "fingerprint": (),
    "exported_name": (),
}
_KINDS: dict[str, Kind | None] = {"": None, "part": "parts", "group": "groups", "channel": "channels"}
# A spreadsheet may save 12 as 12.0 or 12,0. Three zeros could be thousands, and are refused.
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,9})(?:[.,]0{1,2})?")


def _model(store: OpenGallery) -> str:
    """Whose channels these are. It holds letters, so that no spreadsheet takes it for a number."""
    manifest = store.manifest
    return f"{manifest.layer} of {manifest.digest[:12]}"


def export_names(store: OpenGallery, path: str | os.PathLike[str]) -> None:
    """Every group and part, then the single channels that have a name."""
    check_not_stored(file := Path(path).expanduser())
    groups = set(store.groups.channels)
    singles = [c for c in store.concepts(kind="channels") if c.name and c.channels not in groups]
    rows, parts = [], [concept for concept in store.concepts() if concept.kind == "parts"]
    for kind, concepts in (("group", store.concepts(kind="groups")), ("part", parts), ("channel", singles)):
        for concept in concepts:
            text, confidence = (concept.name.text, concept.name.confidence) if concept.name else (None, None)
            automatic = (None, None) if confidence is None else (text, f"{confidence:.2f}")
            # The brackets keep "1 234" from becoming one number.
            channels = store.parts.key(concept.id) if kind == "part" else f"[{' '.join(map(str, concept.channels))}]"
            manual = text if confidence is None else None
            rows.append([concept.id, text, *automatic, kind, _model(store), channels, concept.fingerprint, manual])
    write_table(file, _HEADER, rows)


def _number(cell: str) -> int:
    if not (match := _WHOLE_NUMBER.fullmatch(cell)):
        raise RatherthanError(f"{cell!r} is not a whole number. Give one from `ratherthan concepts list`.")
    return int(match[1])


def _check_model(store: OpenGallery, row: Row) -> None:
    if row["model"] and row["model"].casefold() != _model(store).casefold():
        raise RatherthanError(
            f"The row is for {row['model']!r}, and this gallery has {_model(store)!r}. Import it into its "
            "own gallery, or remove the model column if the channels mean the same in both."
        )


def _key(store: OpenGallery, row: Row, fingerprint: str) -> Key:
    """The part or the channels that a row lists, else those of its id in the fit with that fingerprint."""
    if row["channels"].casefold().startswith("part"):
        return " ".join(row["channels"].casefold().split())
    if cell := row["channels"].strip("[] "):
        words = [cell] if _WHOLE_NUMBER.fullmatch(cell) else re.split(r"[\s,;]+", cell)
        return tuple(sorted(map(_number, words)))
    if (word := row["kind"].casefold().removesuffix("s")) not in _KINDS:
        raise RatherthanError(f"There is no kind {row['kind']!r}. Write part, group or channel.")
    if not row["id"]:
        raise RatherthanError("The row has no id and no channels. Give it one, under a header such as: id,name")
    if word != "channel" and fingerprint and fingerprint.casefold() != store.fingerprint:
        raise RatherthanError(
            "The id is that of other concepts than this gallery has now, as happens after --regroup. "
            "Export again and name the new concepts."
        )
    id = _number(row["id"])
    return store.basis_of(id, _KINDS[word]).key(id)


def _is_export(rows: Sequence[Row]) -> bool:
    """Whether the table has cells that only an export fills in. One without `exported_name` saw no manual names."""
    stamps = ("automatic_name", "model", "fingerprint", "exported_name")
    return any(row["channels"].startswith("[") or any(row[column] for column in stamps) for row in rows)


def import_names(store: OpenGallery, path: str | os.PathLike[str], *, overwrite: bool = False) -> dict[Key, str | None]:
    """Set the table's manual names, all or none, and return those that changed. A blank name clears one.

    Without `overwrite`, an export replaces only the manual names that it was made with.
    """
    store.check_current()
    known, manual = (
        {basis.key(id) for basis in (*store.bases(), store.basis("channels")) for id in basis.ids()},
        store.names.manual(),
    )
    names, lines, changes = dict[Key, str | None](), dict[Key, int](), dict[Key, str | None]()
    rows = read_table(Path(path).expanduser(), _COLUMNS, optional=set(_COLUMNS) - {"name"})
    keeps_newer, notes = _is_export(rows) and not overwrite, list[str]()
    # A row that was added to an export has ids from the same list.
    fingerprint = next((row["fingerprint"] for row in rows if row["fingerprint"]), "")
    for row in rows:
        try:
            # An automatic name that nobody has touched stays automatic.
            name = None if row["name"] == row["automatic_name"] else tidy_name(row["name"])
            _check_model(store, row)
            key = _key(store, row, row["fingerprint"] or fingerprint)
            if key not in known and name:
                raise RatherthanError(
                    f"No concept of this gallery has the channels or the part of {name!r}, as happens after --regroup. "
                    "Remove the row, or export again and name the new concepts."
                )
            if names.setdefault(key, name) != name:
                raise RatherthanError(f"Line {lines[key]} gives this concept another name. Keep one of them.")
            lines.setdefault(key, row.line)
            current, exported = manual.get(key), tidy_name(row["exported_name"])
            if key not in known or current == name:
                continue
            is_unseen = current not in (None, exported)
            if not (is_unseen and keeps_newer):
                changes[key] = name
                if is_unseen:
                    notes.append(f"Line {row.line}: {f'{name!r} replaced' if name else 'cleared'} {current!r}.")
            elif name == exported:
                notes.append(f"Line {row.line}: kept {current!r}, which may be newer. --overwrite replaces it.")
            else:
                raise RatherthanError(
                    f"The concept is now named {current!r}, which may be newer than this export. "
                    "Export again, or pass --overwrite to replace it."
                )
        except RatherthanError as error:
            raise RatherthanError(f"{path}, line {row.line}: {error} Nothing was imported.") from None
    store.names.set_manual(changes, seen={key: manual.get(key, "") for key in changes})
    for line in notes:
        note(line)
    return changes
