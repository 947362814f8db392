"""`audit` finds what a model relies on across a gallery."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ratherthan.api.gallery import GalleryLike, open_current
from ratherthan.auditing.findings import audit_gallery
from ratherthan.auditing.page import audit_page
from ratherthan.auditing.result import Findings
from ratherthan.auditing.text import audit_text
from ratherthan.errors import RatherthanError
from ratherthan.files import check_output, write_atomically, write_json
from ratherthan.report.frames import Rows, chosen_frame, embedded
from ratherthan.terminal import note, printable

if TYPE_CHECKING:
    from pandas import DataFrame

_DATA, _PAGE = "audit.json", "report.html"


@dataclass(frozen=True, repr=False)
class Audit(Findings):
    """Prints as the command's summary. `report` is the page, if one was written."""

    report: Path | None
    _page: Callable[[], str] = field(compare=False)

    def to_frame(self, table: str = "concepts") -> "DataFrame":
        """The deciding "concepts" of each pair, the "mistakes", the "slices" that do badly, or the "cues"."""
        concepts = (
            one.to_dict() | {"fact": pair.fact, "foil": pair.foil} for pair in self.pairs for one in pair.concepts
        )
        mistakes = (
            vars(one.picture) | {"margin": one.margin, "fixed_by": group.theme and group.theme.title}
            for group in self.mistakes
            for one in group.mistakes
        )
        slices = (
            {"label": one.label, "name": one.theme.title, "p": one.p, "shows": shows, **tally._asdict()}
            for one in self.slices
            for shows, tally in ((True, one.showing), (False, one.lacking))
        )
        tables: dict[str, tuple[Rows, str]] = {
            "concepts": (concepts, "fact foil id name favours reliance error shown sample verified share typical_of"),
            "mistakes": (mistakes, "index path subset label prediction margin fixed_by"),
            "slices": (slices, "label name shows images wrong p"),
            "cues": (map(vars, self.cues), "measure higher lower auc"),
        }
        return chosen_frame(table, tables)

    def to_html(self) -> str:
        return self._page()

    def _repr_html_(self) -> str:
        return embedded(self.to_html())

    def __str__(self) -> str:
        return audit_text(self) + (printable(f"\nReport: {self.report}") if self.report else "")

    def __repr__(self) -> str:
        return f"<Audit of {self.model}: {len(self.pairs)} pairs, {self.scores.images} images>"


def audit(
    gallery: GalleryLike,
    *,
    out: str | os.PathLike[str] | None = None,
    pairs: Iterable[tuple[str | int, str | int]] = (),
    label: str | int | None = None,
    threshold: float | None = None,
    top: int = 3,
    sample: int = 64,
    seed: int = 0,
    overwrite: bool = False,
) -> Audit:
    """Audit those `pairs` of classes and the `top` most confused ones. `out` gets report.html and audit.json."""
    opened, folder, asked = open_current(gallery), None if out is None else Path(out).expanduser(), list(pairs)
    if opened.is_multi_label and label is None:
        label = opened.weakest_label()
        note(f"This is the audit of {opened.classes[label]!r}, which has the most mistakes. --label chooses another.")
    opened = opened.of_label(label, threshold)
    if any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in asked):
        raise RatherthanError('Give pairs as a list of two classes each, such as [("teapot", "vase")].')
    numbers = [(opened.class_number(fact), opened.class_number(foil)) for fact, foil in asked]
    if folder is not None:
        check_output(folder, marker=_DATA, overwrite=overwrite)
    findings = audit_gallery(opened.store, numbers, top=top, sample=sample, seed=seed)
    draw = cache(partial(audit_page, opened.store, findings, seed))
    if folder is not None:
        page = draw()
        write_json(folder / _DATA, findings.to_dict())
        write_atomically(folder / _PAGE, page.encode())
    return Audit(**vars(findings), report=folder and folder / _PAGE, _page=draw)
