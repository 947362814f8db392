"""Pillow's pixel limit is global, and below what phones make."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

_lock = threading.Lock()
_requests: list[int] = []
_original: int | None = None


@contextmanager
def pillow_allowing(pixels: int) -> Iterator[None]:
    """Raise the limit, if need be, for the block. Threads may overlap, and all of the process sees the change."""
    global _original
    with _lock:
        if not _requests:
            _original = Image.MAX_IMAGE_PIXELS
        _requests.append(pixels)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(pixels)
            _apply()


def _apply() -> None:
    if _original is not None:
        Image.MAX_IMAGE_PIXELS = max([_original, *_requests])
