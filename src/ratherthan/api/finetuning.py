"""`finetune`: from a pretrained model and labelled images to a model folder."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import torch

from ratherthan.api.indexing import first_tensor
from ratherthan.data.depth import with_depth
from ratherthan.data.sources import read_images
from ratherthan.errors import RatherthanError
from ratherthan.files import check_output
from ratherthan.graph.devices import pick_device
from ratherthan.models.classifier import MANIFEST, save_classifier
from ratherthan.models.loading import ModelLike, ModelOptions, load_classifier
from ratherthan.training.finetuning import class_names, finetune_classifier
from ratherthan.training.retraining import Training, TrainingRecipe


def finetune(
    model: ModelLike,
    images: Any,
    *,
    out: str | os.PathLike[str],
    all_layers: bool = False,
    epochs: int = 20,
    seed: int = 0,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    **options: Unpack[ModelOptions],
) -> Training:
    """Give the model a new head for the images' classes, and write it to the folder `out`."""
    found, folder = read_images(images), Path(out).expanduser()
    recipe = TrainingRecipe("all" if all_layers else "head", epochs, seed, pick_device(device))
    names = class_names(found.labels(), options.pop("classes", None))
    check_output(folder, marker=MANIFEST, overwrite=overwrite)
    with torch.inference_mode(False), torch.enable_grad():
        base = load_classifier(model, options, example=first_tensor(found), outputs=len(names[0]))
        if not base.is_storable:
            raise RatherthanError(
                "This model uses a custom operator, so it cannot be stored. Train it yourself, then index it."
            )
        if first_tensor(found) is None:
            base = replace(base, preprocessing=with_depth(base.preprocessing, found, options.get("bits")))
        trained, training = finetune_classifier(base, found, names, recipe)
    save_classifier(trained, folder)
    return training
