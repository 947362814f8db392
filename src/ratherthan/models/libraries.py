"""Models from timm, transformers and torchvision, and what those libraries say about them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from ratherthan.errors import RatherthanError, choices
from ratherthan.files import read_json
from ratherthan.images.preprocessing import Preprocessing
from ratherthan.models.tracing import first_line

Names = tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]


def create_model(name: str, *, outputs: int | None, pretrained: bool) -> nn.Module:
    """The model of a timm name, "torchvision/NAME", a hub name or a library's folder.

    `outputs` asks for a new head of that size. No code from the hub or the folder is run.
    """
    try:
        return _create(name, outputs, pretrained)
    except RatherthanError:
        raise
    except Exception as error:
        raise RatherthanError(
            f"Cannot load the model {name!r} ({first_line(error)}). "
            "Check the name and the connection, or give a model folder."
        ) from error


def _create(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
    is_folder = Path(name).is_dir()
    if not is_folder and name.startswith("torchvision/"):
        return _from_torchvision(name.removeprefix("torchvision/"), outputs, pretrained)
    if not is_folder and "/" not in name:
        return _from_timm(name, outputs, pretrained)
    if is_folder:
        config = read_json(Path(name) / "config.json")
    else:
        from huggingface_hub import hf_hub_download

        config = read_json(Path(hf_hub_download(name, "config.json")))
    if "architecture" in config:
        return _from_timm(f"{'local-dir' if is_folder else 'hf-hub'}:{name}", outputs, pretrained)
    return _from_transformers(name, outputs, pretrained)


def _from_timm(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise RatherthanError(
            f"There is no model folder or timm model {name!r}. Try {choices(name, timm.list_models())}, "
            "or a hub name such as 'microsoft/resnet-50'."
        )
    return timm.create_model(name, pretrained=pretrained, num_classes=outputs)


def _from_transformers(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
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


def _from_torchvision(name: str, outputs: int | None, pretrained: bool) -> nn.Module:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise RatherthanError(f"torchvision has no classifier {name!r}. Try {choices(name, known)}.")
    weights = models.get_model_weights(name).DEFAULT
    options = {"weights": weights} if pretrained else {"num_classes": outputs or 1000}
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


def _transformers_config(model: nn.Module) -> Any:
    config = getattr(model, "config", None)
    return config if hasattr(config, "id2label") else None


def own_preprocessing(model: nn.Module) -> Preprocessing | None:
    """The preprocessing that the model's library prescribes for it."""
    if isinstance(given := vars(model).get("preprocessing"), Preprocessing):
        return given
    if timm := getattr(model, "pretrained_cfg", None):
        size = getattr(getattr(model, "patch_embed", None), "img_size", None) or timm["input_size"][1:]
        resize = int(min(size) / min(timm.get("crop_pct") or 1, 1))
        stretch = timm.get("crop_mode") == "squash"
        return Preprocessing(
            tuple(size), resize, stretch, tuple(timm["mean"]), tuple(timm["std"]), timm["interpolation"]
        )
    config = _transformers_config(model)
    return _processor_preprocessing(config.name_or_path) if config and config.name_or_path else None


def _processor_preprocessing(name: str) -> Preprocessing | None:
    from transformers import AutoImageProcessor

    try:
        steps = AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    except OSError:
        return None
    short = steps["size"].get("shortest_edge")
    size = (short, short) if short else (steps["size"]["height"], steps["size"]["width"])
    resize, stretch = min(size), not short
    if short and steps.get("crop_pct"):
        # ConvNeXt's processor, which ResNet shares, crops small inputs and stretches large ones.
        resize, stretch = (int(short / steps["crop_pct"]), False) if short < 384 else (short, True)
    elif steps.get("do_center_crop"):
        size = (steps["crop_size"]["height"], steps["crop_size"]["width"])
    mean, std = (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize") else ([0.0] * 3, [1.0] * 3)
    if steps.get("include_top"):
        std = [value * value for value in std]  # EfficientNet's processor divides twice.
    interpolation = Image.Resampling(steps["resample"]).name.lower()
    return Preprocessing(size, max(resize, min(size)), stretch, tuple(mean), tuple(std), interpolation)


def imagenet_names(subset: str = "imagenet-1k") -> Names:
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo(subset)
    synsets = info.label_names()
    return _short_names([info.label_name_to_description(synset) for synset in synsets], synsets)


def _short_names(descriptions: Sequence[str], synsets: Sequence[str] = ()) -> Names:
    """A class is called by its first synonym, with its id if another class has that too."""
    synonyms = [[part.strip() for part in description.split(",")] for description in descriptions]
    counts, ids = Counter(names[0] for names in synonyms), synsets or range(len(synonyms))
    classes = (
        names[0] if counts[names[0]] == 1 else f"{names[0]} ({id})" for names, id in zip(synonyms, ids, strict=True)
    )
    aliases = (tuple(dict.fromkeys([*synsets[i : i + 1], descriptions[i], *names])) for i, names in enumerate(synonyms))
    return tuple(classes), tuple(aliases)


def own_names(model: nn.Module | None, outputs: int) -> Names | None:
    """The classes and their other names, as the library has them. 1,000 nameless outputs are ImageNet's."""
    labels = (getattr(model, "pretrained_cfg", None) or {}).get("label_names")
    if model is not None and (config := _transformers_config(model)):
        labels = [str(config.id2label[number]) for number in sorted(config.id2label)]
        labels = None if labels[0] == "LABEL_0" or labels[0].startswith("tench") else labels
    if labels and len(labels) == outputs and not is_synset(labels[0]):
        return tuple(labels), ()
    if outputs >= 1000:
        from timm.data.imagenet_info import infer_imagenet_subset

        if subset := infer_imagenet_subset({"num_classes": outputs}):
            return imagenet_names(subset)
    return (tuple(labels), ()) if labels and len(labels) == outputs else None


def is_synset(label: str) -> bool:
    return len(label) == 9 and label[0] == "n" and label[1:].isdecimal()


def own_config(model: nn.Module) -> dict[str, Any]:
    """The `config.json` with which the model's library opens a folder of its weights."""
    if timm := getattr(model, "pretrained_cfg", None):
        kept = (
            "input_size",
            "interpolation",
            "crop_pct",
            "crop_mode",
            "mean",
            "std",
            "first_conv",
            "classifier",
        )
        return {
            "architecture": timm["architecture"],
            "pretrained_cfg": {key: timm[key] for key in kept if key in timm},
        }
    config = _transformers_config(model)
    return {key: value for key, value in config.to_diff_dict().items() if key != "_name_or_path"} if config else {}


def with_classes(config: Mapping[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    if "architecture" in config:
        timm = {**config["pretrained_cfg"], "num_classes": len(classes)}
        return {**config, "num_classes": len(classes), "label_names": list(classes), "pretrained_cfg": timm}
    labels = {"id2label": dict(enumerate(classes)), "label2id": {name: n for n, name in enumerate(classes)}}
    return {**config, **labels} if config else {}
