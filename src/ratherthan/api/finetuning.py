"""`finetune`: from a pretrained model and labelled images to a model folder."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

import torch

from ratherthan.api.framing import with_whole_frame
from ratherthan.api.indexing import ModelAndTableOptions, first_tensor
from ratherthan.data.depth import with_depth
from ratherthan.data.image_tables import take_table_options
from ratherthan.data.sources import read_images
from ratherthan.errors import RatherthanError
from ratherthan.files import check_output
from ratherthan.graph.devices import pick_device
from ratherthan.models.classifier import MANIFEST, Classifier, save_classifier
from ratherthan.models.loading import ModelLike, ModelOptions, load_classifier
from ratherthan.training.finetuning import class_names, finetune_classifier
from ratherthan.training.retraining import Training, TrainingRecipe


def finetune(
    model: ModelLike,
    images: Any,
    *,
    out: str | os.PathLike[str],
    all_layers: bool = False,
    crop: bool = False,
    epochs: int = 20,
    seed: int = 0,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    **options: Unpack[ModelAndTableOptions],
) -> Training:
    """Give the model a new head for the images' classes, and write it to the folder `out`.

    It sees the whole of each photo, unless it is a model folder, or `crop` asks for its library's own framing.
    """
    found, folder = read_images(images, **take_table_options(options)), Path(out).expanduser()
    recipe = TrainingRecipe("all" if all_layers else "head", epochs, seed, pick_device(device))
    names = class_names(found.labels(), options.pop("classes", None))
    check_output(folder, marker=MANIFEST, overwrite=overwrite)
    with torch.inference_mode(False), torch.enable_grad():
        load = partial(load_classifier, model, example=first_tensor(found), outputs=len(names[0]))
        base = load(options)

        def at_size(size: tuple[int, int]) -> Classifier:
            return load(cast(ModelOptions, {**options, "size": size}))

        if not base.is_storable:
            raise RatherthanError(
                "This model uses a custom operator, so it cannot be stored. Train it yourself, then index it."
            )
        if first_tensor(found) is None:
            is_stored = isinstance(model, str | os.PathLike) and (Path(model) / MANIFEST).is_file()
            if not (crop or is_stored or options.get("resize")):
                may_resize = options.get("size") is None and not str(model).endswith(".pt2")
                base = with_whole_frame(base, found, at_size if may_resize else None)
            base = replace(base, preprocessing=with_depth(base.preprocessing, found, options.get("bits")))
        trained, training = finetune_classifier(base, found, names, recipe)
    save_classifier(trained, folder)
    return training
