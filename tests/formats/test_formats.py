"""What a release stored opens in every later one. The folders beside this file must never be changed.

Each holds a gallery of drawn images with its model, a query, and the answers that its release gave.
"""

import json
import shutil
from pathlib import Path

import pytest
from small import drawings

import ratherthan


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


@pytest.fixture(params=["1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


def test_it_gives_the_same_answers(stored):
    gallery, expected = ratherthan.load(stored / "gallery"), json.loads((stored / "answers.json").read_text())
    assert [[concept.title, list(concept.channels), concept.spurious] for concept in gallery.concepts] == expected[
        "concepts"
    ]
    found = gallery.explain(stored / "query.png", method="paper").to_dict()
    assert {key: found[key] for key in expected["paper"]} == approximately(expected["paper"])
    why = gallery.explain(stored / "query.png")
    assert why.prediction_after_swap == why.foil
    assert why.what_if([0, 1]).margin == pytest.approx(expected["margin_after_0_and_1"], abs=1e-3)
    assert why.save(stored / "why.html").read_text().count("data:image/") > 2


def test_it_can_be_updated_with_its_own_model(stored, capsys):
    before = list(ratherthan.load(stored / "gallery").concepts)
    image, label = drawings(1, 50)[0]
    image.save(stored / "images" / label / "added.png")
    gallery = ratherthan.index(stored / "gallery" / "model", stored / "images", out=stored / "gallery", names=False)
    assert "Keeping 8 images, dropping 0 and adding 1" in capsys.readouterr().err
    assert list(gallery.concepts) == before
