"""Which output each label belongs to, for a model that does not name its classes."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.images.batches import chunks, decoded
from ratherthan.images.sources import ImageSet
from ratherthan.models.classifier import Classifier
from ratherthan.models.scores import Scores
from ratherthan.models.split import Split
from ratherthan.terminal import note

_IMAGES_PER_CLASS = 12
# Another order is taken for the true one if it is right this often, and that much more often than the usual.
_CONVINCING, _BETTER_BY = 0.75, 0.2


def classes_from_labels(
    classifier: Classifier, split: Split, images: ImageSet, labels: Sequence[str]
) -> tuple[str, ...]:
    """PyTorch's convention, that outputs follow the sorted labels, unless the predictions contradict it."""
    from scipy.optimize import linear_sum_assignment

    names, outputs = sorted(set(labels)), len(classifier.classes)
    if len(names) != outputs:
        raise RatherthanError(
            f"The model has {outputs} outputs without names, and the images have {len(names)} classes. "
            "Name the outputs in order with --classes (classes=)."
        )
    numbers = np.searchsorted(names, labels)
    sample = [int(i) for n in range(outputs) for i in np.flatnonzero(numbers == n)[:_IMAGES_PER_CLASS]]
    truths, predictions = [], []
    for batch in decoded(lambda i: (i, classifier.preprocessing.pixels(images[i].image)), chunks(sample, 16)):
        good: dict[int, Tensor] = dict(item for item in batch if not isinstance(item, Exception))
        if good:
            truths += numbers[[*good]].tolist()
            predictions += (
                split.logits(split.trunk(classifier.preprocessing.inputs([*good.values()]))).argmax(1).tolist()
            )
    confusion = np.array(Scores.count(names, truths, predictions).confusion).T
    _, best = linear_sum_assignment(confusion, maximize=True)
    usual, fitted = (confusion[range(outputs), order].sum() / max(1, len(truths)) for order in (range(outputs), best))
    if fitted >= max(_CONVINCING, usual + _BETTER_BY):
        raise RatherthanError(
            f"The model's outputs have no names, and its predictions suggest the order {[names[n] for n in best]}, "
            "not the sorted one. Name the outputs in order with --classes (classes=)."
        )
    note("The model's outputs have no names, so they are taken in the labels' sorted order. --classes sets them.")
    return tuple(names)
