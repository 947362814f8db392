"""A model's own labels are kept, and ImageNet's are recognised."""

import pytest
import timm
import transformers
from small import OPTIONS, SmallNet, drawings
from timm.data import ImageNetInfo

import ratherthan
from ratherthan import RatherthanError
from ratherthan.data.labels import ClassIndex
from ratherthan.models.libraries import own_names

SYNSETS = ImageNetInfo().label_names()
IMAGENET = [*map(ImageNetInfo().label_name_to_description, SYNSETS)]


def index_of(labels):
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], id2label=dict(enumerate(labels)))
    return ClassIndex(*own_names(transformers.ResNetForImageClassification(config), len(labels)))


@pytest.mark.parametrize(
    "labels", [["tench", "pike"], ["tench", *(f"fish {number}" for number in range(999))], SYNSETS[::-1]]
)
def test_own_labels_are_kept(labels):
    assert list(index_of(labels).classes) == labels


@pytest.mark.parametrize("labels", [IMAGENET, SYNSETS])
@pytest.mark.parametrize("before", [[], ["background"]])
def test_imagenets_labels_answer_to_all_their_names(before, labels):
    find = index_of(before + labels).find
    assert [find(name) - len(before) for name in ("teapot", "Tinca tinca", "n03126707")] == [849, 0, 517]


def test_a_class_that_replaced_one_of_imagenets_keeps_its_name():
    assert index_of([*IMAGENET[:849], "samovar", *IMAGENET[850:]]).classes[848:850] == ("tape player", "samovar")


@pytest.mark.parametrize(
    ("names", "expected"),
    [({"2": "c", "0": "a", "1": "b"}, ("a", "b", "c")), ({0: "a", 2: "c"}, ("a", "1", "c"))],
)
def test_timms_labels_as_a_dict(names, expected):
    model = timm.create_model("test_resnet", num_classes=3)
    model.pretrained_cfg |= {"label_names": names, "num_classes": 3}
    assert own_names(model, 3)[0] == expected


def test_a_thousand_classes_of_ones_own_are_asked_for():
    with pytest.raises(RatherthanError, match="taken for ImageNet's: --classes"):
        ratherthan.index(SmallNet(1000), [(drawings(1)[0][0], f"part {n}") for n in range(2)], names=False, **OPTIONS)
