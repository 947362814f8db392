import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from ratherthan.report.overlays import smoothed, spotlight


def spot(height, width, row, column):
    heatmap = torch.zeros(height, width)
    heatmap[row, column] = 1
    return heatmap


def test_smoothing_is_a_gaussian_blur():
    heatmap = torch.randn(50, 80, generator=torch.Generator().manual_seed(0)) + 0.1
    expected = gaussian_filter(heatmap.numpy(), 50 / 25, mode="constant", truncate=8).clip(min=0)
    assert smoothed(heatmap).numpy() == pytest.approx(expected, abs=1e-5)


def test_a_concept_that_speaks_for_the_other_class_is_still_seen():
    assert torch.equal(smoothed(-spot(40, 40, 9, 30)), smoothed(spot(40, 40, 9, 30)))


@given(st.integers(30, 70), st.integers(30, 70), st.floats(0.15, 0.4), st.floats(0.15, 0.85), st.floats(1e-12, 1e6))
def test_the_light_is_on_the_peak_at_any_scale(height, width, y, x, scale):
    row, column = int(y * height), int(x * width)
    strength = smoothed(scale * spot(height, width, row, column))
    across, down = (column + 0.5) / width, (row + 0.5) / height
    shown = spotlight(Image.new("RGB", (width, height), "white"), strength, "contains")
    assert shown.width / shown.height == pytest.approx(width / height, rel=0.01)
    red, _, blue = shown.getpixel((int(across * shown.width), int(down * shown.height)))
    assert red == 255 > blue
    assert max(shown.getpixel((shown.width // 2, shown.height - 1))) < 140


def test_a_blank_or_much_weaker_map_lights_nothing():
    white, weak = Image.new("RGB", (40, 40), "white"), smoothed(spot(40, 40, 20, 20))
    for shown in spotlight(white, 0 * weak, "lacks"), spotlight(white, weak, "lacks", full=50 * float(weak.max())):
        assert np.asarray(shown).max() < 140
