"""A study's report, with its figures."""

from ratherthan.report import evaluation_tables, evaluation_text
from ratherthan.report.evaluation_figures import length_plots, other_plots
from ratherthan.report.pages import render
from ratherthan.studies.evaluation.inference import Json
from ratherthan.studies.evaluation.lengths import Lengths


def evaluation_files(statistics: Json, lengths: Lengths) -> dict[str, bytes]:
    """report.html, and each figure as PNG and SVG, by file name."""
    by_condition = dict(length_plots(statistics, lengths))
    plots = {plot.name: plot for plot in other_plots(statistics, lengths)}
    page = render(
        "evaluation.html",
        statistics=statistics,
        text=evaluation_text,
        tables=evaluation_tables,
        plots=plots,
        by_condition=by_condition,
    )
    files = {"report.html": page.encode(errors="backslashreplace")}
    for plot in (*plots.values(), *by_condition.values()):
        files |= {f"{plot.name}.png": plot.png, f"{plot.name}.svg": plot.svg}
    return files
