"""A small network and small drawings for it."""

from collections import OrderedDict
from functools import cache

import numpy as np
import torch
from torch import nn

from ratherthan.drawn import draw

CLASSES = ["teapot", "vase"]
SIZE = 48
OPTIONS = {"size": SIZE, "mean": [0.5], "std": [0.25]}


class SmallNet(nn.Sequential):
    """Its default layer is "features": 48 channels on a 6×6 grid."""

    def __init__(self, classes=2):
        blocks = [
            layer
            for inputs, outputs in ((3, 12), (12, 24), (24, 48))
            for layer in (nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
        ]
        head = {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(48, classes)}
        super().__init__(OrderedDict(features=nn.Sequential(*blocks), **head))


@cache
def drawings(count, first_seed=0):
    """`count` teapots and then `count` vases, as (image, label)."""
    return [
        (draw(label, first_seed + count * place + number).image.resize((SIZE, SIZE)), label)
        for place, label in enumerate(CLASSES)
        for number in range(count)
    ]


def as_input(image):
    """The preprocessing of OPTIONS, written out."""
    return (torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1) / 255 - 0.5) / 0.25


def as_batch(pairs):
    return torch.stack([as_input(image) for image, _ in pairs]), torch.tensor(
        [CLASSES.index(label) for _, label in pairs]
    )
