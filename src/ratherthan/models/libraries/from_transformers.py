"""transformers' models."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ratherthan.errors import RatherthanError
from ratherthan.models.weights import holds_weights_of, under


def create(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
    from transformers import AutoConfig, AutoModelForImageClassification

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config.num_labels = outputs or config.num_labels
    model: nn.Module
    if not pretrained:
        model = AutoModelForImageClassification.from_config(config, trust_remote_code=False)
        return model
    model, report = AutoModelForImageClassification.from_pretrained(
        name,
        config=config,
        ignore_mismatched_sizes=outputs is not None,
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
    )
    if outputs is None and report["missing_keys"]:
        raise RatherthanError(f"{name!r} has no trained classification head. Give it one with `ratherthan finetune`.")
    return model


def config_of(model: nn.Module) -> Any:
    config = getattr(model, "config", None)
    return config if hasattr(config, "id2label") else None


def labels(model: nn.Module) -> Sequence[str]:
    by_number = config_of(model).id2label
    names = [str(by_number[number]) for number in sorted(by_number)]
    return [] if names[0] == "LABEL_0" else names


def renamed(model: nn.Module, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """transformers saves many models under other names than their modules have, and alone knows the way back."""
    load = getattr(type(model), "from_pretrained", None)
    if load is None or holds_weights_of(model, weights):
        return weights
    base = f"{model.base_model_prefix}."
    prefix, *others = {name.partition(base)[0] for name in weights if base in name} or {""}
    if others:
        return weights
    try:
        loaded, report = load(
            None, config=copy.deepcopy(model.config), state_dict=under(prefix, weights), output_loading_info=True
        )
    except RuntimeError:
        return weights  # Their shapes do not fit, which loading them reports.
    return weights if report["missing_keys"] or report["unexpected_keys"] else loaded.state_dict()


def config(model: nn.Module) -> dict[str, Any]:
    own = config_of(model)
    return {key: value for key, value in own.to_diff_dict().items() if key != "_name_or_path"} if own else {}


def config_with(config: Mapping[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    # The task is that of these classes, not of the head that they replace.
    kept = {key: value for key, value in config.items() if key != "problem_type"}
    return {**kept, "id2label": dict(enumerate(classes)), "label2id": {name: n for n, name in enumerate(classes)}}
