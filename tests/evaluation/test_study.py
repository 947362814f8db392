import csv
import json

import numpy as np
import pytest
import torch
from small import CLASSES, OPTIONS, as_batch, as_input, drawings
from torch import nn

import ratherthan
from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.graph.split import Split

HOSTILE = "=<img src=x onerror=alert(1)>$x^$"


def rows_of(evaluation, name, **wanted):
    header, *rows = evaluation.tables[name]
    records = (dict(zip(header, row, strict=True)) for row in rows)
    return [record for record in records if wanted.items() <= record.items()]


def mirror(pixels):
    return pixels.flip(-1)


@pytest.fixture(scope="module")
def full(gallery):
    return ratherthan.evaluate(gallery, alterations=["paper", "rotate:0", mirror], sweep=["blur:1,3"], queries=8)


def input_of(gallery, index):
    return as_input(gallery.store.preprocessing.picture(gallery.store.table.pixels([index])[0]))[None]


def ranges_by_hand(model, image, target):
    """Behind a mean and a dense layer, a channel's relevance is its mean times its weight."""
    relevance = (model.features(image).mean((2, 3))[0] * model.fc.weight[target]).clamp(min=0).tolist()
    ranges, so_far = [set(), set(), set(), set()], 0.0
    for channel in np.argsort(relevance)[::-1]:
        so_far += relevance[channel] / sum(relevance)
        ranges[(so_far > 0.25) + (so_far > 0.5) + (so_far > 0.75)].add(channel)
    return ranges


@torch.no_grad()
def swapped_by_hand(model, image, near_miss, channels):
    features = model.features(image)
    features[:, channels] = model.features(near_miss)[:, channels]
    return model.fc(features.mean((2, 3)))[0]


@torch.no_grad()
def test_lengths_are_those_of_the_unmodified_model(full, gallery, small_model):
    alterations = {"original": lambda x: x, "rotate180": lambda x: x.flip(-1, -2), "mirror": mirror}
    vases = gallery.store.table.correct(1).tolist()
    embeddings = torch.cat([small_model.features(input_of(gallery, index)).flatten(1) for index in vases])
    for condition, alter in alterations.items():
        rows = rows_of(full, "images", condition=condition)
        assert len(rows) == 8
        for row in rows:
            image = input_of(gallery, row["image"])
            closest = torch.cosine_similarity(small_model.features(image).flatten(1), embeddings).argmax()
            assert row["near_miss"] == vases[closest]
            query = ranges_by_hand(small_model, alter(image), 0)
            near_miss = ranges_by_hand(small_model, input_of(gallery, row["near_miss"]), 1)
            lengths = tuple(len(one ^ other) for one, other in zip(query, near_miss, strict=True))
            assert full.lengths[condition][str(row["image"])] == lengths
            assert row["prediction"] == CLASSES[small_model(alter(image)).argmax()]


@pytest.mark.parametrize("method", ["paper", "verified"])
def test_swaps_are_those_of_the_unmodified_model(full, gallery, small_model, method):
    held = []
    for row in rows_of(full, "explanations", method=method):
        why = gallery.explain(row["image"], method=method, concepts="groups", rather_than="vase")
        assert row["concepts"].split() == [*map(str, sorted(reason.concept.id for reason in why.contrast.reasons))]
        image, near_miss = input_of(gallery, row["image"]), input_of(gallery, why.near_miss.index)
        before, after, whole = (
            -float(swapped_by_hand(small_model, image, near_miss, channels).diff())
            for channels in ([], why.contrast.channels, list(range(48)))
        )
        assert row["completeness"] == pytest.approx((before - after) / (before - whole), abs=2e-3)
        assert row["flips"] == (after < 0)
        if small_model(image.flip(-1, -2)).argmax() == 0:
            held.append(swapped_by_hand(small_model, image.flip(-1, -2), near_miss, why.contrast.channels).argmax())
    holds = full.statistics["conditions"]["rotate180"][method]["holds"]
    assert (holds["n"], holds["share"]) == (len(held), pytest.approx(np.mean(held)) if held else None)


@torch.no_grad()
def test_edits_are_those_of_explain_and_judged_by_the_unmodified_model(full, gallery, small_model):
    rows, found, held = rows_of(full, "edits"), full.statistics["parts"], []
    assert [row["image"] for row in rows] == [row["image"] for row in rows_of(full, "explanations", method="paper")]
    explanations = gallery.explain_many([row["image"] for row in rows], rather_than="vase")
    assert [row["proof"] for row in rows] == [why.proof for why in explanations]
    proved = [(row, why) for row, why in zip(rows, explanations, strict=True) if why.proof == "photo"]
    for row, why in proved:
        photo = why.counterfactual()[None]
        assert row["margin_after_edits"] == pytest.approx(-float(small_model(photo).diff()), abs=1e-3)
        for column, reasons in (("erased", why.contains), ("pasted", why.lacks)):
            assert {*row[column].split()} == {str(reason.concept.id) for reason in reasons}
        is_kept = small_model(mirror(input_of(gallery, row["image"]))).argmax() == 0
        held += [int(small_model(mirror(photo)).argmax())] if is_kept else []
        assert row["holds_mirror"] == (held[-1] if is_kept else None)
    assert (found["holds"]["mirror"]["n"], found["holds"]["mirror"]["share"]) == (len(held), np.mean(held))
    assert (found["holds"]["rotate0"]["n"], found["holds"]["rotate0"]["share"]) == (len(proved), 1)
    assert found["photo_flips"]["share"] == len(proved) / 8
    assert found["length"] == np.median([len(why.contrast.reasons) for _, why in proved])
    assert found["area"] == np.median([why.edited_area for _, why in proved])
    assert found["control"]["share"] == np.mean([row["control_flips"] for row, _ in proved]) < 1
    assert f"Edits of parts flip {len(proved) / 8:.0%} of the photos" in full.conclusions[-1]


def test_a_study_in_which_no_photo_flips(gallery, monkeypatch):
    monkeypatch.setattr("ratherthan.contrast.edit_search.choose", lambda *_, **__: None)
    study = ratherthan.evaluate(gallery, queries=2, sweep=False)
    found = study.statistics["parts"]
    assert (found["photo_flips"]["share"], found["verified"]["share"], found["control"]["n"]) == (0, 1, 0)
    assert [(row["proof"], row["area"]) for row in rows_of(study, "edits")] == [("activation", None)] * 2
    assert "No short list of edits" in str(study)


def test_an_alteration_that_changes_nothing(full):
    found = full.statistics
    assert {test["verdict"] for test in found["r2"]["rotate0"].values()} == {"identical"}
    assert found["conditions"]["rotate0"]["prediction_changes"]["share"] == 0
    for method, clean in found["methods"].items():
        assert found["conditions"]["rotate0"][method]["overlap"] == 1
        assert found["conditions"]["rotate0"][method]["holds"] == clean["flips"]
    assert not rows_of(full, "changes", condition="rotate0")
    assert rows_of(full, "changes", condition="mirror")


def test_the_verified_order_beats_a_random_one(full):
    found = full.statistics["methods"]["verified"]
    assert found["in_order"]["curve"][0] == found["at_random"]["curve"][0] == 0
    for control in ("at_random", "random_channels"):
        assert found["in_order"]["completeness"] > found[control]["completeness"] > 0
    assert found["random_channels"]["mean_channels"] == found["in_order"]["mean_channels"]


def test_one_forward_pass_a_copy_and_none_for_the_originals(gallery, monkeypatch):
    seen, trunk = [], Split.trunk
    monkeypatch.setattr(Split, "trunk", lambda split, inputs: seen.append(len(inputs)) or trunk(split, inputs))
    evaluation = ratherthan.evaluate(gallery, paper_only=True, batch_size=7)
    assert sum(seen) == 3 * len(gallery.store.table.correct(0)) == 3 * evaluation.statistics["r1"]["n"]
    assert max(seen) == 7
    assert "parts" not in evaluation.statistics


def test_the_seed_decides_and_not_the_batch_size_or_the_sample(gallery):
    def study(**options):
        return ratherthan.evaluate(gallery, sweep=["occlusion:0.2"], **{"queries": 5, **options})

    first, again = study(), study(batch_size=2)
    assert (first.tables, first.statistics) == (again.tables, again.statistics)
    everyone, reseeded = (ratherthan.evaluate(gallery, paper_only=True, seed=seed).lengths for seed in (0, 1))
    assert all(rows.items() <= everyone[name].items() for name, rows in first.lengths.items())
    assert [name for name in everyone if everyone[name] != reseeded[name]] == ["noise", "random_foil", "shuffled"]


def test_the_command_writes_every_file_and_names_stay_text(own_gallery, tmp_path, capsys):
    own_gallery.store.names.set_manual(dict.fromkeys(own_gallery.store.groups.channels, HOSTILE))
    out = tmp_path / "out"
    options = ["--fact", "vase", "--queries", "6", "--sweep", "jpeg", "--out", str(out)]
    assert run_command(["evaluate", "--gallery", str(own_gallery.path), *options]) == 0
    assert "vase rather than teapot" in capsys.readouterr().out
    figures = "figure3_lengths figure4_rotate180 figure5_rotate10 figure6_noise controls faithfulness sweep"
    tables = "lengths controls table1 images explanations robustness margins changes edits"
    assert {path.name for path in out.glob("[!.]*")} == {
        *(f"{name}.{kind}" for name in figures.split() for kind in ("png", "svg")),
        *(f"{name}.csv" for name in tables.split()),
        *("statistics.json", "report.html"),
    }
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert "a random 6 of" in page
    assert "Photo flips" in page
    with (out / "changes.csv").open() as file:
        assert {row["name"] for row in csv.DictReader(file) if row["method"] == "verified"} == {f"'{HOSTILE}"}
    saved, redone = (
        json.loads((out / "statistics.json").read_text()),
        ratherthan.evaluate(from_lengths=out / "lengths.csv"),
    )
    assert (saved["r1"], saved["r2"]) == (redone.statistics["r1"], redone.statistics["r2"])


def test_one_query_whose_copies_all_change_class(gallery, tmp_path):
    vase = gallery.store.table.pixels(gallery.store.table.correct(1)[:1])[0] / 255

    def fade(pixels, strength):
        return pixels.lerp(vase, strength)

    options = {"alterations": {"replaced": lambda _: vase}, "sweep": [(fade, [0, 1])], "queries": 1}
    found = ratherthan.evaluate(gallery, out=tmp_path / "out", **options).statistics
    assert [one["prediction_changes"]["share"] for one in found["conditions"].values()] == [1, 0, 1]
    assert found["conditions"]["replaced"]["verified"]["holds"]["share"] is None
    assert "only one image" in found["notes"][0]


def test_the_default_pair_is_the_most_confused(small_model, tmp_path):
    # A third output, which wins on a plain image only.
    plain = torch.zeros(1, 3, 48, 48)
    inputs, labels = as_batch(drawings(6))

    class WithBlank(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = small_model
            self.origin = nn.Parameter(small_model.features(plain).detach())

        def forward(self, images):
            features = self.net.features(images)
            blank = 50 - 1e4 * ((features - self.origin) * (features - self.origin)).mean((1, 2, 3))
            return torch.cat([blank[:, None], self.net.fc(features.mean((2, 3)))], 1)

    images = [(plain[0], "blank"), *((image, CLASSES[n]) for image, n in zip(inputs, labels, strict=True))]
    options = {"classes": ["blank", *CLASSES], "layer": "net.features", "relevance": "gradient", "names": False}
    for mistakes, pair in (([], ("teapot", "vase")), ([(plain[0], "vase")] * 9, ("blank", "vase"))):
        gallery = ratherthan.index(WithBlank().eval(), images + mistakes, out=tmp_path / pair[0], **options, **OPTIONS)
        setup = ratherthan.evaluate(gallery, paper_only=True).statistics["setup"]
        assert (setup["fact"], setup["foil"]) == pair
    assert ratherthan.evaluate(gallery, paper_only=True, foil="blank").statistics["setup"]["fact"] == "vase"


def test_correct_images_of_one_class_are_not_enough(model_folder, tmp_path):
    teapots = drawings(16)[:6]
    gallery = ratherthan.index(model_folder, [*teapots, (teapots[0][0], "vase")], out=tmp_path / "gallery", names=False)
    with pytest.raises(RatherthanError, match="only 'teapot'"):
        ratherthan.evaluate(gallery, paper_only=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fact": "vase", "foil": "vase"}, "both 'vase'"),
        ({"fact": "jug"}, "not a class"),
        ({"from_lengths": "lengths.csv"}, "either --gallery or --from-lengths"),
        ({"alterations": "melt:3"}, "no alteration"),
        ({"alterations": []}, "needs an alteration"),
        ({"alterations": [lambda x: x, lambda x: 1 - x]}, "'lambda' is taken"),
        ({"alterations": {"original": mirror}}, "'original' is taken"),
        ({"sweep": "blur:1,x"}, "needs a standard deviation"),
        ({"sweep": "blur", "paper_only": True}, "no effect"),
        ({"queries": 0}, "--queries is 0"),
        ({"tolerance": 10}, "between 0 and 1"),
        ({"views": 9}, "--views"),
    ],
)
def test_mistakes_are_named(gallery, options, message):
    with pytest.raises(RatherthanError, match=message):
        ratherthan.evaluate(gallery, **options)
