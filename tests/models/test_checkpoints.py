"""Weights load from the files that trainers write, and nothing in those files runs."""

import argparse
import collections
import pathlib
import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file, save_model
from small import SmallNet
from torch import nn

from ratherthan import RatherthanError
from ratherthan.models.loading import open_module


class AttributeDict(dict):
    pass


class Copy:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copy, (__file__, self.path)


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=0, rtol=0)


def parallel_features(model):
    return {name.replace("features.", "features.module."): value for name, value in model.state_dict().items()}


CHECKPOINTS = {
    "timm": lambda model: {"state_dict": model.state_dict(), "args": argparse.Namespace(out=pathlib.Path("runs"))},
    "lightning": lambda model: {
        "state_dict": nn.ModuleDict({"net": model}).state_dict(),
        "hyper_parameters": AttributeDict(rate=0.1, options=argparse.Namespace(seed=1)),
    },
    "scores": lambda model: {
        "model": model.state_dict(),
        "best": np.float64(0.9),
        "history": collections.defaultdict(list, loss=[np.ones(2)]),
    },
    "another key": lambda model: {"weights": model.state_dict(), "best": torch.ones(()), "adam": {0: torch.ones(2)}},
    "inner DataParallel": parallel_features,
    "averaged": lambda model: torch.optim.swa_utils.AveragedModel(model).state_dict(),
    "sharded": lambda model: {
        "_orig_mod." + name.replace(".", "._checkpoint_wrapped_module.", 1): value
        for name, value in model.state_dict().items()
    },
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_trainers_checkpoint(tmp_path, name):
    model = SmallNet()
    torch.save(CHECKPOINTS[name](model), tmp_path / "last.ckpt")
    assert_same_weights(open_module(SmallNet(), tmp_path / "last.ckpt"), model)


def test_a_checkpoint_in_pytorchs_former_format(tmp_path):
    model = SmallNet()
    content = {"state_dict": model.state_dict(), "args": argparse.Namespace(rate=0.1)}
    torch.save(content, tmp_path / "old.pth.tar", _use_new_zipfile_serialization=False)
    assert_same_weights(open_module(SmallNet(), tmp_path / "old.pth.tar"), model)


def test_what_lies_beside_the_weights_does_not_run(tmp_path):
    model, allowed = SmallNet(), set(torch.serialization.get_safe_globals())
    torch.save({"state_dict": model.state_dict(), "callback": Copy(tmp_path / "ran")}, tmp_path / "last.ckpt")
    assert_same_weights(open_module(SmallNet(), tmp_path / "last.ckpt"), model)
    assert not (tmp_path / "ran").exists()
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SmallNet, "pickled model"),
        (lambda: {"teacher": SmallNet().state_dict(), "student": SmallNet().state_dict()}, "several models"),
        (lambda: SmallNet().state_dict() | {"extra.weight": torch.ones(2)}, "has no 'extra.weight'"),
        (lambda: dict([*SmallNet().state_dict().items()][:-1]), "another model"),
    ],
)
def test_unclear_files_are_refused(tmp_path, content, message):
    torch.save(content(), tmp_path / "w.pt")
    with pytest.raises(RatherthanError, match=message):
        open_module(SmallNet(), tmp_path / "w.pt")


def test_the_model_may_be_the_wrapper(tmp_path):
    model = SmallNet()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    assert_same_weights(open_module(nn.ModuleDict({"net": SmallNet()}), tmp_path / "w.pt").net, model)


def test_tied_weights_in_safetensors(tmp_path):
    def tied():
        return nn.Sequential(*[nn.Linear(2, 2)] * 2)

    model = tied()
    save_model(model, tmp_path / "w.safetensors")
    assert_same_weights(open_module(tied(), tmp_path / "w.safetensors"), model)


@pytest.mark.parametrize("as_module", [False, True])
def test_transformers_own_file(tmp_path, as_module):
    def vit(labels):
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        return transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, num_labels=labels, **sizes))

    trained = vit(3)
    trained.save_pretrained(tmp_path / "trained")
    vit(5).save_pretrained(tmp_path / "base")
    found = open_module(vit(3) if as_module else tmp_path / "base", tmp_path / "trained" / "model.safetensors")
    assert_same_weights(found, trained)
    with pytest.raises(RatherthanError, match="--weights"):
        open_module(vit(4), tmp_path / "trained" / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("torchvision/squeezenet1_1", lambda: torchvision.models.squeezenet1_1(num_classes=3)),
        ("torchvision/mobilenet_v3_small", lambda: torchvision.models.mobilenet_v3_small(num_classes=1100)),
        ("test_resnet", lambda: timm.create_model("test_resnet", num_classes=1)),
    ],
)
def test_the_weights_decide_the_size_of_the_head(tmp_path, name, build):
    model = build()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    assert_same_weights(open_module(name, tmp_path / "w.safetensors"), model)


@pytest.mark.parametrize(("name", "side_heads"), [("inception_v3", True), ("googlenet", False)])
def test_inceptions_rescale_their_input_as_with_their_own_weights(tmp_path, name, side_heads):
    model = torchvision.models.get_model(name, transform_input=True, aux_logits=side_heads, init_weights=False)
    model.fc = nn.Linear(model.fc.in_features, 2)
    torch.save(model.eval().state_dict(), tmp_path / "w.pt")
    images = torch.randn(1, 3, 80, 80)
    torch.testing.assert_close(
        open_module(f"torchvision/{name}", tmp_path / "w.pt")(images), model(images), atol=0, rtol=0
    )
