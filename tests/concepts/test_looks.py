"""Looks are measured on the region itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor

from ratherthan.concepts.names import Description
from ratherthan.concepts.naming.looks import COLOURS, colour_names, further, place_of
from ratherthan.concepts.naming.vocabulary import built_in_terms, families
from ratherthan.concepts.naming.wording import PATCH, Classes, Look, look_here, overall_name

WING = next(term for term in families()[0].parts if term.text == "wing")
EVERYWHERE = np.ones((40, 40), bool)


def painted(*colours, stripe=40):
    """The colours in turn, in stripes of that width."""
    row = np.array([ImageColor.getrgb(colours[column // stripe % len(colours)]) for column in range(40)], np.uint8)
    return np.tile(row, (40, 1, 1))


def look(*colours, stripe=40):
    return Look.of(painted(*colours, stripe=stripe), EVERYWHERE)


@pytest.mark.parametrize(
    ("css", "name"),
    [
        *((name, name) for name in ("black", "white", "grey", "red", "pink", "yellow", "green", "blue")),
        *[("darkorange", "orange"), ("saddlebrown", "brown"), ("tan", "beige"), ("rebeccapurple", "purple")],
        ("#482c66", "purple"),
    ],
)
def test_the_webs_named_colours_get_their_everyday_names(css, name):
    assert COLOURS[colour_names(painted("white", css, stripe=20))[0, -1]] == name


@given(st.integers(0, 2), st.integers(0, 2), st.integers(3, 30), st.integers(3, 30))
def test_a_place_is_the_ninth_of_the_frame_that_holds_the_region(row, column, height, width):
    mask = np.zeros((3 * height, 3 * width), bool)
    mask[row * height : (row + 1) * height, column * width : (column + 1) * width] = True
    place = place_of(mask)
    assert ["upper" in place or "top" in place, "lower" in place or "bottom" in place] == [row == 0, row == 2]
    assert ["left" in place, "right" in place] == [column == 0, column == 2]


def test_the_colour_that_tells_two_regions_apart_is_preferred_to_the_commonest():
    wing = Description(WING, 0.9, {"black": 0.7, "red": 0.3})
    assert look_here(wing, WING, look("black", "black", "black", "red", stripe=10), look("black")) == ("red", True)
    assert look_here(
        wing, WING, look("black", "#201408", stripe=20), look("black", "black", "black", "red", stripe=10)
    ) == (
        "plain black",
        True,
    )


def test_a_look_that_this_region_lacks_is_left_out():
    wing = Description(WING, 0.9, dict.fromkeys(COLOURS, 0.0) | {"red": 0.6}, "striped")
    assert overall_name(wing).text == "red wing"
    assert look_here(wing, WING, look("green"), look("blue")) == (None, False)
    assert look_here(wing, WING, look("green", "white", stripe=1), look("blue")) == ("striped", True)


def test_a_mark_does_not_take_the_colour_of_what_it_is_on():
    spot = Description(built_in_terms()["spot"], 0.9, {"green": 0.6, "brown": 0.4})
    leaf, mask = painted("green"), np.zeros((40, 40), bool)
    mask[10:30, 10:30] = True
    assert overall_name(spot).text == "spot"
    assert look_here(spot, spot.noun, Look.of(leaf, mask), look("red", "black", stripe=1))[0] is None
    leaf[10:30, 10:18] = 90, 50, 16
    assert look_here(spot, spot.noun, Look.of(leaf, mask), None)[0] == "brown"


def test_a_dull_colour_is_said_only_if_it_leads():
    wing = Description(WING, 0.9, {"white": 0.4, "green": 0.1})
    assert look_here(wing, WING, look("white", "green", "green", stripe=14), look("green"))[0] is None
    assert look_here(wing, WING, look("white", "white", "green", stripe=14), look("green"))[0] == "white"


def test_scenery_takes_no_colour_and_a_grey_photo_has_shades():
    snow = built_in_terms()["snow"]
    assert overall_name(Description(snow, 0.9, dict.fromkeys(COLOURS, 0.0) | {"white": 1.0})).text == "snow"
    rgb, mask = painted("silver"), np.zeros((40, 40), bool)
    rgb[:10, :10], mask[:10, :10] = 40, True
    assert look_here(Description(), PATCH, Look.of(rgb, mask), None)[0] == "dark"


def test_the_colour_of_its_own_class_is_preferred_and_an_accident_of_one_photo_is_left_out():
    wing, half_and_half = Description(WING, 0.9, {"green": 0.5, "blue": 0.5}), look("green", "blue", stripe=20)
    green, blue = {"green": 0.7, "blue": 0.3}, {"green": 0.3, "blue": 0.7}
    assert look_here(wing, WING, half_and_half, None, Classes(green, blue))[0] == "green"
    assert look_here(wing, WING, half_and_half, None, Classes(blue, green))[0] == "blue"
    assert look_here(wing, WING, look("purple"), None, Classes(green, blue))[0] is None


@pytest.mark.parametrize("angle", [0, 0.5, 0.8, 1.6])
def test_stripes_of_any_direction_are_told_from_spots(angle):
    rows, columns = np.mgrid[:224, :224]
    along, across = (np.cos(turn) * rows + np.sin(turn) * columns for turn in (angle, angle + np.pi / 2))
    stripes, spots = np.sin(along * 0.7) > 0, np.sin(along * 0.7) + np.sin(across * 0.7) > 0.6
    patterns = [
        Look.of(np.where(marks[..., None], [90, 50, 16], [230, 200, 160]).astype(np.uint8), rows >= 0).pattern
        for marks in (stripes, spots, rows < 100)
    ]
    assert patterns == ["striped", "spotted", None]


def test_two_regions_in_one_ninth_of_the_frame_are_told_apart_by_where_they_lie():
    mask = np.zeros((30, 30), bool)
    mask[12:15, 12:15] = True
    assert [further(np.roll(mask, step, axis), mask) for axis in (0, 1) for step in (-2, 2)] == [
        f"further {way}" for way in ("up", "down", "left", "right")
    ]
