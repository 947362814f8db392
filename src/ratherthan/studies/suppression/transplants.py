"""Training images in which some concepts no longer tell the class.

Cutting a concept's channels off is not enough, since other channels see the same thing. So an image that lacks
the concepts gets them pasted in from one that shows them, and one that shows them gets their region pasted over.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ratherthan.models.features import Pixels
from ratherthan.studies.suppression.regions import Whereabouts


@dataclass(frozen=True)
class Transplant:
    """The image `host`, with the pixels of `donor` wherever the image `guide` shows the concepts."""

    host: int
    donor: int
    guide: int
    where: Whereabouts | None = None

    def pixels(self, read: Pixels) -> Tensor:
        if self.where is None:
            return read(self.host)
        return torch.where(self.where.region(self.guide), read(self.donor), read(self.host))


def plan(hosts: Sequence[int], where: Whereabouts, random: np.random.Generator) -> list[Transplant]:
    """Each host's counterpart: without the concepts if it shows them, else with them. Donors are hosts too."""
    amounts = where.amounts[list(hosts)].double().numpy()
    excess = amounts - amounts.mean()
    # The further from the mean, the likelier: a donor should be a clear case.
    showing, lacking = (
        random.choice(hosts, len(hosts), p=weights / weights.sum()).tolist()
        for weights in (np.maximum(excess, 1e-12), np.maximum(-excess, 1e-12))
    )
    return [
        Transplant(host, taker, host, where) if shows else Transplant(host, giver, giver, where)
        for host, shows, giver, taker in zip(hosts, excess > 0, showing, lacking, strict=True)
    ]
