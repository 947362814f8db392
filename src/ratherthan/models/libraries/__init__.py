"""Models from timm, transformers and torchvision, and what those libraries say about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError
from ratherthan.files import read_json
from ratherthan.graph.capture.modules import first_line, input_channels
from ratherthan.models.libraries import from_timm, from_torchvision, from_transformers, zero_shot
from ratherthan.models.libraries.names import ClassNames, assumed_names, imagenet_names, is_synset, names_of
from ratherthan.models.libraries.processors import UnmatchedProcessor, processor_file, read_processor

__all__ = ["ClassNames", "UnmatchedProcessor", "assumed_names", "imagenet_names", "is_synset"]


@dataclass(frozen=True)
class Prompts:
    """What a zero-shot model is asked."""

    classes: Sequence[str] = ()
    pattern: str | None = None


def create_model(name: str, *, outputs: int | None, pretrained: bool, prompts: Prompts | None = None) -> nn.Module:
    """The model of a timm name, "torchvision/NAME", a hub name or a library's folder.

    `outputs` asks for a new head of that size. No code from the hub or the folder is run.
    """
    try:
        return _create(name, outputs, pretrained, prompts or Prompts())
    except RatherthanError:
        raise
    except Exception as error:
        raise RatherthanError(
            f"Cannot load the model {name!r} ({first_line(error)}). "
            "Check the name and the connection, or give a model folder."
        ) from error


def _create(name: str, outputs: int | None, pretrained: bool, prompts: Prompts) -> nn.Module:
    is_folder = Path(name).is_dir()
    if not is_folder and name.startswith("torchvision/"):
        return from_torchvision.create(name.removeprefix("torchvision/"), outputs, pretrained)
    if not is_folder and "/" not in name:
        return from_timm.create(name, outputs, pretrained)
    if is_folder:
        config = read_json(Path(name) / "config.json")
    else:
        from huggingface_hub import hf_hub_download

        config = read_json(Path(hf_hub_download(name, "config.json")))
    if "architecture" in config:
        return from_timm.create(f"{'local-dir' if is_folder else 'hf-hub'}:{name}", outputs, pretrained)
    has_head = any("ForImageClassification" in kind for kind in config.get("architectures") or ())
    if config.get("model_type") in zero_shot.KINDS and outputs is None and not has_head:
        return zero_shot.create(name, prompts.classes, prompts.pattern)
    return from_transformers.create(name, outputs, pretrained)


def is_zero_shot(model: nn.Module | None) -> bool:
    return isinstance(model, zero_shot.ZeroShot)


def own_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A checkpoint's weights, with what is peculiar to the files of the model's library undone."""
    if from_transformers.config_of(model):
        return from_transformers.renamed(model, weights)
    return from_torchvision.without_auxiliary_heads(model, weights)


def own_preprocessing(model: nn.Module) -> Preprocessing | None:
    """The preprocessing that the model's library prescribes for it."""
    if isinstance(given := vars(model).get("preprocessing"), Preprocessing):
        return given
    if from_timm.settings_of(model):
        return from_timm.preprocessing(model)
    config = from_transformers.config_of(model)
    return read_processor(config.name_or_path, input_channels(model)) if config and config.name_or_path else None


def own_names(model: nn.Module, outputs: int) -> ClassNames | None:
    """The classes and their other names, as the library has them."""
    if isinstance(model, zero_shot.ZeroShot):
        return vars(model)["class_names"], ()
    labels = from_transformers.labels(model) if from_transformers.config_of(model) else from_timm.labels(model, outputs)
    return names_of(labels) if len(labels) == outputs else None


def own_config(model: nn.Module) -> dict[str, Any]:
    """The `config.json` with which the model's library opens a folder of its weights."""
    return from_timm.config(model) if from_timm.settings_of(model) else from_transformers.config(model)


def folder_files(
    config: Mapping[str, Any], classes: Sequence[str], preprocessing: Preprocessing, *, multi_label: bool = False
) -> dict[str, Any]:
    """By name, the JSON files that give the model's library the model, these classes and this preprocessing."""
    if "architecture" in config:
        return {"config.json": from_timm.config_with(config, classes, preprocessing)}
    if not config:
        return {}
    files = {"config.json": from_transformers.config_with(config, classes)}
    files["config.json"] |= {"problem_type": "multi_label_classification"} if multi_label else {}
    processor = processor_file(preprocessing)
    return files | {"preprocessor_config.json": processor} if processor else files
