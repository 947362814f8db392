"""Explanations as HTML: one page, a report of several, or a piece of a notebook."""

import re
from collections.abc import Mapping, Sequence

from ratherthan.models.scores import Scores
from ratherthan.report.overview import Overview
from ratherthan.report.pages import render
from ratherthan.report.view import ExplanationView


def explanation_page(view: ExplanationView) -> str:
    return render(__package__, "explanation.html", view=view)


def report_page(
    views: Sequence[ExplanationView],
    title: str,
    summary: Sequence[str],
    scores: Scores | None,
    links: Mapping[str, str],
    overviews: Sequence[Overview],
    left_out: Sequence[str],
) -> str:
    return render(
        __package__,
        "report.html",
        views=views,
        title=title,
        summary=summary,
        scores=scores,
        links=links,
        overviews=overviews,
        left_out=left_out,
    )


def notebook_cell(view: ExplanationView) -> str:
    """Every rule is nested in the cell's own class, so that none reaches the notebook."""
    rules = re.sub(
        r"(?m)^\s*(:root|body)\b", "&", render(__package__, "style.css") + render(__package__, "explanation.css")
    )
    return render(__package__, "notebook.html", view=view, rules=rules)
