"""Handling a user's `nn.Module` without changing it."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ratherthan.errors import RatherthanError


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside DataParallel and `torch.compile` wrappers."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._modules["_orig_mod"] or model) if "_orig_mod" in model._modules else model


def snapshot(model: nn.Module, *, share_weights: bool = False) -> nn.Module:
    """A float32 copy on the CPU, in evaluation mode and without wrappers."""
    model = unwrapped(model)
    memo: dict[int, Any] = {}
    with torch.inference_mode(False):
        for module in model.modules():
            plain = [value for value in vars(module).values() if isinstance(value, Tensor)]
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False), *plain):
                dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
                data = tensor.detach().to("cpu", dtype, copy=not share_weights or tensor.is_inference())
                is_parameter = isinstance(tensor, nn.Parameter)
                memo[id(tensor)] = nn.Parameter(data, requires_grad=False) if is_parameter else data
        twin = copy.deepcopy(model, memo)
    for parent in list(twin.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, unwrapped(child))
    for module in twin.modules():
        module._compiled_call_impl = None
    twin.eval()
    return twin


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    if isinstance(getattr(result, "logits", None), Tensor):
        return [result.logits]
    if isinstance(result, Mapping):
        named = [result[key] for key in ("logits", "out", "output", "scores") if key in result]
        result = named or list(result.values())
    return [tensor for item in result for tensor in _tensors(item)] if isinstance(result, tuple | list) else []


def pick_logits(result: Any) -> Tensor:
    """The class scores in a tensor, tuple, dict or `ModelOutput`: the entry so named, else the narrowest."""
    scores = [
        tensor
        for tensor in _tensors(result)
        if tensor.is_floating_point() and tensor.ndim and all(size == 1 for size in tensor.shape[2:])
    ]
    if not scores:
        raise RatherthanError("The model returns no tensor of shape (images, classes). Give it a classification head.")
    # Features that are returned beside the scores are wider; a loss for each image has no class axis.
    return min(scores, key=lambda tensor: (tensor.ndim == 1, tensor.shape[1:2]))


class LogitsOf(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        # The clone protects the caller's batch from a model that normalises in place.
        return pick_logits(self.model(images.clone()))


def input_channels(model: nn.Module) -> int:
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    return 1 if first is not None and first.in_channels == 1 else 3
