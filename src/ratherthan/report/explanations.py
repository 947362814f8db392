"""Explanations as HTML: one page, a report of several, or a piece of a notebook."""

import re
from collections.abc import Mapping, Sequence

from ratherthan.models.scores import Scores
from ratherthan.report.pages import render
from ratherthan.report.sheet import Sheet


def explanation_page(sheet: Sheet) -> str:
    return render("explanation.html", sheet=sheet)


def report_page(
    sheets: Sequence[Sheet], title: str, summary: Sequence[str], scores: Scores | None, links: Mapping[str, str]
) -> str:
    return render("report.html", sheets=sheets, title=title, summary=summary, scores=scores, links=links)


def notebook_cell(sheet: Sheet) -> str:
    """Every rule is nested in the cell's own class, so that none reaches the notebook."""
    rules = re.sub(r"(?m)^\s*(:root|body)\b", "&", render("style.css") + render("sheet.css"))
    return render("notebook.html", sheet=sheet, rules=rules)
