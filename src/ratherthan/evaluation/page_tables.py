"""A study's statistics as tables of text, for the terminal and the page alike. The first row is the header."""

import re
from collections.abc import Sequence

from ratherthan.contrast.paper import RANGES
from ratherthan.evaluation.inference import Json

Cells = list[list[str]]

METHOD_TITLES = {"paper": "Paper", "verified": "Verified"}
CONTROL_TITLES = {"random_foil": "Random foil image", "shuffled": "Shuffled channels"}


def spaced(name: str) -> str:
    return name.replace("_", " ")


def condition_title(name: str) -> str:
    if angle := re.fullmatch(r"rotate(-?[\d.]+)", name):
        return f"{angle[1]}° rotation"
    return "Gaussian noise" if name == "noise" else name


def number(value: float | None, form: str = ".2f") -> str:
    return "–" if value is None else format(value, f"z{form}" if form[0] != "+" else f"+z{form[1:]}")


def interval(ends: Sequence[float] | None, form: str = ".2f") -> str:
    return "–" if ends is None else f"{number(ends[0], form)} to {number(ends[1], form)}"


def with_interval(value: float | None, ends: Sequence[float] | None, form: str = ".2f") -> str:
    return number(value, form) + (f" ({interval(ends, form)})" if ends else "")


def share(found: Json) -> str:
    return with_interval(found["share"], found["ci"], ".0%")


def lengths(statistics: Json) -> Cells:
    rows = [["Range", "Median", "Quartiles", "Mean (95% CI)", *(CONTROL_TITLES[c] for c in statistics["controls"])]]
    for name, found in statistics["r1"]["ranges"].items():
        spread = [number(found["median"], "g"), interval([found["q1"], found["q3"]], "g")]
        controls = [number(control["ranges"][name]["mean"], ".1f") for control in statistics["controls"].values()]
        rows.append([spaced(name), *spread, with_interval(found["mean"], found["ci"], ".1f"), *controls])
    return rows


def table_1(statistics: Json) -> Cells:
    """In the paper's layout."""
    r2 = statistics["r2"]
    header = ["Range", *(cell for condition in r2 for cell in (f"{condition_title(condition)}: t", "p"))]
    rows = [
        [spaced(name), *(number(tests[name][key], ".4f") for tests in r2.values() for key in "tp")] for name in RANGES
    ]
    return [header, *rows]


def shifts(tests: Json) -> Cells:
    rows = [["Range", "Verdict", "Original", "Altered", "Difference (95% CI)", "d_z", "p, Holm", "Equivalence p, Holm"]]
    for name, test in tests.items():
        means = [number(test[key], ".1f") for key in ("mean_original", "mean_altered")]
        p_values = [number(test[key], ".4f") for key in ("p_holm", "p_equivalence_holm")]
        effect = [with_interval(test["difference"], test["ci"]), number(test["d_z"])]
        rows.append([spaced(name), test["verdict"], *means, *effect, *p_values])
    return rows


def _completeness(swaps: Json) -> str:
    return with_interval(swaps["completeness"], swaps["completeness_ci"], ".0%")


def methods(statistics: Json) -> Cells:
    def column(found: Json) -> dict[str, str]:
        ordered, random, channels = found["in_order"], found["at_random"], found["random_channels"]
        return {
            "Median length, concepts": number(found["length"]["concepts"], "g"),
            "Median channels covered": number(found["length"]["channels"], "g"),
            "Flips": share(found["flips"]),
            "Flips, as many random concepts": number(random["flips"], ".0%"),
            "Flips, as many random channels": number(channels["flips"], ".0%"),
            "Completeness": _completeness(ordered),
            "Completeness, as many random concepts": _completeness(random),
            "Completeness, as many random channels": _completeness(channels),
            "Overlap of different images (floor)": number(found["overlap_floor"]),
        }

    paper, verified = (column(statistics["methods"][method]) for method in METHOD_TITLES)
    return [["Measure", *METHOD_TITLES.values()], *([name, paper[name], verified[name]] for name in paper)]


def parts(statistics: Json) -> Cells:
    """Beside them, the swaps of both methods, which change no pixel."""
    found, swaps = statistics["parts"], [statistics["methods"][method] for method in METHOD_TITLES]
    of_photo = ["–"] * len(swaps)
    rows = [
        ["Measure", "Paper", "Groups", "Parts"],
        ["Photo flips", *of_photo, share(found["photo_flips"])],
        ["Flips, on the photo or by a swap", *(share(one["flips"]) for one in swaps), share(found["verified"])],
        ["Median length", *(number(one["length"]["concepts"], "g") for one in swaps), number(found["length"], "g")],
        ["Median area", *of_photo, number(found["area"], ".0%")],
        ["Control: the same edits elsewhere", *of_photo, share(found["control"])],
    ]
    for name, holds in found["holds"].items():
        by_swap = (share(statistics["conditions"][name][method]["holds"]) for method in METHOD_TITLES)
        rows.append([f"Holds under {condition_title(name)}", *by_swap, share(holds)])
    return rows


def range_swaps(statistics: Json) -> Cells:
    rows = [["Range swapped", "Mean channels", "Flips", "Completeness", "For each channel"]]
    for name, found in statistics["range_swaps"].items():
        covered, channels = found["completeness"], found["mean_channels"]
        each = number(covered / channels if channels else None, ".2%")
        rows.append([spaced(name), number(channels, ".1f"), number(found["flips"], ".0%"), _completeness(found), each])
    return rows


def robustness(statistics: Json, conditions: Sequence[str]) -> Cells:
    measures = [f"{measure}, {method}" for measure in ("Holds", "Overlap") for method in METHOD_TITLES]
    rows = [["Alteration", "Prediction changes", "Still the fact", *measures]]
    for name in conditions:
        found = statistics["conditions"][name]
        holds = [number(found[method]["holds"]["share"], ".0%") for method in METHOD_TITLES]
        overlaps = [number(found[method]["overlap"]) for method in METHOD_TITLES]
        changes = number(found["prediction_changes"]["share"], ".0%")
        rows.append([condition_title(name), changes, str(found["paper"]["holds"]["n"]), *holds, *overlaps])
    return rows
