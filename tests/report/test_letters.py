from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ratherthan.report.letters import RADIUS, letter_places

boxes = st.tuples(st.floats(0, 0.75), st.floats(0, 0.75), st.floats(0.03, 0.25), st.floats(0.03, 0.25))


def region(shape, top, left, height, width):
    mask = np.zeros(shape, bool)
    row, column = int(top * shape[0]), int(left * shape[1])
    mask[row : row + 1 + int(height * shape[0]), column : column + 1 + int(width * shape[1])] = True
    return mask


def distance(mask, x, y):
    """To the middle of the mask's nearest pixel, as a share of the longer side."""
    return np.linalg.norm((np.argwhere(mask) + 0.5) / max(mask.shape) - (y, x), axis=1).min()


@given(st.sampled_from([(224, 224), (150, 300), (64, 48)]), st.lists(boxes, min_size=1, max_size=5))
def test_letters_are_in_the_frame_and_clear_of_all_regions_and_each_other(shape, boxes):
    masks = [region(shape, *box) for box in boxes]
    places, (height, width) = letter_places(masks, masks), np.array(shape) / max(shape)
    for mask, (x, y, tip_x, tip_y) in zip(masks, places, strict=True):
        assert min(x, y, width - x, height - y) >= RADIUS
        assert distance(np.any(masks, axis=0), x, y) > RADIUS
        assert distance(mask, tip_x, tip_y) < 0.02
    assert all(np.hypot(a.x - b.x, a.y - b.y) > 2 * RADIUS for a, b in combinations(places, 2))


def test_in_a_full_frame_letters_go_to_the_rim_and_nothing_gets_none():
    full = np.ones((50, 50), bool)
    first, second, nowhere = letter_places([full, full, ~full], [full])
    assert all(min(x, y, 1 - x, 1 - y) < 2 * RADIUS for x, y, *_ in (first, second))
    assert np.hypot(first.x - second.x, first.y - second.y) > 2 * RADIUS
    assert nowhere is None
