"""`compare` says what changed from one gallery's model to another's."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from ratherthan.api.explanation import Explanation
from ratherthan.api.gallery import Gallery, GalleryLike, open_current
from ratherthan.comparison.changes import Rival, changes
from ratherthan.comparison.result import ChangedImage, Changes
from ratherthan.concepts.examples import crop
from ratherthan.data.batches import chunks
from ratherthan.errors import RatherthanError
from ratherthan.files import check_output, write_atomically, write_json
from ratherthan.reliance.themes import examples_of, main_themes
from ratherthan.report.frames import chosen_frame, embedded
from ratherthan.report.listed import small, small_photo
from ratherthan.report.pages import render
from ratherthan.report.paths import shareable
from ratherthan.report.text import count, printable_lines
from ratherthan.store.table import Table
from ratherthan.terminal import printable, track

if TYPE_CHECKING:
    from pandas import DataFrame

_DATA, _PAGE = "compare.json", "report.html"
_CONCEPTS, _SHOWN = 8, 48


class Comparison:
    """Prints as the command's summary. `changes` holds all of its data, and `report` is the page, if one was written.

    After `suppress`, the new model has no gallery yet, so `new` is None.
    """

    def __init__(
        self, changes: Changes, old: Gallery, new: Gallery | None = None, partners: dict[int, int] | None = None
    ) -> None:
        self.changes, self.old, self.new, self._partners = changes, old, new, partners or {}
        self.by_class, self.by_subset, self.concepts = changes.by_class, changes.by_subset, changes.concepts
        self.fixed, self.broken, self.failure = changes.fixed, changes.broken, changes.failure
        self.explained: dict[ChangedImage, tuple[Explanation, Explanation]] = {}
        self.report: Path | None = None

    def _find(self, image: ChangedImage | int | str) -> ChangedImage:
        for one in (*self.broken, *self.fixed):
            if image in (one, one.image.index, str(one.image.index), one.image.path, one.image.name):
                return one
        raise RatherthanError(f"{image!r} was neither fixed nor broken. Give a path or an index from those lists.")

    def explain(self, image: ChangedImage | int | str) -> tuple[Explanation, Explanation]:
        """Why each model chose its class for a fixed or broken image, rather than the other's. The page then has it."""
        if self.new is None:
            raise RatherthanError("The new model has no gallery. Make one with `index --concepts-from`, and compare.")
        if (one := self._find(image)) not in self.explained:
            self.explained[one] = (
                self.old.explain(one.image.index, rather_than=one.new),
                self.new.explain(self._partners[one.image.index], rather_than=one.image.prediction),
            )
        return self.explained[one]

    def to_dict(self) -> dict[str, Any]:
        explained = [
            {"index": one.image.index, "old": old.sentence, "new": new.sentence}
            for one, (old, new) in self.explained.items()
        ]
        return self.changes.to_dict() | {"explained": explained}

    def to_frame(self, table: str = "concepts") -> "DataFrame":
        """The "concepts", the "classes", the "subsets", or the "images" that were fixed or broken."""
        data = self.changes.to_dict()
        images = (row | {"change": change} for change in ("fixed", "broken") for row in data[change])
        tables = {
            "concepts": (data["concepts"], "id name favours old new old_error new_error sample spurious"),
            "classes": (data["classes"], "name images old new"),
            "subsets": (data["subsets"], "name images old new"),
            "images": (images, "index path subset label old new change"),
        }
        return chosen_frame(table, tables)

    def to_html(self) -> str:
        store = self.old.store
        page = render(
            __package__,
            "comparison.html",
            changes=self.changes,
            names=[shareable(str(one.path)) if one else "the new model" for one in (self.old, self.new)],
            crops=lambda theme: [small(crop(store, example)) for example in examples_of(store, theme, 6)],
            photo=partial(small_photo, store),
            explained={one: [why.view() for why in both] for one, both in self.explained.items()},
            shown=_SHOWN,
        )
        return printable(page)

    def _repr_html_(self) -> str:
        return embedded(self.to_html())

    def __repr__(self) -> str:
        return f"<Comparison: {self.changes.summary}>"

    def __str__(self) -> str:
        lines = self.changes.lines()
        for one, (old, new) in self.explained.items():
            lines += ["", one.image.path or one.image.name, f"  Before: {old.sentence}", f"  After: {new.sentence}"]
        return printable_lines([*lines, *([f"Report: {self.report}"] if self.report else [])])


def _joined(old: Table, new: Table) -> tuple[NDArray[np.intp], list[int]]:
    """The old places and the new indices of the images that both have: by file, or in format 1 by pixels or path."""
    partners: dict[int, int] = {}
    for column in ("id", "digest", "path"):
        if column == "path" and all(all(table.ids(table.indices)) for table in (old, new)):
            break
        theirs = dict(zip(new.read(column, new.indices), new.indices.tolist(), strict=True))
        found = {at: theirs[key] for at, key in enumerate(old.read(column, old.indices)) if key and key in theirs}
        partners = found | partners
    if not partners:
        raise RatherthanError("The two galleries have no image in common. Index the same images with both models.")
    return np.array(sorted(partners)), [partners[place] for place in sorted(partners)]


def _order(old: Sequence[str], new: Sequence[str]) -> list[int]:
    if odd := {*old} ^ {*new}:
        raise RatherthanError(f"Only one of the models has the class {min(odd)!r}. Give both the same --classes.")
    return [*map(new.index, old)]


def compare(
    old: GalleryLike,
    new: GalleryLike,
    *,
    out: str | os.PathLike[str] | None = None,
    explain: Iterable[int | str] = (),
    label: str | None = None,
    threshold: float | None = None,
    sample: int = 12,
    seed: int = 0,
    overwrite: bool = False,
) -> Comparison:
    """On the images that both galleries have. `out` gets report.html and compare.json.

    `explain` names images to explain with both models: by path, by their old index, or all "fixed" or "broken".
    """
    before, after, folder = open_current(old), open_current(new), None if out is None else Path(out).expanduser()
    before, after = (one.of_label(label, threshold) for one in (before, after))
    if sample < 1:
        raise RatherthanError("Give --sample a number of 1 or more.")
    if folder is not None:
        check_output(folder, marker=_DATA, overwrite=overwrite)
    store, theirs = before.store, after.store.table
    order, (places, indices) = _order(before.classes, after.classes), _joined(store.table, theirs)
    logits = torch.cat([theirs.logits(batch)[:, order] for batch in chunks(indices, 1024)])
    rival = Rival(after.store.split, after.store.preprocessing, order)
    found = changes(store, rival, places, logits, main_themes(store, _CONCEPTS), sample, seed)
    relabelled = int((np.array(order)[store.table.labels[places]] != theirs.labels[theirs.places(indices)]).sum())
    notes = [
        *[
            f"{count(left, 'image')} of the {which} gallery are not in the other, and are left out."
            for which, left in (("old", len(before) - len(places)), ("new", len(after) - len({*indices})))
            if left
        ],
        *[f"The new gallery gives {count(relabelled, 'image')} another label. The old ones are used."]
        * bool(relabelled),
    ]
    partners = dict(zip(store.table.indices[places].tolist(), indices, strict=True))
    comparison = Comparison(replace(found, notes=(*found.notes, *notes)), before, after, partners)
    lists = {"fixed": found.fixed, "broken": found.broken}
    asked = [
        one for name in ([explain] if isinstance(explain, str) else explain) for one in lists.get(str(name), [name])
    ]
    for image in track([*map(comparison._find, asked)], "Explaining") if asked else ():
        comparison.explain(image)
    if folder is not None:
        page = comparison.to_html()
        write_json(folder / _DATA, comparison.to_dict())
        write_atomically(folder / _PAGE, page.encode())
        comparison.report = folder / _PAGE
    return comparison
