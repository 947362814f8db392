"""The commands on a simulated GPU: no tensors of two devices meet, and the answers are the CPU's."""

import json
from contextlib import suppress

import pytest
import torch
from second_device import MixedDevices, second_device
from small import drawings

import ratherthan
from ratherthan.cli import run_command


def command(*arguments):
    assert run_command([str(argument) for argument in arguments]) == 0


@pytest.mark.parametrize(
    "mix",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([here, there]),
        lambda there, here: here[there.long()],
        lambda there, here: there.index_select(0, here.long()),
        lambda there, here: here.sum().add_(there.sum()),
    ],
)
def test_a_mix_is_found_even_if_it_is_swallowed(mix):
    with pytest.raises(MixedDevices), second_device() as device, suppress(Exception):
        mix(torch.ones(2, device=device), torch.ones(2))


def test_what_a_gpu_allows_works_and_numpy_does_not():
    with second_device() as device:
        values = torch.tensor([1.0, 2.0, 3.0], device=device).requires_grad_()
        (values[[0, 2]].square() * torch.tensor(2.0)).sum().backward()
        assert (values.grad.device, values.grad.cpu().tolist()) == (device, [4, 0, 12])
        with pytest.raises((RuntimeError, TypeError)):
            values.detach().numpy()


@pytest.mark.parametrize("options", [[], ["--all-layers"]])
def test_finetune(model_folder, image_folder, tmp_path, options):
    with second_device():
        command("finetune", image_folder, "--model", model_folder, "--out", tmp_path / "m", "--epochs", 1, *options)


@pytest.mark.parametrize("relevance", ["lrp", "gradient"])
def test_index(model_folder, image_folder, gallery, tmp_path, relevance):
    with second_device():
        command(
            "index", image_folder, "--model", model_folder, "--out", tmp_path, "--no-names", "--relevance", relevance
        )
    assert ratherthan.load(tmp_path).store.table.margins == pytest.approx(gallery.store.table.margins, abs=1e-3)


@pytest.mark.parametrize(("method", "concepts"), [("verified", "parts"), ("verified", "groups"), ("paper", "channels")])
def test_explain(gallery, image_folder, tmp_path, capsys, method, concepts):
    options = ["--method", method, "--concepts", concepts, "--json", "--out", tmp_path / "a.html"]
    image = image_folder / "vase" / "wrong.png"
    with second_device():
        command("explain", image, "--gallery", gallery.path, *options)
    assert (
        json.loads(capsys.readouterr().out.splitlines()[0])["sentence"]
        == gallery.explain(image, method=method, concepts=concepts).sentence
    )
    assert "data:image" in (tmp_path / "a.html").read_text()


def test_upgrade(own_gallery):
    (own_gallery.path / "parts.safetensors").unlink()
    with second_device():
        command("upgrade", "--gallery", own_gallery.path, "--no-names")
    assert "photo" in {why.proof for why in ratherthan.load(own_gallery.path).explain_many(range(4))}


def test_the_counterfactual_of_a_new_image(gallery):
    image = drawings(1, 200)[0][0]
    with second_device():
        why = ratherthan.load(gallery.path).explain(image)
        photo, edited = why.counterfactual(), why.what_if(gallery.store.parts.all_ids[:4])
    expected = gallery.explain(image)
    torch.testing.assert_close(photo, expected.counterfactual())
    assert edited.margin == pytest.approx(expected.what_if(gallery.store.parts.all_ids[:4]).margin, abs=1e-3)


def test_evaluate(own_gallery, tmp_path):
    with second_device():
        command("evaluate", "--gallery", own_gallery.path, "--out", tmp_path / "e", "--queries", 2)


def test_audit(own_gallery, tmp_path):
    with second_device():
        command("audit", "--gallery", own_gallery.path, "--out", tmp_path / "a")


@pytest.mark.parametrize("layers", ["--all-layers", "--no-all-layers"])
def test_suppress(own_gallery, image_folder, tmp_path, layers):
    options = ["--concept", 0, "--out", tmp_path / "m", "--epochs", 1, layers]
    with second_device():
        command("suppress", image_folder, "--gallery", own_gallery.path, *options)
