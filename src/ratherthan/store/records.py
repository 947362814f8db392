"""The batch function: from images to the gallery's rows, with one forward pass each."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from PIL import Image
from torch import Tensor

from ratherthan.data.batches import chunks, decoded
from ratherthan.data.preprocessing import ImageLike, Preprocessing
from ratherthan.data.sources import ImageSet
from ratherthan.graph.devices import HalvingBatches
from ratherthan.models.decision import margins, predictions
from ratherthan.relevance.attribution import Attribution
from ratherthan.store import columns
from ratherthan.store.cells import FittedParts, observe
from ratherthan.store.passes import Passes, pixel_digest

_THUMBNAIL_SIDE = 256


@dataclass(frozen=True)
class Entry:
    """An image to be indexed. `key` changes with its path, label or content, and `id` with its content alone.

    For a multi-label model, `labels` are all of its own, and `label` is the first, or one past the last output.
    """

    index: int
    label: int
    key: str
    id: str | None
    subset: str | None = None
    labels: tuple[int, ...] | None = None


@dataclass(frozen=True)
class _Decoded:
    entry: Entry
    path: str | None
    pixels: Tensor
    blob: bytes
    thumbnail: bytes
    size: tuple[int | None, int | None]
    whole: bytes | None


def stored_path(path: str | None) -> str | None:
    """A file name that is not valid text is kept with its odd bytes spelled out."""
    return path and path.encode(errors="backslashreplace").decode()


def content_hash(image: ImageLike) -> str | None:
    """None for an image that cannot be read now. Decoding it says why."""
    if isinstance(image, Path):
        try:
            with image.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
    if isinstance(image, Image.Image):
        # A PIL image may not have been read yet, and may prove broken.
        try:
            header = repr((image.mode, image.size, image.getpalette(), image.getexif().get(0x0112)))
            return hashlib.sha256(header.encode() + image.tobytes()).hexdigest()
        except (OSError, ValueError):
            return None
    content = columns.pack_exact(image.detach().float()) if isinstance(image, Tensor) else image
    return hashlib.sha256(content if isinstance(content, bytes) else repr(content).encode()).hexdigest()


def _jpeg(picture: Image.Image, quality: int) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def _thumbnail(picture: Image.Image) -> bytes:
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return _jpeg(picture, 85)


class Recorder:
    def __init__(
        self,
        attribution: Attribution,
        preprocessing: Preprocessing,
        batch_size: int,
        parts: FittedParts | None,
        passes: Passes | None = None,
    ) -> None:
        self.attribution, self.preprocessing, self.parts = attribution, preprocessing, parts
        self.batches, self.passes = HalvingBatches(batch_size), passes or Passes(attribution.split, preprocessing)

    def record(self, images: ImageSet, entries: Sequence[Entry]) -> Iterator[tuple[list[pa.RecordBatch], list[str]]]:
        """For each batch of entries, the rows of those that can be read and the errors of the others."""

        def decode(entry: Entry) -> _Decoded:
            sample = images[entry.index]
            pixels, original = self.preprocessing.read(sample.image)
            thumbnail = _thumbnail(self.preprocessing.picture(pixels))
            size = original.size if original else (None, None)
            whole = _jpeg(original.whole, 70) if original and original.whole else None
            return _Decoded(
                entry, stored_path(sample.path), pixels, columns.pack_pixels(pixels), thumbnail, size, whole
            )

        ahead = self.attribution.split.device.type != "cpu"
        for batch in decoded(decode, chunks(entries, self.batches.size), ahead=ahead):
            good = [item for item in batch if isinstance(item, _Decoded)]
            yield (
                [*self.batches.map(self._rows, good)],
                [str(item) for item in batch if isinstance(item, Exception)],
            )

    def _rows(self, batch: Sequence[_Decoded]) -> pa.RecordBatch:
        split, pixels = self.attribution.split, [item.pixels for item in batch]
        digests = [*map(pixel_digest, pixels)]
        state = self.passes.take(pixels, digests)
        reading = self.attribution.read(state)
        logits = reading.logits.cpu()
        # Where the embedding is the concept layer itself, it is stored once.
        own_embedding = split.embedding.node != split.layer.node
        sketches = columns.sketch(reading.embedding).half().numpy().ravel()
        cells: Sequence[bytes | None] = [None] * len(batch)
        if self.parts:
            seen = observe(split, self.preprocessing, pixels, state.features, reading.relevance)
            cells = self.parts.pack(self.parts.cells(seen))
        values = {
            "key": [item.entry.key for item in batch],
            "index": [item.entry.index for item in batch],
            "path": [item.path for item in batch],
            "digest": digests,
            "label": [item.entry.label for item in batch],
            "prediction": predictions(logits).tolist(),
            "margin": margins(logits).tolist(),
            "sketch": pa.FixedSizeListArray.from_arrays(sketches, columns.SKETCH_SIZE),
            "logits": [*map(columns.pack_exact, logits)],
            "relevance": [*map(columns.pack_exact, reading.relevance.sum(1).cpu())],
            "activation": columns.pack_half(state.activation),
            "embedding": columns.pack_half(reading.embedding) if own_embedding else [None] * len(batch),
            "pixels": [item.blob for item in batch],
            "thumbnail": [item.thumbnail for item in batch],
            "id": [item.entry.id for item in batch],
            "cells": cells,
            "subset": [item.entry.subset for item in batch],
            "width": [item.size[0] for item in batch],
            "height": [item.size[1] for item in batch],
            "labels": [item.entry.labels for item in batch],
            "whole": [item.whole for item in batch],
        }
        return pa.RecordBatch.from_pydict(values, schema=columns.SCHEMA)
