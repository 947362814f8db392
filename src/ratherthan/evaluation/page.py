"""A study's report, with its figures."""

from ratherthan.evaluation import page_tables, text
from ratherthan.evaluation.figures import length_plots, other_plots
from ratherthan.evaluation.inference import Json
from ratherthan.evaluation.lengths import Lengths
from ratherthan.report.pages import render


def evaluation_files(statistics: Json, lengths: Lengths) -> dict[str, bytes]:
    """report.html, and each figure as PNG and SVG, by file name."""
    by_condition = dict(length_plots(statistics, lengths))
    plots = {plot.name: plot for plot in other_plots(statistics, lengths)}
    page = render(
        __package__,
        "evaluation.html",
        statistics=statistics,
        text=text,
        tables=page_tables,
        plots=plots,
        by_condition=by_condition,
    )
    files = {"report.html": page.encode(errors="backslashreplace")}
    for plot in (*plots.values(), *by_condition.values()):
        files |= {f"{plot.name}.png": plot.png, f"{plot.name}.svg": plot.svg}
    return files
