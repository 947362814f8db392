import io
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.stats import fisher_exact
from sklearn.metrics import confusion_matrix
from small import CLASSES, OPTIONS, SmallNet, as_batch, drawings
from torch.nn import functional

import ratherthan
from ratherthan import RatherthanError
from ratherthan.auditing.cues import find_cues
from ratherthan.auditing.labels import closest_of_other_class
from ratherthan.auditing.places import find_place, flags
from ratherthan.cli import run_command
from ratherthan.concepts.names import Concept, Name
from ratherthan.concepts.naming.vocabulary import built_in_terms
from ratherthan.reliance.measuring import Remover
from ratherthan.reliance.themes import Theme
from ratherthan.store.confusion import confused_pairs

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"


@pytest.fixture(scope="module")
def audited(gallery, tmp_path_factory):
    return ratherthan.audit(gallery.path, out=tmp_path_factory.mktemp("audit"))


@pytest.fixture(scope="module")
def plain(small_model, image_folder):
    """The unmodified model's pooled features, logits and the labels, in the gallery's order."""
    images, labels = as_batch([(Image.open(path), path.parent.name) for path in sorted(image_folder.glob("*/*"))])
    with torch.no_grad():
        return small_model.features(images).mean((2, 3)), small_model(images), labels


def test_the_confusion_matrix_and_the_mistakes_are_the_plain_models(audited, plain):
    _, logits, labels = plain
    content = json.loads(audited.report.with_name("audit.json").read_text())
    assert content == audited.to_dict()
    assert content["confusion"] == confusion_matrix(labels, logits.argmax(1)).tolist()
    listed = {image["index"]: image["margin"] for group in content["mistakes"] for image in group["images"]}
    wrong = (logits.argmax(1) != labels).nonzero()[:, 0].tolist()
    assert listed == pytest.approx({i: float(logits[i].diff().abs()) for i in wrong}, abs=1e-3)
    assert 32 in listed


def test_a_share_is_the_parts_share_of_the_gap_between_the_classes(audited, small_model, gallery, image_folder):
    (pair,), parts = audited.pairs, gallery.store.parts
    images, labels = as_batch([(Image.open(path), path.parent.name) for path in sorted(image_folder.glob("*/*"))])
    fact, foil = CLASSES.index(pair.fact), CLASSES.index(pair.foil)
    with torch.no_grad():
        by_place = torch.einsum(
            "nchw,c->nhw", small_model.features(images), small_model.fc.weight[fact] - small_model.fc.weight[foil]
        )
    by_cell = functional.interpolate(by_place[:, None], parts.grid, mode="bilinear")
    by_part = (by_cell * parts.presence(range(len(gallery)))).sum((2, 3))
    gaps = by_part[labels == fact].mean(0) - by_part[labels == foil].mean(0)
    expected = [
        float(gaps[[id - parts.first for id in one.theme.ids]].sum() / gaps.clamp(min=0).sum()) for one in pair.concepts
    ]
    assert len(expected) >= 3
    assert [decider.share for decider in pair.concepts] == pytest.approx(expected, abs=5e-3)


def test_a_mistake_is_put_down_to_a_concept_only_if_erasing_it_fixes_the_photo(fooled):
    found = ratherthan.audit(fooled.gallery, sample=16)
    first = found.mistakes[0]
    assert first.concept == fooled.mark.concepts[0]
    places = [one.picture.index for one in first.mistakes]
    erased = Remover(fooled.gallery.store, 0).of(first.theme.ids).inputs(places)[:, 0]
    assert [CLASSES[chosen] for chosen in fooled.model(erased).argmax(1)] == [
        one.picture.label for one in first.mistakes
    ]
    assert len(places) >= 4 > first.by_control

    assert len(found.check_first) <= 3
    lead = found.check_first[0]
    assert str(first.theme) in lead.finding
    assert f"--concept {' '.join(map(str, first.theme.ids))} " in lead.command
    assert all(f'id="{one.anchor}"' in found.to_html() for one in found.check_first)


def test_a_group_that_does_badly_has_fishers_p(fooled):
    weak = next(one for one in ratherthan.audit(fooled.gallery, sample=2, top=0).slices if one.label == "vase")
    table = [[one.wrong, one.images - one.wrong] for one in (weak.showing, weak.lacking)]
    assert weak.showing.wrong > weak.lacking.wrong
    assert weak.p == pytest.approx(fisher_exact(table, "greater").pvalue)
    assert f"vase with {weak.theme.title}: {weak.showing.wrong} of {weak.showing.images} wrong; without:" in str(weak)


@pytest.mark.parametrize(
    ("measure", "change"),
    [
        (None, lambda image: image),
        ("brightness", lambda image: image.point(lambda value: 160 + value // 3)),
        ("size", lambda image: image.resize((60, 60), Image.NEAREST)),
        ("aspect ratio", lambda image: ImageOps.pad(image, (64, 48))),
    ],
)
def test_a_plain_measure_that_predicts_the_label_is_found(model_folder, measure, change):
    teapots = [image for image, _ in drawings(48, first_seed=1000)[:40]]
    pairs = [(change(image), "vase") if number % 2 else (image, "teapot") for number, image in enumerate(teapots)]
    gallery = ratherthan.index(model_folder, pairs, names=False)
    cues = find_cues(gallery.store.table, [(0, 1)], 0)
    assert (measure, "vase") in [(cue.measure, cue.higher) for cue in cues] if measure else not cues


def test_nothing_may_stand_out(model_folder):
    gallery = ratherthan.index(model_folder, drawings(48, first_seed=1000)[::4], names=False)
    found = ratherthan.audit(gallery, top=0)
    assert found.check_first == ()
    assert "Check first: Nothing stands out." in str(found)


def test_wrong_labels_and_copies_under_two_labels_are_found(model_folder):
    pairs = list(drawings(48, first_seed=1000))
    pairs[3][0].save(compressed := io.BytesIO(), "JPEG", quality=60)
    pairs += [(pairs[60][0], "teapot"), (Image.open(compressed), "vase"), (pairs[5][0], "teapot")]
    found = ratherthan.audit(ratherthan.index(model_folder, pairs, names=False), top=0)
    assert [[picture.index for picture in one.images] for one in found.duplicates] == [[60, 96], [3, 97]]
    assert found.mislabelled
    assert {suspect.picture.index for suspect in found.mislabelled} <= {96, 97}


def test_only_so_many_mistakes_are_explained_but_all_are_listed(model_folder):
    swapped = [(image, CLASSES[number % 2]) for number, (image, _) in enumerate(drawings(16))]
    gallery = ratherthan.index(model_folder, swapped, names=False)
    found = ratherthan.audit(gallery, sample=4)
    assert sum(len(group.mistakes) for group in found.mistakes if group.theme) <= 4
    assert sum(len(group.mistakes) for group in found.mistakes) == round((1 - gallery.accuracy) * 32)
    assert "Only the 4 surest" in found.notes[-1]


def test_pairs_come_as_asked_and_then_by_confusion(small_model, tmp_path):
    model, classes = SmallNet(30).eval(), ["teapot", "vase", *(f"class {n}" for n in range(28))]
    model.features = small_model.features
    with torch.no_grad():
        model.fc.bias.fill_(-99)[:2], model.fc.weight[:2] = small_model.fc.bias, small_model.fc.weight
    pairs = [*drawings(16), *((image, "class 0") for image, _ in drawings(48, first_seed=1000)[:14])]
    pairs += [(image, f"class {n + 1}") for n, (image, _) in enumerate(drawings(48, first_seed=1000)[-24:])]
    gallery = ratherthan.index(model, pairs, classes=classes, names=False, **OPTIONS)
    assert confused_pairs(gallery.store.table, 1) == [(0, 2)]
    found = ratherthan.audit(gallery, pairs=[("class 3", "vase"), ("vase", "class 3")], top=1, sample=2, out=tmp_path)
    assert [(pair.fact, pair.foil) for pair in found.pairs] == [("class 3", "vase"), ("teapot", "class 0")]
    assert {found.examples[id][0].index for id in [one.concept.id for one in found.pairs[0].concepts]} <= {
        index for index, (_, label) in enumerate(pairs) if label in ("class 3", "vase")
    }
    assert "commonest mistakes" in found.report.read_text()
    with pytest.raises(RatherthanError, match="no image of 'class 27'"):
        ratherthan.audit(gallery, pairs=[("vase", "class 27")])


@given(st.integers(0, 999), st.integers(20, 400))
def test_a_near_copy_is_found_without_comparing_all_pairs(seed, count):
    codes = torch.randn(count, 256, generator=torch.Generator().manual_seed(seed))
    codes[1] = codes[0] + 0.3 * codes[1]
    codes, labels = functional.normalize(codes), torch.arange(count) % 2
    best, partner = closest_of_other_class(codes, labels, seed)
    assert partner[:2].tolist() == [1, 0]
    assert float(best[0]) == pytest.approx(float(codes[0] @ codes[1]), abs=1e-5)


def theme(concept):
    return Theme((concept,), concept.title, None)


def blobs_at(centres, width=0.8):
    rows, columns = np.mgrid[:7, :7]
    return torch.tensor(np.stack([np.exp(-((rows - r) ** 2 + (columns - c) ** 2) / width**2) for r, c in centres]))


@pytest.mark.parametrize(
    ("maps", "expected"),
    [
        (blobs_at([(6, 6)] * 20), ("background", "fixed_place")),
        (blobs_at([(5, 3)] * 20), ("fixed_place",)),
        (blobs_at([(0, n) for n in range(7)] + [(6, n) for n in range(7)]), ("background",)),
        (blobs_at([(r, c) for r in (2, 3, 4) for c in (2, 3, 4)] * 2), ()),
        (blobs_at([(3, 3)] * 20, width=2.5), ()),
        (torch.zeros(20, 7, 7), ()),
        (torch.ones(20, 1, 1), ()),
    ],
    ids=["corner", "caption", "round the edge", "moving part", "centred subject", "never there", "no positions"],
)
def test_flags_follow_from_the_place_without_a_name(maps, expected):
    assert flags(theme(Concept(0, (0,))), find_place(maps)) == expected


def test_flags_follow_from_a_name_and_a_mark():
    by_kind = {term.kind: Concept(0, (0,), Name(text)) for text, term in built_in_terms().items()}
    found = [flags(theme(by_kind[kind]), None) for kind in ("backgrounds", "artefacts", "parts")]
    assert found == [("background",), ("artefact",), ()]
    assert flags(theme(Concept(0, (0,), spurious=True)), None) == ("spurious",)


def test_users_text_stays_text(small_model, tmp_path):
    pairs = [(image, HOSTILE if label == "vase" else label) for image, label in drawings(16)]
    pairs.append((pairs[0][0], HOSTILE))
    options = {"classes": ["teapot", HOSTILE], "out": tmp_path / "a b; c", "names": False, **OPTIONS}
    gallery = ratherthan.index(small_model, pairs, **options)
    for concept in gallery.concepts:
        gallery.concepts.rename(concept.id, "<script>")
    found = ratherthan.audit(gallery, out=tmp_path / "audit", sample=2)
    page = found.report.read_text()
    assert "&lt;img src=x" in page
    assert "&lt;script&gt;" in page
    assert "a b; c&#39; --concept" in page
    assert not any(text in page for text in ("<img src=x", "<script", "\x1b"))
    assert "\x1b" not in str(found)


def test_the_command(gallery, tmp_path, capsys):
    command = ["audit", "--gallery", str(gallery.path), "--out", str(tmp_path), "--sample", "2"]
    assert run_command([*command, "--pair", "vase", "teapot"]) == 0
    assert "vase rather than teapot" in capsys.readouterr().out
    concept = json.loads((tmp_path / "audit.json").read_text())["pairs"][0]["concepts"][0]
    assert concept["channels"] == list(gallery.concepts[concept["id"]].channels)
    for more, message in (
        ([], "--overwrite"),
        (["--overwrite", "--pair", "vase", "jug"], "'jug' is not a class"),
        (["--overwrite", "--pair", "vase", "vase"], "twice"),
        (["--overwrite", "--top", "-1"], "--top"),
    ):
        assert run_command([*command, *more]) == 2
        assert message in capsys.readouterr().err
