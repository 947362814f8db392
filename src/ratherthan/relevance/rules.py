"""The rules of layer-wise relevance propagation.

A rule looks at one operator's inputs and output and returns a function that hands the output's relevance to
the inputs. What does not depend on the relevance is computed once, and shared by all concepts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

EPSILON = 1e-6
GAMMA = 0.25

Redistribute = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Linear:
    """A dense layer or a convolution: `apply(x, weight, bias)`, and `transposed(weight)(s)` for the way back."""

    weight: Tensor
    bias: Tensor | None
    apply: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    transposed: Callable[[Tensor], Redistribute]


def stabilised(z: Tensor) -> Tensor:
    return torch.where(z < 0, z - EPSILON, z + EPSILON)


def _positive(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clamp(min=0)


def epsilon(transposed: Redistribute, x: Tensor, z: Tensor) -> Redistribute:
    """Rᵢ = Σⱼ xᵢwᵢⱼ / (zⱼ ± ε) Rⱼ, for any affine map (Bach et al. 2015)."""
    z = stabilised(z)
    return lambda relevance: x * transposed(relevance / z)


def z_plus(layer: Linear, x: Tensor) -> Redistribute:
    """Rᵢ = Σⱼ (xᵢwᵢⱼ)⁺ / (Σᵢ (xᵢwᵢⱼ)⁺ + bⱼ⁺ + ε) Rⱼ (Montavon et al. 2017)."""
    w_plus = layer.weight.clamp(min=0)
    back_plus = layer.transposed(w_plus)
    if x.min() >= 0:
        z = layer.apply(x, w_plus, _positive(layer.bias)).add_(EPSILON)
        return lambda relevance: back_plus(relevance / z).mul_(x)
    x_plus, x_minus, w_minus = x.clamp(min=0), x.clamp(max=0), layer.weight.clamp(max=0)
    z = layer.apply(x_plus, w_plus, _positive(layer.bias)) + layer.apply(x_minus, w_minus, None) + EPSILON
    back_minus = layer.transposed(w_minus)

    def redistribute(relevance: Tensor) -> Tensor:
        s = relevance / z
        return x_plus * back_plus(s) + x_minus * back_minus(s)

    return redistribute


def gamma(layer: Linear, x: Tensor, z: Tensor) -> Redistribute:
    """Rᵢ = Σⱼ cᵢⱼ / (Σᵢ cᵢⱼ ± ε) Rⱼ, where cᵢⱼ is xᵢwᵢⱼ, times 1 + γ if it has the sign of zⱼ.

    The sign-aware gamma rule, where z is the output less its bias. The contributions with the sign s of zⱼ
    add up to (zⱼ + s Σᵢ |xᵢ||wᵢⱼ|) / 2, so one product with |w| is enough.
    """
    sign, magnitude, size = torch.where(z < 0, -1.0, 1.0), layer.weight.abs(), x.abs()
    spread = layer.apply(size, magnitude, None)
    boosted = stabilised((1 + GAMMA / 2) * z + GAMMA / 2 * sign * spread)
    back, back_by_size = layer.transposed(layer.weight), layer.transposed(magnitude)

    def redistribute(relevance: Tensor) -> Tensor:
        s = relevance / boosted
        plain, aligned = x * back(s), size * back_by_size(sign * s)
        return (1 + GAMMA / 2) * plain + GAMMA / 2 * aligned

    return redistribute


def by_rows(rule: Callable[[Tensor, Tensor], Redistribute], x: Tensor, z: Tensor) -> Redistribute:
    """`rule(x, z)` for a layer that treats each token alone, spared the tokens that have no relevance.

    In a ViT's last block, that is all but the class token.
    """
    everywhere = cache(lambda: rule(x, z))

    def redistribute(relevance: Tensor) -> Tensor:
        rows = relevance.abs().amax(-1) != 0
        if 2 * int(rows.sum()) > rows.numel():
            return everywhere()(relevance)
        return torch.zeros_like(x).index_put_((rows,), rule(x[rows], z[rows])(relevance[rows]))

    return redistribute


def flat(layer: Linear, x: Tensor) -> Redistribute:
    """Rᵢ = Σⱼ Rⱼ / (number of inputs of j), over the j that read i (Bach et al. 2016)."""
    ones = torch.ones_like(layer.weight)
    count, back = layer.apply(torch.ones_like(x), ones, None).add_(EPSILON), layer.transposed(ones)
    return lambda relevance: back(relevance / count)


def average(pool: Redistribute, transposed: Redistribute, x: Tensor, z: Tensor) -> Redistribute:
    """Share among the pooled values that have the result's sign, by size.

    On values that are not negative this is the epsilon rule. On signed ones it stays bounded when they cancel.
    """
    x_plus, x_minus = x.clamp(min=0), x.clamp(max=0)
    total = torch.where(z < 0, pool(x_minus), pool(x_plus))
    inverse = torch.where(total == 0, 0, 1 / total)
    up, down = inverse.clamp(min=0), inverse.clamp(max=0)
    return lambda relevance: x_plus * transposed(relevance * up) + x_minus * transposed(relevance * down)


def residual(a: Tensor, b: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Rₐ = |a| / (|a| + |b|) R, and the rest to b."""
    total = a.abs() + b.abs()
    share = torch.where(total == 0, 0.5, a.abs() / total)

    def redistribute(relevance: Tensor) -> tuple[Tensor, Tensor]:
        to_a = relevance * share
        return to_a.sum_to_size(a.shape), (relevance - to_a).sum_to_size(b.shape)

    return redistribute
