"""The report of a run: what the model relies on, and explanations of a few typical images and mistakes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ratherthan.api.explanation import Explanation
from ratherthan.api.gallery import Gallery
from ratherthan.contrast.result import Method
from ratherthan.errors import RatherthanError
from ratherthan.models.scores import LabelScores, Scores
from ratherthan.report.explanations import report_page
from ratherthan.report.overview import overview
from ratherthan.report.paths import shareable
from ratherthan.terminal import note, track

_TYPICAL, _MISTAKES, _RELIED_ON = 4, 2, 4


def _worth_showing(gallery: Gallery) -> list[int]:
    """The most confident mistakes, and correct images of middling margin from each class in turn."""
    table = gallery.store.table
    wrong = np.flatnonzero(table.labels != table.predictions)
    mistakes: list[int] = table.indices[wrong[np.argsort(-table.margins[wrong])[:_MISTAKES]]].tolist()
    typical = []
    for label in np.unique(table.labels)[:_TYPICAL]:
        margins = table.margins[table.places(correct := table.correct(label))]
        typical.append(correct[np.argsort(abs(margins - np.median(margins)))] if len(correct) else correct)
    in_turn = [int(ranked[turn]) for turn in range(2) for ranked in typical if turn < len(ranked)]
    return in_turn[:_TYPICAL] + mistakes


def _questions(gallery: Gallery) -> list[tuple[Gallery, int]]:
    """For a multi-label model: an image with each of the first labels, and the first mistakes."""
    if not gallery.is_multi_label:
        return [(gallery, image) for image in _worth_showing(gallery)]
    right, wrong = list[tuple[Gallery, int]](), list[tuple[Gallery, int]]()
    for view in map(gallery.of_label, gallery.classes[:_TYPICAL]):
        table, images = view.store.table, _worth_showing(view)
        outcomes = {
            (table.labels[at], table.predictions[at]): image
            for image, at in zip(images, table.places(images), strict=True)
        }
        right += [(view, image) for outcome, image in outcomes.items() if outcome == (1, 1)]
        wrong += [(view, image) for (label, said), image in outcomes.items() if label != said][:1]
    return right + wrong[:_MISTAKES]


def first_report(
    gallery: Gallery, test: Scores | LabelScores, summary: Sequence[str], method: Method, seed: int
) -> tuple[list[Explanation], Callable[[Mapping[str, str]], bytes]]:
    """The explanations, and a function that gives the page with some links, by label."""
    scores = test if isinstance(test, Scores) else None
    lines = [
        *summary,
        f"{shareable(gallery.store.manifest.model)}, fine-tuned, classifies {gallery.accuracy:.1%} of {len(gallery)} "
        f"held-out images correctly. Its concepts are {gallery.concepts}.",
        *([] if scores else str(test).splitlines()),
    ]
    explanations, drawn, left_out = [], [], []
    for view, image in track(_questions(gallery), "Explaining"):
        try:
            explanations.append(why := view.explain(image, method=method))
        except RatherthanError as error:
            left_out.append(f"image {image}. {error}")
            note(f"Image {image} is left out of the report: {error}")
        else:
            drawn.append(why.view())
    views = [*map(gallery.of_label, gallery.classes[:_TYPICAL])] if gallery.is_multi_label else [gallery]
    overviews = [overview(view.store, max(2, _RELIED_ON // len(views)), seed) for view in views]

    def page(links: Mapping[str, str]) -> bytes:
        return report_page(
            drawn, "Why this class rather than that?", lines, scores, links, overviews, left_out
        ).encode()

    return explanations, page
