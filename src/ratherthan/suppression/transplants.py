"""Training images in which some concepts no longer tell the class.

Cutting a concept's channels off is not enough, since other channels see the same thing. So every image is shown
twice: with the concepts painted out, and with them pasted in from another image. An image that lacks them is
painted over all the same, or the traces of the edit would be the next shortcut.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ratherthan.suppression.regions import Whereabouts
from ratherthan.suppression.watermarks import painted_out
from ratherthan.training.features import Pixels


@dataclass(frozen=True)
class Edit:
    """Paint out where the image `guide` shows the concepts. Then paste in those of `donor`, if there is one."""

    where: Whereabouts
    guide: int
    donor: int | None

    def applied(self, image: Tensor, read: Pixels) -> Tensor:
        image = painted_out(image, self.where.region(self.guide))
        return image if self.donor is None else torch.where(self.where.region(self.donor), read(self.donor), image)


@dataclass(frozen=True)
class Transplant:
    host: int
    edits: tuple[Edit, ...] = ()

    def pixels(self, read: Pixels) -> Tensor:
        image = read(self.host)
        for edit in self.edits:
            image = edit.applied(image, read)
        return image


def _twins(hosts: Sequence[int], where: Whereabouts, random: np.random.Generator) -> list[list[Edit]]:
    """For each host, an edit without the concepts and one with them, in either order. Donors are hosts too."""
    amounts = where.amounts[list(hosts)].double().numpy()
    excess = amounts - amounts.mean()
    # The further from the mean, the likelier: a donor should be a clear case.
    weights = np.maximum(excess, 1e-12)
    donors, stand_ins = random.choice(hosts, (2, len(hosts)), p=weights / weights.sum()).tolist()
    guides = np.where(excess > 0, hosts, stand_ins).tolist()
    return [
        [Edit(where, guide, None), Edit(where, guide, donor)][:: random.choice([1, -1])]
        for guide, donor in zip(guides, donors, strict=True)
    ]


def plan(hosts: Sequence[int], wheres: Sequence[Whereabouts], random: np.random.Generator) -> list[Transplant]:
    """Two versions of each host, or the hosts as they are if there is nothing to edit."""
    twins = [_twins(hosts, where, random) for where in wheres]
    return [
        Transplant(host, tuple(edits[place][version] for edits in twins))
        for place, host in enumerate(hosts)
        for version in range(2 if wheres else 1)
    ]
