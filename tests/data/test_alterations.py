import colorsys
import io
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from ratherthan.data.alterations import PAPER_ALTERATIONS, SWEEPS, alter, from_callable, parse_alteration
from ratherthan.errors import RatherthanError

PIXELS = torch.rand(3, 20, 30, generator=torch.Generator().manual_seed(0))


def altered(text, pixels=PIXELS, seed=0, key="a"):
    return alter(parse_alteration(text), pixels, seed=seed, key=key)


def test_the_papers_alterations_have_the_papers_names():
    assert [a.name for a in PAPER_ALTERATIONS] == ["rotate180", "noise", "rotate10"]
    spelled = ["rotate:10.0", "noise:.1", "noise:0.2", " Color:0.1"]
    assert [parse_alteration(text).name for text in spelled] == ["rotate10", "noise", "noise0.2", "colour0.1"]


def test_rotation_is_anticlockwise_with_black_corners():
    assert torch.equal(altered("rotate:180"), PIXELS.flip(1, 2))
    square = PIXELS[:, :, :20]
    assert torch.equal(altered("rotate:90", square), square.rot90(1, (1, 2)))
    turned = altered("rotate:10", torch.ones(1, 50, 50))
    assert (turned[0, 0, 0], turned.unique().tolist()) == (0, [0, 1])


def test_noise_has_its_deviation_and_depends_on_seed_and_key_alone():
    grey = torch.full((3, 100, 100), 0.5)
    first = altered("noise", grey)
    assert (first.mean().item(), first.std().item()) == pytest.approx((0.5, 0.1), abs=0.002)
    assert not torch.equal(first, altered("noise", grey, key="b"))
    assert not torch.equal(first, altered("noise", grey, seed=1))
    assert torch.equal(first, altered("noise", grey))


def test_blur_matches_scipy():
    expected = gaussian_filter(PIXELS.numpy(), (0, 2, 2), mode="nearest")
    np.testing.assert_allclose(altered("blur:2"), expected, atol=1e-5)


def test_colour_matches_colorsys():
    hue, saturation, value = colorsys.rgb_to_hsv(*PIXELS[:, 0, 0].tolist())
    expected = colorsys.hsv_to_rgb((hue + 0.25) % 1, saturation, value)
    assert altered("colour:0.25")[:, 0, 0].tolist() == pytest.approx(expected, abs=1e-5)


def test_brightness_and_occlusion():
    assert altered("brightness:2", torch.tensor([[[0.25, 0.75]]])).flatten().tolist() == [0.5, 1]
    assert (altered("occlusion:0.25") != PIXELS).float().mean() == 0.25


def test_jpeg_matches_a_saved_file():
    levels = (PIXELS * 255).round().byte()
    Image.fromarray(levels.permute(1, 2, 0).numpy()).save(file := io.BytesIO(), "JPEG", quality=20)
    np.testing.assert_allclose(altered("jpeg:20").permute(1, 2, 0) * 255, Image.open(file), atol=1e-4)


@pytest.mark.parametrize("kind", SWEEPS)
def test_sweeps_run_from_mild_to_strong(kind):
    ramp = torch.linspace(0, 1, 64)
    scene = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.outer(ramp, ramp)])
    changes = [(altered(f"{kind}:{strength}", scene) - scene).abs().mean().item() for strength in SWEEPS[kind]]
    assert len(set(changes)) == 4
    assert changes == sorted(changes)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.sampled_from(list(SWEEPS)), st.integers(0, 3), st.sampled_from([1, 3]), *[st.integers(1, 9)] * 2)
def test_any_image_stays_an_image_and_names_parse_back(kind, step, channels, height, width):
    pixels = PIXELS[:channels, :height, :width].clone()
    alteration = parse_alteration(f"{kind}:{SWEEPS[kind][step]}")
    result = alter(alteration, pixels, seed=0, key="a")
    assert (result.shape, result.dtype) == (pixels.shape, torch.float32)
    assert 0 <= result.min() <= result.max() <= 1
    assert torch.equal(pixels, PIXELS[:channels, :height, :width])
    assert torch.equal(result, altered(alteration.name, pixels))


@pytest.mark.parametrize("text", ["sharpen:1", "", "blur", "blur:x", "blur:-1", "noise:nan", "jpeg:101"])
def test_a_wrong_alteration_says_what_to_write(text):
    with pytest.raises(RatherthanError, match="Write"):
        parse_alteration(text)


def test_a_users_function_is_seeded_and_disturbs_nothing():
    def speckle(pixels):
        return pixels.mul_(torch.rand_like(pixels) * random.random() * np.random.rand())

    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    alteration, pixels, before = from_callable(speckle), PIXELS.clone(), states()
    first = alter(alteration, pixels, seed=0, key="a")
    assert (alteration.name, states()) == ("speckle", before)
    assert torch.equal(pixels, PIXELS)
    speckle(pixels.clone())
    assert torch.equal(first, alter(alteration, pixels, seed=0, key="a"))
    assert not torch.equal(first, alter(alteration, pixels, seed=0, key="b"))


@pytest.mark.parametrize("fn", [lambda x: x[:1], lambda x: None, lambda x: x * torch.nan, torch.Tensor.byte])
def test_a_users_function_must_return_an_image(fn):
    with pytest.raises(RatherthanError, match="'mine' returned"):
        alter(from_callable(fn, "mine"), PIXELS, seed=0, key="a")
