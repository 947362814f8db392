"""An image as a grid of cells, each with a short descriptor: what a gallery keeps in order to find its parts."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError
from ratherthan.files import check_version, write_atomically
from ratherthan.graph.layers import Layer
from ratherthan.graph.split import Split
from ratherthan.store.manifest import FORMAT, Manifest
from ratherthan.store.table import outdated

PARTS = "parts.safetensors"
# A descriptor says which part of an object a cell is on, how the model sees it, and what colour it has.
PLACE, LOOK, COLOUR = slice(0, 48), slice(48, 80), slice(80, 83)
SIZE = COLOUR.stop
_LOOK_WEIGHT, _COLOUR_WEIGHT = 0.6, 0.8
# Lightness, red against green, and yellow against blue.
_OPPONENTS = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [1.5, -1.5, 0], [0.5, 0.5, -1]])
_STEPS, _TAG = 100, 4
_MOST_CELLS = 400


@dataclass(frozen=True)
class Cells:
    """`descriptors` is `(N, cells, SIZE)`. `importance (N, cells)` is the positive relevance, with a mean of 1."""

    descriptors: Tensor
    importance: Tensor

    def __getitem__(self, images: Any) -> "Cells":
        return Cells(self.descriptors[images], self.importance[images])


def cell_grid(layer: Layer, size: tuple[int, int]) -> tuple[int, int]:
    """The layer's grid, made coarser if it is very fine."""
    rows, columns = layer.grid(size)
    step = max(1, int(np.ceil(np.sqrt(rows * columns / _MOST_CELLS))))
    return -(-rows // step), -(-columns // step)


def resized(values: Tensor, source: tuple[int, int], target: tuple[int, int]) -> Tensor:
    """From `(N, positions, channels)`, whose last positions lie on the grid `source`, to the grid `target`."""
    on_image = values[:, -source[0] * source[1] :]
    if source == target:
        return on_image
    maps = on_image.unflatten(1, source).permute(0, 3, 1, 2)
    return functional.interpolate(maps, target, mode="bilinear", antialias=source > target).flatten(2).transpose(1, 2)


@dataclass(frozen=True)
class Observation:
    """What one pass shows of N images' cells: the part layer's `features`, `relevance` and `colours`."""

    features: Tensor
    relevance: Tensor
    colours: Tensor

    @property
    def importance(self) -> Tensor:
        positive = self.relevance.clamp(min=0) + 1e-20
        return positive / positive.mean(1, keepdim=True)


def observe(
    split: Split, preprocessing: Preprocessing, pixels: Sequence[Tensor], features: Tensor | None, relevance: Tensor
) -> Observation:
    """`features` come from the split's trunk, and `relevance (N, positions, channels)` is that of the concept layer."""
    assert split.part_layer is not None
    assert features is not None
    size = preprocessing.size
    grid = cell_grid(split.part_layer, size)
    rgb = torch.from_numpy(
        np.stack([np.asarray(preprocessing.picture(one).resize(grid[::-1], Image.Resampling.BOX)) for one in pixels])
    )
    return Observation(
        resized(features, split.part_layer.grid(size), grid).cpu(),
        resized(relevance.sum(2, keepdim=True), split.layer.grid(size), grid)[..., 0].cpu(),
        rgb.flatten(1, 2) / 255 @ _OPPONENTS.T,
    )


@dataclass(frozen=True)
class Encoding:
    """From the part layer's features to descriptors: less the `mean`, to unit length, then one affine map."""

    mean: Tensor
    projection: Tensor
    offset: Tensor

    def cells(self, seen: Observation) -> Cells:
        codes = functional.normalize(seen.features - self.mean, dim=-1) @ self.projection + self.offset
        place, look = (functional.normalize(codes[..., which], dim=-1) for which in (PLACE, LOOK))
        descriptors = torch.cat([place, _LOOK_WEIGHT * look, _COLOUR_WEIGHT * seen.colours], -1)
        # Rounded as they are stored, so that an image has the same cells as a query and in the gallery.
        return Cells((descriptors * _STEPS).round().clamp(-127, 127) / _STEPS, seen.importance.half().float())


@dataclass(frozen=True)
class FittedParts(Encoding):
    """A gallery's parts, frozen. A cell belongs to the nearest of the `centres (parts, SIZE)`.

    `decoder (SIZE + 1, features)` takes a descriptor and a 1 roughly back to features, less their mean.
    `channels (parts, channels)` marks those of the concept layer that carry most of each part's relevance.
    Parts that come from another gallery keep its `first` id.
    """

    centres: Tensor
    decoder: Tensor
    channels: Tensor
    layer: str
    grid: tuple[int, int]
    teacher: str | None
    first: int | None = None

    @cached_property
    def tag(self) -> str:
        """Tells this fit from any other."""
        return hashlib.sha256(self.centres.numpy().tobytes()).hexdigest()[: 2 * _TAG]

    def scores(self, descriptors: Tensor) -> Tensor:
        """`(..., parts)`, highest for the nearest centre."""
        return descriptors @ self.centres.T - self.centres.square().sum(1) / 2

    def members(self, cells: Cells) -> Tensor:
        """1 where a cell belongs to a part, `(..., cells, parts)`."""
        return torch.eye(len(self.centres))[self.scores(cells.descriptors).argmax(-1)]

    def pack(self, cells: Cells) -> list[bytes]:
        steps, importance = (cells.descriptors * _STEPS).round().char().numpy(), cells.importance.half().numpy()
        return [bytes.fromhex(self.tag) + a.tobytes() + b.tobytes() for a, b in zip(importance, steps, strict=True)]

    def unpack(self, blobs: Sequence[bytes | None], folder: Path) -> Cells:
        rows = [blob[_TAG:] for blob in blobs if blob and blob[:_TAG].hex() == self.tag]
        if len(rows) < len(blobs):
            raise outdated(folder)
        count = len(rows[0]) // (SIZE + 2)
        importance = np.stack([np.frombuffer(row, np.float16, count) for row in rows])
        steps = np.stack([np.frombuffer(row, np.int8, offset=2 * count) for row in rows])
        return Cells(torch.from_numpy(steps).view(-1, count, SIZE) / _STEPS, torch.from_numpy(importance).float())


def _scope(manifest: Manifest) -> str:
    return f"{manifest.digest}:{manifest.layer}:{manifest.preprocessing.shape}"


def write_parts(folder: Path, manifest: Manifest, parts: FittedParts) -> None:
    """Once this file is there, every row of the gallery has cells of these parts."""
    values = {field.name: getattr(parts, field.name) for field in fields(parts)}
    tensors = {name: value.contiguous() for name, value in values.items() if isinstance(value, Tensor)}
    about = {
        "format": FORMAT,
        "scope": _scope(manifest),
        "tag": parts.tag,
        "layer": parts.layer,
        "grid": parts.grid,
        "teacher": parts.teacher,
        "first": parts.first,
    }
    write_atomically(folder / PARTS, save(tensors, {"ratherthan": json.dumps(about)}))


def _read(folder: Path, *, tensors: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(folder / PARTS, "pt") as file:
            about = check_version(folder / PARTS, json.loads(file.metadata()["ratherthan"]), FORMAT)
            return about, {name: file.get_tensor(name).clone() for name in (file.keys() if tensors else ())}
    except FileNotFoundError:
        return {}, {}
    except SafetensorError as error:
        raise RatherthanError(
            f"Cannot read {folder / PARTS} ({error}). "
            "Restore it from a copy, or delete it and run `ratherthan upgrade`."
        ) from error


def read_tag(folder: Path) -> str | None:
    return _read(folder, tensors=False)[0].get("tag")


def read_parts(folder: Path, manifest: Manifest) -> FittedParts | None:
    """The stored parts, unless there are none for this model and layer."""
    about, tensors = _read(folder, tensors=True)
    if about.get("scope") != _scope(manifest):
        return None
    return FittedParts(
        **tensors, layer=about["layer"], grid=tuple(about["grid"]), teacher=about["teacher"], first=about.get("first")
    )
