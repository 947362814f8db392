"""Channel relevance and concept heatmaps of a model, without a gallery."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Unpack

import torch
from PIL import Image
from torch import Tensor, nn

from ratherthan.data.preprocessing import ImageLike
from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import HalvingBatches, default_batch_size, pick_device
from ratherthan.graph.layers import default_layer, list_layers, unknown_layer
from ratherthan.models.classifier import MANIFEST, Classifier
from ratherthan.models.libraries import Prompts
from ratherthan.models.loading import ModelLike, ModelOptions, load_classifier, open_module
from ratherthan.relevance.attribution import Attribution, Classes, Relevance, check_relevance
from ratherthan.store.gallery import attribution_for


class ConceptModel:
    """A copy of the model, cut at `layer`. The model itself is never changed, nor read again.

    It is traced on first use, and again for each new input size.
    """

    def __init__(
        self,
        model: ModelLike,
        layer: str | None = None,
        *,
        relevance: Relevance = "lrp",
        device: str | torch.device = "auto",
        **options: Unpack[ModelOptions],
    ) -> None:
        check_relevance(relevance)
        if isinstance(model, nn.Module) or not ((Path(model) / MANIFEST).is_file() or Path(model).suffix == ".pt2"):
            prompts = Prompts(() if (classes := options.get("classes")) is None else classes, options.get("prompt"))
            model = open_module(model, options.pop("weights", None), prompts=prompts)
        if (
            isinstance(model, nn.Module)
            and layer is not None
            and layer.partition("+")[0].partition("@")[0] not in dict(model.named_modules())
        ):
            raise unknown_layer(layer, (name for name, _ in model.named_modules() if name))
        self._layer, self._device = layer, pick_device(device)
        self._batches = HalvingBatches(default_batch_size(self._device))

        @lru_cache(maxsize=4)
        def prepared(shape: tuple[int, ...] | None) -> tuple[Classifier, Attribution]:
            example = None if shape is None else torch.zeros(shape)
            hook_at = relevance == "gradient" and (layer or True)
            classifier = load_classifier(model, options, example=example, hook_at=hook_at, is_snapshot=True)
            return classifier, attribution_for(classifier, layer, relevance, self._device)

        self._prepared = prepared

    @property
    def layer(self) -> str:
        """The concept layer's name."""
        return self._layer or self._prepared(None)[1].split.layer.name

    def _ready(self, images: Tensor | Iterable[ImageLike]) -> tuple[Classifier, Attribution, Tensor]:
        """The model for these images, and their batch."""
        items = list(images)
        if not items or (isinstance(images, Tensor) and images.ndim != 4):
            raise RatherthanError("Give a batch of shape (N, C, H, W), or a list of one image or more.")
        first = items[0]
        is_ready = isinstance(first, Tensor) and first.is_floating_point()
        classifier, attribution = self._prepared(tuple(first.shape) if is_ready else None)  # type: ignore[union-attr]
        self._layer = attribution.split.layer.name
        preprocessing = classifier.preprocessing
        return classifier, attribution, preprocessing.inputs([preprocessing.pixels(item) for item in items])

    def relevance(
        self,
        batch: Tensor | Iterable[ImageLike],
        target: Classes | str | None = None,
        *,
        rather_than: Classes | str | None = None,
    ) -> Tensor:
        """`(N, channels)` in logit units, for the target's logit or its margin over `rather_than`.

        A class is a number or a name, or a number for each image. The target defaults to the prediction.
        """
        is_one = isinstance(batch, str | bytes | Path | Image.Image) or (isinstance(batch, Tensor) and batch.ndim == 3)
        classifier, attribution, inputs = self._ready([batch] if is_one else batch)  # type: ignore[list-item]
        wanted = [_numbers(classifier, classes, len(inputs)) for classes in (target, rather_than)]

        def read(places: Iterable[int]) -> Tensor:
            rows = list(places)
            classes = (None if numbers is None else numbers[rows] for numbers in wanted)
            return attribution.read(attribution.split.trunk(inputs[rows]), *classes).relevance.sum(1).cpu()

        return torch.cat([*self._batches.map(read, range(len(inputs)))])

    def heatmaps(
        self,
        image: ImageLike,
        target: int | str | None = None,
        concepts: Iterable[Iterable[int]] | None = None,
        *,
        rather_than: int | str | None = None,
    ) -> Tensor:
        """`(concepts, H, W)`, summed over colours. A concept is a list of channels; None is all of them as one."""
        is_batch_of_one = isinstance(image, Tensor) and image.ndim == 4 and len(image) == 1
        classifier, attribution, inputs = self._ready(image if is_batch_of_one else [image])  # type: ignore[arg-type]
        channels = range(attribution.split.layer.channels)
        try:
            lists = [[*map(operator.index, concept)] for concept in ([channels] if concepts is None else concepts)]
        except TypeError as error:
            raise RatherthanError("Give concepts as lists of channel numbers, such as [[3], [17, 40]].") from error
        if outside := [channel for concept in lists for channel in concept if channel not in channels]:
            raise RatherthanError(f"The layer {self.layer!r} has no channel {outside[0]}. Use 0 to {channels[-1]}.")
        return attribution.heatmaps(inputs[0], lists, *(_numbers(classifier, c, 1) for c in (target, rather_than)))


def _numbers(classifier: Classifier, classes: Classes | str | None, count: int) -> Tensor | None:
    """A class number for each of `count` images."""
    if classes is None:
        return None
    find = classifier.class_index().find
    given = [classes] if isinstance(classes, str) else torch.as_tensor(classes).reshape(-1).tolist()
    if len(given) not in (1, count) or isinstance(given[0], float):
        raise RatherthanError(f"Give one class, or one for each of the {count} images, as whole numbers.")
    return torch.tensor([find(one, hint="Give the class's number.") for one in given]).expand(count)


@dataclass(frozen=True)
class LayerInfo:
    """A layer `cuts` the model if swapping all of its channels gives the other image's logits."""

    name: str
    channels: int
    positions: int
    cuts: bool
    is_default: bool


def layers(model: ModelLike, **options: Unpack[ModelOptions]) -> list[LayerInfo]:
    """The layers that can hold concepts, in running order."""
    graph = load_classifier(model, options).graph
    default = default_layer(graph).name
    return [
        LayerInfo(name, layer.channels, layer.positions, layer.cuts, name == default)
        for name, layer in list_layers(graph).items()
    ]
