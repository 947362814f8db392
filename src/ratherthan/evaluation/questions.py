"""The paper's two research questions, and the controls of the first, from a table of lengths."""

from itertools import pairwise

import numpy as np

from ratherthan.contrast.paper import RANGES
from ratherthan.evaluation import inference
from ratherthan.evaluation.inference import Json, Values, significant
from ratherthan.evaluation.lengths import CONTROLS, ORIGINAL, Lengths, alterations_in

_FEW_IMAGES = 20


def matched(lengths: Lengths, condition: str) -> tuple[Values, Values]:
    """The original lengths and that condition's, each `(images, ranges)`, of the images that have both."""
    rows = lengths[condition]
    return np.array([lengths[ORIGINAL][image] for image in rows], float), np.array([*rows.values()], float)


def _correct(tests: list[Json], key: str) -> None:
    for test, p in zip(tests, inference.holm([test[key] for test in tests]), strict=True):
        test[f"{key}_holm"] = p


def _rise(table: Values) -> float:
    return float((table[:, -1] - table[:, 0]).mean())


def by_range(table: Values, seed: int) -> Json:
    """R1. Each of the `steps` tests a range minus the one above it."""
    steps = {
        RANGES[lower]: inference.paired(table[:, lower], table[:, higher])
        for higher, lower in pairwise(range(len(RANGES)))
    }
    _correct([*steps.values()], "p")
    return {
        "n": len(table),
        "ranges": {name: inference.describe(column) for name, column in zip(RANGES, table.T, strict=True)},
        "anova": inference.anova(table, seed),
        "steps": steps,
        "rise": _rise(table),
    }


def _share_of_rise(both: Values) -> float | None:
    original, control = np.hsplit(both, 2)
    return _rise(control) / _rise(original) if _rise(original) > 0 else None


def _control(original: Values, control: Values, seed: int) -> Json:
    both = np.hstack([original, control])
    tests = {name: inference.paired(original[:, place], control[:, place]) for place, name in enumerate(RANGES)}
    _correct([*tests.values()], "p")
    return by_range(control, seed) | {
        "share_of_rise": _share_of_rise(both),
        "share_of_rise_ci": inference.bootstrap(_share_of_rise, both, seed),
        "near_miss_minus_control": tests,
    }


def _shift(original: Values, altered: Values, tolerance: float) -> Json:
    bound = tolerance * float(original.mean())
    return inference.paired(original, altered) | {
        "mean_original": float(original.mean()),
        "mean_altered": float(altered.mean()),
        "bound": bound,
        "p_equivalence": inference.equivalence(original - altered, bound),
    }


def _verdict(test: Json) -> str:
    if test["p"] is None:
        return "identical" if test["n"] > 1 and test["difference"] == 0 else "untested"
    differs, direction = significant(test["p_holm"]), "shorter" if test["difference"] > 0 else "longer"
    if significant(test["p_equivalence_holm"]):
        return f"slightly {direction}" if differs else "stable"
    return direction if differs else "inconclusive"


def under_alteration(lengths: Lengths, tolerance: float) -> Json:
    """R2, by condition and range. Lengths are equivalent within ±`tolerance` of the original mean."""
    found = {}
    for condition in alterations_in(lengths):
        original, altered = matched(lengths, condition)
        found[condition] = {name: _shift(original[:, r], altered[:, r], tolerance) for r, name in enumerate(RANGES)}
    family = [test for tests in found.values() for test in tests.values()]
    _correct(family, "p")
    _correct(family, "p_equivalence")
    for test in family:
        test["verdict"] = _verdict(test)
    return found


def _notes(lengths: Lengths, r1: Json, r2: Json) -> list[str]:
    notes, count = [], r1["n"]
    if count < 2:
        notes.append("There is only one image, and a test needs two or more. The lengths are given without tests.")
    elif count < _FEW_IMAGES:
        notes.append(f"With only {count} images the tests are weak, and the intervals rough. Use more images.")
    if count > 1 and r1["anova"]["F"] is None:
        notes.append("Every image has the same lengths. Without variance there is no ANOVA.")
    for condition, rows in lengths.items():
        if len(rows) < count:
            notes.append(f"{condition} has rows for {len(rows)} of the {count} images. Its tests use only those.")
    for condition, tests in r2.items():
        if flat := [name.replace("_", " ") for name, test in tests.items() if test["n"] > 1 and test["t"] is None]:
            notes.append(f"No t-test for {condition} ({', '.join(flat)}): the differences have no variance.")
    return notes


def length_statistics(lengths: Lengths, *, tolerance: float, seed: int) -> Json:
    r1, r2 = by_range(matched(lengths, ORIGINAL)[0], seed), under_alteration(lengths, tolerance)
    return {
        "r1": r1,
        "controls": {name: _control(*matched(lengths, name), seed) for name in CONTROLS if name in lengths},
        "r2": r2,
        "notes": _notes(lengths, r1, r2),
    }
