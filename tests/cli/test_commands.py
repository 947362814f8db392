"""The command line, as a user calls it."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from small import CLASSES, OPTIONS, drawings

import ratherthan
from ratherthan.cli import run_command

OWN = ["--size", "48", "--mean", "0.5", "--std", "0.25,0.25,0.25"]


def command(capsys, *arguments):
    status = run_command([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from ratherthan.cli import _parser; _parser(); print({'torch', 'numpy', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_explain_imports_no_model_library(gallery, image_folder):
    arguments = ["explain", str(image_folder / "vase" / "wrong.png"), "--gallery", str(gallery.path)]
    heavy = {"timm", "transformers", "torchvision", "matplotlib", "scipy.stats", "scipy.cluster", "torch._dynamo"}
    code = f"import sys, ratherthan.cli as cli; cli.run_command({arguments}); print({heavy} & set(sys.modules))"
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines[0].startswith("The model classified the image as a teapot instead of a vase because")
    assert lines[-1] == "set()"


def test_a_factory_is_indexed_and_explained_as_in_python(capsys, small_model, image_folder, gallery, tmp_path):
    torch.save(small_model.state_dict(), tmp_path / "w.pt")
    (tmp_path / "classes.txt").write_text("pot\r\nvase\r\n", encoding="utf-8-sig")
    model = ["--model", "small:SmallNet", "--weights", tmp_path / "w.pt", "--classes", tmp_path / "classes.txt", *OWN]
    status, out, err = command(
        capsys, "index", image_folder, *model, "--map", "teapot=pot", "--out", tmp_path / "g", "--no-names"
    )
    assert (status, "33 images" in out, "Concept layer: features" in err) == (0, True, True)
    files = sorted(image_folder.glob("vase/*"))[:3]
    status, out, _ = command(capsys, "explain", *files, "--gallery", tmp_path / "g", "--json")
    expected = [
        json.dumps(why.to_dict()).replace('"teapot"', '"pot"').replace("a teapot", "a pot")
        for why in gallery.explain_many(files)
    ]
    assert (status, out.splitlines()) == (0, expected)


def test_one_bad_image_does_not_stop_the_others(capsys, gallery, image_folder):
    good = image_folder / "vase" / "wrong.png"
    status, out, err = command(capsys, "explain", "absent.png", good, "--gallery", gallery.path, "--json")
    assert (status, json.loads(out)["image"]) == (2, str(good))
    assert "absent.png" in err


def test_layers(capsys, model_folder):
    status, out, _ = command(capsys, "layers", "--model", model_folder)
    assert status == 0
    assert ["features", "48", "36", "default"] in [line.split() for line in out.splitlines()]


@pytest.fixture
def places(tmp_path, gallery, model_folder, image_folder):
    (tmp_path / "empty").mkdir()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.txt").write_text("years of work")
    shutil.copytree(image_folder / "vase", tmp_path / "one" / "vase")
    shutil.copytree(tmp_path / "one", tmp_path / "odd")
    shutil.copytree(image_folder / "teapot", tmp_path / "odd" / "kettle")
    vase = image_folder / gallery.store.table.paths(gallery.store.table.correct(1)[:1])[0]
    return {"tmp": tmp_path, "gallery": gallery.path, "model": model_folder, "images": image_folder, "vase": vase}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("index {tmp}/absent --model {model} --out {tmp}/g", "does not exist"),
        ("index {tmp}/empty --model {model} --out {tmp}/g", "no images"),
        ("index {tmp}/one --model {model} --out {tmp}/g", "one class only"),
        ("run {tmp}/one --out {tmp}/g", "one class only"),
        ("index {tmp}/odd --model {model} --out {tmp}/g", "'kettle'"),
        ("index {images} --model {model} --layer featurs --out {tmp}/g", "Try 'features'"),
        ("run {images} --model {model} --layer featurs --out {tmp}/g", "Try 'features'"),
        ("index {images} --model resnet500 --out {tmp}/g", "'resnet50'"),
        ("index {images} --model {tmp}/absent --out {tmp}/g", "no model folder"),
        ("index {images} --model {tmp}/mine --out {tmp}/g", "not a model folder"),
        ("index {images} --model small:Absent --out {tmp}/g", "gave no model"),
        ("index {images} --model {model} --vocabulary {tmp}/absent.txt --out {tmp}/g", "absent.txt"),
        ("index {images} --model {model} --batch-size 0 --out {tmp}/g", "--batch-size"),
        ("index {images} --model {model} --out {tmp}/mine --overwrite", "other files"),
        ("finetune {images} --model {model} --out {tmp}/mine --overwrite", "other files"),
        ("finetune {images} --model {model} --out {model}", "--overwrite"),
        ("run {images} --model {model} --out {tmp}/mine", "other files"),
        ("demo --out {tmp}/mine --overwrite", "other files"),
        ("explain {vase} --gallery {tmp}/absent", "no gallery"),
        ("explain {tmp}/absent.png --gallery {gallery}", "absent.png"),
        ("explain {vase} --gallery {gallery} --rather-than jug", "'jug'"),
        ("explain {vase} --gallery {gallery} --rather-than vase", "already"),
        ("explain {vase} --gallery {gallery} --views 9", "--views"),
        ("explain {vase}", "--gallery"),
        ("explian", "invalid choice"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(capsys, places, line, cause):
    status, out, err = command(capsys, *(word.format(**places) for word in line.split()))
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert not (places["tmp"] / "g").exists()
    assert [path.name for path in (places["tmp"] / "mine").iterdir()] == ["thesis.txt"]


def test_names_cannot_steer_the_terminal(small_model):
    classes = ["\x1b[2J[red]=1+1", "$x^$\n<b>"]
    images = [(image, classes[CLASSES.index(label)]) for image, label in drawings(4)]
    text = str(ratherthan.index(small_model, images, classes=classes, names=False, **OPTIONS).explain(0))
    assert "\x1b" not in text
    assert "\\x1b[2J[red]=1+1" in text
    assert "$x^$\\n<b>" in text


@pytest.mark.parametrize("has_splits", [False, True])
def test_run_indexes_only_what_it_did_not_train_on(capsys, model_folder, image_folder, tmp_path, has_splits):
    data = shutil.copytree(image_folder, tmp_path / "data" / "train" if has_splits else tmp_path / "data")
    for number, (image, label) in enumerate(drawings(5, 300) if has_splits else ()):
        (data.parent / "test" / label).mkdir(parents=True, exist_ok=True)
        image.save(data.parent / "test" / label / f"{number}.png")
    arguments = ["run", tmp_path / "data", "--model", model_folder, "--out", tmp_path / "out", "--no-names"]
    status, out, _ = command(capsys, *arguments)
    gallery = ratherthan.load(tmp_path / "out" / "gallery")
    assert (status, out.splitlines()[-1]) == (0, str(tmp_path / "out" / "report.html"))
    assert f"Test accuracy: {gallery.accuracy:.1%} of {len(gallery)} images" in out
    assert len(gallery) == (10 if has_splits else 16)
    assert "The model classified the image as" in (tmp_path / "out" / "report.html").read_text()
    assert (tmp_path / "out" / "evaluation" / "lengths.csv").exists()
    assert "evaluation/report.html" in (tmp_path / "out" / "report.html").read_text()
    assert command(capsys, *arguments)[0] == 2


def test_run_has_one_copy_of_the_weights_and_its_report_before_the_study(
    model_folder, image_folder, tmp_path, monkeypatch
):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("ratherthan.running.evaluate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ratherthan.run(image_folder, model=model_folder, out=tmp_path, names=False)
    page = (tmp_path / "report.html").read_text()
    assert ("The model classified the image as" in page, "evaluation/report.html" in page) == (True, False)
    assert (tmp_path / "model/model.safetensors").samefile(tmp_path / "gallery/model/model.safetensors")
    ratherthan.finetune(model_folder, drawings(8, 500), out=tmp_path / "model", overwrite=True)
    assert ratherthan.load(tmp_path / "gallery").explain(0).fact in CLASSES


def test_demo_says_that_its_images_are_drawn(capsys, model_folder, tmp_path):
    status, out, err = command(
        capsys, "demo", "--model", model_folder, "--out", tmp_path, "--no-names", "--no-evaluate"
    )
    assert (status, "of 80 images" in out, "drawn" in err) == (0, True, True)
    assert "drawn by ratherthan" in (tmp_path / "report.html").read_text()


def test_real_photos(capsys, photos, tmp_path):
    arguments = ["--model", "resnet18", "--out", tmp_path / "out", "--no-names", "--no-evaluate"]
    assert command(capsys, "run", photos / "teapot_vase", *arguments)[0] == 0
    gallery = ratherthan.load(tmp_path / "out" / "gallery")
    assert (len(gallery), gallery.accuracy >= 0.95) == (120, True)
    for why in gallery.explain_many(sorted(photos.glob("teapot_vase_wild/*/*.jpg"))):
        assert why.prediction_after_swap == why.foil != why.fact
