"""The private oneDNN operators are used only where they work, and results do not depend on them."""

import platform
from types import SimpleNamespace

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from ratherthan.graph.fast import onednn
from ratherthan.graph.fast.convolutions import transposed_convolution
from ratherthan.graph.split import Split
from ratherthan.models.loading import load_classifier

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available() or platform.machine().lower() not in ("x86_64", "amd64"),
    reason="needs oneDNN on x86",
)
OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_convolution_pointwise", "_reorder_convolution_weight")


class Wide(nn.Module):
    """Large enough for every fast kernel: a fused sum, Winograd and a dense layer."""

    def __init__(self):
        super().__init__()
        self.first, self.residual = nn.Conv2d(3, 128, 1), nn.Conv2d(128, 128, 1)
        self.wide = nn.Conv2d(128, 128, 3, padding=1)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(2048, 300))

    def forward(self, x):
        x = self.first(x).relu()
        return self.head(self.wide((self.residual(x) + x).relu()).relu())


@pytest.fixture(scope="module")
def assert_right_logits():
    torch.manual_seed(0)
    model, images = Wide().eval(), torch.randn(2, 3, 56, 56)
    graph, expected = load_classifier(model, {"size": 56}).graph, model(images)

    def check():
        split = Split(graph, "wide", torch.device("cpu"))
        torch.testing.assert_close(split.logits(split.trunk(images)), expected, atol=1e-5, rtol=1e-4)

    return check


@pytest.fixture
def operators(monkeypatch):
    """Stands in for PyTorch's private operators, before the switch has looked at them."""
    found = SimpleNamespace(**{name: getattr(torch.ops.mkldnn, name) for name in OPERATORS})
    monkeypatch.setattr(torch.ops, "mkldnn", found)
    onednn.is_usable.cache_clear()
    yield found
    onednn.is_usable.cache_clear()


def test_the_switch_is_on_with_this_pytorch(operators, assert_right_logits):
    assert onednn.is_usable()
    assert_right_logits()


def test_the_switch_is_off_on_other_processors(operators, assert_right_logits, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert not onednn.is_usable()
    assert_right_logits()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    channels=st.sampled_from([3, 128]),
    size=st.tuples(st.sampled_from([7, 26]), st.sampled_from([6, 29])),
    kernel=st.sampled_from([(1, 1), (3, 3), (1, 5)]),
    padding=st.integers(0, 2),
    stride=st.sampled_from([1, 1, 2]),
)
@example(channels=128, size=(26, 29), kernel=(3, 3), padding=1, stride=1)
def test_the_way_back_through_a_convolution_is_its_gradient(channels, size, kernel, padding, stride):
    torch.manual_seed(0)
    x, weight = torch.randn(2, channels, *size, requires_grad=True), torch.randn(channels + 2, channels, *kernel)
    z = nn.functional.conv2d(x, weight, None, stride, padding)
    (expected,) = torch.autograd.grad(z, x, s := torch.randn_like(z))
    back = transposed_convolution(x.detach(), weight, [[padding] * 2, [stride] * 2, [1, 1], 1])
    assert torch.dist(back(s), expected) < 1e-5 * expected.norm()


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("fault", ["missing", "other arguments", "other numbers"])
def test_a_changed_operator_changes_no_result(operators, assert_right_logits, name, fault):
    real = vars(operators).pop(name)

    def changed(first, *rest):
        return real(first, *rest, None) if fault == "other arguments" else real(2 * first, *rest)

    if fault != "missing":
        changed.binary = getattr(real, "binary", None)
        setattr(operators, name, changed)
    assert not onednn.is_usable()
    assert_right_logits()


def test_the_check_neither_heeds_nor_changes_the_callers_state(operators):
    state = torch.get_rng_state()
    with torch.autocast("cpu"), torch.inference_mode(), torch.device("meta"):
        assert onednn.is_usable()
    assert torch.equal(state, torch.get_rng_state())
