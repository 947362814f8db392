"""A command replaces only what it wrote, and finds what stands in its way before it trains."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from small import CLASSES, drawings

import ratherthan
from ratherthan import RatherthanError, running
from ratherthan.cli import run_command
from ratherthan.drawn import write_drawn_set
from ratherthan.evaluation import page as evaluation
from ratherthan.files import WRITTEN, write_atomically
from ratherthan.models.classifier import read_classifier, save_classifier

LENGTHS = "image,condition,very_strong,strong,low,very_low\n" + "".join(
    f"{image},{condition},1,{2 + image},5,9\n" for image in range(3) for condition in ("original", "blur:0.5")
)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, b"mine")


@pytest.fixture
def table(tmp_path):
    (tmp_path / "table.csv").write_text(LENGTHS)
    return tmp_path / "table.csv"


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing them takes seconds."""
    monkeypatch.setattr(evaluation, "evaluation_files", lambda *_: {"report.html": b"", "sweep.png": b""})


@pytest.mark.parametrize("is_listed", [True, False], ids=["listed", "of the first release"])
@pytest.mark.parametrize("command", ["finetune", "suppress", "index", "audit"])
def test_the_users_files_outlast_overwriting(command, is_listed, model_folder, gallery, tmp_path):
    options = {"out": (out := tmp_path / "out"), "overwrite": True}
    write = {
        "finetune": lambda: ratherthan.finetune(model_folder, drawings(4), epochs=0, **options),
        "suppress": lambda: ratherthan.suppress(gallery, drawings(16), [0], epochs=0, all_layers=False, **options),
        "index": lambda: ratherthan.index(model_folder, drawings(2), names=False, **options),
        "audit": lambda: ratherthan.audit(gallery, top=0, sample=2, **options),
    }[command]
    write()
    for path in () if is_listed else list(out.rglob(WRITTEN)):
        path.unlink()
    mine = add(out, "notes.txt", "photos/1.png", "model/card.md")
    stale = out / {"audit": "report.html", "index": "model/graph.json"}.get(command, "graph.json")
    expected = stale.read_bytes()
    stale.write_bytes(expected + b" ")
    write()
    assert contents(out).items() >= mine.items()
    assert stale.read_bytes() == expected


def test_a_study_of_the_first_release_goes_whole(table, tmp_path, monkeypatch):
    ratherthan.evaluate(from_lengths=table, out=(out := tmp_path / "out"))
    (out / WRITTEN).unlink()
    mine = add(out, "figure_for_the_talk.png")
    monkeypatch.setattr(evaluation, "evaluation_files", lambda *_: {})
    ratherthan.evaluate(from_lengths=table, out=out, overwrite=True)
    assert contents(out).keys() == {WRITTEN, "lengths.csv", "table1.csv", "statistics.json", *mine}


def test_the_table_of_lengths_is_never_replaced(table, tmp_path, no_figures):
    ratherthan.evaluate(from_lengths=table, out=(out := tmp_path / "out"))
    ratherthan.evaluate(from_lengths=shutil.copy(table, out), out=out, overwrite=True)
    shutil.copy(table, out / "lengths.csv")
    with pytest.raises(RatherthanError, match="is the input"):
        ratherthan.evaluate(from_lengths=out / "lengths.csv", out=out, overwrite=True)
    with pytest.raises(RatherthanError, match="is the input"):
        ratherthan.evaluate(from_lengths=out / "lengths.csv").save(out, overwrite=True)
    assert (out / "table.csv").read_text() == (out / "lengths.csv").read_text() == LENGTHS


def test_a_name_alone_does_not_make_a_file_ours(table, gallery, model_folder, tmp_path, no_figures):
    mine = add(own := tmp_path / "own", "statistics.json", "audit.json", "report.html", "drawn/README.txt")
    with pytest.raises(RatherthanError, match="other files"):
        ratherthan.evaluate(from_lengths=table, out=own, overwrite=True)
    with pytest.raises(RatherthanError, match="other files"):
        ratherthan.audit(gallery, out=own, overwrite=True)
    mine |= add(own, ".ratherthan-run")
    with pytest.raises(RatherthanError, match="other files"):
        ratherthan.demo(model=model_folder, out=own, overwrite=True)
    assert contents(own) == mine
    ratherthan.evaluate(from_lengths=table, out=(out := tmp_path / "out"))
    add(out, "controls.csv")
    with pytest.raises(RatherthanError, match=r"controls\.csv was not written by ratherthan"):
        ratherthan.evaluate(from_lengths=table, out=out, overwrite=True)


@pytest.mark.parametrize("moves", range(1, 7))
def test_an_interruption_among_the_users_files_leaves_no_mixture(model_folder, tmp_path, monkeypatch, moves):
    out, model, replace = shutil.copytree(model_folder, tmp_path / "m"), read_classifier(model_folder), Path.replace
    mine, steps = add(out, "notes.txt"), iter(range(moves - 1, -1, -1))

    def interrupted(path, target):
        if target.parent == out and not next(steps):
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_classifier(model, out)
    monkeypatch.undo()
    assert not (out / "ratherthan.json").exists() or contents(out) == contents(model_folder) | mine
    ratherthan.finetune(model_folder, drawings(3), out=out, overwrite=True, epochs=0)
    assert contents(out).keys() == contents(model_folder).keys() | mine.keys()


@pytest.mark.parametrize(
    "line",
    [
        "finetune {images} --model {g}/model --out {g}/model --overwrite",
        "finetune {images} --model {g}/model --out {link} --overwrite",
        "index {images} --model {g}/model --out {g}/images.lance/inner --no-names",
        "run {images} --model {g}/model --out {g}/model/run --no-names",
        "evaluate --gallery {g} --out {g}/images.lance/_versions/study",
        "audit --gallery {g} --out {g}/names.json",
        "explain {images}/vase/wrong.png --gallery {g} --out {g}/images.lance/data/why.html",
    ],
)
def test_no_command_writes_into_a_gallery(line, own_gallery, image_folder, tmp_path, capsys):
    (link := tmp_path / "link").symlink_to(own_gallery.path / "model")
    before = contents(own_gallery.path)
    assert run_command([word.format(g=own_gallery.path, images=image_folder, link=link) for word in line.split()]) == 2
    assert "is part of the gallery" in capsys.readouterr().err
    assert contents(own_gallery.path) == before


def test_a_run_without_a_study_leaves_none(model_folder, table, tmp_path, no_figures):
    options = {"model": model_folder, "out": (out := tmp_path / "out"), "names": False, "evaluate": False}
    ratherthan.run(drawings(6), **options)
    ratherthan.evaluate(from_lengths=table, out=out / "evaluation")
    mine = add(out, "notes.txt", "model/notes.txt", "gallery/notes.txt", "evaluation/notes.txt")
    ratherthan.run(drawings(6), overwrite=True, **options)
    assert contents(out).items() >= mine.items()
    assert contents(out / "evaluation").keys() == {"notes.txt"}


def test_drawing_again_leaves_no_former_mask(tmp_path):
    for folder, seed in (("again", 1), ("again", 0), ("fresh", 0)):
        write_drawn_set(tmp_path / folder, train=3, test=0, seed=seed)
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(running, "finetune", lambda *_, **__: pytest.fail("The run began to train."))


@pytest.mark.parametrize(
    ("train", "test", "options", "cause"),
    [
        ("a a b b", "a b c", {}, "'c' has no readable training image"),
        ("a a b b", "a a", {}, r"one class only \('a'\)"),
        ("a a b b", "a broken-b", {}, r"one class only \('a'\)"),
        ("a a b b", "a b", {"classes": ["a", "b", "c"]}, "'c' has no readable training image"),
        ("a a b b", "a b", {"classes": ["a", "c"]}, "Add it to --classes"),
        ("a b", "a b", {}, "No image is left for validation"),
        ("a a a a b", "", {}, r"one class only \('a'\)"),
        ("a a b b", "a b", {"relevance": "shap"}, "shap"),
    ],
)
def test_run_checks_the_classes_before_it_trains(train, test, options, cause, model_folder, tmp_path, no_training):
    for split, labels in (("train", train), ("test", test)):
        for number, label in enumerate(labels.split()):
            (file := tmp_path / "data" / split / label[-1] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
            file.touch() if "broken" in label else drawings(3)[number][0].save(file)
    with pytest.raises(RatherthanError, match=cause):
        ratherthan.run(tmp_path / "data", model=model_folder, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["run", "demo", "index"])
def test_a_disk_without_hard_links_is_refused_first(command, model_folder, tmp_path, monkeypatch, no_training):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    images = {"run": {"data": drawings(4)}, "index": {"images": drawings(4), "classes": CLASSES}}.get(command, {})
    with pytest.raises(RatherthanError, match="needs hard links"):
        getattr(ratherthan, command)(model=model_folder, out=tmp_path / "new" / "out", **images)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["gallery.json", "Names.json", "model/graph.json", "../m/model.safetensors"])
def test_no_single_file_replaces_a_stored_one(name, own_gallery, model_folder, tmp_path):
    shutil.copytree(model_folder, tmp_path / "m")
    before = contents(tmp_path)
    with pytest.raises(RatherthanError, match="is part of the"):
        write_atomically(own_gallery.path / name, b"")
    assert contents(tmp_path) == before
    write_atomically(own_gallery.path / "why.html", b"")
