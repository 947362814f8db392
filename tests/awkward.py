"""A gallery of three classes, one with a name that must stay text, for a model with a fourth that it lacks."""

import copy
import shutil
from functools import cache

import numpy as np
import torch
from PIL import Image
from small import OPTIONS, SIZE, as_input, drawings

import ratherthan

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = [MARKUP, "=1+1", "$x^$"]
CLASSES = ["teapot", "vase", MARKUP, "$x^$"]
TEAPOT, VASE, NOISE, MISTAKE = 0, 12, 24, 30


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (SIZE, SIZE, 3), dtype=np.uint8))


def images():
    """12 teapots, 12 vases, 6 of noise, and noise that is labelled a vase."""
    return [*drawings(12), *((noise(seed), MARKUP) for seed in range(6)), (noise(6), "vase")]


@cache
def model_from(small_model):
    model, pairs = copy.deepcopy(small_model), images()[:MISTAKE]
    with torch.no_grad():
        features = model.features(torch.stack([as_input(image) for image, _ in pairs]))
        features = features.mean((2, 3))
        wanted = 8 * torch.eye(len(CLASSES))[[CLASSES.index(label) for _, label in pairs]] - 2
        model.fc = torch.nn.Linear(48, len(CLASSES), bias=False)
        model.fc.weight.copy_(torch.linalg.solve(features.T @ features + 1e-2 * torch.eye(48), features.T @ wanted).T)
    return model.eval()


@cache
def shared_gallery(small_model):
    """Only for reading."""
    return ratherthan.index(model_from(small_model), images(), classes=CLASSES, names=False, **OPTIONS)


def own_gallery(small_model, folder):
    return ratherthan.load(shutil.copytree(shared_gallery(small_model).path, folder))
