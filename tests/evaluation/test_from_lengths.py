import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ratherthan
from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.contrast.paper import RANGES
from ratherthan.evaluation import inference
from ratherthan.evaluation import text as evaluation_text
from ratherthan.evaluation.questions import length_statistics

HEADER = "image,condition,very_strong,strong,low,very_low\n"
TABLE_1 = {
    "rotate180": [(1.7630, 0.0784), (-1.9153, 0.0559), (1.7312, 0.0839), (3.7505, 0.0002)],
    "noise": [(25.7762, 0), (18.1813, 0), (13.2428, 0), (13.9907, 0)],
    "rotate10": [(5.6708, 0), (-3.4474, 0.0006), (-2.3825, 0.0175), (-0.3318, 0.7401)],
}


@pytest.fixture
def table(tmp_path):
    def write(text=None, **conditions):
        rows = [f"{i},{name},{','.join(map(str, row))}\n" for name, t in conditions.items() for i, row in enumerate(t)]
        path = tmp_path / "lengths.csv"
        path.write_text(HEADER + "".join(rows) if text is None else text, encoding="utf-8")
        return path

    return write


def rising(count=80, seed=0):
    return np.random.default_rng(seed).integers(0, 8, (count, 4)) + np.array([20, 40, 70, 100])


def test_the_papers_table_1_and_anova(photos, capsys):
    assert run_command(["evaluate", "--from-lengths", str(photos / "paper_lengths.csv"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    tests = {name: [(round(t["t"], 4), round(t["p"], 4)) for t in r.values()] for name, r in found["r2"].items()}
    assert tests == TABLE_1
    assert round(found["r1"]["anova"]["F"], 2) == 14894.33


def test_statistics_follow_their_formulas(table):
    original, altered = rising(30), rising(30, seed=1)
    found = ratherthan.evaluate(from_lengths=table(original=original, blur2=altered)).statistics
    between = 30 * ((original.mean(0) - original.mean()) ** 2).sum()
    within = ((original - original.mean(0)) ** 2).sum()
    assert found["r1"]["anova"]["F"] == pytest.approx(between / 3 / (within / 116))
    assert found["r1"]["anova"]["eta_squared"] == pytest.approx(between / (between + within))

    test, differences = found["r2"]["blur2"]["very_strong"], (original - altered)[:, 0]
    mean, error = differences.mean(), differences.std(ddof=1) / 30**0.5
    assert (test["t"], test["d_z"]) == pytest.approx((mean / error, mean / error / 30**0.5))
    assert test["ci"] == pytest.approx([mean - 2.04523 * error, mean + 2.04523 * error], abs=1e-5)
    assert test["p_equivalence"] == pytest.approx(stats.t.sf((0.1 * original[:, 0].mean() - abs(mean)) / error, 29))


def test_holm_and_wilson_by_hand():
    assert inference.holm([0.01, None, 0.04, 0.03, 0.005]) == pytest.approx([0.03, None, 0.06, 0.06, 0.02])
    assert inference.holm([0.6, 0.9]) == [1, 1]
    assert inference.share(0.8, 10)["ci"] == pytest.approx([0.4902, 0.9433], abs=1e-4)


def test_not_significant_is_not_stable(table):
    original, wobble = rising() + 30, np.resize([1, -1], 80)
    altered = original + np.stack([wobble, 40 * wobble, wobble - 2, wobble + 30], axis=1)
    evaluation = ratherthan.evaluate(from_lengths=table(original=original, noise=altered, rotate0=original))
    verdicts = {name: [t["verdict"] for t in tests.values()] for name, tests in evaluation.statistics["r2"].items()}
    assert verdicts == {"noise": ["stable", "inconclusive", "slightly shorter", "longer"], "rotate0": ["identical"] * 4}
    assert "does not hold under Gaussian noise" in evaluation.conclusions[2]
    assert "holds to within 10% under 0° rotation" in evaluation.conclusions[3]


@pytest.mark.parametrize(
    ("order", "verdict"),
    [([0, 1, 2, 3], ") holds."), ([0, 1, 3, 2], ") holds in part."), ([3, 2, 1, 0], ") is not supported.")],
)
def test_the_conclusion_follows_the_direction_not_the_anova(table, order, verdict):
    evaluation = ratherthan.evaluate(from_lengths=table(original=rising()[:, order]))
    assert evaluation.statistics["r1"]["anova"]["p"] < 1e-9
    assert verdict in evaluation.conclusions[0]


@pytest.mark.parametrize(("scale", "word"), [(0, "None"), (1, "Part"), (3, "Most"), (5, "All")])
def test_the_controls_share_of_the_rise(table, scale, word):
    evaluation = ratherthan.evaluate(from_lengths=table(original=4 * rising(), shuffled=scale * rising()))
    assert evaluation.statistics["controls"]["shuffled"]["share_of_rise"] == pytest.approx(scale / 4)
    assert evaluation.conclusions[1].startswith(f"{word} of the rise")


@pytest.mark.parametrize(
    ("rows", "note"), [([[1, 2, 3, 4]], "only one image"), ([[1, 2, 3, 4]] * 30, "no ANOVA"), ([[0] * 4] * 2, "only 2")]
)
def test_too_little_gives_a_note(table, tmp_path, rows, note):
    evaluation = ratherthan.evaluate(from_lengths=table(original=rows, noise=rows), out=tmp_path / "out")
    saved = json.loads((tmp_path / "out" / "statistics.json").read_text(), parse_constant=pytest.fail)
    assert saved == evaluation.statistics
    assert saved["r1"]["anova"]["F"] is saved["r2"]["noise"]["low"]["t"] is None
    assert note in str(evaluation)
    assert note in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=4, max_size=4), min_size=1, max_size=4))
def test_no_table_gives_nan(images):
    names = ("original", "noise", "shuffled", "random_foil")
    lengths = {name: {str(i): rows[place] for i, rows in enumerate(images)} for place, name in enumerate(names)}
    found = length_statistics(lengths, tolerance=0.1, seed=0) | {"setup": {"table": "t", "tolerance": 0.1}}
    json.dumps(found, allow_nan=False)
    assert "nan" not in evaluation_text.summary(found).split()


def test_rows_are_paired_by_image_however_they_are_saved(table):
    path = table(original=rising(12), noise=rising(10, seed=1))
    plain = ratherthan.evaluate(from_lengths=path)
    lines = re.sub(r"(\d+)", r"\1.0", path.read_text().upper()).replace(",", ";").splitlines()[1:]
    header = ";".join(("Image", "Condition", *(name.replace("_", " ") for name in RANGES)))
    assert ratherthan.evaluate(from_lengths=table("\r\n".join([header, *lines[::-1]]))).statistics == plain.statistics
    assert "noise has rows for 10 of the 12 images" in str(plain)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,original,1,2,3,NaN", "line 2: very_low is 'NaN'"),
        ("0,original,1,2,-3,4", "line 2: low is '-3'"),
        ("0,original,1.5,2,3,4", "very_strong is '1.5'"),
        ("0,original,1,2,3,1.000", "very_low is '1.000'"),
        ("0,original,1,2,3,4\n0,Original,1,2,3,4", "line 3: image '0' has a second"),
        ("0,original,1,2,3,4\n1,noise,1,2,3,4", "line 3: image '1' has no row"),
        ("0,noise,1,2,3,4", "no row whose condition is 'original'"),
        (",original,1,2,3,4", "is blank"),
    ],
)
def test_a_bad_table_is_refused_by_line(table, rows, message):
    with pytest.raises(RatherthanError, match=message):
        ratherthan.evaluate(from_lengths=table(HEADER + rows))


def test_a_conditions_name_stays_text(table, tmp_path):
    name, out = "=../<img src=x onerror=alert(1)>$x^$\x1b[2J", tmp_path / "out"
    evaluation = ratherthan.evaluate(from_lengths=table(**{"original": rising(3), name: rising(3, 1)}), out=out)
    assert "\x1b" not in str(evaluation)
    assert "<img src=x" not in (out / "report.html").read_text(encoding="utf-8")
    assert ",'=../" in (out / "lengths.csv").read_text()
    assert len(list(out.glob("alteration1_*.svg"))) == 1
    assert ratherthan.evaluate(from_lengths=out / "lengths.csv").statistics == evaluation.statistics


def test_nothing_is_overwritten_unasked(table, tmp_path):
    path, out = table(original=rising(3)), tmp_path / "out"
    with pytest.raises(RatherthanError, match="holds other files"):
        ratherthan.evaluate(from_lengths=path, out=tmp_path, overwrite=True)
    ratherthan.evaluate(from_lengths=path, out=out)
    with pytest.raises(RatherthanError, match="--overwrite"):
        ratherthan.evaluate(from_lengths=path, out=out)
    ratherthan.evaluate(from_lengths=table(original=rising(5)), out=out, overwrite=True)
    assert json.loads((out / "statistics.json").read_text())["r1"]["n"] == 5
