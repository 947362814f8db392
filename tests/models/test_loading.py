"""Every way to name a model gives that model's logits, and only explicit arguments run code."""

import json
import pathlib
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from small import CLASSES, OPTIONS, SIZE, SmallNet, as_batch, drawings
from timm.models._hub import save_for_hf
from torchvision import transforms

import ratherthan
from ratherthan import RatherthanError
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.models.loading import load_classifier

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 47, 3), dtype=np.uint8)).resize((317, 203))


def assert_is(classifier, model):
    images, _ = as_batch(drawings(2))
    torch.testing.assert_close(classifier.graph(images)[0], model(images), atol=1e-4, rtol=1e-4)


def prefixed(prefix, model):
    return {prefix + name: value for name, value in model.state_dict().items()}


SAVED = {
    "w.safetensors": lambda model, path: save_file(model.state_dict(), path),
    "plain.pt": lambda model, path: torch.save(model.state_dict(), path),
    "parallel.pth": lambda model, path: torch.save({"model": prefixed("module.", model), "epoch": 3}, path),
    "compiled.pt": lambda model, path: torch.save(prefixed("_orig_mod.", model), path),
    "lightning.ckpt": lambda model, path: torch.save(
        {"state_dict": prefixed("net.", model) | {"loss.weight": torch.ones(2)}, "global_step": 9}, path
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_factory_with_weights(small_model, tmp_path, name):
    SAVED[name](small_model, tmp_path / name)
    assert_is(load_classifier("small:SmallNet", {"weights": tmp_path / name, **OPTIONS}), small_model)


def test_weights_of_another_model_are_refused(tmp_path):
    torch.save(SmallNet(classes=5).state_dict(), tmp_path / "w.pt")
    with pytest.raises(RatherthanError, match=r"does not fit.*fc\.weight"):
        load_classifier("small:SmallNet", {"weights": tmp_path / "w.pt"})


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("decomposed", [False, True])
def test_exported_program(small_model, tmp_path, dynamic, decomposed):
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    program = torch.export.export(small_model, (torch.zeros(1 + dynamic, 3, SIZE, SIZE),), dynamic_shapes=shapes)
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
    assert_is(load_classifier(tmp_path / "model.pt2", {}), small_model)
    images, _ = as_batch(drawings(2))
    found, expected = (ratherthan.ConceptModel(m).heatmaps(images[0], 0) for m in (tmp_path / "model.pt2", small_model))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def timm_folder(folder):
    model = timm.create_model("test_resnet", num_classes=2).eval()
    save_for_hf(model, folder, model_config={"label_names": CLASSES}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: model(transform(image)[None])


def transformers_folder(folder, processor=None):
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[16], id2label=dict(enumerate(CLASSES)))
    model = transformers.ResNetForImageClassification(config).eval()
    processor = processor or transformers.ConvNextImageProcessor(size={"shortest_edge": 64})
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return lambda image: model(processor(image, return_tensors="pt").pixel_values).logits


def stretching_folder(folder):
    return transformers_folder(folder, transformers.ViTImageProcessor(size={"height": 40, "width": 56}))


@pytest.mark.parametrize("make", [timm_folder, transformers_folder, stretching_folder])
def test_a_librarys_folder_with_its_classes_and_preprocessing(tmp_path, make):
    torch.manual_seed(0)
    reference = make(tmp_path)
    classifier = load_classifier(tmp_path, {})
    preprocessing = classifier.preprocessing
    (found,) = classifier.graph(preprocessing.inputs([preprocessing.pixels(PHOTO)]))
    torch.testing.assert_close(found, reference(PHOTO), atol=1e-3, rtol=1e-2)
    assert list(classifier.classes) == CLASSES


@pytest.mark.parametrize("make", [timm_folder, transformers_folder])
def test_a_strangers_folder_runs_no_code(tmp_path, make):
    folder, proof = tmp_path / "model", tmp_path / "ran"
    make(folder)
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Touch(proof)}, folder / "pytorch_model.bin")
    (folder / "own.py").write_text(f"open({str(proof)!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(RatherthanError):
        load_classifier(folder, {})
    with pytest.raises(RatherthanError, match="plain weights"):
        load_classifier("small:SmallNet", {"weights": folder / "pytorch_model.bin"})
    assert not proof.exists()


def test_a_thousand_outputs_answer_to_imagenets_names():
    find = load_classifier(SmallNet(1000), OPTIONS).class_index({"pots": "teapot", "urns": "883"}).find
    assert [find(name) for name in ("teapot", "n04522168", "Tinca tinca", "pots", "urns")] == [849, 883, 0, 849, 883]


@pytest.mark.parametrize("size", [(288, 384), (317, 203), (90, 90)])
def test_preprocessing_gives_torchvisions_very_pixels(size):
    photo = PHOTO.resize(size, Image.NEAREST)
    expected = transforms.CenterCrop(64)(transforms.Resize(73, transforms.InterpolationMode.BICUBIC)(photo))
    found = Preprocessing((64, 64), 73, interpolation="bicubic").pixels(photo)
    assert (found.permute(1, 2, 0).numpy() == np.array(expected)).all()


def test_a_long_strip_gives_its_middle():
    strip = Image.new("RGB", (300_000, 2), "red")
    strip.paste("blue", (149_990, 0, 150_010, 2))
    assert Preprocessing().pixels(strip).flatten(1).unique(dim=1).tolist() == [[0], [0], [255]]


def test_one_channel():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(1, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(4 * 36, 2)
    )
    preprocessing = load_classifier(model, {"size": 8, "stretch": True, "mean": [0.1], "std": [0.3]}).preprocessing
    expected = (np.array(PHOTO.resize((8, 8), Image.BILINEAR).convert("L")) / 255 - 0.1) / 0.3
    np.testing.assert_allclose(preprocessing.inputs([preprocessing.pixels(PHOTO)])[0, 0], expected, atol=1e-5)


def test_layers(small_model):
    listed = {layer.name: layer for layer in ratherthan.layers(small_model, size=SIZE)}
    assert [name for name, layer in listed.items() if layer.is_default] == ["features"]
    assert (listed["features.3"].channels, listed["features.3"].positions) == (24, 144)
    assert "fc" not in listed


@pytest.mark.parametrize(
    "mean", [0.5, np.float32(0.5), np.full(3, 0.5), torch.tensor(0.5), torch.full((1, 3, 1, 1), 0.5), 0]
)
def test_a_mean_is_a_number_an_array_or_a_tensor(mean):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 4 * 6, 2))
    options = {"size": [4, 6], "mean": mean, "std": 0.25, "classes": np.array(CLASSES)}
    expected = Preprocessing((4, 6), 4, mean=(float(np.ravel(mean)[0]),) * 3, std=(0.25,) * 3)
    assert load_classifier(model, options).preprocessing == expected


@pytest.mark.parametrize("mean", ["half", float("nan"), [0.1, 0.2]])
def test_a_bad_mean_is_refused(mean):
    with pytest.raises(RatherthanError, match="mean"):
        load_classifier(SmallNet(), {"mean": mean})


@pytest.mark.parametrize("traceable", [True, False])
def test_a_classifier_shares_no_memory_with_the_module(traceable):
    scale = torch.ones(2)

    class Scaled(SmallNet):
        def forward(self, images):
            logits = super().forward(images)
            return logits * scale if traceable else logits if logits.sum() > 0 else -logits

    model, (images, _) = Scaled(), as_batch(drawings(1))
    classifier = load_classifier(model, OPTIONS, hook_at=True)
    before, digest = classifier.graph(images)[0], classifier.digest
    for tensor in (scale, *model.state_dict().values()):
        tensor.mul_(2)
    assert torch.equal(classifier.graph(images)[0], before)
    assert replace(classifier).digest == digest
