"""Faster ways to run the naming model."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ratherthan.graph.fast import onednn


def _positions_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The same values in the layout that attention works in. In another, it copies its weights for each position."""
    return tuple(one.transpose(0, 1).contiguous().transpose(0, 1) for one in inputs)


def _pack(model: Any) -> None:
    """Lay out each dense layer's weight once, and fuse SigLIP's activation into the layer before it."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.weight = nn.Parameter(onednn.pack_linear(layer.weight), requires_grad=False)
            layer.forward = partial(onednn.linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
    for block in model.modules():
        if type(block).__name__ == "SiglipMLP" and block.config.hidden_act == "gelu_pytorch_tanh":
            block.fc1.forward, block.activation_fn = partial(block.fc1.forward, then="gelu"), nn.Identity()


def tune(model: Any, device: torch.device) -> torch.dtype:
    """Choose the fastest arithmetic. In bfloat16, an embedding's cosine with the exact one is about 0.999."""
    is_cpu = device.type == "cpu"
    dtype = torch.bfloat16 if is_cpu and torch.cpu._is_avx512_bf16_supported() else torch.float32
    model.eval().requires_grad_(False).to(device, dtype)
    if dtype == torch.bfloat16:
        # On so few positions, plain products take half the time of the fused kernel.
        model.set_attn_implementation("eager")
    for layer in model.modules():
        if type(layer) is nn.MultiheadAttention:
            layer.register_forward_pre_hook(_positions_first)
    if is_cpu and onednn.is_usable():
        _pack(model)
    return dtype
