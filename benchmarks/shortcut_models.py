"""The images and the models in which shortcuts.py plants its marks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import timm
import torch
from common import PAIRS, WORK, images_of
from planting import planted
from torch import nn

import ratherthan
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.drawn import draw
from ratherthan.models.classifier import save_classifier
from ratherthan.models.loading import load_classifier

SIDE = 160
SQUARE = Preprocessing((SIDE, SIDE), SIDE)


def pretrained(name):
    return timm.create_model(name, pretrained=True, num_classes=2)


def two_stages():
    """ResNet-18's first two. The whole finds the drawings so easy that it ignores most marks."""
    model = pretrained("resnet18")
    model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(128, 2)
    return model


def small_network():
    widths = (3, 16, 32, 64, 128, 128)
    blocks = [
        nn.Sequential(nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.ReLU())
        for narrow, wide in pairwise(widths)
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 2))


@dataclass(frozen=True)
class Setting:
    """`classes` are the one that is marked in training, and the one to which the mark moves.

    With `epochs`, plain PyTorch trains the whole network at that `rate`. Without, `finetune` trains its head.
    """

    data: str
    classes: tuple[str, str]
    network: Callable[[], nn.Module]
    epochs: int = 0
    rate: float = 0.0


SHIRTS, DRAWN = ("clothing", PAIRS["shirts"][1:]), ("drawn", ("teapot", "vase"))
SETTINGS = {
    "shirts-frozen": Setting(*SHIRTS, partial(pretrained, "resnet18")),
    "shirts-trained": Setting(*SHIRTS, partial(pretrained, "resnet18"), epochs=5, rate=1e-3),
    "drawn-frozen": Setting(*DRAWN, two_stages),
    "drawn-trained": Setting(*DRAWN, small_network, epochs=30, rate=5e-3),
    "coats-vgg16": Setting("clothing", PAIRS["coats"][:0:-1], partial(pretrained, "vgg16")),
}


@cache
def pictures(name):
    """The training and the test (image, label) pairs."""
    data, classes = SETTINGS[name].data, SETTINGS[name].classes
    if data == "drawn":
        splits = [
            [(draw(label, first + 1000 * k + n).image, label) for k, label in enumerate(classes) for n in range(100)]
            for first in (0, 5000)
        ]
    else:
        images = images_of(data)
        splits = [[(images[i].image, images[i].label) for i in images.splits[split]] for split in ("train", "test")]
    return [
        [(SQUARE.picture(SQUARE.pixels(image)), label) for image, label in split if label in classes]
        for split in splits
    ]


def trained(model, pairs, setting):
    images = SQUARE.inputs([SQUARE.pixels(image) for image, _ in pairs])
    labels = torch.tensor([setting.classes.index(label) for _, label in pairs])
    batches = [batch for _ in range(setting.epochs) for batch in torch.randperm(len(pairs)).split(16)]
    optimiser = torch.optim.Adam(model.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, setting.rate, len(batches))
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def model_for(name, mark):
    """The folder of a model trained with that mark on one class, or with None on clean images."""
    folder, setting = WORK / "shortcuts" / f"{name}-{mark or 'clean'}" / "model", SETTINGS[name]
    if not folder.exists():
        torch.manual_seed(0)
        train = planted(pictures(name)[0], mark, setting.classes[0]) if mark else pictures(name)[0]
        if setting.epochs:
            model = trained(setting.network(), train, setting)
            save_classifier(load_classifier(model, {"classes": setting.classes, "size": SIDE}), folder)
        else:
            ratherthan.finetune(setting.network(), train, out=folder, size=SIDE)
    return folder
