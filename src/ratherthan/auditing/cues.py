"""Whether a plain measure of the photos, such as their brightness or size, alone predicts the label."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.stats import mannwhitneyu

from ratherthan.auditing.result import Cue
from ratherthan.store.table import Table

_MEASURES = ("brightness", "sharpness", "size", "aspect ratio")
_SAMPLE, _TELLING, _SIGNIFICANT = 256, 0.8, 0.001


def _measures(table: Table, indices: list[int]) -> NDArray[np.float64]:
    """`(measures, images)`. The size of a ready tensor, or of a row of format 1, is NaN."""
    greys = [np.asarray(Image.open(io.BytesIO(file)).convert("L"), np.float64) for file in table.thumbnails(indices)]
    width, height = (np.array(table.read(side, indices), np.float64) for side in ("width", "height"))
    sharpness = [ndimage.laplace(grey).std() / max(grey.std(), 1) for grey in greys]
    return np.array([[grey.mean() for grey in greys], sharpness, width * height, width / height])


def find_cues(table: Table, pairs: Sequence[tuple[int, int]], seed: int) -> tuple[Cue, ...]:
    random, cues = np.random.default_rng(seed), []
    for pair in pairs:
        sides = [
            _measures(table, random.permutation(table.indices[table.labels == one])[:_SAMPLE].tolist()) for one in pair
        ]
        for measure, first, second in zip(_MEASURES, *sides, strict=True):
            if np.isnan(first).any() or np.isnan(second).any():
                continue
            statistic, p = mannwhitneyu(first, second)
            auc, names = float(statistic) / len(first) / len(second), [table.manifest.classes[one] for one in pair]
            if p < _SIGNIFICANT and max(auc, 1 - auc) >= _TELLING:
                cues.append(Cue(measure, names[auc < 0.5], names[auc >= 0.5], max(auc, 1 - auc)))
    return tuple(sorted(cues, key=lambda cue: -cue.auc))
