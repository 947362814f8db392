"""Tests, effect sizes and 95% intervals. What cannot be computed is None, never NaN."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

ALPHA = 0.05
_RESAMPLES = 1000

Values = NDArray[np.float64]
Json = dict[str, Any]


def varies(values: Values) -> bool:
    """Whether any column has two different values."""
    return len(values) > 1 and bool(np.ptp(values, axis=0).any())


def mean_interval(values: Values) -> list[float] | None:
    if not varies(values):
        return None
    return [float(end) for end in stats.t.interval(1 - ALPHA, len(values) - 1, values.mean(), stats.sem(values))]


def describe(values: Values) -> Json:
    """Of one or more values."""
    quantiles = np.percentile(values, [0, 25, 50, 75, 100]).tolist()
    return {
        "mean": float(values.mean()),
        "ci": mean_interval(values),
        "sd": float(values.std(ddof=1)) if len(values) > 1 else None,
        **dict(zip(("min", "q1", "median", "q3", "max"), quantiles, strict=True)),
    }


def share(value: float | None, total: int) -> Json:
    """A share of `total` cases, with Wilson's interval."""
    if value is None:
        return {"share": None, "n": total, "ci": None}
    interval = stats.binomtest(round(value * total), total).proportion_ci(1 - ALPHA, "wilson")
    return {"share": value, "n": total, "ci": [float(end) for end in interval]}


def bootstrap(statistic: Callable[[Values], float | None], rows: Values, seed: int) -> list[float] | None:
    """The percentile interval from resampling whole rows, since an image's lengths are not independent."""
    if not varies(rows):
        return None
    random = np.random.default_rng(seed)
    draws = [statistic(rows[random.integers(len(rows), size=len(rows))]) for _ in range(_RESAMPLES)]
    if None in draws:
        return None
    return [float(end) for end in np.quantile(np.array(draws), [ALPHA / 2, 1 - ALPHA / 2])]


def _eta_squared(table: Values) -> float | None:
    return float(table.mean(0).var() / table.var()) if table.var() else None


def anova(table: Values, seed: int) -> Json:
    """One-way, between the columns of `(images, groups)`."""
    if not varies(table):
        return dict.fromkeys(("F", "p", "df", "eta_squared", "eta_squared_ci"))
    result = stats.f_oneway(*table.T)
    return {
        "F": float(result.statistic),
        "p": float(result.pvalue),
        "df": [table.shape[1] - 1, table.size - table.shape[1]],
        "eta_squared": _eta_squared(table),
        "eta_squared_ci": bootstrap(_eta_squared, table, seed),
    }


def paired(first: Values, second: Values) -> Json:
    """The paired t-test of `first` minus `second`, with Cohen's d_z."""
    differences = first - second
    found: Json = {"n": len(differences), "difference": float(differences.mean())}
    if not varies(differences):
        return found | dict.fromkeys(("ci", "t", "p", "d_z"))
    result = stats.ttest_rel(first, second)
    return found | {
        "ci": mean_interval(differences),
        "t": float(result.statistic),
        "p": float(result.pvalue),
        "d_z": float(differences.mean() / differences.std(ddof=1)),
    }


def equivalence(differences: Values, bound: float) -> float | None:
    """The p-value of two one-sided tests, small if the mean difference lies within ±`bound`."""
    if not varies(differences):
        return None
    above = stats.ttest_1samp(differences, -bound, alternative="greater")
    below = stats.ttest_1samp(differences, bound, alternative="less")
    return float(max(above.pvalue, below.pvalue))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction, over the tests that could be made."""
    made = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(made):
        corrected[place] = highest = max(highest, min(1.0, p * (len(made) - rank)))
    return corrected


def significant(p: float | None) -> bool:
    return p is not None and p < ALPHA
