"""The paper's study, on a gallery or on a table of lengths."""

import operator
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratherthan.api.gallery import Gallery, load
from ratherthan.data.tables import write_table
from ratherthan.data.views import DEFAULT_VIEWS
from ratherthan.errors import RatherthanError
from ratherthan.evaluation import summary, text
from ratherthan.evaluation.conditions import Alterations, Sweep, parse_alterations, parse_sweep
from ratherthan.evaluation.inference import ALPHA
from ratherthan.evaluation.lengths import Lengths, read_lengths
from ratherthan.evaluation.population import choose_population
from ratherthan.evaluation.questions import length_statistics
from ratherthan.evaluation.study import Plan, run_study
from ratherthan.evaluation.tables import Rows, length_tables, study_tables
from ratherthan.evaluation.trials import BLOCK
from ratherthan.files import check_output, replacing_folder, write_json

STATISTICS = "statistics.json"
_FORMAT = 1


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`statistics` is what statistics.json holds. Each of the `tables` is a header and then its rows."""

    statistics: dict[str, Any]
    lengths: Lengths
    tables: dict[str, Rows]
    source: Path | None = None  # The table of --from-lengths, which saving must not replace.

    @property
    def conclusions(self) -> list[str]:
        return text.conclusions(self.statistics)

    @property
    def notes(self) -> list[str]:
        return list(self.statistics["notes"])

    def __str__(self) -> str:
        return text.summary(self.statistics)

    def __repr__(self) -> str:
        return f"<Evaluation: {text.heading(self.statistics)}>"

    def save(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the tables, statistics, figures and report into a folder. Returns the report's path."""
        from ratherthan.evaluation.page import evaluation_files

        folder = Path(out).expanduser()
        check_output(folder, marker=STATISTICS, overwrite=overwrite, reading=self.source)
        with replacing_folder(folder) as scratch:
            for name, (header, *rows) in self.tables.items():
                write_table(scratch / f"{name}.csv", [*map(str, header)], rows)
            write_json(scratch / STATISTICS, self.statistics)
            for name, content in evaluation_files(self.statistics, self.lengths).items():
                (scratch / name).write_bytes(content)
        return folder / "report.html"


def evaluate(
    gallery: Gallery | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    fact: str | int | None = None,
    foil: str | int | None = None,
    from_lengths: str | os.PathLike[str] | None = None,
    paper_only: bool = False,
    alterations: Alterations | None = None,
    sweep: Sweep | None = None,
    queries: int | None = None,
    views: int = DEFAULT_VIEWS,
    tolerance: float = 0.1,
    seed: int = 0,
    batch_size: int = BLOCK,
    overwrite: bool = False,
) -> Evaluation:
    """Test how explanation length depends on relevance and on alterations, and compare the two methods.

    `alterations` default to the paper's three, and `sweep` to every built-in kind unless `paper_only`.
    docs/paper.md describes each option and each file in `out`.
    """
    if (gallery is None) == (from_lengths is None):
        raise RatherthanError("The study needs one source. Give either --gallery or --from-lengths.")
    _check_numbers(queries=queries, batch_size=batch_size, tolerance=tolerance, seed=seed)
    source = None if from_lengths is None else Path(from_lengths).expanduser().absolute()
    if out is not None:
        check_output(Path(out).expanduser(), marker=STATISTICS, overwrite=overwrite, reading=source)
    setup: dict[str, Any] = {"seed": operator.index(seed), "alpha": ALPHA, "tolerance": float(tolerance)}
    further: dict[str, Any] = {}
    tables: dict[str, Rows] = {}
    notes = []
    if gallery is None:
        _refuse("--from-lengths", fact=fact, foil=foil, alterations=alterations, sweep=sweep or None, queries=queries)
        path = Path(from_lengths or "").expanduser()
        lengths, setup = read_lengths(path), {"table": path.name} | setup
    else:
        if paper_only:
            _refuse("--paper-only", sweep=sweep or None)
        chosen = parse_alterations("paper" if alterations is None else alterations)
        if not chosen:
            raise RatherthanError("The study needs an alteration. Give one, or leave --alterations out.")
        steps = parse_sweep(not paper_only if sweep is None else sweep)
        gallery = gallery if isinstance(gallery, Gallery) else load(gallery)
        if gallery.is_multi_label or gallery.store.table.label:
            raise RatherthanError(
                "The paper's study is of one choice among classes, and this gallery is multi-label. Use `audit`."
            )
        fact, foil = (None if name is None else gallery.class_number(name) for name in (fact, foil))
        population = choose_population(gallery.store, fact, foil, queries, seed)
        plan = Plan(population, chosen, steps, paper_only, views, seed)
        study = run_study(gallery.store, plan, batch_size)
        lengths, setup = study.lengths, summary.setup(gallery.store, plan) | setup
        further, tables = summary.study_statistics(study), study_tables(study)
        notes = summary.study_notes(gallery.store, study)
    tests = length_statistics(lengths, tolerance=tolerance, seed=seed)
    statistics = {"format": _FORMAT, "setup": setup, **tests, **further, "notes": tests["notes"] + notes}
    evaluation = Evaluation(statistics, lengths, length_tables(lengths, tests["r2"]) | tables, source)
    if out is not None:
        evaluation.save(out, overwrite=overwrite)
    return evaluation


def _check_numbers(*, queries: int | None, batch_size: int, tolerance: float, seed: int) -> None:
    for option, number, least in (("--queries", queries, 1), ("--batch-size", batch_size, 1), ("--seed", seed, 0)):
        if number is not None and number < least:
            raise RatherthanError(f"{option} is {number}. Give a number of {least} or more.")
    if not 0 < tolerance < 1:
        raise RatherthanError(f"--tolerance is {tolerance}. Give a share between 0 and 1, such as 0.1 for 10%.")


def _refuse(mode: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise RatherthanError(f"--{given[0]} has no effect with {mode}. Leave one of them out.")
