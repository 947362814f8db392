"""Folders as people spell and nest them."""

import os
from pathlib import Path

import pytest

from ratherthan import RatherthanError
from ratherthan.data.folders import find_images
from ratherthan.data.sources import read_images


def found(root, *folders):
    """The class and split of each folder's image."""
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "1.png").touch()
    return {str(Path(file.path).parent): (file.label, file.split) for file in find_images(root)}


@pytest.mark.parametrize(
    "layout",
    [
        {"seg_train/seg_train/*": "train", "seg_test/seg_test/*": "test", "seg_pred/seg_pred": None},
        {"Training Set/*": "train", "TestData/*": "test", "valid-images/*": "val"},
        {"train2017/*": "train", "val2017/*": "val"},
        {"1_trainset/*": "train", "2_dev/*": "val", "3_holdout/*": "test"},
        {"Entraînement/*": "train", "Prueba/*": "test"},
        {"asl_train/*": "train", "my_test/*": "test"},
        {"seg_train/*": "train"},
        {"archive/xray/train/*": "train", "archive/xray/test/*": "test", "samples": None},
        {"archive/train/*": "train"},
        {"train/images/*": "train", "test/images/*": "test"},
        {"train/train/*": "train", "test/test": None},
        {"train/*": "train", "val/images": None},
        {"train/*": "train", "unlabeled": None},
        {"train/train/*": "train", "train/val/*": "val", "test/*": "test"},
        {"train/*": "train", "test/*": "test", "train_masks/*": None},
        {"*/train": "train", "*/test": "test"},
        {"*/train/patient_*1": "train", "*/test/patient_*2": "test"},
        {"*": "train", "test/*": "test"},
    ],
    ids=" ".join,
)
def test_splits_never_become_classes(tmp_path, layout):
    folders = {pattern.replace("*", label): (label, split) for pattern, split in layout.items() for label in "ab"}
    assert found(tmp_path, *folders) == {folder: place for folder, place in folders.items() if place[1]}


@pytest.mark.parametrize(
    "folders",
    [
        ["bullet_train", "test_tube"],
        ["bullet_train/images", "test_tube/images", "car/images"],
        ["valid", "invalid"],
        ["train/steam", "train/electric", "car/red", "car/blue"],
        ["contest", "strain", "interval"],
        ["vehicles/train", "vehicles/car", "animals/cat"],
        ["vehicles/train/steam", "vehicles/train/electric", "animals/cat"],
        ["teapot/museum", "teapot/home"],
        ["photo", "sunset"],
    ],
    ids=" ".join,
)
def test_classes_that_sound_like_splits_stay_classes(tmp_path, folders):
    assert found(tmp_path, *folders) == {folder: (folder.split("/")[0], None) for folder in folders}


def test_trains_are_a_class_within_splits(tmp_path):
    folders = ["train/train", "train/car", "test/train"]
    assert found(tmp_path, *folders) == {folder: tuple(reversed(folder.split("/"))) for folder in folders}


@pytest.mark.parametrize(
    "above", [["fold1/train", "fold1/test", "fold2/train", "fold2/test"], ["train", "kept_back"]], ids=" ".join
)
def test_an_unclear_layout_is_refused(tmp_path, above):
    with pytest.raises(RatherthanError, match="table of paths, labels and splits"):
        found(tmp_path, *(f"{folder}/{label}" for folder in above for label in "ab"))


def test_an_image_folder_of_splits_is_refused(tmp_path):
    from torchvision.datasets import ImageFolder

    found(tmp_path, "train/a", "test/a")
    with pytest.raises(RatherthanError, match="classes are splits"):
        read_images(ImageFolder(tmp_path))


def test_a_folder_on_an_unplugged_disk_is_not_passed_over(tmp_path):
    (tmp_path / "notes.txt").symlink_to(tmp_path / "gone")
    assert len(found(tmp_path, "a", "b")) == 2
    (tmp_path / "001.Albatross").symlink_to(tmp_path / "gone")
    with pytest.raises(RatherthanError, match="Albatross is a link that cannot be followed"):
        find_images(tmp_path)


def test_a_folder_without_permission_is_not_passed_over(tmp_path, monkeypatch):
    def scandir(folder, listing=os.scandir):
        if Path(folder).name == "b":  # chmod would not stop root.
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(RatherthanError, match=r"b cannot be read \(Permission denied\)"):
        found(tmp_path, "a", "b")
