"""Indexing again takes up what changed, and nothing else."""

import copy
import gc
import json
import shutil
from collections import namedtuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file
from small import CLASSES, OPTIONS, SmallNet, as_batch, drawings
from torch import nn
from torchvision.datasets import ImageFolder

import ratherthan
from ratherthan import RatherthanError
from ratherthan.graph.split import Split
from ratherthan.store import columns, search
from ratherthan.store.writing import sole_writer


def answers(gallery, step=1, **options):
    """What the gallery says of its images, without the last digits of its numbers."""
    return [
        (why.contrast.image, why.near_miss.index, why.near_miss.path, why.sentence, pytest.approx(why.margin, abs=1e-4))
        for why in gallery.explain_many(gallery.store.table.indices[::step], **options)
    ]


@pytest.fixture
def images(image_folder, tmp_path):
    return shutil.copytree(image_folder, tmp_path / "images")


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that go through the trunk, less the one image that identifies the model."""
    sizes, trunk = [-1], Split.trunk
    monkeypatch.setattr(Split, "trunk", lambda self, inputs: sizes.append(len(inputs)) or trunk(self, inputs))
    return sizes


def test_one_forward_pass_gives_what_is_stored(small_model, passes):
    inputs, labels = as_batch(drawings(5))
    gallery = ratherthan.index(small_model, drawings(5), classes=CLASSES, names=False, **OPTIONS)
    table, every = gallery.store.table, range(10)
    assert sum(passes) == 10
    logits, features = small_model(inputs).detach(), small_model.features(inputs).detach()
    assert (table.labels.tolist(), table.predictions.tolist()) == (labels.tolist(), logits.argmax(1).tolist())
    torch.testing.assert_close(table.activations(every), features.flatten(2).mT, rtol=1e-3, atol=1e-5)
    expected = features.mean((2, 3)) * small_model.fc.weight.detach()[logits.argmax(1)]
    torch.testing.assert_close(table.relevance(every), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("layer", [None, "features.0"])
def test_images_in_and_out_of_the_sample_for_parts_are_passed_once(small_model, passes, layer):
    inputs, _ = as_batch(pairs := drawings(35))
    gallery = ratherthan.index(small_model, pairs, classes=CLASSES, names=False, layer=layer, **OPTIONS)
    assert sum(passes) == 70
    torch.testing.assert_close(gallery.store.table.logits(range(70)), small_model(inputs), rtol=1e-4, atol=1e-4)


def test_added_changed_and_removed_images(own_gallery, model_folder, images, passes):
    own_gallery.concepts.rename(3, "my name")
    concepts = list(own_gallery.concepts)
    (images / "teapot" / "teapot_002.png").unlink()
    drawings(1, 800)[0][0].save(images / "teapot" / "a_first.png")
    drawings(1, 800)[1][0].save(images / "teapot" / "a_second.png")
    drawings(1, 802)[1][0].save(images / "vase" / "vase_004.png")
    updated = ratherthan.index(model_folder, images, out=own_gallery.path, names=False)
    assert sum(passes) == 3
    assert list(updated.concepts) == concepts
    assert answers(updated, method="paper") == answers(
        ratherthan.index(model_folder, images, names=False), method="paper"
    )


def test_names_survive_overwriting_and_only_regroup_refits(own_gallery, model_folder, images):
    own_gallery.concepts.rename(3, "my name")
    concepts = list(own_gallery.concepts)
    again = ratherthan.index(model_folder, images, out=own_gallery.path, names=False, overwrite=True, seed=5)
    assert list(again.concepts) == concepts
    regrouped = ratherthan.index(model_folder, images, out=own_gallery.path, names=False, regroup=True, seed=5)
    assert [c.channels for c in regrouped.concepts] != [c.channels for c in concepts]
    assert all(concept.channels == concepts[3].channels for concept in regrouped.concepts if concept.name)


def test_it_works_when_moved_and_without_its_sources(model_folder, images, tmp_path, gallery):
    ratherthan.index(model_folder, images, out=tmp_path / "first", names=False, batch_size=5)
    shutil.rmtree(images)
    moved = ratherthan.load((tmp_path / "first").rename(tmp_path / "ein 'Ordner' #1 %20 图"))
    assert answers(moved, concepts="groups") == answers(gallery, concepts="groups")
    assert answers(moved, step=16) == answers(gallery, step=16)
    torch.testing.assert_close(moved.explain(0).heatmaps("near_miss"), gallery.explain(0).heatmaps("near_miss"))


def other_weights(model):
    model.fc.bias.data += 1
    return {}


def other_activation(model):
    model.features[2] = nn.ELU()
    return {}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (other_weights, "other weights"),
        (other_activation, "computes something else"),
        (lambda model: {"mean": [0.4]}, "other preprocessing"),
        (lambda model: {"layer": "features.5"}, "the layer 'features'"),
        (lambda model: {"relevance": "gradient"}, "lrp relevance"),
    ],
)
def test_another_model_is_refused_with_the_reason(own_gallery, small_model, image_folder, change, reason):
    model = copy.deepcopy(small_model)
    options = change(model)
    with pytest.raises(RatherthanError, match=reason):
        ratherthan.index(model, image_folder, out=own_gallery.path, classes=CLASSES, names=False, **OPTIONS | options)
    if not options:
        with pytest.raises(RatherthanError, match=reason):
            ratherthan.load(own_gallery.path, model=model)
    assert len(ratherthan.load(own_gallery.path, model=small_model)) == 33


def test_a_stored_model_that_was_exchanged_is_noticed(own_gallery):
    save_file(SmallNet().state_dict(), own_gallery.path / "model" / "model.safetensors")
    with pytest.raises(RatherthanError, match="other weights"):
        own_gallery.explain(0)


def test_other_images_do_not_replace_a_gallery_unasked(own_gallery, model_folder):
    with pytest.raises(RatherthanError, match="would lose all 33"):
        ratherthan.index(model_folder, drawings(2, 600), out=own_gallery.path, names=False)
    assert len(ratherthan.load(own_gallery.path)) == 33


@pytest.mark.parametrize("manifest", ["gallery.json", "model/ratherthan.json", "concepts.json"])
def test_a_newer_format_is_refused(own_gallery, manifest):
    path = own_gallery.path / manifest
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(RatherthanError, match=r"format version 3.*Upgrade"):
        ratherthan.load(own_gallery.path).explain(0)


def test_a_broken_image_is_skipped_and_listed_but_is_no_query(model_folder, images, capsys):
    broken = images / "teapot" / "teapot_001.png"
    broken.write_bytes(broken.read_bytes()[:200])
    gallery = ratherthan.index(model_folder, images, names=False)
    assert gallery.store.table.indices.tolist() == [0, *range(2, 33)]
    assert len(gallery.skipped) == 1
    assert "teapot_001.png" in gallery.skipped[0]
    assert "Skipped 1 unreadable image" in capsys.readouterr().err
    with pytest.raises(RatherthanError, match="damaged"):
        gallery.explain(broken)


def test_the_disk_is_checked_first(model_folder, image_folder, tmp_path, monkeypatch, passes):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(100_000))
    with pytest.raises(RatherthanError, match="MB free"):
        ratherthan.index(model_folder, image_folder, out=tmp_path / "g", names=False)
    assert sum(passes) == 0


def test_a_second_writer_is_turned_away(own_gallery, model_folder, image_folder):
    with sole_writer(own_gallery.path), pytest.raises(RatherthanError, match="Another process"):
        ratherthan.index(model_folder, image_folder, out=own_gallery.path, names=False)


def test_a_reader_keeps_its_version_while_images_are_added(own_gallery, model_folder, images, gallery):
    drawings(1, 800)[0][0].save(images / "teapot" / "a_first.png")
    for _ in range(2):
        assert len(ratherthan.index(model_folder, images, out=own_gallery.path, names=False)) == 34
    assert answers(own_gallery, concepts="groups") == answers(gallery, concepts="groups")
    assert answers(own_gallery, step=16) == answers(gallery, step=16)


def test_classes_are_matched_by_name(small_model, image_folder, gallery):
    model = SmallNet(3).eval()
    model.features = small_model.features
    model.fc.weight.data = torch.stack([torch.zeros(48), *small_model.fc.weight.data.flip(0)])
    model.fc.bias.data = torch.tensor([-99, *small_model.fc.bias.data.flip(0)])
    for images in (image_folder, ImageFolder(image_folder)):
        found = ratherthan.index(model, images, classes=["jug", "Vase", "teapot"], names=False, **OPTIONS)
        assert found.store.table.labels.tolist() == [2] * 16 + [1] * 17
        assert found.accuracy == gallery.accuracy


def test_nameless_outputs_follow_the_sorted_labels_unless_the_model_disagrees(small_model, image_folder):
    assert ratherthan.index(small_model, image_folder, names=False, **OPTIONS).classes == ("teapot", "vase")
    model = copy.deepcopy(small_model)
    model.fc.load_state_dict({name: value.flip(0) for name, value in model.fc.state_dict().items()})
    with pytest.raises(RatherthanError, match=r"order \['vase', 'teapot'\]"):
        ratherthan.index(model, image_folder, names=False, **OPTIONS)


def test_ready_tensors_with_numbered_labels(small_model, image_folder):
    inputs, labels = as_batch(drawings(6))
    gallery = ratherthan.index(small_model, torch.utils.data.TensorDataset(inputs, labels), names=False)
    why = gallery.explain(inputs[0], rather_than=1 - int(small_model(inputs[:1]).argmax()))
    assert why.margin == pytest.approx(float(small_model(inputs[:1]).detach().diff().abs()), abs=1e-4)
    assert why.near_miss.path is None
    with pytest.raises(RatherthanError, match="preprocessing is unknown"):
        gallery.explain(image_folder / "vase" / "wrong.png")
    folder = gallery.path
    del gallery, why
    gc.collect()
    assert not folder.exists()


class Branching(SmallNet):
    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x * 0)


def test_a_model_that_cannot_be_stored_is_passed_again(small_model, tmp_path):
    model = Branching()
    model.load_state_dict(small_model.state_dict())
    options = {"classes": CLASSES, "names": False, "relevance": "gradient", **OPTIONS}
    ratherthan.index(model, drawings(4), out=tmp_path / "g", **options)
    with pytest.raises(RatherthanError, match="does not hold its model"):
        ratherthan.load(tmp_path / "g").explain(0)
    hooked, traced = ratherthan.load(tmp_path / "g", model=model), ratherthan.index(small_model, drawings(4), **options)
    assert answers(hooked, concepts="groups") == answers(traced, concepts="groups")
    assert "photo" in {why.proof for why in hooked.explain_many([0, 1, 7])}


def test_every_exif_turn_gives_the_same_explanation(gallery, tmp_path):
    turns = Image.Transpose
    undo = [
        None,
        turns.FLIP_LEFT_RIGHT,
        turns.ROTATE_180,
        turns.FLIP_TOP_BOTTOM,
        turns.TRANSPOSE,
        turns.ROTATE_90,
        turns.TRANSVERSE,
        turns.ROTATE_270,
    ]
    photo, found = drawings(1, 77)[0][0].resize((70, 50)), []
    for orientation, turn in enumerate(undo, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        (photo if turn is None else photo.transpose(turn)).save(tmp_path / "photo.png", exif=exif)
        found.append(gallery.explain(tmp_path / "photo.png").to_dict())
    assert found == [found[0]] * 8


def test_the_sketch_search_finds_the_exact_near_miss(gallery, monkeypatch):
    table = gallery.store.table
    embeddings = table.embeddings(table.indices)
    exact = [search.NearMissSearch(table).closest(embedding, 1, excluding=[20])[0][0] for embedding in embeddings]
    monkeypatch.setattr(search, "CACHED_BYTES", 0)
    monkeypatch.setattr(search, "_SKETCHES_AT_ONCE", 5)
    monkeypatch.setattr(search, "_SHORTLIST", (2, 2))
    assert [
        search.NearMissSearch(table).closest(embedding, 1, excluding=[20])[0][0] for embedding in embeddings
    ] == exact


@given(st.integers(-15, 30), st.integers(0, 100))
def test_half_precision_keeps_three_digits_at_any_scale(exponent, seed):
    values = torch.randn(2, 50, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent
    torch.testing.assert_close(
        columns.unpack_half(columns.pack_half(values)), values, rtol=5e-4, atol=1e-8 * 10.0**exponent
    )
