import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file
from small import OPTIONS, SmallNet, as_batch, drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.models.classifier import read_classifier


def weights_in(folder):
    return load_file(folder / "model.safetensors")


def changed(before, after):
    return {name for name, weight in after.items() if not torch.equal(weight, before[name])}


def test_two_classes_are_learned_and_scored_as_the_plain_model_scores_them(model_folder, image_folder, tmp_path):
    for split, pairs in (("train", drawings(16)), ("test", drawings(48, first_seed=1000)[::4])):
        for number, (image, label) in enumerate(pairs):
            (tmp_path / "data" / split / label).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "data" / split / label / f"{number}.png")
    training = ratherthan.finetune(model_folder, tmp_path / "data", out=tmp_path / "model")
    plain = SmallNet().eval()
    plain.load_state_dict(weights_in(tmp_path / "model"))
    images, labels = as_batch(pairs)
    assert training.test.images == 24
    assert training.test.accuracy == pytest.approx(float((plain(images).argmax(1) == labels).float().mean()))
    assert training.test.accuracy > 0.85
    assert training.validation.images == 6
    assert "Test accuracy" in str(training)


def test_three_classes_get_three_named_outputs(model_folder, tmp_path):
    dark = [(image.point(lambda value: value // 8), "dark") for image, _ in drawings(8)]
    training = ratherthan.finetune(model_folder, drawings(16) + dark, out=tmp_path / "model")
    assert read_classifier(tmp_path / "model").classes == ("dark", "teapot", "vase")
    assert weights_in(tmp_path / "model")["fc.weight"].shape == (3, 48)
    assert training.validation.confusion[0] == (3, 0, 0)


def test_the_seed_decides_the_weights(model_folder, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        ratherthan.finetune(model_folder, drawings(16), out=tmp_path / name, seed=seed, all_layers=True, epochs=2)
    assert not changed(weights_in(tmp_path / "a"), weights_in(tmp_path / "b"))
    assert changed(weights_in(tmp_path / "a"), weights_in(tmp_path / "c"))


def test_frozen_features_are_computed_once_and_left_unchanged(model_folder, tmp_path, monkeypatch):
    seen, inputs = [], Preprocessing.inputs
    monkeypatch.setattr(
        Preprocessing, "inputs", lambda self, p, *rest: (seen.append(len(p)), inputs(self, p, *rest))[1]
    )
    ratherthan.finetune(model_folder, drawings(16), out=tmp_path / "model")
    assert sum(seen) == 32
    assert changed(weights_in(model_folder), weights_in(tmp_path / "model")) == {"fc.weight", "fc.bias"}


def test_all_layers_trains_the_features_but_not_the_statistics_or_the_users_module(tmp_path):
    torch.manual_seed(0)
    module = SmallNet().eval()
    before = {name: weight.clone() for name, weight in module.state_dict().items()}
    pairs = [
        (image.point(lambda v, label=label: v if label == "vase" else v * 0.8), label) for image, label in drawings(16)
    ]
    training = ratherthan.finetune(module, pairs, out=tmp_path / "model", all_layers=True, epochs=8, **OPTIONS)
    moved = changed(before, weights_in(tmp_path / "model"))
    assert training.epoch > 0
    assert "features.0.weight" in moved
    assert not any("running" in name for name in moved)
    assert not changed(before, module.state_dict())


def test_broken_images_are_skipped_and_named(model_folder, image_folder, tmp_path, capsys):
    folder = shutil.copytree(image_folder, tmp_path / "images")
    (folder / "teapot" / "broken.png").write_bytes(b"not a picture")
    ratherthan.finetune(model_folder, folder, out=tmp_path / "with")
    assert "broken.png" in capsys.readouterr().err
    ratherthan.finetune(model_folder, image_folder, out=tmp_path / "without")
    torch.testing.assert_close(weights_in(tmp_path / "with"), weights_in(tmp_path / "without"), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (slice(0, 16), {}, "one class only"),
        (slice(15, 17), {}, "No image is left for validation"),
        (slice(None), {"epochs": -1}, "--epochs"),
        (slice(None), {"classes": ["teapot", "vase", "jug"]}, "'jug' has no readable training image"),
        (slice(None), {"classes": ["teapot", "jug"]}, "'vase' is not a class"),
        (slice(None), {"classes": ["teapot", "vase", "vase"]}, "each class once"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(model_folder, tmp_path, pairs, options, message):
    with pytest.raises(RatherthanError, match=message):
        ratherthan.finetune(model_folder, drawings(16)[pairs], out=tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_a_folder_is_replaced_only_if_asked_and_a_model(model_folder, tmp_path):
    out = shutil.copytree(model_folder, tmp_path / "model")
    with pytest.raises(RatherthanError, match="--overwrite"):
        ratherthan.finetune(model_folder, drawings(16), out=out)
    assert not changed(weights_in(model_folder), weights_in(out))
    ratherthan.finetune(model_folder, drawings(16), out=out, overwrite=True)
    assert changed(weights_in(model_folder), weights_in(out))
    with pytest.raises(RatherthanError, match="other files"):
        ratherthan.finetune(model_folder, drawings(16), out=tmp_path, overwrite=True)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit2"])
def test_the_folder_loads_in_plain_timm(name, tmp_path):
    torch.manual_seed(0)
    ratherthan.finetune(timm.create_model(name), drawings(4), out=tmp_path / "model", epochs=1)
    plain = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    stored = read_classifier(tmp_path / "model")
    batch = stored.preprocessing.inputs([stored.preprocessing.pixels(image) for image, _ in drawings(2)])
    logits = plain(batch)
    assert logits.shape == (4, 2)
    assert logits.std(0).min() > 1e-3
    torch.testing.assert_close(logits, stored.graph(batch)[0], atol=1e-3, rtol=1e-3)
