"""Faster kernels and stored graphs compute what PyTorch's own do."""

import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from ratherthan import RatherthanError
from ratherthan.graph.devices import HalvingBatches, pick_device
from ratherthan.graph.fast import onednn
from ratherthan.graph.fast.dense import dense
from ratherthan.graph.fast.winograd import winograd, winograd_kernels
from ratherthan.graph.split import Split
from ratherthan.models.classifier import read_classifier, save_classifier
from ratherthan.models.loading import load_classifier


@pytest.mark.skipif(not onednn.is_usable(), reason="needs oneDNN")
@given(st.integers(1, 3), st.integers(1, 11), st.integers(1, 11), st.booleans(), st.booleans())
def test_winograd(count, height, width, has_bias, relu):
    torch.manual_seed(height * width)
    x, weight, bias = (
        torch.randn(count, 5, height, width),
        torch.randn(7, 5, 3, 3),
        torch.randn(7) if has_bias else None,
    )
    expected = functional.conv2d(x, weight, bias, padding=1)
    found = winograd(x, winograd_kernels(weight), bias, relu=relu)
    torch.testing.assert_close(found, expected.relu() if relu else expected, atol=2e-4, rtol=1e-4)


def test_dense_and_its_gradient():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(4, 30, 200, requires_grad=True), torch.randn(300, 200), torch.randn(300)
    results = [function(x, weight, bias) for function in (dense, functional.linear)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(r.sin().sum(), x)[0] for r in results), atol=1e-2, rtol=1e-3)


class Awkward(nn.Module):
    """Normalises in place, pads "same" with an even kernel, ties weights, and writes through a view."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.rand(3, 1, 1), persistent=False)
        self.first, self.norm = nn.Conv2d(3, 4, 2, padding="same"), nn.BatchNorm2d(4, affine=False)
        self.left, self.right = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.right.weight = self.left.weight
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(4 * 64, 9), nn.BatchNorm1d(9), nn.PReLU(), nn.Linear(9, 3))

    def forward(self, x):
        x -= self.mean
        x = self.norm(self.first(x))
        x[:, :2] *= 2
        return self.head((self.left(x) + self.right(x)).relu().clamp(max=float("inf")))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layer", [None, "first", "left", "head.1"])
@pytest.mark.parametrize("count", [1, 5])
def test_a_stored_graph_gives_the_models_logits_wherever_it_is_cut(tmp_path, layer, count):
    torch.manual_seed(0)
    model, images = Awkward(), torch.randn(count, 3, 8, 8)
    model(torch.randn(9, 3, 8, 8))
    save_classifier(load_classifier(model, {"size": 8}), tmp_path / "model")
    split = Split(read_classifier(tmp_path / "model").graph, layer, torch.device("cpu"))
    torch.testing.assert_close(split.logits(split.trunk(images)), model.eval()(images.clone()), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "op", ["from_file.default", "save.default", "_print.default", "relu_.default", "__class__.x", "os.system"]
)
def test_a_stored_graph_may_only_compute(model_folder, tmp_path, op):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    graph = json.loads((folder / "graph.json").read_text())
    graph["nodes"][0][1] = op
    (folder / "graph.json").write_text(json.dumps(graph))
    with pytest.raises(RatherthanError, match="safe operators"):
        read_classifier(folder)


def test_batches_are_halved_until_they_fit():
    def within_three(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return list(batch)

    assert list(HalvingBatches(16).map(within_three, range(9))) == [[0, 1], [2, 3], [4, 5], [6, 7], [8]]
    with pytest.raises(RatherthanError, match="--device cpu"):
        list(HalvingBatches(4).map(lambda batch: within_three(range(4)), range(9)))


@pytest.mark.parametrize("name", ["tpu", "cuda:99", "cuda:x"])
def test_a_device_that_is_not_there(name):
    with pytest.raises(RatherthanError, match="device"):
        pick_device(name)
