"""The trunk's passes over images, of which a sample's are kept so that indexing need not repeat them."""

import hashlib
from collections.abc import Sequence

from torch import Tensor

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.graph.split import Split, State
from ratherthan.store import columns


def pixel_digest(pixels: Tensor) -> str:
    """What tells that a query is one of the gallery's images, whatever its file is called."""
    return hashlib.sha256(columns.pack_exact(pixels.permute(1, 2, 0))).hexdigest()[:32]


class Passes:
    def __init__(self, split: Split, preprocessing: Preprocessing) -> None:
        self._split, self._preprocessing, self._kept = split, preprocessing, dict[str, State]()

    def _run(self, pixels: Sequence[Tensor]) -> State:
        return self._split.trunk(self._preprocessing.inputs(pixels, self._split.device))

    def keep(self, pixels: Sequence[Tensor]) -> State:
        state = self._run(pixels)
        self._kept.update(zip(map(pixel_digest, pixels), state.each(), strict=True))
        return state

    def take(self, pixels: Sequence[Tensor], digests: Sequence[str]) -> State:
        known = [self._kept.pop(digest, None) for digest in digests]
        if not any(known):
            return self._run(pixels)
        new = [one for one, state in zip(pixels, known, strict=True) if state is None]
        fresh = iter(self._run(new).each() if new else ())
        return State.joined([state or next(fresh) for state in known])
