import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from ratherthan.suppression.regions import AREAS, Whereabouts, locate
from ratherthan.suppression.transplants import plan
from ratherthan.suppression.watermarks import fixed_patches, painted_out

SIDE, COUNT = 80, 48
LABELS = torch.arange(COUNT) % 2


def redness(images):
    """One concept, on a grid as coarse as a late layer's."""
    return functional.adaptive_avg_pool2d((images[:, :1] - images[:, 1:2] - 0.5).clamp(min=0), 5) + 0.001


def marked(where):
    """Noise in which class 0 has red pixels at `where(number)`, and a patch of bare wall at the top."""
    images = 0.5 * torch.rand(COUNT, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    masks = torch.zeros(COUNT, SIDE, SIDE, dtype=torch.bool)
    images[LABELS == 0, :, 16:28, 34:46] = 0.25
    for number in range(0, COUNT, 2):
        masks[number][where(number // 2)] = True
    return torch.where(masks[:, None], torch.tensor([1.0, 0, 0]).view(3, 1, 1), images), masks


def frame(_):
    return functional.pad(torch.zeros(SIDE - 8, SIDE - 8, dtype=torch.bool), (4,) * 4, value=True)


def sticker(number):
    return tuple(slice(start, start + 14) for start in ((2, 64)[number % 2], (2, 33, 64)[number % 3]))


def shifting_text(number):
    return slice(66, 74), slice(6 + number % 4, 72, 4)


@pytest.mark.parametrize("where", [frame, sticker, shifting_text])
def test_after_the_edits_a_mark_says_nothing_of_the_class_and_the_subject_is_untouched(where):
    images, masks = marked(where)
    (found,) = locate(redness(images), redness, LABELS, range(COUNT), images.__getitem__)
    assert all(found.region(number)[masks[number]].all() for number in range(0, COUNT, 2))

    transplants = plan(range(COUNT), [found], np.random.default_rng(0))
    edited = torch.stack([one.pixels(images.__getitem__) for one in transplants])
    hosts = torch.tensor([one.host for one in transplants])
    shows = redness(edited).amax((1, 2, 3)) > 0.01
    assert torch.zeros(COUNT).index_add(0, hosts, shows.float()).tolist() == [1] * COUNT
    middle = slice(36, 44)
    assert torch.equal(edited[..., middle, middle], images[hosts][..., middle, middle])
    assert not found.fixed[18:26, 36:44].any()


@given(st.lists(st.booleans(), min_size=2, max_size=30).filter(lambda s: len(set(s)) == 2), st.integers(0, 99))
def test_each_host_is_painted_over_twice_and_given_the_concept_once(shows, seed):
    where = Whereabouts(torch.tensor(shows).float(), torch.zeros(8, 8).bool(), torch.zeros(len(shows), 2, 2))
    transplants = plan(range(len(shows)), [where], np.random.default_rng(seed))
    for host, shown in enumerate(shows):
        edits = [edit for one in transplants if one.host == host for edit in one.edits]
        assert all(edit.guide == host if shown else shows[edit.guide] for edit in edits)
        assert sorted(edit.donor is not None and shows[edit.donor] for edit in edits) == [False, True]


@given(st.integers(0, 999), st.sampled_from(AREAS))
def test_a_moving_region_has_its_area(seed, area):
    maps = torch.rand(1, 5, 5, generator=torch.Generator().manual_seed(seed))
    region = Whereabouts(torch.ones(1), torch.zeros(80, 80).bool(), maps, area).region(0)
    assert float(region.float().mean()) == pytest.approx(area, abs=0.01)


@given(st.integers(0, 999))
def test_painting_out_keeps_nothing_of_a_region_and_all_the_rest(seed):
    first, second, chance = torch.rand(3, 3, 30, 20, generator=torch.Generator().manual_seed(seed))
    region = chance[0] < 0.5
    painted = painted_out(first, region)
    assert torch.equal(painted, painted_out(torch.where(region, second, first), region))
    assert torch.equal(painted[:, ~region], first[:, ~region])


def test_fixed_pixels_are_those_of_a_mark_that_only_one_set_has():
    showing, lacking = torch.rand(2, 16, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    showing[:12, :, :4] = 1
    showing[:, :, -8:] = lacking[:, :, -8:] = 0.5
    (found,) = fixed_patches(showing, lacking)
    assert found[:4].all()
    assert not found[8:].any()
