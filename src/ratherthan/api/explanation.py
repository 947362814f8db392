"""One answer to "why this class rather than that?"."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from PIL import Image
from torch import Tensor

from ratherthan.concepts.basis import Basis, Intervention, Kind
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.editor import Editor
from ratherthan.concepts.parts.edits import Edit, edited
from ratherthan.contrast.explaining import Answer
from ratherthan.contrast.result import ContrastJson, Proof, Reason, Side
from ratherthan.errors import RatherthanError
from ratherthan.files import write_atomically
from ratherthan.report.edits import edited_photo, with_edits
from ratherthan.report.explanations import explanation_page, notebook_cell, report_page
from ratherthan.report.frames import frame
from ratherthan.report.photos import Photo
from ratherthan.report.surround import Surround
from ratherthan.report.text import explanation_text, titled
from ratherthan.report.view import ExplanationView, outline, with_examples, with_heatmaps
from ratherthan.store.pairs import NearMiss
from ratherthan.terminal import track

if TYPE_CHECKING:
    from pandas import DataFrame

_DRAWN = 6
Which = Literal["query", "near_miss"]
# The image that has the concepts of each side.
HOLDERS: dict[Side, Which] = {"contains": "query", "lacks": "near_miss"}


@dataclass(frozen=True)
class WhatIf:
    """What the model says once some concepts are edited or swapped."""

    margin: float
    prediction: str


class Explanation:
    """Prints as text, and draws itself in a notebook. `contrast` holds all of its data."""

    def __init__(self, store: OpenGallery, answer: Answer) -> None:
        self.store, self.answer, self.pair, self.kind = store, answer, answer.pair, answer.basis.kind
        self.contrast = contrast = answer.contrast
        self._interventions = {answer.basis: answer.intervention} if answer.intervention else {}
        self.proof: Proof | None = contrast.proof
        self.edited_area: float | None = contrast.edited_area
        self.fact: str = contrast.fact
        self.foil: str = contrast.foil
        self.sentence: str = contrast.sentence
        self.margin: float = contrast.margin
        self.margin_after_swap: float | None = contrast.margin_after_swap
        self.prediction_after_swap: str | None = contrast.prediction_after_swap
        self.near_miss: NearMiss | None = contrast.near_miss
        self.contains: list[Reason] = contrast.contains
        self.lacks: list[Reason] = contrast.lacks

    def __str__(self) -> str:
        return explanation_text(self.contrast, self.store.manifest.channels)

    def __repr__(self) -> str:
        return f"<Explanation: {self.sentence}>"

    def to_dict(self) -> ContrastJson:
        return self.contrast.to_dict()

    def to_frame(self) -> "DataFrame":
        """A row for each concept."""
        return Explanations([self]).to_frame()

    def _basis(self, ids: Sequence[int]) -> Basis:
        """The explanation's own, unless the ids are all those of groups, or all those of parts."""
        if self.kind == "channels" or not ids:
            return self.answer.basis
        basis, *others = {self.store.basis_of(id) for id in ids}
        if others:
            raise RatherthanError("Parts are edited on the photo, and groups swapped inside the model. Give one kind.")
        return basis

    def kind_of(self, concepts: Sequence[int]) -> Kind:
        """What these ids stand for here."""
        return self._basis(concepts).kind

    def _intervention(self, basis: Basis) -> Intervention:
        if basis not in self._interventions:
            self._interventions[basis] = basis.intervention(self.pair)
        return self._interventions[basis]

    def what_if(self, concepts: Iterable[int]) -> WhatIf:
        """Edit or swap the concepts with these ids, whether or not the explanation lists them."""
        ids, decision = [*concepts], self.pair.decision
        basis = self._basis(ids)
        logits = self._intervention(basis).logits([basis.ids(ids)])[0, 0]
        return WhatIf(float(decision.margin(logits)), self.store.manifest.classes[int(decision.outcome(logits))])

    def edits(self, concepts: Iterable[int] | None = None) -> list[Edit]:
        """Those of the parts with these ids, or of every reason in order."""
        ids = [reason.concept.id for reason in self.contrast.reasons] if concepts is None else [*concepts]
        if not ids:
            return []
        editor = self._intervention(basis := self._basis(ids))
        if not isinstance(editor, Editor):
            raise RatherthanError(
                "These concepts are channels, which no photo shows swapped. Give the ids of parts, or use what_if."
            )
        return [candidate.edit for candidate in editor.candidates(basis.ids(ids))]

    def can_change(self, id: int) -> bool:
        """False for a part that neither the query nor a source shows, whose edit would do nothing."""
        intervention = self._intervention(self._basis([id])) if self.pair.donor else None
        return intervention.candidate(id) is not None if isinstance(intervention, Editor) else intervention is not None

    def counterfactual(self, concepts: Iterable[int] | None = None) -> Tensor:
        """The model's input `(C, H, W)`, preprocessed, with the explanation's edits or with those of these parts."""
        return edited(self.store.preprocessing.inputs([self.pair.query.pixels])[0].contiguous(), self.edits(concepts))

    def heatmaps(self, on: Which = "query", concepts: Iterable[int] | None = None) -> Tensor:
        """`(concepts, H, W)` on the query or the near miss: of these ids, or of every reason in order.

        They are positive for that image's class. The paper starts from its logit, a verified contrast from its margin.
        """
        pair = self.pair
        image, target, other = (
            (pair.query, pair.fact, pair.foil) if on == "query" else (pair.donor, pair.foil, pair.fact)
        )
        if image is None or on not in ("query", "near_miss"):
            raise RatherthanError("Ask for heatmaps on 'query', or on 'near_miss' if the explanation has one.")
        ids = [reason.concept.id for reason in self.contrast.reasons] if concepts is None else [*concepts]
        basis = self._basis(ids)
        return basis.heatmaps(image, basis.ids(ids), target, other if self.contrast.method == "verified" else None)

    def edited_picture(self, concepts: Iterable[int] | None = None) -> Image.Image:
        """`counterfactual`, for a person to look at."""
        return self.store.preprocessing.picture(self.counterfactual(concepts))

    def _edits_by_part(self, ids: Iterable[int]) -> dict[int, Edit]:
        return {id: edit for id in ids for edit in self.edits([id])}

    def _bare_view(self) -> ExplanationView:
        store, query, donor = self.store, self.pair.query, self.pair.donor
        labels = store.table.labels[store.table.places(query.copies)].tolist()
        label = store.manifest.classes[labels[0]] if len(set(labels)) == 1 else None
        picture = store.preprocessing.picture
        surrounds = [Surround.of(one.original if one else None, store.preprocessing) for one in (query, donor)]
        near_miss = None if donor is None else picture(donor.pixels)
        return outline(self.contrast, store.manifest.channels, picture(query.pixels), near_miss, label, surrounds)

    def edited_photo(self, ids: Sequence[int]) -> Photo:
        """The photo with these parts edited, their marks, and what the model says of it."""
        said, edits = self.what_if(ids), self._edits_by_part(ids)
        return edited_photo(self._bare_view(), edits, self.edited_picture(ids), said.prediction, said.margin)

    def outline(self) -> ExplanationView:
        """What is drawn, short of the heatmaps and the examples, which take the time."""
        view, ids = self._bare_view(), [reason.concept.id for reason in self.contrast.reasons]
        if not view.has_edits:
            return view
        each_alone = [self.edited_picture([card.reason.concept.id]) for card in view.cards]
        return with_edits(view, self._edits_by_part(ids), self.edited_photo(ids), each_alone)

    def _with_choice(self, view: ExplanationView, ids: Sequence[int]) -> ExplanationView:
        said = self.what_if(ids)
        which = ", ".join(map(titled, self.store.concepts(ids, self.kind_of(ids)))) or "nothing"
        how = "the edited photo has" if view.has_edits else "the swap takes"
        remark = (
            f"By choice, {how} {which}. The model then says {said.prediction}, with a margin of {said.margin:+.2f}."
        )
        photos = (*view.photos[:2], self.edited_photo(ids)) if view.has_edits else view.photos
        return replace(view, photos=photos, contrast=replace(view.contrast, notes=(*view.contrast.notes, remark)))

    def view(self, concepts: Sequence[int] | None = None) -> ExplanationView:
        """All that is drawn, with the explanation's own edits or with those of these concepts."""
        view = self.outline() if concepts is None else self._with_choice(self.outline(), concepts)
        reasons, maps = [card.reason for card in view.cards], dict[int, Tensor]()
        if not view.has_edits:
            for side, on in HOLDERS.items():
                if ids := [reason.concept.id for reason in reasons if reason.side == side]:
                    maps.update(zip(ids, self.heatmaps(on, ids), strict=True))
            view = with_heatmaps(view, [maps[reason.concept.id] for reason in reasons])
        among = (self.pair.fact, self.pair.foil) if view.has_edits else ()
        found = find_examples(self.answer.basis, [reason.concept.id for reason in reasons], among=among)
        return with_examples(view, [[crop(self.store, example) for example in examples] for examples in found])

    def to_html(self, concepts: Sequence[int] | None = None) -> str:
        """A whole page that needs no other file and no network."""
        return explanation_page(self.view(concepts))

    def to_png(self, concepts: Sequence[int] | None = None) -> bytes:
        from ratherthan.report.poster import poster

        return poster(self.view(concepts))

    def _repr_html_(self) -> str:
        return notebook_cell(self.view())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .html or a .png file, and return its path."""
        path = Path(path).expanduser()
        write_atomically(path, self.to_png() if output_kind(path) == "png" else self.to_html().encode())
        return path


class Explanations(list[Explanation]):
    """A list that gives one table, and draws itself in a notebook."""

    def to_frame(self) -> "DataFrame":
        """A row for each concept of each explanation."""
        rows = (
            {**whole, **concept, "explanation": number, "side": side, "area": concept.get("area")}
            for number, whole in enumerate(one.to_dict() for one in self)
            for side, concepts in (("contains", whole["contains"]), ("lacks", whole["lacks"]))
            for concept in concepts
        )
        columns = "explanation image fact foil proof margin id kind name side role relevance margin_after area"
        return frame(rows, columns.split())

    def _repr_html_(self) -> str:
        rest = f"<p>And {len(self) - _DRAWN} more.</p>" * (len(self) > _DRAWN)
        return "".join(one._repr_html_() for one in self[:_DRAWN]) + rest


def output_kind(path: Path) -> str:
    """Whether an explanation is saved there as "html" or as "png"."""
    if path.is_dir():
        raise RatherthanError(f"{path} is a folder. Name a file that ends in .html or .png.")
    if path.suffix.lower() not in (".html", ".png"):
        raise RatherthanError(f"An explanation cannot be saved as {path.name!r}. End the name in .html or .png.")
    return path.suffix[1:].lower()


def save_report(explanations: Sequence[Explanation], path: Path, *, title: str, left_out: Sequence[str] = ()) -> None:
    """One page of several explanations. `left_out` says why some images have none."""
    views = [explanation.view() for explanation in track(explanations, "Drawing")]
    write_atomically(path, report_page(views, title, (), None, {}, (), left_out).encode())
