"""Handling a user's `nn.Module` without changing it."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ratherthan.errors import RatherthanError


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside DataParallel and `torch.compile` wrappers."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._modules["_orig_mod"] or model) if "_orig_mod" in model._modules else model


def _check_kind(model: nn.Module) -> None:
    """Refuse the kinds of module that cannot be explained by any route."""
    parts = [part for part in model.children() if list(part.parameters())]
    if isinstance(model, torch.jit.ScriptModule) or (
        parts and all(isinstance(p, torch.jit.ScriptModule) for p in parts)
    ):
        raise RatherthanError(
            "The model is TorchScript, whose layers cannot be reached. Give the nn.Module that it was made from."
        )
    # This import takes a second, which a command that only opens a gallery is spared.
    from torch.export._unlift import _StatefulGraphModule

    for module in model.modules():
        if isinstance(module, _StatefulGraphModule | torch.export.UnflattenedModule):
            raise RatherthanError(
                "The model is, or holds, the module of an exported program. "
                "Save the program with torch.export.save, and give the .pt2 file."
            )
        home, kind = type(module).__module__, type(module).__name__
        if home.startswith("torch.") and ".quantized" in home and not kind.endswith("FloatFunctional"):
            raise RatherthanError(
                "The model is quantized, and so has no gradients. Give the float model that it was made from."
            )
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise RatherthanError(
                f"The model's {name!r} is lazy and has no values yet. Run the model on a batch first."
            )
        if tensor.is_meta:
            raise RatherthanError(f"The model's {name!r} is on the meta device, without values. Load it on the CPU.")


def snapshot(model: nn.Module, *, share_weights: bool = False) -> nn.Module:
    """A float32 copy on the CPU, in evaluation mode and without wrappers."""
    model = unwrapped(model)
    _check_kind(model)
    memo: dict[int, Any] = {}
    with torch.inference_mode(False):
        for module in model.modules():
            held = (value for value in tree_leaves([*vars(module).values()]) if isinstance(value, Tensor))
            for tensor in held:
                dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
                data = tensor.detach().to("cpu", dtype, copy=not share_weights or tensor.is_inference())
                is_parameter = isinstance(tensor, nn.Parameter)
                memo[id(tensor)] = nn.Parameter(data, requires_grad=False) if is_parameter else data
        try:
            twin = copy.deepcopy(model, memo)
        except (TypeError, RuntimeError) as error:
            raise RatherthanError(
                f"The model cannot be copied ({first_line(error)}). Give it without what copy.deepcopy fails on."
            ) from error
    for parent in list(twin.modules()):
        for name, child in parent.named_children():
            if unwrapped(child) is not child:
                setattr(parent, name, unwrapped(child))
    for module in twin.modules():
        module._compiled_call_impl = None
    twin.eval()
    return twin


def first_convolution(model: nn.Module) -> nn.Conv2d | None:
    return next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)


def input_channels(model: nn.Module) -> int:
    first = first_convolution(model)
    return 1 if first is not None and first.in_channels == 1 else 3
