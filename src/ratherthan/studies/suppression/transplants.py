"""Training images in which some concepts no longer tell the class.

Cutting a concept's channels off is not enough, since other channels see the same thing. So each image is used
once with the concepts' region pasted in from an image that shows them, and once from an image that does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.models.features import Pixels

# A position shows a concept from this part of the concept's typical peak.
SHOWN = 0.35
# The rest of an image has to go on telling its class.
LARGEST_REGION = 0.5


@dataclass(frozen=True)
class Transplant:
    """The image `host`, with pixels of `donor` wherever the host or the image `guide` shows the concepts."""

    host: int
    donor: int
    guide: int


def strengths(presence: Tensor, labels: Tensor, training: Sequence[int]) -> Tensor:
    """From `(N, concepts, rows, columns)` to `(N, rows, columns)`, where 1 is the peak of a typical image.

    Typical is the median of the class that shows the concept most.
    """
    peaks, classes = presence[list(training)].amax((2, 3)), labels[list(training)]
    typical = torch.stack([peaks[classes == label].quantile(0.5, dim=0) for label in classes.unique()]).amax(0)
    # A rare concept has no typical peak in any class.
    typical = torch.maximum(typical, peaks.amax(0) / 4).clamp(min=1e-12)
    return (presence / typical[:, None, None]).amax(1)


def plan(hosts: Sequence[int], strength: Tensor, rounds: int, random: np.random.Generator) -> list[Transplant]:
    """Two transplants a round for each host. Donors are hosts too, drawn without regard to the host's class."""
    amounts = strength[list(hosts)].mean((1, 2)).double().numpy()
    ordered = np.asarray(hosts)[np.argsort(amounts, kind="stable")]
    excess = np.sort(amounts) - np.median(amounts)
    # The further from the median, the likelier: a rare concept is still drawn, and so is a rare absence.
    showing, lacking = (
        random.choice(ordered, rounds * len(hosts), p=weights / weights.sum()).tolist()
        for weights in (np.maximum(excess, 1e-12), np.maximum(-excess, 1e-12))
    )
    return [
        Transplant(host, donor, guide)
        for host, guide, other in zip([*hosts] * rounds, showing, lacking, strict=True)
        for donor in (guide, other)
    ]


def region(strength: Tensor, size: Sequence[int]) -> Tensor:
    """Where any of the maps `(maps, rows, columns)` shows the concepts: booleans of that size."""
    fine = functional.interpolate(strength.amax(0)[None, None], tuple(size), mode="bilinear")[0, 0]
    return fine > max(SHOWN, float(np.quantile(fine[::4, ::4].numpy(), 1 - LARGEST_REGION)))


def transplanted(transplant: Transplant, pixels: Pixels, strength: Tensor) -> Tensor:
    host = pixels(transplant.host)
    if transplant.donor == transplant.host:
        return host
    where = region(strength[[transplant.host, transplant.guide]], host.shape[1:])
    return torch.where(where, pixels(transplant.donor), host)
