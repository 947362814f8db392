import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratherthan.data.labels import ClassIndex
from ratherthan.errors import RatherthanError

CLASSES = ["vase", "teapot", "T-shirt", "crane", "crane", "théière"]
ALIASES = [["n04522168", "pot"], ["n04398044", "pot", "vase"], ["jersey", "Jersey"], ["n02012849"]]


@pytest.mark.parametrize(
    ("label", "output"),
    [
        ("teapot", 1),
        ("VASE", 0),
        (" t_shirt", 2),
        ("the\u0301ie\u0300re", 5),
        ("n04398044", 1),
        ("n02012849", 3),
        ("jersey", 2),
        (4, 4),
        (np.int64(2), 2),
    ],
)
def test_names_then_aliases(label, output):
    assert ClassIndex(CLASSES, ALIASES).find(label) == output


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("crane", r"\(output 3\) or 'crane' \(output 4\)\. --map LABEL=CLASS"),
        ("pot", "could be 'vase'.* or 'teapot'"),
        ("kettle", "not a class.*'teapot'.*--map LABEL=CLASS"),
        ("1", "not a class"),
        (6, "from 0 to 5"),
        (-1, "no output -1"),
    ],
)
def test_nothing_is_guessed(label, message):
    with pytest.raises(RatherthanError, match=message):
        ClassIndex(CLASSES, ALIASES).find(label)


def test_a_mapping_comes_first_and_is_checked_at_once():
    index = ClassIndex(CLASSES, ALIASES, {"vase": "Teapot", "crane": "4", "kettles": "n04398044"})
    assert [index.find(label) for label in ("vase", "crane", "kettles")] == [1, 4, 1]
    with pytest.raises(RatherthanError, match=r"'tepot' is not a class.*Map 'kettles'"):
        ClassIndex(CLASSES, mapping={"kettles": "tepot"})


def test_digits_are_names_before_they_are_numbers():
    assert ClassIndex(["1", "10", "2"], mapping={"two": "2", "ten": "10"}).find("ten") == 1
    assert ClassIndex(["1", "10", "2"]).find("1") == 0
    assert ClassIndex(["0", "1", "2"]).find("002") == 2
    with pytest.raises(RatherthanError, match="not a class"):
        ClassIndex(["-1", "0"]).find("1")


def test_an_error_among_many_classes_offers_the_nearest_and_the_callers_hint():
    classes = [f"class {number}" for number in range(2000)] + ["teapot"]
    with pytest.raises(RatherthanError, match=r"has 'teapot', .* more\. Check it\.$"):
        ClassIndex(classes).find("tepot", hint="Check it.")
    with pytest.raises(RatherthanError, match=r"more\.$"):
        ClassIndex(classes, hint="").find("tepot")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aAbB _-01"), min_size=1, unique=True))
def test_every_class_finds_itself_in_any_order(classes):
    index = ClassIndex(classes, [[name] for name in reversed(classes)])
    assert [index.find(name) for name in classes] == list(range(len(classes)))
