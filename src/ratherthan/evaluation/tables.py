"""A study as tidy tables, by file name."""

from collections.abc import Iterator

from ratherthan.contrast.paper import RANGES
from ratherthan.evaluation import measures
from ratherthan.evaluation.inference import Json
from ratherthan.evaluation.lengths import COLUMNS, CONTROLS, ORIGINAL, Lengths, length_rows
from ratherthan.evaluation.study import Study

# The header, then the rows.
Rows = list[tuple[object, ...]]

_DECIMALS = 4
_TESTS = ("n", "mean_original", "mean_altered", "t", "p", "p_holm", "d_z", "bound", "p_equivalence_holm", "verdict")


def length_tables(lengths: Lengths, r2: Json) -> dict[str, Rows]:
    tests: Rows = [
        (condition, name, *(test[key] for key in _TESTS), test["difference"], *(test["ci"] or (None, None)))
        for condition, by_range in r2.items()
        for name, test in by_range.items()
    ]
    tables: dict[str, Rows] = {
        "lengths": [COLUMNS, *length_rows(lengths, [ORIGINAL, *r2])],
        "table1": [("condition", "range", *_TESTS, "difference", "ci_low", "ci_high"), *tests],
    }
    if controls := [name for name in CONTROLS if name in lengths]:
        tables["controls"] = [COLUMNS, *length_rows(lengths, controls)]
    return tables


def study_tables(study: Study) -> dict[str, Rows]:
    makers = {"images": _images}
    if not study.plan.paper_only:
        makers |= {"explanations": _explanations, "robustness": _robustness, "margins": _margins, "changes": _changes}
    if study.edits:
        makers["edits"] = _edits
    return {name: [tuple(map(_cell, row)) for row in rows(study)] for name, rows in makers.items()}


def _cell(value: object) -> object:
    if isinstance(value, frozenset):
        return " ".join(map(str, sorted(value)))
    return round(value, _DECIMALS) if isinstance(value, float) else value


def _images(study: Study) -> Iterator[tuple[object, ...]]:
    yield "image", "path", "near_miss", "near_miss_path", "similarity", "condition", "prediction", *RANGES
    for one in study.images:
        pair = (one.image, one.path, one.near_miss, one.near_miss_path, one.similarity)
        for condition, prediction in {ORIGINAL: study.fact, **one.predictions}.items():
            yield *pair, condition, prediction, *one.lengths[condition]


def _explanations(study: Study) -> Iterator[tuple[object, ...]]:
    swap = ("channels", "flips", "margin_after_swap", "completeness")
    yield "image", "method", "concepts", "length", "margin", "gap", *swap, *(f"random_{name}" for name in swap)
    for comparison in study.comparisons:
        for method, outcome in comparison.outcomes.items():
            concepts, margin = outcome.explained.concepts, outcome.ordered.margins[0]
            swaps = (
                value
                for one in (outcome.ordered, outcome.random)
                for value in (one.channels, one.flips, one.margins[-1], outcome.covered(one.margins[-1]))
            )
            yield comparison.image, method, concepts, len(concepts), margin, outcome.gap, *swaps


def _edits(study: Study) -> Iterator[tuple[object, ...]]:
    names = [alteration.name for alteration in study.plan.alterations]
    of_photo = ("erased", "pasted", "length", "area", "margin_after_edits", "control_flips")
    yield "image", "proof", "margin", *of_photo, *(f"holds_{name}" for name in names)
    for one in study.edits:
        contrast = one.contrast
        measured: list[object] = [None] * (len(of_photo) + len(names))
        if contrast.proof == "photo":
            sides = (frozenset(reason.concept.id for reason in side) for side in (contrast.contains, contrast.lacks))
            flips = (None if flip is None else float(flip) for flip in (one.control_flips, *map(one.holds.get, names)))
            measured = [*sides, len(contrast.reasons), contrast.edited_area, contrast.margin_after_swap, *flips]
        yield one.image, contrast.proof, contrast.margin, *measured


def _robustness(study: Study) -> Iterator[tuple[object, ...]]:
    yield "image", "method", "condition", "prediction", "prediction_after_swap", "holds", "concepts", "overlap"
    for comparison in study.comparisons:
        for method, outcome in comparison.outcomes.items():
            for name, copy in outcome.copies.items():
                found = (measures.holds([copy]), copy.concepts, measures.overlap([copy]))
                yield comparison.image, method, name, copy.prediction, copy.prediction_after_swap, *found


def _margins(study: Study) -> Iterator[tuple[object, ...]]:
    yield "image", "method", "swapped", "margin", "random_margin"
    for comparison in study.comparisons:
        for method, outcome in comparison.outcomes.items():
            for step, margins in enumerate(zip(outcome.ordered.margins, outcome.random.margins, strict=True)):
                yield comparison.image, method, step, *margins


def _changes(study: Study) -> Iterator[tuple[object, ...]]:
    yield "image", "condition", "method", "concept", "name", "side", "change", "before", "after"
    for one in study.changes:
        name = study.titles[one.method][one.concept]
        yield one.image, one.condition, one.method, one.concept, name, one.side, one.kind, one.before, one.after
