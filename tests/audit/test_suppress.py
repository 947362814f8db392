import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import timm
import torch
from PIL import ImageOps
from safetensors.torch import load_file
from shortcut import stamped
from small import CLASSES, OPTIONS, SmallNet, as_batch, drawings
from torch import nn

import ratherthan
from ratherthan import RatherthanError
from ratherthan.asking import matching
from ratherthan.cli import run_command
from ratherthan.concepts.parts.edits import edited
from ratherthan.data.sources import read_images
from ratherthan.models.loading import graph_of
from ratherthan.reliance.census import census_of
from ratherthan.reliance.erasing import PartEraser, Photos
from ratherthan.reliance.measuring import photos_of
from ratherthan.reliance.themes import pieces_of_one
from ratherthan.suppression import suppressing
from ratherthan.suppression.silencing import reading_masks, silenced


def plain_model(folder, classes=2):
    model = SmallNet(classes).eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model


def accuracy(model, pairs):
    images, labels = as_batch(pairs)
    return float((model(images).argmax(1) == labels).float().mean())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_splits(**parts):
    starts = np.cumsum([0, *map(len, parts.values())])
    splits = {name: list(range(starts[n], starts[n + 1])) for n, name in enumerate(parts)}
    return replace(read_images([pair for part in parts.values() for pair in part]), splits=splits)


def test_the_new_model_is_plain_pytorch_and_ignores_the_concept(gallery, model_folder, tmp_path):
    originals, test = files_in(gallery.path) | files_in(model_folder), drawings(16)
    images = with_splits(train=drawings(48, first_seed=1000)[::3], test=test)
    result = ratherthan.suppress(gallery.path, images, [0, 1], out=tmp_path / "new", all_layers=False)
    assert files_in(gallery.path) | files_in(model_folder) == originals

    old, new = plain_model(model_folder), plain_model(result.model)
    assert result.held_out == "the test split"
    for label, part in zip(CLASSES, (test[:16], test[16:]), strict=True):
        assert result.by_class[label] == (16, accuracy(old, part), accuracy(new, part))
        assert f"{accuracy(new, part):.1%}" in str(result)
    channels = [*gallery.concepts[0].channels, *gallery.concepts[1].channels]
    assert (~new.fc.weight.any(0)).nonzero()[:, 0].tolist() == sorted(channels)
    assert torch.equal(new.features[0].weight, old.features[0].weight)
    assert ratherthan.index(result.model, test, names=False).accuracy == result.after.accuracy


@pytest.mark.parametrize("given", ["words", "a part", "a group"])
def test_a_planted_shortcut_is_not_learned_again(fooled, given, tmp_path, capsys):
    group = next(one for one in fooled.gallery.concepts if min(one.channels) >= 48)
    concepts = {"words": "red stamp", "a part": [fooled.mark.ids[-1]], "a group": [group]}[given]
    moved = stamped(drawings(48, first_seed=1000)[1::2], "vase")
    result = ratherthan.suppress(
        fooled.gallery, with_splits(train=fooled.train, test=moved), concepts, out=tmp_path / "new"
    )
    assert result.before.accuracy < 0.3 < 0.8 < result.after.accuracy
    assert ('"red stamp" matches red stamp' in capsys.readouterr().err) == (given == "words")
    change = next(one for one in result.comparison.concepts if one.theme == fooled.mark)
    assert abs(change.new.share) < change.old.share / 2
    assert str(result.comparison) in str(result)


def test_words_that_match_nothing_are_refused(own_gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "_by_sight", lambda *_: [])
    with pytest.raises(RatherthanError, match="Nothing in the gallery matches 'snow'"):
        ratherthan.suppress(own_gallery, drawings(8), ["snow"], out=tmp_path / "model")


def test_classes_without_images_keep_their_rows(small_model, tmp_path, capsys):
    model = SmallNet(5).eval()
    model.features = small_model.features
    with torch.no_grad():
        model.fc.weight[[1, 3]], model.fc.bias[[1, 3]] = small_model.fc.weight, small_model.fc.bias
    gallery = ratherthan.index(model, drawings(16), classes=["a", "teapot", "b", "vase", "c"], names=False, **OPTIONS)
    result = ratherthan.suppress(gallery, drawings(16), [0], out=tmp_path / "new")
    assert "cover 2 of the model's 5 classes" in capsys.readouterr().err
    assert list(result.by_class) == CLASSES
    expected, new = model.fc.weight.detach().clone(), plain_model(result.model, 5)
    expected[:, list(gallery.concepts[0].channels)] = 0
    assert (new.fc.weight == expected).all(1).tolist() == [True, False, True, False, True]
    torch.testing.assert_close(new.fc.weight.sum(0), expected.sum(0), atol=1e-4, rtol=0)
    with pytest.raises(RatherthanError, match="--all-layers"):
        ratherthan.suppress(gallery, drawings(16), [0], out=tmp_path / "other", all_layers=True)


def test_a_model_with_one_logit_keeps_it(small_model, tmp_path):
    model = SmallNet(1).eval()
    model.features = small_model.features
    with torch.no_grad():
        model.fc.weight[:], model.fc.bias[:] = small_model.fc.weight.diff(dim=0), small_model.fc.bias.diff()
    pairs = drawings(48, first_seed=1000)
    gallery = ratherthan.index(model, pairs[::3], classes=CLASSES, names=False, **OPTIONS)
    result = ratherthan.suppress(gallery, with_splits(train=pairs[::2], val=pairs[1::2]), [5], out=tmp_path / "new")
    images, labels = as_batch(pairs[1::2])
    right = (plain_model(result.model, 1)(images)[:, 0] > 0) == labels
    assert result.held_out == "the validation split"
    assert result.after.accuracy == pytest.approx(float(right.float().mean()))
    assert result.after.accuracy > 0.65  # With the wrong sign, it would be below chance.


def dense_head():
    convolutions = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=2), nn.ReLU(), nn.MaxPool2d(7)
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(128, 16), nn.ReLU(), nn.Linear(16, 2))


@pytest.mark.parametrize(
    ("build", "layer", "axis", "exact"),
    [
        (dense_head, "0", 1, True),
        (dense_head, "2", 1, True),
        (lambda: timm.create_model("test_resnet", layers=(1, 1, 1, 2), zero_init_last=False), "layer4.0", 1, True),
        (lambda: timm.create_model("test_convnext"), "stages.3", 1, False),
        (lambda: timm.create_model("test_vit2", img_size=32, depth=2), "blocks.0", 2, False),
    ],
    ids=["grouped", "flattened", "residual", "convnext", "vit"],
)
def test_silenced_channels_do_not_reach_the_logits(build, layer, axis, exact):
    torch.manual_seed(0)
    model, images = build().eval(), torch.randn(8, 3, 32, 32)
    graph = graph_of(model, (3, 32, 32))

    def effect(channels):
        """Of exchanging two channels, which leaves a norm's mean and deviation as they are."""

        def exchange(_, __, output):
            changed = output.index_copy(
                axis, torch.tensor(channels), output.index_select(axis, torch.tensor(channels[::-1]))
            )
            return changed + exact * (changed != output)

        before = model(images)
        with model.get_submodule(layer).register_forward_hook(exchange):
            return float((model(images) - before).abs().max().detach())

    assert effect([1, 6]) > 1e-3
    model.load_state_dict(silenced(graph, reading_masks(graph, (3, 32, 32), layer, [1, 6])).weights, strict=False)
    assert effect([1, 6]) < 1e-5
    assert effect([2, 5]) > 1e-3


def test_features_are_trained_too_unless_that_is_forbidden_or_slow(gallery, tmp_path, monkeypatch, capsys):
    recipes, retrain = [], suppressing.retrain
    monkeypatch.setattr(suppressing, "retrain", lambda *args: recipes.append(args[-1]) or retrain(*args))

    def layers(**options):
        ratherthan.suppress(gallery, drawings(16), [0], out=tmp_path / "new", overwrite=True, epochs=1, **options)
        return recipes[-1].layers

    assert layers() == "best"
    assert layers(all_layers=False) == "head"
    assert "--all-layers" not in capsys.readouterr().err
    monkeypatch.setattr(suppressing, "_OPERATIONS", 1e6)
    assert layers() == "head"
    assert "add --all-layers" in capsys.readouterr().err
    assert layers(all_layers=True) == "all"


def test_the_command_is_seeded_and_takes_the_concepts_marked_as_spurious(own_gallery, image_folder, tmp_path, capsys):
    images = shutil.copytree(image_folder, tmp_path / "images")
    (images / "vase" / "broken.png").write_bytes(b"not a picture")
    command = ["suppress", str(images), "--gallery", str(own_gallery.path), "--out"]
    assert run_command([*command, str(tmp_path / "a")]) == 2
    assert "--concept" in capsys.readouterr().err
    assert run_command([*command, str(tmp_path / "a"), "--concept", "3"]) == 0
    printed = capsys.readouterr()
    assert "a fifth of each class" in printed.out
    assert printed.err.count("Skipped 1 unreadable image") == 1
    own_gallery.concepts.mark_spurious(3)
    assert run_command([*command, str(tmp_path / "b")]) == 0
    assert list(files_in(tmp_path / "a").values()) == list(files_in(tmp_path / "b").values())


def test_mistakes_are_refused(own_gallery, model_folder, tmp_path):
    original, new = shutil.copytree(model_folder, tmp_path / "original"), tmp_path / "new"
    for images, concepts, out, message in (
        (drawings(16), [0], original, "original model"),
        (drawings(16), [0], own_gallery.path / "model", "part of the gallery"),
        (drawings(16), [0], tmp_path, "other files"),
        (drawings(16), [999], new, "no concept 999"),
        (drawings(16), "12", new, "list of ids"),
        (drawings(16), range(len(own_gallery.concepts.all(kind="groups"))), new, "Choose fewer"),
        (drawings(16)[:16], [0], new, "one class only"),
        (drawings(16)[14:18], [0], new, "No image is left"),
    ):
        with pytest.raises(RatherthanError, match=message):
            ratherthan.suppress(own_gallery, images, concepts, out=out, overwrite=True)
    assert not new.exists()


@pytest.mark.parametrize(
    ("build", "layer"),
    [(dense_head, None), (dense_head, "6"), (lambda: timm.create_model("test_vit2", img_size=32, depth=2), None)],
    ids=["dense layers", "no positions", "vit"],
)
def test_zeroed_weights_stay_zero_while_other_heads_are_trained(build, layer, tmp_path):
    torch.manual_seed(0)
    pairs = [(image.point(lambda v, k=label: v * (1 if k == "vase" else 0.7)), label) for image, label in drawings(16)]
    ratherthan.finetune(build().eval(), pairs, out=tmp_path / "old", epochs=0, size=32, mean=[0.5], std=[0.25])
    gallery = ratherthan.index(tmp_path / "old", pairs, layer=layer, names=False)
    assert ratherthan.audit(gallery, sample=2, out=tmp_path / "audit").pairs[0].concepts
    ratherthan.suppress(gallery, pairs, [1], out=tmp_path / "new", all_layers=True, epochs=2)
    old, new = gallery.store.classifier.graph, load_file(tmp_path / "new" / "model.safetensors")
    masks = reading_masks(old, (3, 32, 32), gallery.layer, gallery.concepts[1].channels)
    assert masks
    for name, mask in masks.items():
        assert not (new[name] * (1 - mask)).any()
    # For the random ViT, no epoch of Adam beats the refitted last layer.
    moved = [name for name, weight in silenced(old, masks).weights.items() if not torch.equal(new[name], weight)]
    assert "0.weight" in moved if build is dense_head else "head.weight" in moved


@pytest.mark.parametrize("is_ground", [True, False])
def test_a_frame_comes_and_goes_without_touching_what_it_frames(small_model, is_ground):
    def framed(image):
        return ImageOps.expand(ImageOps.crop(image, 6), 6, "magenta")

    pairs = [(framed(image) if label == "teapot" else image, label) for image, label in drawings(16)]
    store = ratherthan.index(small_model, pairs, classes=CLASSES, names=False, **OPTIONS).store
    census, scene = census_of(store.parts), photos_of(store).scene
    rim = np.ones(scene(0).layout.parts.shape, bool)
    rim[1:-1, 1:-1] = False
    teapots, vases = (np.flatnonzero(census.labels == label).tolist() for label in range(2))
    parts = np.unique([scene(place).layout.parts[rim] for place in teapots]).tolist()
    # A frame passes for ground or for the subject, by how much the model looks at it.
    eraser = PartEraser(Photos(scene, census, np.full(len(store.parts), is_ground)), parts, 0)
    erased, control = (one[:, :3] for one in eraser.erased_and_control(teapots[0]))
    assert is_ground or torch.dist(control, scene(teapots[0]).inputs[:, :3]) < torch.dist(control, erased) / 10
    for place, has in product((teapots[0], vases[0]), (False, True)):
        before = scene(place).inputs
        after = edited(before, eraser.edits(place, has))
        assert torch.equal(after[:, 18:30, 18:30], before[:, 18:30, 18:30])
        assert torch.allclose(after[:, :3], scene(teapots[0]).inputs[:, :3], atol=0.05) == has


def test_the_pieces_of_a_mark_are_one_thing_and_the_subject_that_they_touch_is_not():
    layouts = torch.zeros(20, 4, 4, dtype=torch.long)
    layouts[:, 1:3] = 1
    layouts[:10, 3] = torch.tensor([2, 2, 3, 3])
    # As in real galleries, a stray cell of the subject passes for a piece of the mark.
    maps = nn.functional.one_hot(layouts).permute(0, 3, 1, 2).float()
    maps[10:, 2:, 1, 0] = 0.1
    assert np.argwhere(np.triu(pieces_of_one(maps), 1)).tolist() == [[2, 3]]
