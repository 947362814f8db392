import json
import shutil
import sys
from html import unescape

import pytest
import torch
from PIL import Image
from shortcut import stamped
from small import as_batch, drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.asking import matching
from ratherthan.cli import run_command
from ratherthan.reliance.measuring import Remover


@pytest.fixture
def blind(monkeypatch):
    """A naming model that sees nothing, so only the names count."""
    monkeypatch.setattr(matching, "_by_sight", lambda *_: [])


def test_the_reliance_is_the_formula_on_the_unmodified_model(fooled):
    answer, gallery = fooled.gallery.ask("Red  stamps", sample=100), fooled.gallery
    assert ({one.id for one in answer.concepts}, answer.favours) == ({*fooled.mark.ids}, "teapot")
    files = [gallery.path.parent / path for path in gallery.store.table.paths(range(len(gallery)))]
    has_stamp = [index for index, file in enumerate(files) if Image.open(file).getpixel((4, 4)) == (255, 0, 0)]
    assert {image.index for image in answer.images[: len(has_stamp)]} == {*has_stamp}
    shown = [image.index for image in answer.images]
    images, labels = as_batch([(Image.open(file), file.parent.name) for file in files])
    erased, control = Remover(gallery.store, 0).of(fooled.mark.ids).inputs(shown).unbind(1)
    with torch.no_grad():
        plain, without, elsewhere = (-fooled.model(batch).diff()[:, 0] for batch in (images, erased, control))
    assert answer.reliance == pytest.approx(float((elsewhere - without).mean() / plain.abs().mean()), abs=1e-3)
    assert answer.reliance > 0.5
    assert answer.mistakes_fixed == int(((plain[shown] > 0) & (without < 0) & (labels[shown] == 1)).sum()) > 0
    # The stamp's red goes, and most of the photo stays.
    assert (erased[: len(has_stamp), 0] - erased[: len(has_stamp), 1])[:, 2:8, 2:8].mean() < 1
    assert (erased == images[shown]).float().mean() > 0.6


def test_example_images_find_what_they_have_in_common(fooled):
    examples = [image for image, _ in stamped([(image, "all") for image, _ in drawings(4)], "all")]
    assert {*fooled.gallery.matches(like=examples)} & {*fooled.mark.ids}
    assert not {*fooled.gallery.matches(like=[image for image, _ in drawings(4)])} & {*fooled.mark.ids}


def test_a_build_fails_above_the_limit_and_never_passes_on_words_that_match_nothing(fooled, blind, capsys, tmp_path):
    def ask(words, *more):
        return run_command(["ask", words, "--gallery", str(fooled.gallery.path), "--sample", "4", *more])

    assert ask("stamp", "--json", "--fail-above", "10%", "--out", str(tmp_path / "a.html")) == 1
    printed = capsys.readouterr()
    content = json.loads(printed.out)
    assert (content["favours"], content["sample"], sorted(content["concepts"])) == (
        "teapot",
        4,
        sorted(fooled.mark.ids),
    )
    assert "above 10.0%" in printed.err
    assert ask("stamp", "--fail-above", "900%") == 0
    assert "in 4 of the 3" in capsys.readouterr().out
    assert ask("snow", "--json") == 0
    assert json.loads(capsys.readouterr().out)["concepts"] == []
    for words, more, message in (
        ("snow", ["--fail-above", "0.1"], "Nothing was checked"),
        ("stamp", ["--fail-above", "10"], "is no share"),
        ("stamp", ["--fail-above", "nan"], "is no share"),
        ("stamp", ["--only", "train"], "It has: moved, usual/test"),
        (" ? ", [], "a few words"),
    ):
        assert ask(words, *more) == 2
        assert message in capsys.readouterr().err


def test_without_the_naming_model_nothing_is_called_absent(own_gallery):
    own_gallery.store.names.set_automatic({}, recipe=own_gallery.concepts._recipe(str(own_gallery.path), None))
    with pytest.raises(RatherthanError, match="Cannot load the naming model"):
        own_gallery.ask("snow")


def test_a_gallery_without_parts_answers_by_silencing_channels(fooled, tmp_path):
    (shutil.copytree(fooled.gallery.path, tmp_path / "g") / "parts.safetensors").unlink()
    gallery = ratherthan.load(tmp_path / "g")
    for group in gallery.concepts:
        gallery.concepts.rename(group.id, "red" if min(group.channels) >= 48 else None)
    answer = gallery.ask("red")
    assert (answer.favours, answer.reliance > 0.5) == ("teapot", True)
    assert "silencing its channels" in str(answer)
    assert ratherthan.audit(gallery).mistakes[0].concept.title == "red"


def test_several_folders_are_read_by_folder_and_split(fooled):
    gallery = fooled.gallery
    assert gallery.store.table.paths([0, 63]) == ["usual/test/teapot/00.png", "moved/vase/15.png"]
    assert [len(gallery.only(*names)) for names in (["test"], ["usual"], ["moved"], ["moved", "test"])] == [
        48,
        48,
        16,
        64,
    ]
    assert gallery.only("moved").accuracy < 0.5 < 0.9 < gallery.only("usual").accuracy
    assert {image.subset for image in gallery.only("moved").ask("stamp", sample=1).images} == {"moved"}
    assert ratherthan.audit(gallery, top=0, sample=1).subsets["moved"].images == 16
    with pytest.raises(RatherthanError, match="count twice"):
        ratherthan.index(fooled.model, [fooled.folders[0], fooled.folders[0] / "test"])


def test_results_give_tables_and_draw_themselves_with_users_text_as_text(fooled, tmp_path, monkeypatch):
    gallery = ratherthan.load(shutil.copytree(fooled.gallery.path, tmp_path / "g"))
    for part in gallery.concepts.all(kind="parts"):
        gallery.concepts.rename(part.id, f"<script>{part.id in fooled.mark.ids}")
    answer, audit, explanations = (
        gallery.ask("<script>True", sample=2),
        ratherthan.audit(gallery, sample=2),
        gallery.explain_many([0, 30]),
    )
    images = gallery.to_frame()
    assert images.groupby("subset").correct.mean()["moved"] == gallery.only("moved").accuracy
    assert gallery.concepts.to_frame().id.tolist() == [concept.id for concept in gallery.concepts]
    assert explanations.to_frame().groupby("explanation").size().tolist() == [
        len(one.contrast.reasons) for one in explanations
    ]
    assert answer.to_frame().fixed.sum() == answer.mistakes_fixed
    assert len(audit.to_frame("mistakes")) == (~images.correct).sum()
    assert audit.to_frame().reliance.tolist() == [one.reliance.share for one in audit.pairs[0].concepts]
    for result in (answer, audit, gallery.concepts, ratherthan.compare(gallery, gallery, sample=1)):
        page = unescape(result._repr_html_())
        assert "&lt;script&gt;" in page
        assert "<script" not in page
    assert all("<img" in unescape(one._repr_html_()) for one in (gallery, explanations))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(RatherthanError, match="pip install pandas"):
        gallery.to_frame()
