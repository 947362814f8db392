"""From the user's folder to the gallery, the model gets the input and the numbering that it was trained with."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import ratherthan
from ratherthan import RatherthanError

OPTIONS = {"size": 8, "mean": [0.0], "std": [1.0]}


def nearest(levels):
    """Its output i is for the images whose brightness is closest to levels[i]."""
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.append(nn.Linear(2, len(levels)))
    levels = torch.tensor(levels)
    model[0].weight.data, model[0].bias.data = torch.ones(2, 1, 1, 1), torch.zeros(2)
    model[4].weight.data, model[4].bias.data = levels[:, None].repeat(1, 2), -levels.square()
    return model


def save(path, value, dtype):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((8, 8), value, dtype)).save(path)
    return path


def test_numbered_folders_follow_image_folder_unless_the_user_says_otherwise(tmp_path):
    numbers = [str(number) for number in range(12)]
    for output, name in enumerate(sorted(numbers)):
        save(tmp_path / name / "1.png", 20 * output + 10, "uint8")
    model = nearest([(20 * output + 10) / 255 for output in range(12)])
    assert ratherthan.index(model, tmp_path, names=False, **OPTIONS).accuracy == 1
    assert ratherthan.index(model, tmp_path, names=False, classes=numbers, **OPTIONS).accuracy == 2 / 12


def test_the_depth_of_scans_holds_for_queries_updates_and_trained_models(tmp_path):
    scans, model = tmp_path / "scans", nearest([0.1, 0.8])
    for number in range(4):
        save(scans / "a" / f"{number}.png", 400 + number, "uint16")
        save(scans / "b" / f"{number}.png", 3300 + number, "uint16")
    gallery = ratherthan.index(model, scans, out=tmp_path / "g", names=False, **OPTIONS)
    assert gallery.accuracy == 1
    assert gallery.store.preprocessing.pixels(save(tmp_path / "dark.png", 1000, "uint16")).unique().tolist() == [62]
    assert ratherthan.index(model, scans, names=False, bits=16, **OPTIONS).accuracy == 0.5
    ratherthan.finetune(model, scans, out=tmp_path / "m", epochs=0, **OPTIONS)
    save(scans / "b" / "bright.png", 5000, "uint16")
    with pytest.raises(RatherthanError, match="more than 12 bits"):
        ratherthan.index(model, scans, out=tmp_path / "g", names=False, **OPTIONS)
    with pytest.raises(RatherthanError, match="more than 12 bits"):
        ratherthan.index(tmp_path / "m", scans, names=False)
