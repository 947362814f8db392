"""A gallery's row for one image, and how its tensors become bytes and come back."""

import io
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

SKETCH_SIZE = 1024
STORAGE_VERSION: Final = "2.1"
_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"

SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "index": pa.int64(),
        "path": pa.string(),
        "digest": pa.string(),
        "label": pa.int32(),
        "prediction": pa.int32(),
        "margin": pa.float32(),
        "sketch": pa.list_(pa.float16(), SKETCH_SIZE),
        "logits": pa.large_binary(),
        "relevance": pa.large_binary(),
        "activation": pa.large_binary(),
        "embedding": pa.large_binary(),
        "pixels": pa.large_binary(),
        "thumbnail": pa.large_binary(),
        # Lance knows a column by its place, and a migration adds one at the end.
        "id": pa.string(),
        "cells": pa.large_binary(),
        "subset": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "whole": pa.large_binary(),
        "labels": pa.list_(pa.int32()),
    }
)


def pack_exact(tensor: Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def unpack_exact(blobs: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.stack([np.frombuffer(blob, np.float32) for blob in blobs]))


def pack_half(batch: Tensor) -> list[bytes]:
    """Each row as a float32 power of two, then its values over that in float16, which so cannot overflow."""
    rows = batch.flatten(1)
    low, high = rows.aminmax(dim=1, keepdim=True)
    scales = (torch.maximum(-low, high).clamp(min=1e-20).log2().ceil() - 14).exp2()
    halves = (rows / scales).half().cpu().numpy()
    return [scale.tobytes() + row.tobytes() for scale, row in zip(scales.cpu().numpy(), halves, strict=True)]


def unpack_half(blobs: Sequence[bytes]) -> Tensor:
    scales = np.concatenate([np.frombuffer(blob, np.float32, count=1) for blob in blobs])
    halves = np.stack([np.frombuffer(blob, np.float16, offset=4) for blob in blobs])
    return torch.from_numpy(halves).float().mul_(torch.from_numpy(scales)[:, None])


def pack_pixels(pixels: Tensor) -> bytes:
    """Bytes as a PNG file, and a ready tensor as it is."""
    if pixels.is_floating_point():
        return pack_exact(pixels.permute(1, 2, 0))
    picture = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
    picture.save(file := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()


def unpack_pixels(blob: bytes, shape: tuple[int, int, int]) -> Tensor:
    channels, height, width = shape
    if blob.startswith(_PNG):
        values = np.array(Image.open(io.BytesIO(blob), formats=["PNG"]))
    else:  # Format 1 has bare bytes too.
        values = np.frombuffer(blob, np.uint8 if len(blob) == channels * height * width else np.float32).copy()
    return torch.from_numpy(values.reshape(height, width, channels)).permute(2, 0, 1)


@lru_cache(maxsize=2)
def _hashes(size: int) -> tuple[Tensor, Tensor]:
    """A bucket and a sign for each coordinate, from SplitMix64, so that no library's release changes them."""
    bits = (np.arange(size, dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    buckets = (bits % np.uint64(SKETCH_SIZE) if size > SKETCH_SIZE else np.arange(size)).astype(np.int64)
    return torch.from_numpy(buckets), torch.from_numpy(1 - 2 * (bits >> np.uint64(63)).astype(np.float32))


def sketch(embeddings: Tensor) -> Tensor:
    """A count sketch `(N, SKETCH_SIZE)` of the embeddings' directions, which keeps their distances."""
    buckets, signs = _hashes(embeddings.shape[1])
    signed = torch.nn.functional.normalize(embeddings.cpu()).mul_(signs)
    return torch.zeros(len(signed), SKETCH_SIZE).scatter_add_(1, buckets.expand_as(signed), signed)
