"""A gallery keeps the images that are out of reach, and nothing of those that were removed."""

import copy
import errno
import os
import shutil
from pathlib import Path

import pytest
from small import CLASSES, OPTIONS, drawings
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import Resize

import ratherthan
from ratherthan import RatherthanError
from ratherthan.concepts.names import Name
from ratherthan.store import writing


def save(pairs, folder):
    for number, (image, label) in enumerate(pairs):
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / label / f"{number}.png")
    return folder


@pytest.fixture
def images(tmp_path):
    """Three teapots and three vases, and two more teapots in teapot/more."""
    folder = save(drawings(3), tmp_path / "images")
    save([(image, "more") for image, _ in drawings(2, 40)[:2]], folder / "teapot")
    return folder


@pytest.fixture
def index(model_folder, tmp_path):
    return lambda images, **options: ratherthan.index(model_folder, images, out=tmp_path / "g", names=False, **options)


def held(gallery):
    table = gallery.store.table
    assert len(set(table.indices.tolist())) == len(table)
    return dict(zip(table.paths(table.indices), table.read("pixels", table.indices), strict=True))


def deny(monkeypatch, owner, function, path):
    """As without permission, which the superuser never is."""
    original = getattr(owner, function)

    def call(target, *arguments, **options):
        if str(target) == str(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(target, *arguments, **options)

    monkeypatch.setattr(owner, function, call)


@pytest.mark.parametrize("fault", ["file link", "folder link", "file permission", "folder permission"])
def test_what_cannot_be_read_now_stays(index, images, tmp_path, monkeypatch, fault):
    path = images / ("teapot/more" if "folder" in fault else "teapot/more/0.png")
    path.symlink_to(path.rename(disk := tmp_path / "disk"))
    before = held(index(images))
    if "link" in fault:
        disk.rename(tmp_path / "unplugged")
    else:
        deny(monkeypatch, *((os, "scandir") if "folder" in fault else (Path, "open")), path)
    (images / "teapot/0.png").unlink()
    # torchvision leaves out what it cannot enter, without a word.
    source = ImageFolder(images) if "folder" in fault else images
    with pytest.raises(RatherthanError, match=r"would lose \d of the images.*teapot/more/0.png"):
        index(source, overwrite=True)
    del before["teapot/0.png"]
    assert held(index(source)) == before
    monkeypatch.undo()
    if "link" in fault:
        (tmp_path / "unplugged").rename(disk)
    assert list(held(index(images)).items()) == list(before.items())


def test_an_empty_folder_may_be_an_unplugged_disk(index, images):
    index(images)
    for file in (images / "teapot/more").iterdir():
        file.unlink()
    with pytest.raises(RatherthanError, match="delete the empty folder"):
        index(images)
    (images / "teapot/more").rmdir()
    assert len(index(images)) == 6


def test_a_table_keeps_what_it_lists_and_cannot_reach(index, images):
    lines = [f"{file.relative_to(images)},{file.relative_to(images).parts[0]}\n" for file in images.rglob("*.png")]
    (table := images / "list.csv").write_text("".join(["path,label\n", *lines]))
    index(table)
    shutil.rmtree(images / "teapot/more")
    (images / "vase/3.png").unlink()
    table.write_text(table.read_text().replace("teapot/more/1.png,teapot\n", ""))
    assert {path for path in held(index(table)) if "more" in path or "3" in path} == {"teapot/more/0.png"}


def test_a_dataset_that_fails_to_fetch_an_image_keeps_it(index, images, tmp_path):
    dataset = ImageFolder(images, Resize(48))
    before = held(index(dataset))
    (images / "teapot/more").rename(tmp_path / "unplugged")
    assert held(index(dataset)) == before


def test_unreadable_images_overwrite_nothing(index, images, tmp_path):
    before = held(index(images))
    with pytest.raises(RatherthanError, match="None of the images"):
        index([(b"broken", label) for label in CLASSES], overwrite=True)
    assert held(ratherthan.load(tmp_path / "g")) == before


def test_a_removed_image_leaves_no_bytes_and_no_old_version(index, images, monkeypatch):
    monkeypatch.setattr(writing, "_FRAGMENT_BYTES", 1)
    gallery = index(images, batch_size=2)
    before, lance = held(gallery), gallery.path / "images.lance"
    thumbnails = dict(zip(before, gallery.store.table.thumbnails(range(8)), strict=True))

    def on_disk():
        content = b"".join(file.read_bytes() for file in gallery.path.rglob("*") if file.is_file())
        return {path for path, thumbnail in thumbnails.items() if thumbnail[-200:-100] in content}

    assert on_disk() == set(before)
    untouched = gallery.store.table.dataset.get_fragments()[-1].data_files()[0].path
    for path in ("teapot/0.png", "teapot/1.png", "teapot/2.png"):
        (images / path).unlink()
        del before[path]
    updated = index(images)
    assert (held(updated), on_disk()) == (before, set(before))
    assert len(updated.store.table.dataset.versions()) == 1
    assert (lance / "data" / untouched).exists()


def test_what_a_killed_run_never_committed_is_cleaned_up(index, images):
    gallery = index(images)
    files = set(gallery.path.glob("images.lance/data/*"))
    writing._write_fragments(gallery.path, gallery.store.table.dataset.to_table())
    index(images)
    assert set(gallery.path.glob("images.lance/data/*")) == files


def test_other_images_get_their_own_concepts_and_renamed_ones_do_not(index, images, model_folder, tmp_path):
    first = index(images)
    first.concepts.rename(0, "my name")
    first.store.names.set_automatic({(channel,): Name("spout", "a", 0.9) for channel in range(48)})
    concepts = list(first.concepts)
    for file in list(images.rglob("*.png")):
        file.rename(file.with_stem(f"renamed_{file.stem}"))
    assert list(index(images, overwrite=True, seed=5).concepts) == concepts
    others = save(drawings(4, 700), tmp_path / "others")
    replaced, fresh = index(others, overwrite=True), ratherthan.index(model_folder, others, names=False)
    assert replaced.store.groups == fresh.store.groups != first.store.groups
    assert not any(concept.name for kind in ("groups", "channels") for concept in replaced.concepts.all(kind=kind))
    assert "my name" in (replaced.path / "former-names-1.json").read_text()


@pytest.mark.parametrize("change", ["removed image", "overwritten", "other weights", "same weights", "moved"])
def test_an_open_gallery_that_was_changed_says_to_reopen(index, images, small_model, tmp_path, change):
    opened, query = ratherthan.load(index(images).path), drawings(1, 90)[0][0]
    if change == "removed image":
        (images / "vase/3.png").unlink()
        index(images)
    elif change == "moved":
        opened.path.rename(tmp_path / "elsewhere")
    else:
        model = copy.deepcopy(small_model)
        model.fc.bias.data += change == "other weights"
        model.features[2] = nn.ELU() if change == "same weights" else nn.ReLU()
        ratherthan.index(model, images, out=opened.path, overwrite=True, names=False, classes=CLASSES, **OPTIONS)
    if "weights" in change:
        with pytest.raises(RatherthanError, match="Reopen"):
            opened.class_number("vase")
    for question in (0, query):
        with pytest.raises(RatherthanError, match="Reopen"):
            opened.explain(question)


def test_overwriting_spares_a_model_that_is_only_linked(index, images, tmp_path):
    model = index(images).path / "model"
    model.symlink_to(shared := model.rename(tmp_path / "shared"))
    files = {file: file.stat().st_ino for file in shared.iterdir()}
    index(images, overwrite=True)
    assert not model.is_symlink()
    assert {file: file.stat().st_ino for file in shared.iterdir()} == files


def test_a_damaged_gallery_still_says_to_restore(own_gallery):
    for file in own_gallery.path.glob("images.lance/data/*"):
        file.write_bytes(b"")
    with pytest.raises(RatherthanError, match="Restore"):
        own_gallery.explain(0)
