"""How a model that ratherthan trains sees a photo: all of it, and at the set's own shape where the model allows."""

import math
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ratherthan.data.batches import decoded
from ratherthan.data.decode import open_with_size
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.operators import ATTENTION
from ratherthan.models.classifier import Classifier
from ratherthan.training.retraining import reads_positions

_SAMPLE = 32
# A set keeps its shape from this ratio of its sides, and up to that one. Sides are multiples of a network's stride.
_OBLONG, _MOST_OBLONG, _STRIDE = 1.3, 4.0, 32
# The frame keeps the model's area until its shorter side is down to this share. Small details would be lost below it.
_SHORTEST = 0.85


def _usual_ratio(images: ImageSet) -> float:
    """Width over height: the median, unless a quarter of the photos lean the other way."""

    def size(index: int) -> tuple[int, int]:
        return open_with_size(images[index].image, at_least=1, bits=16)[1]  # type: ignore[arg-type]

    (sizes,) = decoded(size, [range(0, len(images), -(-len(images) // _SAMPLE))])
    ratios = [one[0] / one[1] for one in sizes if isinstance(one, tuple)]
    if len(ratios) < 2:
        return 1.0
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return 1.0 if low < 1 < high else min(max(middle, 1 / _MOST_OBLONG), _MOST_OBLONG)


def with_whole_frame(
    model: Classifier, images: ImageSet, at_size: Callable[[tuple[int, int]], Classifier] | None
) -> Classifier:
    """`at_size` gives the model for another height and width, if it may have one."""
    takes_any_size = not reads_positions(model.graph) and not any(node.kind in ATTENTION for node in model.graph.nodes)
    if at_size and takes_any_size and max(ratio := _usual_ratio(images), 1 / ratio) >= _OBLONG:
        side = math.sqrt(math.prod(model.preprocessing.size) * max(1, _SHORTEST**2 * max(ratio, 1 / ratio)))
        height, width = (_STRIDE * max(1, round(side * ratio**power / _STRIDE)) for power in (-0.5, 0.5))
        with suppress(RatherthanError):
            model = at_size((height, width))
    steps = model.preprocessing
    return replace(model, preprocessing=replace(steps, resize=min(steps.size), stretch=not steps.border))
