"""torchvision's models."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError, choices

# torchvision lets these two rescale their input only if it also loads their weights.
_INCEPTIONS = ("inception_v3", "googlenet")
_AUXILIARY_HEADS = {"AuxLogits", "aux1", "aux2"}


def create(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise RatherthanError(f"torchvision has no classifier {name!r}. Try {choices(name, known)}.")
    weights = models.get_model_weights(name).DEFAULT
    options: dict[str, Any] = {"weights": weights} if pretrained else {"num_classes": outputs or 1000}
    if name in _INCEPTIONS and not pretrained:
        options |= {"transform_input": True, "aux_logits": False, "init_weights": False}
    model: nn.Module = models.get_model(name, **options)
    steps = weights.transforms()
    side = steps.crop_size[0]
    vars(model)["preprocessing"] = Preprocessing(
        (side, side),
        steps.resize_size[0],
        False,
        tuple(steps.mean),
        tuple(steps.std),
        steps.interpolation.value,
    )
    return model


def without_auxiliary_heads(model: nn.Module, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Inception's side heads serve only in training, and checkpoints hold them at any size or not at all."""
    if getattr(model, "aux_logits", True):
        return weights
    return {name: weight for name, weight in weights.items() if _AUXILIARY_HEADS.isdisjoint(name.split("."))}
