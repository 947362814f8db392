"""A model with an output for each of two marks, which an image may both have or both lack."""

import json
import math
from itertools import product

import pandas
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from small import OPTIONS, as_input, drawings
from starlette.testclient import TestClient
from torch import nn

import ratherthan
from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.web.app import create_app

MARKS = {"blue": (34, 34, 45, 45), "red": (2, 2, 13, 13)}


class SeesMarks(nn.Sequential):
    def __init__(self, *last):
        torch.manual_seed(0)
        first = nn.Conv2d(3, 16, 4, 4)
        with torch.no_grad():
            colours = torch.tensor([[-1.0, -1, 1], [1, -1, -1]]).repeat(8, 1)
            first.weight.copy_(colours[..., None, None] / 16 + 0.002 * torch.randn(16, 3, 4, 4))
            first.bias.fill_(-4.5)
        super().__init__(first, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2), *last)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The last row's label is wrong: it has a red mark."""
    folder, rows = tmp_path_factory.mktemp("marks"), []
    (folder / "photos").mkdir()
    for id, ((image, _), ticks) in enumerate(zip(drawings(24), [*product((0, 1), repeat=2)] * 12, strict=True)):
        pen = ImageDraw.Draw(image := image.copy())
        for (colour, box), has in zip(MARKS.items(), ticks, strict=True):
            pen.rectangle(box, colour if has else None, width=0)
        image.save(folder / "photos" / f"{id}.png")
        rows.append((id, ticks[0], ticks[1] * (id < 47)))
    pandas.DataFrame(rows, columns=["id", *MARKS]).to_csv(folder / "marks.csv", index=False)
    return folder / "marks.csv"


@pytest.fixture(scope="module")
def marked(table, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    run = ratherthan.run(table, out=out, model=SeesMarks(), labels=[*MARKS], names=False, **OPTIONS)
    (model := SeesMarks().eval()).load_state_dict(load_file(out / "model" / "model.safetensors"))
    return run, model, ratherthan.index(out / "model", table, labels=[*MARKS], out=out / "all", names=False)


def logit(model, image, output):
    return float(
        model((as_input(Image.open(image)) if not isinstance(image, torch.Tensor) else image)[None])[0, output].detach()
    )


def test_run_trains_each_label_and_reports_it(marked):
    run, _, gallery = marked
    assert (gallery.is_multi_label, gallery.classes) == (True, ("blue", "red"))
    assert run.training.test.accuracy > 0.95
    assert {(why.fact, why.foil) for why in run.explanations} >= {("blue", "no blue"), ("red", "no red")}
    assert "false alarms" in run.report.read_text()
    assert gallery.to_frame().query("not correct")[["index", "label"]].values.tolist() == [[47, "no red"]]


@pytest.mark.parametrize("threshold", [None, 0.3, 0.7])
@pytest.mark.parametrize("image", [0, 1, 2, 3])
def test_the_margin_is_the_labels_own_logit_and_the_edit_flips_that_label(marked, table, image, threshold):
    _, model, gallery = marked
    path, level = table.parent / "photos" / f"{image}.png", math.log(threshold / (1 - threshold)) if threshold else 0
    why = gallery.explain(path, label="red", threshold=threshold)
    lead = logit(model, path, 1) - level
    assert (why.fact, why.foil) == (("red", "no red") if lead > 0 else ("no red", "red"))
    assert why.margin == pytest.approx(abs(lead), abs=1e-3)
    assert (logit(model, table.parent / why.near_miss.path, 1) - level) * lead < 0
    assert why.proof == "photo"
    assert (logit(model, why.counterfactual(), 1) - level) * lead < 0


def test_without_a_label_a_mistake_or_the_strongest_label_is_explained(marked):
    gallery = marked[2]
    assert [gallery.explain(image).fact for image in (47, 2, 1)] == ["red", "blue", "red"]
    assert gallery.explain(1, rather_than="blue").fact == "no blue"
    assert gallery.explain(2, rather_than="no blue", method="paper").fact == "blue"


def test_audit_ask_compare_suppress_and_the_explorer_take_a_label(marked, table, tmp_path, capsys):
    gallery = ratherthan.load(marked[2].path)
    audit = ratherthan.audit(gallery, sample=4)
    assert [one.picture.index for group in audit.mistakes for one in group.mistakes] == [47]
    best = next(one for one in audit.pairs[0].concepts if one.favours == "red")
    assert gallery.ask(like=[1, 3, 5, 7], label="red").favours == "red"
    result = ratherthan.suppress(gallery, table, [best.concept], out=tmp_path / "new", labels=[*MARKS], label="red")
    assert result.by_class["blue"].after == 1
    assert json.loads((result.model / "ratherthan.json").read_text())["multi_label"]
    assert run_command(["compare", str(gallery.path), str(gallery.path)]) == 2
    assert "Choose one with --label" in capsys.readouterr().err
    with TestClient(create_app(gallery), base_url="http://localhost") as client:
        assert [client.get(f"/api/explanations/1?of={label}").json()["fact"] for label in MARKS] == ["no blue", "red"]
        assert "/images/47?of=red" in client.get("/?of=red").text
    with pytest.raises(RatherthanError, match="multi-label"):
        ratherthan.evaluate(gallery)


def test_a_final_sigmoid_makes_a_model_multi_label_whatever_its_images_labels(marked, table):
    (model := SeesMarks(nn.Sigmoid()).eval()).load_state_dict(marked[1].state_dict())
    pairs = [(table.parent / "photos" / f"{id}.png", "red" if id % 4 == 1 else "blue") for id in (1, 2, 5, 6)]
    gallery = ratherthan.index(model, pairs, classes=[*MARKS], names=False, **OPTIONS)
    assert (gallery.is_multi_label, gallery.accuracy) == (True, 1)
    assert gallery.explain(0, label="red").margin == pytest.approx(logit(marked[1], pairs[0][0], 1), abs=1e-3)
    with pytest.raises(RatherthanError, match="--classes"):
        ratherthan.index(model, pairs, names=False, **OPTIONS)


def test_a_label_is_refused_where_there_is_none_to_choose(gallery, marked):
    with pytest.raises(RatherthanError, match="multi-label gallery"):
        gallery.explain(0, label="vase")
    with pytest.raises(RatherthanError, match="between 0 and 1"):
        marked[2].explain(0, label="red", threshold=50)
