"""A study's figures: the paper's Figures 3 to 6, the controls, the swaps and the sweep."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ratherthan.contrast.paper import RANGES
from ratherthan.evaluation.inference import Json, Values
from ratherthan.evaluation.lengths import ORIGINAL, Lengths
from ratherthan.evaluation.page_tables import CONTROL_TITLES, METHOD_TITLES, condition_title, spaced
from ratherthan.evaluation.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, drawing, encode
from ratherthan.evaluation.questions import matched
from ratherthan.terminal import printable

_PAPER_FIGURES = {"rotate180": "figure4", "rotate10": "figure5", "noise": "figure6"}
_METHOD_COLOURS = {"paper": BLUE, "verified": ORANGE}
_STRENGTHS = {
    "rotate": "Rotation, degrees",
    "noise": "Noise, standard deviation",
    "brightness": "Brightness, factor",
    "colour": "Hue shift, turns",
    "blur": "Blur, pixels",
    "occlusion": "Occlusion, share of the area",
    "jpeg": "JPEG quality",
}
_SIZE = (6.2, 3.8)
_SWEEP_COLUMNS = 4


@dataclass(frozen=True)
class Plot:
    """`name` is its file's, without the suffix."""

    name: str
    png: bytes
    svg: bytes


def _plot(name: str, draw: Callable[[Figure], None], size: tuple[float, float] = _SIZE) -> Plot:
    with drawing(*size) as figure:
        draw(figure)
        return Plot(name, encode(figure, "png", dpi=160), encode(figure, "svg"))


def _label(text: str) -> str:
    line = printable(text).replace("\n", " ")
    return line if len(line) <= 36 else f"{line[:35]}…"


def _boxes(title: str, series: Mapping[str, tuple[Values, str]], figure: Figure) -> None:
    """Each series is `(images, ranges)`, with its colour."""
    axes, width, handles = figure.subplots(), 0.8 / max(1.5, len(series)), []
    for place, (table, colour) in enumerate(series.values()):
        drawn = axes.boxplot(
            table,
            positions=np.arange(len(RANGES)) + (place - (len(series) - 1) / 2) * width,
            widths=width * 0.85,
            patch_artist=True,
            manage_ticks=False,
            boxprops={"facecolor": (colour, 0.55), "edgecolor": colour},
            medianprops={"color": "black"},
            flierprops={"markersize": 3, "markeredgecolor": colour},
        )
        handles.append(drawn["boxes"][0])
    axes.set_xticks(range(len(RANGES)), [spaced(name) for name in RANGES])
    axes.set(title=title, xlabel="Relevance range", ylabel="Explanation length", ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if len(series) > 1:
        figure.legend(handles, list(series), loc="outside lower center", ncols=len(series))


def _swaps(methods: Json, figure: Figure) -> None:
    for axes, (method, found) in zip(figure.subplots(1, 2, sharey=True), methods.items(), strict=True):
        axes.plot(found["in_order"]["curve"], "o-", color=_METHOD_COLOURS[method], markersize=3, label="In order")
        axes.plot(found["at_random"]["curve"], "--", color=GREY, label="At random")
        noun = "Channels" if method == "paper" else "Concepts"
        axes.set(title=METHOD_TITLES[method], xlabel=f"{noun} swapped")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend()
    figure.axes[0].set_ylabel("Margin gap closed")


def _sweep_panel(axes: Axes, kind: str, steps: list[Json], conditions: Json) -> None:
    found = [conditions[step["condition"]] for step in steps]
    changes = [one["prediction_changes"]["share"] for one in found]
    axes.bar(range(len(steps)), changes, 0.5, color=GREY, alpha=0.45, label="Prediction changes")
    for (method, colour), marker in zip(_METHOD_COLOURS.items(), "so", strict=True):
        holds = np.array([one[method]["holds"]["share"] for one in found], float)
        axes.plot(holds, marker=marker, markersize=4, color=colour, label=f"Holds, {method}")
    axes.set_xticks(range(len(steps)), [f"{step['strength']:g}" for step in steps])
    axes.set(xlabel=_STRENGTHS.get(kind, _label(kind)), ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _sweep(statistics: Json, rows: int, columns: int, figure: Figure) -> None:
    for place, (kind, steps) in enumerate(statistics["sweep"].items(), 1):
        _sweep_panel(figure.add_subplot(rows, columns, place), kind, steps, statistics["conditions"])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def length_plots(statistics: Json, lengths: Lengths) -> Iterator[tuple[str, Plot]]:
    """By condition."""
    for place, condition in enumerate(statistics["r2"], 1):
        original, altered = matched(lengths, condition)
        title = _label(condition_title(condition))
        series = {"Original": (original, BLUE), "Altered": (altered, ORANGE)}
        slug = re.sub(r"[^a-z0-9.]+", "-", condition.lower())[:40]
        name = f"{_PAPER_FIGURES.get(condition, f'alteration{place}')}_{slug}"
        yield condition, _plot(name, partial(_boxes, f"{title} (n = {len(original):,})", series))


def other_plots(statistics: Json, lengths: Lengths) -> Iterator[Plot]:
    original = {"Near miss": (matched(lengths, ORIGINAL)[0], BLUE)}
    title = f"Explanation length by relevance range (n = {statistics['r1']['n']:,})"
    yield _plot("figure3_lengths", partial(_boxes, title, original))
    colours = dict(zip(CONTROL_TITLES, (GREEN, PURPLE), strict=True))
    if controls := {CONTROL_TITLES[c]: (matched(lengths, c)[1], colours[c]) for c in statistics["controls"]}:
        yield _plot("controls", partial(_boxes, "The same lengths without a near miss", original | controls))
    if "methods" in statistics:
        yield _plot("faithfulness", partial(_swaps, statistics["methods"]))
    if kinds := len(statistics.get("sweep", ())):
        rows, columns = math.ceil(kinds / _SWEEP_COLUMNS), min(kinds, _SWEEP_COLUMNS)
        yield _plot("sweep", partial(_sweep, statistics, rows, columns), (max(6.2, 2.7 * columns), 0.6 + 2.3 * rows))
