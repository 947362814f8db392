"""Each rule against its formula, written out with one term for each pair of input and output."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from ratherthan import ConceptModel
from ratherthan.relevance import rules

seeds = st.integers(0, 10_000)


def example(seed, *, signed=True):
    random = torch.Generator().manual_seed(seed)
    x, w, b, r = (torch.randn(*shape, generator=random, dtype=torch.float64) for shape in ((7,), (5, 7), (5,), (5,)))
    x = x if signed else x.abs()
    return x, w, b, r, rules.Linear(w, b, functional.linear, lambda weight: lambda s: s @ weight)


def shared_out(terms, totals, relevance):
    return (terms / totals[:, None] * relevance[:, None]).sum(0)


@given(seeds)
def test_epsilon(seed):
    x, w, b, r, _ = example(seed)
    z = w @ x + b
    torch.testing.assert_close(rules.epsilon(lambda s: s @ w, x, z)(r), shared_out(w * x, z + 1e-6 * z.sign(), r))


@given(seeds, st.booleans())
def test_z_plus(seed, signed):
    x, w, b, r, layer = example(seed, signed=signed)
    terms = (w * x).clamp(min=0)
    torch.testing.assert_close(rules.z_plus(layer, x)(r), shared_out(terms, terms.sum(1) + b.clamp(min=0) + 1e-6, r))


@given(seeds)
def test_gamma(seed):
    x, w, _, r, layer = example(seed)
    z, terms = w @ x, w * x
    terms = torch.where(terms.sign() == z.sign()[:, None], 1.25 * terms, terms)
    expected = shared_out(terms, terms.sum(1) + 1e-6 * z.sign(), r)
    torch.testing.assert_close(rules.gamma(layer, x, z)(r), expected)


@given(seeds, st.integers(0, 6))
def test_skipping_tokens_without_relevance_changes_nothing(seed, relevant):
    _, w, _, _, layer = example(seed)
    x = torch.randn(1, 6, 7, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    z = x @ w.T
    r = z * (torch.arange(6) < relevant)[:, None]
    skipping = rules.by_rows(lambda x, z: rules.gamma(layer, x, z), x, z)
    torch.testing.assert_close(skipping(r), rules.gamma(layer, x, z)(r))


@given(seeds)
def test_flat(seed):
    x, _, _, r, layer = example(seed)
    torch.testing.assert_close(rules.flat(layer, x)(r), torch.full_like(x, float(r.sum()) / (7 + 1e-6)))


@given(seeds, st.booleans())
def test_average_goes_to_the_values_of_its_own_sign(seed, signed):
    x, *_ = example(seed, signed=signed)
    agreeing = x * (x.sign() == x.mean().sign())
    found = rules.average(torch.mean, lambda s: s.expand(7) / 7, x, x.mean())(torch.tensor(2.0))
    torch.testing.assert_close(found, 2 * agreeing / agreeing.sum())


@pytest.mark.parametrize(("a", "b", "share"), [(3.0, 1.0, 0.75), (1.0, -1.0, 0.5), (-1.0, 4.0, 0.2), (0.0, 0.0, 0.5)])
def test_residual_sum_stays_bounded_when_branches_cancel(a, b, share):
    to_a, to_b = rules.residual(torch.tensor(a), torch.tensor(b))(torch.tensor(10.0))
    assert (float(to_a), float(to_b)) == pytest.approx((10 * share, 10 - 10 * share))


class Around(nn.Module):
    """Tokens (N, 4, 6) from the layer "embed", through `operation`, to two logits."""

    def __init__(self, operation):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.fc, self.operation = nn.Linear(12, 6), nn.Linear(24, 2), operation

    def forward(self, x):
        return self.fc(self.operation(self.embed(x.reshape(-1, 4, 12))).flatten(1))


def attention_weights(x):
    return (x @ x.mT / 6**0.5).softmax(-1)


SCALE = torch.linspace(0.5, 2, 24)


def standardised(x):
    """With the deviation held constant."""
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt().detach()


def passed(function):
    return function, lambda x: x * (function(x) / x).detach()


# Each operation, and the same with what its rule holds constant detached: the rule is then gradient × input.
HELD_CONSTANT = {
    "layer norm of a vector": (
        lambda x: functional.layer_norm(x.flatten(1), [24], SCALE, SCALE),
        lambda x: standardised(x.flatten(1)) * SCALE + SCALE,
    ),
    "group norm of a vector": (
        lambda x: functional.group_norm(x.flatten(1), 4, SCALE, SCALE),
        lambda x: standardised(x).flatten(1) * SCALE + SCALE,
    ),
    "shift of a vector": (lambda x: x.flatten(1) + SCALE,) * 2,
    "layer norm of tokens": passed(lambda x: functional.layer_norm(x, [6], SCALE[:6], SCALE[:6])),
    "shift of tokens": passed(lambda x: x + SCALE[:6]),
    "attention": (
        lambda x: functional.scaled_dot_product_attention(x, x, x),
        lambda x: attention_weights(x).detach() @ x,
    ),
    "attention written out": (lambda x: attention_weights(x) @ x, lambda x: attention_weights(x).detach() @ x),
    "squeeze and excitation": (
        lambda x: x * x.mean(1, keepdim=True).sigmoid(),
        lambda x: x * x.mean(1, keepdim=True).sigmoid().detach(),
    ),
    "activation": passed(functional.gelu),
    "product of two signals": (lambda x: x * x.flip(-1), lambda x: x * x.flip(-1) / 2),
    "division": (lambda x: x / x.norm(dim=-1, keepdim=True), lambda x: x / x.norm(dim=-1, keepdim=True).detach()),
    "maximum": (lambda x: x.amax(1, keepdim=True).expand(-1, 4, -1),) * 2,
}


@pytest.mark.parametrize("name", HELD_CONSTANT)
def test_operator_against_its_linearisation(name):
    operation, linearised = HELD_CONSTANT[name]
    model = Around(operation)
    images = torch.randn(3, 3, 4, 4)
    tokens = model.embed(images.reshape(-1, 4, 12))
    (gradient,) = torch.autograd.grad(model.fc(linearised(tokens).flatten(1))[:, 1].sum(), tokens)
    found = ConceptModel(model, "embed").relevance(images, 1)
    torch.testing.assert_close(found, (gradient * tokens).sum(1), atol=1e-4, rtol=1e-3)
