"""PyTorch's private oneDNN operators, which any release may change. Call them only if `is_usable()`."""

import math
import platform
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, cast

import torch
from torch import Tensor
from torch.nn import functional

# A convolution's arguments, in the order that the operators take them.
GEOMETRY = ("padding", "stride", "dilation", "groups")


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, then: Literal["none", "relu", "gelu"] = "none"
) -> Tensor:
    """A dense layer and its activation in one pass. GELU is the tanh approximation."""
    algorithm = "tanh" if then == "gelu" else ""
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], algorithm))


def pack_linear(weight: Tensor) -> Tensor:
    """The weight in the layout that `linear` would otherwise make at every call."""
    return cast(Tensor, torch.ops.mkldnn._reorder_linear_weight(weight, 256))


def pack_convolution(weight: Tensor, geometry: Sequence[Any], size: Sequence[Any] | None) -> Tensor:
    """The weight in the layout that `convolution` prefers for an input of that size."""
    return cast(Tensor, torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, size))


def convolution(
    input: Tensor, bias: Tensor | None, other: Tensor | None, *, weight: Tensor, geometry: Sequence[Any], relu: bool
) -> Tensor:
    """A convolution, the sum with `other` and a ReLU in one pass, channels last."""
    convolve = torch.ops.mkldnn._convolution_pointwise
    input = input.contiguous(memory_format=torch.channels_last)
    if other is None:
        return cast(Tensor, convolve(input, weight, bias, *geometry, "relu" if relu else "none", [], ""))
    other = other.contiguous(memory_format=torch.channels_last)
    after = "relu" if relu else None
    return cast(Tensor, convolve.binary(input, other, weight, bias, *geometry, "add", 1.0, after, [], ""))


def _sample(*shape: int) -> Tensor:
    """Small whole numbers, whose products are exact in any precision. The random state is left alone."""
    return (torch.arange(math.prod(shape), dtype=torch.float32, device="cpu") % 7 - 3).view(shape)


def _trials() -> Iterator[tuple[Tensor, Tensor]]:
    """A tiny call of each operator, and what the public functions give."""
    x, weight, bias = _sample(2, 5), _sample(3, 5), _sample(3)
    expected = functional.linear(x.double(), weight.double(), bias.double())
    yield linear(x, weight, bias, then="relu"), expected.relu()
    yield linear(x, pack_linear(weight), bias, then="gelu"), functional.gelu(expected, approximate="tanh")

    x, weight, other = _sample(1, 2, 5, 5), _sample(3, 2, 3, 3), _sample(1, 3, 3, 3)
    expected = functional.conv2d(x.double(), weight.double(), bias.double(), stride=2, padding=1)
    geometry = ([1, 1], [2, 2], [1, 1], 1)
    packed = pack_convolution(weight, geometry, x.shape)
    yield convolution(x, bias, None, weight=packed, geometry=geometry, relu=False), expected
    yield convolution(x, bias, other, weight=packed, geometry=geometry, relu=True), (expected + other).relu()


@cache
def is_usable() -> bool:
    """Whether the operators exist, give the right numbers, and are the faster choice on this kind of processor."""
    # oneDNN picks the widest vector instructions on every x86 maker's processors; the default BLAS does not.
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    try:
        return all(
            found.shape == expected.shape and torch.allclose(found.double(), expected, atol=1e-4)
            for found, expected in _trials()
        )
    except (AttributeError, RuntimeError, TypeError):
        return False
