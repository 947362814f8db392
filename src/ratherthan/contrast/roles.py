"""What can truly be said of each concept that is swapped."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ratherthan.concepts.groups import Groups
from ratherthan.concepts.names import Concept
from ratherthan.contrast import swap_search
from ratherthan.contrast.result import Reason, Role
from ratherthan.contrast.swaps import Swaps

# An image "does not contain" a concept if it shows less than this part of what the other image shows.
_NEARLY_ABSENT = 0.2
# It shows "less" only below this part.
_TIED = 0.9
# A reason has this share or, in a list of more than ten, half of an even one.
_WORTH_NAMING = 0.05
LEAST_SHARE = 0.01


def are_tied(one: float, other: float) -> bool:
    """Whether two presences are too close for either to be called more."""
    return min(one, other) >= _TIED * max(one, other)


def swap_reasons(
    swaps: Swaps, groups: Groups, concepts: Sequence[Concept], choice: swap_search.Choice, fact: int, foil: int
) -> list[Reason]:
    """The `concepts` of that choice, each with its share of the margin's fall and its role."""

    def margin(logits: Tensor) -> Tensor:
        return logits[:, fact] - logits[:, foil]

    everything = {channel for concept in concepts for channel in concept.channels}
    logits = swaps.logits([(), everything, *(everything - set(concept.channels) for concept in concepts)])[:, 0]
    margins = margin(logits)
    lost = margins[2:] - margins[1]
    shares = lost / (lost.sum() if lost.sum() > 0 else lost.abs().sum().clamp(min=1e-30))
    least = max(LEAST_SHARE, min(_WORTH_NAMING, 0.5 / len(concepts)))
    # All of a fall that is next to nothing is no reason either.
    supporting = (shares >= least) & (lost >= LEAST_SHARE * margins[0])

    both = swaps.both_images()
    response, slope = swaps.split.response(both.activation), swaps.split.gradient(both, margin)
    pull = slope * (response - torch.tensor(groups.centres or 0.0).to(response))
    reasons = []
    for concept, share, supports, without in zip(concepts, shares.tolist(), supporting, logits[2:], strict=True):
        presence = groups.presence(response, concept.channels)
        here, there = presence.mean(1).tolist()
        # What more of it does to the margin, where each image shows it.
        pull_here, pull_there = (pull[..., list(concept.channels)].sum(-1) * (presence > 0)).sum(1).tolist()
        speaks_for_holder = pull_here > 0 if here > there else pull_there < 0
        role: Role = "reason" if speaks_for_holder and not are_tied(here, there) else "differs"
        if not supports:
            role = _purpose(choice, logits[1], without, fact, foil)
        absent = min(here, there) < _NEARLY_ABSENT * max(here, there)
        reasons.append(Reason(concept, "contains" if here > there else "lacks", share, absent, None, role))
    return reasons


def _purpose(choice: swap_search.Choice, swapped: Tensor, without: Tensor, fact: int, foil: int) -> Role:
    """Why a concept that is no reason is swapped, from the query's logits with it and without it."""
    behind = swap_search.lag(without, foil)
    if behind + choice.lead < 0:
        # The list is minimal, so what the query can do without is there for a view.
        return "view" if choice.stable else "minor"
    is_third = behind > without[fact] - without[foil]
    return "third_class" if is_third and behind > swap_search.lag(swapped, foil) else "minor"
