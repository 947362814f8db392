import math

import pytest
import timm
import torch
import transformers
from image_text import save_tiny
from small import drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.relevance import registers


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_the_logits_are_the_models_own_for_the_folders_names(family, tmp_path):
    folder, names = save_tiny(tmp_path / "model", family), {"teapot": "wide_opening", "vase": "lid"}
    pairs = [(image.resize((32, 32)), names[label]) for image, label in drawings(4)]
    ratherthan.index(folder, pairs, prompt="a {} close", names=False, out=tmp_path / "gallery")
    gallery = ratherthan.load(tmp_path / "gallery")
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        text=["a lid close", "a wide opening close"],
        images=[image for image, _ in pairs],
        padding="max_length",
        max_length=12,
        return_tensors="pt",
    )
    exact = transformers.AutoModel.from_pretrained(folder)(**inputs).logits_per_image.detach()
    assert gallery.classes == ("lid", "wide_opening")
    assert torch.allclose(gallery.store.table.logits(range(8)), exact, atol=1e-4)
    why = gallery.explain(pairs[0][0])
    assert why.margin == pytest.approx(float(exact[0].diff().abs()), abs=1e-4)
    assert why.heatmaps(concepts=range(4)).abs().sum() > 0
    with pytest.raises(RatherthanError, match="where the class's name goes"):
        ratherthan.index(folder, pairs, prompt="a photo")


def test_a_prompt_is_refused_for_any_other_model(model_folder):
    with pytest.raises(RatherthanError, match="--prompt is for"):
        ratherthan.index(model_folder, drawings(2), prompt="a {}")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("m.onnx", "ONNX model.*onnx2torch"),
        ("m.keras", "Keras model.*KERAS_BACKEND"),
        ("m.pth", "pickled.*weights_only=False"),
    ],
)
def test_other_formats_are_named_with_a_way_out(name, words, tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / name)
    for model, options in ((tmp_path / name, {}), ("test_resnet", {"weights": tmp_path / name})):
        with pytest.raises(RatherthanError, match=words):
            ratherthan.index(model, drawings(2), **options)


def test_a_register_gets_no_heat_and_the_total_stays(monkeypatch):
    torch.manual_seed(0)
    model, image = timm.create_model("test_vit2", img_size=64, depth=2).eval(), torch.randn(3, 64, 64)
    with torch.no_grad():
        model.pos_embed[0, -1] += 9 * torch.randn(model.embed_dim)
    (found,) = ratherthan.ConceptModel(model).heatmaps(image, target=0)
    monkeypatch.setattr(registers, "_OUTLIER", math.inf)
    (plain,) = ratherthan.ConceptModel(model).heatmaps(image, target=0)
    assert plain[48:, 48:].any()
    assert not found[48:, 48:].any()
    assert found[:48].all()
    assert float(found.sum()) == pytest.approx(float(plain.sum()), rel=1e-3)
