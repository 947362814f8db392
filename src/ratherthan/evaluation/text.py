"""A study in words. Every conclusion is computed from its statistics."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ratherthan.contrast.paper import RANGES
from ratherthan.evaluation import page_tables as tables
from ratherthan.evaluation.inference import Json, significant
from ratherthan.evaluation.page_tables import Cells, condition_title, interval, number, spaced
from ratherthan.report.text import count
from ratherthan.terminal import printable

_WIDTH = 110
_METHODS = {"paper": "the paper's method", "verified": "the verified method"}


def _listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def heading(statistics: Json) -> str:
    setup = statistics["setup"]
    return f"lengths from {setup['table']}" if "table" in setup else f"{setup['fact']} rather than {setup['foil']}"


def what_was_used(statistics: Json) -> str:
    setup = statistics["setup"]
    if "table" in setup:
        return f"{count(statistics['r1']['n'], 'image')} and {count(len(statistics['r2']), 'alteration')}."
    sample = "all" if setup["queries"] == setup["fact_images"] else f"a random {setup['queries']:,} of"
    return (
        f"{setup['model']} at {setup['layer']} ({count(setup['channels'], 'channel')}), seed {setup['seed']}. "
        f"Queries: {sample} {count(setup['fact_images'], 'correctly classified image')} of {setup['fact']}. "
        f"Near misses: from {setup['foil_images']:,} of {setup['foil']}."
    )


def _trend(r1: Json) -> str:
    medians = _listed(number(found["median"], "g") for found in r1["ranges"].values())
    lengths, anova = f"From very strong to very low, the median lengths are {medians}", r1["anova"]
    if anova["F"] is None:
        return f"H1 (lower relevance, longer explanation) cannot be tested. {lengths}."
    steps = r1["steps"]
    # A step without variance has no test: it is then the same in every image.
    doubtful = [n for n, s in steps.items() if s["difference"] <= 0 or not (s["p"] is None or significant(s["p_holm"]))]
    verdict = "holds" if not doubtful else "holds in part" if len(doubtful) < len(steps) else "is not supported"
    test = f"ANOVA F = {anova['F']:,.2f}, {_p(anova['p'])}, η² = {anova['eta_squared']:.2f}"
    exception = f" No rise is shown on the step to {_listed(map(spaced, doubtful))}." if doubtful else ""
    return f"H1 (lower relevance, longer explanation) {verdict}. {lengths} ({test}).{exception}"


def _controls(statistics: Json) -> Iterator[str]:
    if (shuffled := statistics["controls"].get("shuffled")) is None:
        yield "Without the shuffled control, the table cannot say how much of a rise is due to the ranges' sizes."
    elif (part := shuffled["share_of_rise"]) is None:
        yield "Length does not rise from very strong to very low, so there is no trend for the controls to explain."
    else:
        amount = "All" if part >= 1 else "Most" if part > 0.5 else "Part" if part > 0 else "None"
        ends = f" (95% CI {interval(ends, '.0%')})" if (ends := shuffled["share_of_rise_ci"]) else ""
        yield (
            f"{amount} of the rise comes from the sizes of the ranges alone. From very strong to very low, length "
            f"grows by {statistics['r1']['rise']:.1f}; with the near miss's channels shuffled it grows by "
            f"{shuffled['rise']:.1f}, which is {part:.0%} of that{ends}."
        )
    if (random := statistics["controls"].get("random_foil")) is not None:
        tests = random["near_miss_minus_control"]
        found = {
            spaced(name): "shorter" if test["difference"] < 0 else "longer"
            for name, test in tests.items()
            if significant(test["p_holm"])
        }
        rise = "" if (part := random["share_of_rise"]) is None else f" The random image gives {part:.0%} of the rise."
        if any(test["p"] is not None for test in tests.values()):
            outcome = f"the near miss's explanations are {_grouped(found)}" if found else "no range differs clearly"
            yield f"Compared with a random image of the foil, {outcome}.{rise}"


def _grouped(verdicts: dict[str, str]) -> str:
    ranges = defaultdict(list)
    for name, verdict in verdicts.items():
        ranges[verdict].append(name)
    return "; ".join(
        f"{verdict} in {'every range' if len(names) == len(RANGES) else _listed(names)}"
        for verdict, names in ranges.items()
    )


def _stability(statistics: Json, condition: str) -> str:
    verdicts = {spaced(name): test["verdict"] for name, test in statistics["r2"][condition].items()}
    found = set(verdicts.values())
    if found & {"shorter", "longer"}:
        verdict = "does not hold"
    elif found & {"inconclusive", "untested"}:
        verdict = "is undecided"
    else:
        verdict = f"holds to within {statistics['setup']['tolerance'] * 100:g}%"
    words = f"H2 (length is stable) {verdict} under {condition_title(condition)}: {_grouped(verdicts)}."
    if "conditions" in statistics:
        changes = statistics["conditions"][condition]["prediction_changes"]
        words += f" The prediction itself changes for {changes['share']:.0%} of the images."
    return words


def _faithfulness(method: str, found: Json) -> str:
    test, length = found["in_order_minus_random"], found["length"]
    chosen, random, channels = (found[key]["completeness"] for key in ("in_order", "at_random", "random_channels"))
    versus = ("less" if test["difference"] > 0 else "more") if significant(test["p"]) else "not clearly different"
    size, chance = f"{length['concepts']:g} channels", f"As many random ones close {random:z.0%}, which is {versus}."
    if method == "verified":
        size = f"{length['concepts']:g} concepts ({length['channels']:g} channels)"
        chance = (
            f"As many random concepts close {random:z.0%}, which is {versus}; as many random channels, {channels:z.0%}."
        )
    return (
        f"With {_METHODS[method]}, the swap flips {found['flips']['share']:.0%} of the decisions, at a median length "
        f"of {size}. It closes {chosen:z.0%} of the margin gap. {chance}"
    )


def _span(values: Iterable[float | None], form: str) -> str | None:
    known = [value for value in values if value is not None]
    return " to ".join(dict.fromkeys(number(end(known), form) for end in (min, max))) if known else None


def _floor(conditions: Json, floor: float | None) -> str:
    if floor is None:
        return ""
    doubtful = [
        condition_title(name)
        for name, one in conditions.items()
        if one["overlap"] is not None and (one["overlap_ci"] or [one["overlap"]])[0] <= floor
    ]
    caution = f", and under {_listed(doubtful)} the overlap is not clearly above that" if doubtful else ""
    return f" Different images overlap by {floor:.2f}{caution}."


def _robustness(statistics: Json) -> Iterator[str]:
    for method, title in _METHODS.items():
        found = {condition: statistics["conditions"][condition][method] for condition in statistics["r2"]}
        if holds := _span((one["holds"]["share"] for one in found.values()), ".0%"):
            overlaps = _span((one["overlap"] for one in found.values()), ".2f")
            beside = _floor(found, statistics["methods"][method]["overlap_floor"])
            yield (
                f"Under the tested alterations, explanations by {title} hold for {holds} of the images that keep their "
                f"class, and their concepts overlap by {overlaps}.{beside}"
            )
    swept = [step["condition"] for steps in statistics["sweep"].values() for step in steps]
    changes = {name: statistics["conditions"][name]["prediction_changes"]["share"] for name in swept}
    if changes and (most := max(changes.values())):
        worst = [condition_title(name) for name, value in changes.items() if value == most]
        named = _listed(worst if len(worst) < 4 else [*worst[:2], f"{len(worst) - 2} more"])
        yield f"In the sweep, the prediction changes most often under {named}: for {most:.0%} of the images."
    elif changes:
        yield "No alteration of the sweep changes a prediction."


def _edits(found: Json) -> str:
    flips, verified = found["photo_flips"]["share"], found["verified"]["share"]
    fallback = f" With the fallback to groups, {verified:.0%} of the explanations are verified." if flips < 1 else ""
    if not flips:
        return f"No short list of edits of parts flips any of the photos.{fallback}"
    holds = _span((one["share"] for one in found["holds"].values()), ".0%")
    altered = f" Under the tested alterations, {holds} of the edited photos hold." if holds else ""
    return (
        f"Edits of parts flip {flips:.0%} of the photos themselves, at a median length of {found['length']:g} and a "
        f"median area of {found['area']:.0%}. Made elsewhere in the frame, they flip {found['control']['share']:.0%} "
        f"of those.{altered}{fallback}"
    )


def conclusions(statistics: Json) -> list[str]:
    found = [_trend(statistics["r1"]), *_controls(statistics), *(_stability(statistics, c) for c in statistics["r2"])]
    if "methods" in statistics:
        found += [_faithfulness(method, one) for method, one in statistics["methods"].items()]
        found += _robustness(statistics)
    if "parts" in statistics:
        found.append(_edits(statistics["parts"]))
    return found


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _aligned(title: str, cells: Cells) -> str:
    rows = [[*map(_one_line, row)] for row in cells]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)
    return "\n  ".join([title, *lines])


def _paragraph(text: str, mark: str = "") -> str:
    return textwrap.fill(_one_line(text), _WIDTH, initial_indent=mark, subsequent_indent=" " * len(mark))


def summary(statistics: Json) -> str:
    parts = [
        f"{_paragraph(f'Evaluation: {heading(statistics)}')}\n{_paragraph(what_was_used(statistics))}",
        _aligned("R1: explanation length", tables.lengths(statistics)),
    ]
    if statistics["r2"]:
        parts.append(_aligned("R2: paired t-tests, original minus altered", tables.table_1(statistics)))
    if "methods" in statistics:
        parts.append(_aligned("Faithfulness", tables.methods(statistics)))
        parts.append(_aligned("Robustness", tables.robustness(statistics, [*statistics["r2"]])))
    if "parts" in statistics:
        parts.append(_aligned("Edits of parts, beside the swaps", tables.parts(statistics)))
    points = [_paragraph(text, "- ") for text in conclusions(statistics)]
    return "\n\n".join([*parts, "\n".join(points + [_paragraph(text, "Note: ") for text in statistics["notes"]])])
