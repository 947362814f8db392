"""Which output each label belongs to, for a model that does not name its classes."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ratherthan.data.batches import chunks, decoded
from ratherthan.data.labels import names_in
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.split import Split
from ratherthan.models import decision
from ratherthan.models.classifier import Classifier
from ratherthan.models.loading import numbered_classes
from ratherthan.terminal import note

_IMAGES_PER_CLASS = 12
# An order is taken for the true one if it is right this often, and that much more often than another.
_CONVINCING, _BETTER_BY = 0.75, 0.2
_REMEDY = "Name the outputs in order with --classes (classes=)."

_Order = tuple[str, ...]


def named_by_labels(
    classifier: Classifier, split: Split, images: ImageSet, labels: Sequence[str | int], *, is_settled: bool
) -> Classifier:
    """The classifier with the labels as its classes, if it has none.

    Of the orders in which people number classes, the predictions choose one. `is_settled` says that the user has
    named or mapped the outputs, be it as numbers.
    """
    numbers = numbered_classes(len(classifier.classes))
    if is_settled or classifier.classes != numbers or not all(isinstance(label, str) for label in labels):
        return classifier
    if classifier.graph.multi_label:
        if all(str(name) in numbers for label in labels for name in names_in(label)):
            return classifier
        raise RatherthanError(f"The multi-label model's {len(numbers)} outputs have no names. {_REMEDY}")
    names = sorted(set(map(str, labels)))
    usual, rarer = _orders(names, len(numbers), images.classes)
    # Orders that differ only in classes without images are as good as each other.
    outputs: dict[tuple[int, ...], _Order] = {}
    for order in (*usual, *rarer):
        outputs.setdefault(tuple(map(order.index, names)), order)
    are_numbers = set(names) <= set(numbers)
    if are_numbers and len(outputs) == 1:
        return replace(classifier, classes=usual[0])

    truths, predictions = _sample(classifier, split, images, np.searchsorted(names, list(map(str, labels))))
    right = {order: np.array(places)[truths] == predictions for places, order in outputs.items()}
    usual = [order for order in right if order in usual]
    clear = [one for one in right if all(_beats(right[one], right[other]) for other in usual if other != one)]
    if not are_numbers and len(names) == len(numbers):
        _check_no_other_order(names, truths, predictions, max(right[order].sum() for order in clear or usual))
    if not clear:
        raise RatherthanError(
            "The model's outputs have no names, and its predictions do not tell whether they follow the labels as "
            f"numbers (1, 2, 10) or as text (1, 10, 2), like ImageFolder. {_REMEDY}"
        )
    best = max(clear, key=lambda order: right[order].sum())
    shown = ", ".join(best[:4]) + (", ..." if len(best) > 4 else "")
    note(f"The model's outputs have no names, so they are taken in the order {shown}. --classes sets them.")
    return replace(classifier, classes=best)


def _orders(names: Sequence[str], outputs: int, declared: _Order) -> tuple[list[_Order], list[_Order]]:
    """The orders that are to be expected, and those that the predictions would have to prove."""
    from_zero, from_one = (tuple(map(str, range(first, first + outputs))) for first in (0, 1))
    whole = [every for every in (declared, names, from_zero, from_one) if len(every) == outputs]
    whole = [every for every in whole if set(names) <= set(every)]
    if not whole:
        raise RatherthanError(
            f"The model has {outputs} outputs without names, and the images have {len(names)} classes. {_REMEDY}"
        )
    keys = (str, _by_number, str.casefold, partial(unicodedata.normalize, "NFD"))
    orders = [tuple(sorted(every, key=key)) for every in whole for key in keys]
    if whole[0] is declared:
        return [declared], orders
    return orders[: 2 if all(map(str.isdecimal, names)) else 1], orders


def _by_number(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def _sample(
    classifier: Classifier, split: Split, images: ImageSet, labels: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The labels and the predictions of some images of each class."""
    sample = [int(i) for label in np.unique(labels) for i in np.flatnonzero(labels == label)[:_IMAGES_PER_CLASS]]
    readable, predictions = list[int](), list[int]()
    for batch in decoded(lambda i: (i, classifier.preprocessing.pixels(images[i].image)), chunks(sample, 16)):
        good: dict[int, Tensor] = dict(item for item in batch if not isinstance(item, Exception))
        if good:
            readable += good
            inputs = classifier.preprocessing.inputs([*good.values()])
            predictions += decision.predictions(split.logits(split.trunk(inputs))).tolist()
    return labels[readable], np.array(predictions, dtype=np.intp)


def _beats(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> bool:
    """Whether `one` is right convincingly often, or more often than `other` by three standard deviations."""
    lead = one.sum() - other.sum()
    return bool(lead > 3 * math.sqrt((one != other).sum()) or _convinces(one.sum(), other.sum(), len(one)))


def _convinces(right: int, rival: int, count: int) -> bool:
    return right > rival and right >= max(_CONVINCING * count, rival + _BETTER_BY * count)


def _check_no_other_order(
    names: Sequence[str], truths: NDArray[np.intp], predictions: NDArray[np.intp], right: int
) -> None:
    from scipy.optimize import linear_sum_assignment

    confusion = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(confusion, (predictions, truths), 1)
    outputs, best = linear_sum_assignment(confusion, maximize=True)
    if _convinces(confusion[outputs, best].sum(), right, len(truths)):
        raise RatherthanError(
            f"The model's outputs have no names, and its predictions suggest the order {[names[n] for n in best]}, "
            f"not the sorted one. {_REMEDY}"
        )
