"""Reports claim only what was measured, and give no absolute path away."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from small import CLASSES, OPTIONS, as_input, drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.api.explanation import Explanation
from ratherthan.models.scores import Scores
from ratherthan.reliance.erasing import PartEraser
from ratherthan.report.paths import shareable
from ratherthan.suppression.suppressing import BeforeAndAfter
from ratherthan.suppression.text import suppression_text


@pytest.mark.parametrize(
    ("role", "sign", "words"),
    [
        ("differs", "~", "Differs in"),
        ("third_class", "·", "Only to beat a third class"),
        ("view", "·", "Only to hold in a mild view"),
        ("minor", "·", "Too minor to be a reason"),
    ],
)
def test_a_role_shows_in_every_form(gallery, role, sign, words):
    why = gallery.explain(0)
    why.contrast = replace(why.contrast, reasons=(replace(why.contrast.reasons[0], role=role),))
    line, data = str(why).splitlines()[1], why.to_dict()
    assert line.split()[0] == sign
    assert line.endswith(words.lower()) == (role != "differs")
    assert [card.heading for card in why.outline().cards] == [words]
    assert words in why.to_html()
    assert [concept["role"] for concept in data["contains"] + data["lacks"]] == [role]


def test_a_name_on_both_sides_is_kept(own_gallery):
    why = next(why for why in own_gallery.explain_many(range(8), method="paper") if why.contains and why.lacks)
    for reason in why.contains[0], why.lacks[0]:
        own_gallery.concepts.rename(reason.concept.id, "rim", kind="channels")
    named = own_gallery.explain(why.pair.query.copies[0], method="paper")
    for reason in named.contains[0], named.lacks[0]:
        assert reason.concept.title == "rim"
        assert f"rim (concept {reason.concept.id})" in named.sentence


def test_the_data_keeps_the_exact_class_names(small_model):
    names = dict(zip(CLASSES, ["Brown_Teapots", "Old_Vase"], strict=True))
    images = [(image, names[label]) for image, label in drawings(4)]
    why = ratherthan.index(small_model, images, classes=[*names.values()], names=False, **OPTIONS).explain(0)
    assert {why.to_dict()["fact"], why.to_dict()["foil"]} == {*names.values()}
    assert all(words in why.sentence for words in (" brown teapots ", " an old vase "))
    assert "_" not in str(why)


def test_an_audit_counts_only_edits_that_were_run(small_model, monkeypatch):
    images = [image for image, _ in drawings(16) if small_model(as_input(image)[None]).argmax() == 0][:8]
    gallery = ratherthan.index(
        small_model, [*zip(images, CLASSES * 4, strict=True)], classes=CLASSES, names=False, **OPTIONS
    )
    edited, edit = set(), PartEraser.erased_and_control

    def counted(eraser, place):
        edited.add((frozenset(eraser.parts), place))
        return edit(eraser, place)

    monkeypatch.setattr(PartEraser, "erased_and_control", counted)
    (pair,) = ratherthan.audit(gallery).pairs
    assert 0 < pair.explained == sum(one.sample for one in pair.concepts)
    for one in pair.concepts:
        own = frozenset(id - gallery.store.parts.first for id in one.theme.ids)
        assert one.verified <= one.sample <= sum(parts == own for parts, _ in edited)


def test_a_concept_is_typical_only_of_a_class_that_shows_clearly_more(gallery):
    (pair,) = ratherthan.audit(gallery, sample=2).pairs
    parts, table = gallery.store.parts, gallery.store.table
    cells = np.array([layout.parts + parts.first for layout in parts.layouts(table.indices)])
    assert pair.concepts
    for decider in pair.concepts:
        areas = (np.isin(cells[table.labels == number], decider.theme.ids).mean() for number in range(2))
        (less, _), (more, label) = sorted(zip(areas, CLASSES, strict=True))
        assert decider.typical_of == (label if less < 0.9 * more else None)


@pytest.mark.parametrize(("right", "warns"), [(8, True), (17, True), (18, False)])
def test_suppress_says_when_a_class_lost_much(right, warns):
    before, after = (Scores(("husky", "wolf"), ((n, 20 - n), (0, 20))) for n in (19, right))
    words = suppression_text(BeforeAndAfter((), before, after, "the test split"))
    assert (f"much worse on husky. Its accuracy fell from 95.0% to {right / 20:.1%}" in words) == warns
    assert ("fall is expected" in words) != warns
    assert "worse on wolf" not in words


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("test/vase/1.png", "test/vase/1.png"),
        ("/home/me/1.png", "1.png"),
        ("/1.png", "1.png"),
        (r"C:\Users\me\1.png", "1.png"),
        (r"\\server\share\1.png", "1.png"),
        ("local-dir:/home/me/model", "local-dir:model"),
        ("hf:owner/model", "hf:owner/model"),
    ],
)
def test_an_absolute_path_shrinks_to_its_name(path, shown):
    assert shareable(path) == shown


def test_no_saved_file_holds_an_absolute_path(model_folder, tmp_path):
    (home := tmp_path / "private-home").mkdir()
    pairs = []
    for number, (image, label) in enumerate([*drawings(6), (drawings(6)[0][0], "vase")]):
        image.save(file := home / f"{number}.png")
        pairs.append((file, label))
    gallery, out = ratherthan.index(model_folder, pairs, out=home / "gallery", names=False), tmp_path / "out"
    ratherthan.audit(gallery, out=out / "audit", sample=2)
    ratherthan.evaluate(gallery, out=out / "study", paper_only=True, queries=2)
    why = gallery.explain(home / "1.png")
    why.save(out / "why.html")
    assert "12.png" in (out / "audit" / "audit.json").read_text()
    assert ".png" in (out / "study" / "images.csv").read_text()
    assert [file.name for file in out.rglob("*.*") if b"private-home" in file.read_bytes()] == []
    assert "private-home" not in str(Image.open(io.BytesIO(why.to_png())).text)


@pytest.mark.parametrize("concepts", ["parts", "groups"])
def test_a_bad_query_does_not_end_the_others(gallery, concepts):
    shape = gallery.store.preprocessing.shape
    overflowing = 3e38 * torch.randn(shape, generator=torch.Generator().manual_seed(0)).sign()
    bad = [999, -1, 10**30, True, 1.5, None, [0], np.array(0.5), torch.tensor(0.5), "no\0file", "gone.png"]
    bad += [torch.zeros(3, 8, 8), torch.full(shape, torch.nan)]
    # The model answers this image itself, but not its views, which only groups need.
    bad += [overflowing] * (concepts == "groups")
    first, *errors, last = gallery.explain_each([0, *bad, np.int64(1)], concepts=concepts)
    assert [isinstance(error, RatherthanError) for error in errors] == [True] * len(bad)
    assert isinstance(first, Explanation)
    assert [first.sentence, last.sentence] == [why.sentence for why in gallery.explain_many([0, 1], concepts=concepts)]
