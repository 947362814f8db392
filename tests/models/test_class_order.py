"""Which output a label gets, when the model names none."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from ratherthan import RatherthanError
from ratherthan.api.class_order import named_by_labels
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.data.sources import read_images
from ratherthan.models.classifier import Classifier

NUMBERS = [str(number) for number in range(12)]
FROM_ONE = [str(number) for number in range(1, 13)]
WORDS = [f"class_{number}" for number in range(12)]


@cache
def grey(level):
    return Image.new("L", (1, 1), level)


def named(order, present=None, *, images=None, sees=True, is_settled=False):
    """The classes given to a model that knows `order`: each image's grey level is its true output."""
    images = images or read_images([(grey(order.index(label)), label) for label in present or order])
    unit = Preprocessing((1, 1), 1, mean=(0.0,), std=(1 / 255,))
    model = Classifier("model", SimpleNamespace(multi_label=False), tuple(map(str, range(len(order)))), unit)
    split = SimpleNamespace(
        trunk=lambda x: x.flatten(1) * sees, logits=lambda level: -(level - torch.arange(len(order))).abs()
    )
    return list(named_by_labels(model, split, images, images.labels(), is_settled=is_settled).classes)


@pytest.mark.parametrize(
    "order",
    [
        NUMBERS,
        sorted(NUMBERS),
        FROM_ONE,
        sorted(FROM_ONE),
        WORDS,
        sorted(WORDS),
        ["Zebra", "ant"],
        ["ant", "Zebra"],
        ["fig", "éclair"],
        ["éclair", "fig"],
    ],
    ids=" ".join,
)
def test_the_predictions_choose_among_the_usual_orders(order):
    assert named(order) == order


@pytest.mark.parametrize("order", [NUMBERS, sorted(NUMBERS), FROM_ONE, sorted(FROM_ONE)], ids=" ".join)
def test_some_of_the_numbered_folders_are_enough(order):
    assert named(order, ["2", "3", "10"]) == order


def test_numbers_that_the_predictions_do_not_settle_are_refused():
    with pytest.raises(RatherthanError, match=r"as numbers .* or as text .*--classes"):
        named(NUMBERS, sees=False)
    assert named(NUMBERS, sees=False, is_settled=True) == NUMBERS
    assert named(NUMBERS[:10], sees=False) == NUMBERS[:10]
    assert named(WORDS, sees=False) == sorted(WORDS)


def test_an_unusual_order_is_refused_unless_the_dataset_declares_it():
    order = ["vase", "cup", "teapot"]
    with pytest.raises(RatherthanError, match=r"suggest the order \['vase', 'cup', 'teapot'\]"):
        named(order)
    images = replace(read_images([(grey(0), "vase"), (grey(1), "cup")]), classes=tuple(order))
    assert named(order, images=images) == order


def test_a_part_of_an_image_folder_keeps_its_numbering(tmp_path):
    from torch.utils.data import Subset
    from torchvision.datasets import ImageFolder

    for label in NUMBERS:
        (tmp_path / label).mkdir()
        grey(0).save(tmp_path / label / "1.png")
    folder = ImageFolder(tmp_path)
    assert named(NUMBERS, images=read_images(Subset(folder, [2, 5])), sees=False) == folder.classes
