"""timm's models, bare or inside transformers' wrapper."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError, choices

_KEPT = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std", "first_conv", "classifier")
_WRAPPER = "timm_wrapper"


def create(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise RatherthanError(
            f"There is no model folder or timm model {name!r}. Try {choices(name, timm.list_models())}, "
            "or a hub name such as 'microsoft/resnet-50'."
        )
    return timm.create_model(name, pretrained=pretrained, num_classes=outputs)


def _inner(model: nn.Module) -> nn.Module:
    is_wrapper = getattr(getattr(model, "config", None), "model_type", None) == _WRAPPER
    return model.get_submodule("timm_model") if is_wrapper else model


def settings_of(model: nn.Module) -> dict[str, Any]:
    """The model's `pretrained_cfg`, which is empty unless the model is timm's."""
    settings = getattr(_inner(model), "pretrained_cfg", None) or {}
    # The wrapper builds the architecture with its defaults, and keeps the checkpoint's settings itself.
    stated = getattr(model.config, "pretrained_cfg", None) if _inner(model) is not model else None
    return {**settings, **(stated or {})}


def preprocessing(model: nn.Module) -> Preprocessing:
    from timm.data.config import resolve_data_config
    from timm.models import get_model_input_config

    settings, built = settings_of(model), get_model_input_config(_inner(model))
    steps = resolve_data_config(pretrained_cfg=settings)
    # A model that takes any size may have been trained at another than it was built for. Its folder says so.
    is_stated = not built["fixed_input_size"] and (settings.get("source") or _inner(model) is not model)
    _, height, width = (steps if is_stated else built)["input_size"]
    mean, mode = tuple(steps["mean"]), steps["crop_mode"]
    return Preprocessing(
        size=(height, width),
        resize=int(min(height, width) / min(steps["crop_pct"], 1)),
        stretch=mode == "squash",
        mean=mean,
        std=tuple(steps["std"]),
        interpolation=steps["interpolation"],
        border=tuple(round(255 * value) for value in mean) if mode == "border" else None,
    )


def labels(model: nn.Module, outputs: int) -> Sequence[str]:
    settings = settings_of(model)
    names = settings.get("label_names") or ()
    if not isinstance(names, Mapping):
        return [*map(str, names)]
    # A dict may skip outputs, so its length does not show whether it was written for this head.
    by_number = {str(number): str(name) for number, name in names.items()}
    numbers = [*map(str, range(outputs))]
    is_for_this_head = settings.get("num_classes") == outputs or set(by_number) == set(numbers)
    return [by_number.get(number, number) for number in numbers] if is_for_this_head else []


def config(model: nn.Module) -> dict[str, Any]:
    from timm.models import get_model_args

    settings, arguments = settings_of(model), get_model_args(_inner(model))
    arguments.pop("num_classes", None)
    try:
        json.dumps(arguments)
    except TypeError:
        return {}  # Without an argument such as a layer's class, timm would build another model.
    return {
        "architecture": settings["architecture"],
        "model_args": arguments,
        "pretrained_cfg": {key: settings[key] for key in _KEPT if key in settings},
        **({} if _inner(model) is model else {"model_type": _WRAPPER}),
    }


def config_with(config: Mapping[str, Any], classes: Sequence[str], steps: Preprocessing) -> dict[str, Any]:
    settings = {**config["pretrained_cfg"], "num_classes": len(classes), "input_size": steps.shape}
    if steps.known:
        share = min(steps.size) / steps.resize
        settings |= {
            # timm divides by the share and rounds down, which must not lose a pixel.
            "crop_pct": share if min(steps.size) / share >= steps.resize else math.nextafter(share, 0),
            "crop_mode": "border" if steps.border else "squash" if steps.stretch else "center",
            "interpolation": steps.interpolation,
            "mean": steps.mean,
            "std": steps.std,
        }
    return {**config, "num_classes": len(classes), "label_names": list(classes), "pretrained_cfg": settings}
