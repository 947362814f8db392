"""Parts work for whatever `index` takes. tests/models/test_families.py has the libraries' models."""

import awkward
import pytest
import torch
from counterfactuals import assert_edits_are_true
from small import CLASSES, OPTIONS, as_input, drawings
from torch import nn
from torch.nn import functional

import ratherthan
from ratherthan import RatherthanError


def convolutions(bands=3, strides=(2, 2)):
    sizes = (bands, 8, 12)
    blocks = [(nn.Conv2d(*sizes[at : at + 2], 3, stride, 1), nn.ReLU()) for at, stride in enumerate(strides)]
    return nn.Sequential(*blocks[0], *blocks[1], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 2))


class Ensemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = convolutions(strides=(1, 2)), convolutions()

    def forward(self, x):
        return (self.fine(x) + self.coarse(x)) / 2


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = convolutions()

    def forward(self, x):
        return self.net(x if x.sum() > -1e9 else -x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.branch, self.rest = nn.Conv2d(3, 6, 3, 2), nn.Conv2d(6, 6, 3, 1, 1), convolutions(6, (1, 2))

    def forward(self, x):
        x = self.stem(x).relu()
        return self.rest(x + self.branch(x))


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 12), nn.ReLU(), nn.Linear(12, 2))


def tensors(bands=3, size=(32, 32), count=5):
    images = torch.stack([as_input(image) for image, _ in drawings(count)])
    return functional.interpolate(images, size, mode="area")[:, [0, 1, 2, 0][:bands]]


def plain(count=5):
    return torch.linspace(-2, 2, count)[:, None, None, None].expand(count, 3, 32, 32)


@torch.no_grad()
def indexed(build, inputs, **options):
    """A random model, moved so that it splits the images in two, and a gallery with its predictions as labels."""
    torch.manual_seed(0)
    model = build().eval()
    logits = model(inputs)
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and layer.out_features == 2:
            layer.bias -= logits.quantile(0.5, 0)
            layer.bias[1] -= (logits - logits.quantile(0.5, 0)).diff().sort(0).values[len(inputs) // 2 - 1 :][:2].mean()
            for values in (layer.weight, layer.bias):
                values /= logits.diff().std()
    images = [(image, CLASSES[label]) for image, label in zip(inputs, model(inputs).argmax(1), strict=True)]
    return model, ratherthan.index(model, images, classes=CLASSES, names=False, **options)


CASES = {
    "an ensemble": (Ensemble, tensors, {}),
    "gradients": (convolutions, tensors, {"relevance": "gradient"}),
    "gradients by a hook": (Untraceable, tensors, {"relevance": "gradient"}),
    "a hook at a chosen layer": (Untraceable, tensors, {"relevance": "gradient", "layer": "net.1"}),
    "an early layer": (convolutions, tensors, {"layer": "0"}),
    "a pooled layer": (convolutions, tensors, {"layer": "4"}),
    "a layer in a branch": (Residual, tensors, {"layer": "branch"}),
    "one band": (lambda: convolutions(1), lambda: tensors(1), {}),
    "two bands": (lambda: convolutions(2), lambda: tensors(2), {}),
    "four bands": (lambda: convolutions(4), lambda: tensors(4), {}),
    "values in the hundreds": (convolutions, lambda: 100 * tensors() + 300, {}),
    "wide": (convolutions, lambda: tensors(size=(18, 75)), {}),
    "tall": (convolutions, lambda: tensors(size=(75, 18)), {}),
    "one row": (convolutions, lambda: tensors(size=(1, 40)), {}),
    "7 pixels": (convolutions, lambda: tensors(size=(7, 7)), {}),
    "3 pixels": (convolutions, lambda: tensors(size=(3, 3)), {}),
    "a cell a pixel": (lambda: convolutions(strides=(1, 1)), lambda: tensors(size=(12, 12)), {}),
    "constant images": (convolutions, plain, {}),
    "one image a class": (convolutions, lambda: tensors(count=1), {}),
    "one constant image a class": (convolutions, lambda: plain(2), {}),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_edits_are_true_of(name):
    build, inputs, options = CASES[name]
    model, gallery = indexed(build, inputs(), **options)
    for why in gallery.explain_many([0, inputs()[-1].flip(-1) + 0.01]):
        assert_edits_are_true(gallery, model, why)


def test_grey_photos_of_an_oblong_size():
    options = OPTIONS | {"size": (24, 40)}
    model, _ = indexed(lambda: convolutions(1), tensors(1, (24, 40)))
    gallery = ratherthan.index(model, drawings(5), classes=CLASSES, names=False, **options)
    for why in gallery.explain_many([9, drawings(1, 99)[0][0]]):
        assert why.counterfactual([]).shape == (1, 24, 40)
        assert_edits_are_true(gallery, model, why)


def test_more_classes_than_two(small_model):
    gallery, model = awkward.shared_gallery(small_model), awkward.model_from(small_model)
    for index, foil in ((awkward.TEAPOT, None), (awkward.VASE, awkward.MARKUP), (awkward.MISTAKE, None)):
        assert_edits_are_true(gallery, model, gallery.explain(index, rather_than=foil))
    absent = gallery.explain(awkward.TEAPOT, rather_than="$x^$")
    assert (absent.contrast.status, absent.proof) == ("unverified", None)


def test_a_model_without_positions_explains_with_groups(capsys):
    _, gallery = indexed(mlp, tensors(size=(8, 8)))
    assert {concept.kind for concept in gallery.concepts} == {"groups"}
    assert gallery.explain(0).proof == "activation"
    with pytest.raises(RatherthanError, match="no parts"):
        gallery.explain(0, concepts="parts")
    assert ratherthan.upgrade(gallery, names=False).explain(0).proof == "activation"
    assert "No layer of this model has positions" in capsys.readouterr().err
