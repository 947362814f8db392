"""Reading one committed version of a gallery's images. An image is addressed by its index."""

import io
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import lance
import numpy as np
import pyarrow as pa
import torch
from lance.fragment import FragmentMetadata
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ratherthan.data.batches import chunks
from ratherthan.data.preprocessing import Original
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.graph.one_label import OneLabel
from ratherthan.models.decision import margins, predictions
from ratherthan.store import columns
from ratherthan.store.manifest import IMAGES, Manifest

Indices = Sequence[int] | NDArray[np.int64]

# Lance would otherwise let its caches grow to gigabytes.
_CACHES = {"metadata_cache_size_bytes": 2**26, "index_cache_size_bytes": 2**28}


def open_dataset(folder: Path) -> lance.LanceDataset:
    latest = partial(lance.LanceDataset, folder.resolve() / IMAGES, **_CACHES)  # type: ignore[arg-type]
    # A writer may clean up the version that was the latest a moment ago.
    with suppress(ValueError, OSError):
        return latest()
    try:
        return latest()
    except (ValueError, OSError) as error:
        raise RatherthanError(
            f"The gallery {folder} has no readable {IMAGES}. Run `ratherthan index` again, or restore it from a copy."
        ) from error


def outdated(folder: Path) -> Outdated:
    return Outdated(
        f"The gallery {folder} was indexed again or moved since it was opened. "
        "Reopen it: call load() again, or restart `ratherthan serve`."
    )


def _contents(dataset: lance.LanceDataset) -> list[FragmentMetadata]:
    return [fragment.metadata for fragment in dataset.get_fragments()]


class Table:
    """`indices`, `labels`, `predictions` and `margins` (best logit less the second) run in step, by index."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.label: OneLabel | None = None
        self.dataset = open_dataset(folder)
        self._absent = {*columns.SCHEMA.names} - {*self.dataset.schema.names}
        small = self._scan("index", "label", "prediction", "margin")
        self._offsets = np.argsort(small["index"].to_numpy(), kind="stable")
        self.indices: NDArray[np.int64] = small["index"].to_numpy()[self._offsets]
        self.labels: NDArray[np.int32] = small["label"].to_numpy()[self._offsets]
        self.predictions: NDArray[np.int32] = small["prediction"].to_numpy()[self._offsets]
        self.margins: NDArray[np.float32] = small["margin"].to_numpy()[self._offsets]

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def subsets(self) -> NDArray[np.str_]:
        """Each image's folder and split, as in "wild/test", or empty."""
        return np.array([subset or "" for subset in self.read("subset", self.indices)], np.str_)

    def only(self, subsets: Sequence[str]) -> Self:
        """The images of those folders or splits. "test" takes "wild/test" too."""
        wanted = np.zeros(len(self), bool)
        for name in subsets:
            found = np.array([f"/{name.strip('/')}/" in f"/{subset}/" for subset in self.subsets]) & bool(name)
            if not found.any():
                known = ", ".join(filter(None, np.unique(self.subsets))) or "none, until it is indexed from some"
                raise RatherthanError(f"The gallery has no folder or split {name!r}. It has: {known}.")
            wanted |= found
        part = copy(self)
        for column in ("_offsets", "indices", "labels", "predictions", "margins", "subsets", "_digests"):
            setattr(part, column, getattr(self, column)[wanted])
        return part

    def of_label(self, label: OneLabel, manifest: Manifest) -> Self:
        """With the labels, predictions and logits of the two classes that the `manifest` has for it."""
        part, batches = copy(self), [*chunks(self.indices.tolist(), 4096)]
        part.label, part.manifest = label, manifest
        logits = torch.cat([part.logits(batch) for batch in batches])
        part.labels = np.array([label.output in own for own in self.read("labels", self.indices)], np.int32)
        part.predictions, part.margins = predictions(logits).int().numpy(), margins(logits).numpy()
        return part

    def is_outdated(self) -> bool:
        """Whether the gallery's rows are no longer those of this version."""
        try:
            return _contents(open_dataset(self.folder)) != _contents(self.dataset)
        except RatherthanError:
            return True

    def _scan(self, *names: str) -> pa.Table:
        try:
            return self.dataset.to_table(columns=[*names])
        except (ValueError, OSError) as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> RatherthanError:
        if self.is_outdated():
            return outdated(self.folder)
        cause = str(error).partition("\n")[0][:200]
        return RatherthanError(f"Part of {self.folder / IMAGES} cannot be read ({cause}). Restore it from a copy.")

    def places(self, indices: Indices) -> NDArray[np.intp]:
        """Where those images stand in `indices`, `labels`, `predictions` and `margins`."""
        wanted = np.asarray(indices)
        places: NDArray[np.intp] = np.atleast_1d(np.searchsorted(self.indices, wanted))
        for index, place in zip(wanted.tolist(), places.tolist(), strict=True):
            if place == len(self) or self.indices[place] != index:
                raise RatherthanError(f"The gallery holds no image number {index}. Give the index of one that it does.")
        return places

    def correct(self, label: int) -> NDArray[np.int64]:
        """The indices of that class's correctly classified images."""
        return np.compress((self.labels == label) & (self.predictions == label), self.indices)

    def _take(self, column: str, indices: Indices) -> pa.ChunkedArray:
        offsets = self._offsets[self.places(indices)].tolist()
        try:
            return self.dataset.take(offsets, columns=[column])[column]
        except (ValueError, OSError) as error:
            raise self._unreadable(error) from error

    def read(self, column: str, indices: Indices) -> list[Any]:
        """None throughout for a column that the gallery's format does not have yet."""
        if column in self._absent:
            return [None] * len(self.places(indices))
        return list(self._take(column, indices).to_pylist()) if len(indices) else []

    def ids(self, indices: Indices) -> list[str | None]:
        """The same file has the same id in every gallery. An earlier format's row has none until the next `index`."""
        return self.read("id", indices)

    def paths(self, indices: Indices) -> list[str | None]:
        return self.read("path", indices)

    def logits(self, indices: Indices) -> Tensor:
        logits = columns.unpack_exact(self.read("logits", indices))
        return self.label.logits(logits) if self.label else logits

    def relevance(self, indices: Indices) -> Tensor:
        """Each image's channel relevance for its own prediction, `(N, channels)`."""
        return columns.unpack_exact(self.read("relevance", indices))

    def activations(self, indices: Indices) -> Tensor:
        """The concept layer, `(N, positions, channels)`."""
        flat = columns.unpack_half(self.read("activation", indices))
        return flat.view(-1, self.manifest.positions, self.manifest.channels)

    @cached_property
    def _embedding_column(self) -> str:
        return "activation" if self.read("embedding", self.indices[:1]) == [None] else "embedding"

    def embeddings(self, indices: Indices) -> Tensor:
        return columns.unpack_half(self.read(self._embedding_column, indices))

    def sketches(self, indices: Indices) -> Tensor:
        """Small stand-ins for the embeddings' directions, `(N, SKETCH_SIZE)`."""
        values = self._take("sketch", indices).combine_chunks().flatten().to_numpy()
        return torch.from_numpy(values.astype(np.float32)).view(-1, columns.SKETCH_SIZE)

    def pixels(self, indices: Indices) -> list[Tensor]:
        """Exactly what the model saw, whether or not the source files are still there."""
        return [columns.unpack_pixels(blob, self.manifest.preprocessing.shape) for blob in self.read("pixels", indices)]

    def originals(self, indices: Indices) -> list[Original | None]:
        """None for a ready tensor, and for a row of format 1."""
        return [
            Original((width, height), Image.open(io.BytesIO(whole)) if whole else None) if width else None
            for width, height, whole in zip(
                *(self.read(name, indices) for name in ("width", "height", "whole")), strict=True
            )
        ]

    def thumbnails(self, indices: Indices) -> list[bytes]:
        """JPEG files of what the model saw."""
        return self.read("thumbnail", indices)

    @cached_property
    def _digests(self) -> NDArray[np.bytes_]:
        digests = self._scan("digest")["digest"].to_numpy()
        return np.asarray(digests[self._offsets], dtype="S32")

    def copies_of(self, digest: str) -> list[int]:
        """The indices of the images with those very pixels."""
        return [int(index) for index in self.indices[self._digests == digest.encode()]]
