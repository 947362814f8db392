"""The paper's contrast: rank each image's channels by relevance, and take the set difference in each range."""

import torch
from torch import Tensor

from ratherthan.contrast.result import Difference

RANGES = ("very_strong", "strong", "low", "very_low")


def shares(relevance: Tensor) -> Tensor:
    """Each channel's share of the positive relevance, `(channels,)`; all zero if there is none."""
    positive = relevance.double().clamp(min=0)
    return positive / positive.sum().clamp(min=1e-300)


def ranking(relevance: Tensor) -> dict[str, list[int]]:
    """The channels of each range, most relevant first. A channel is in the quarter where its share ends."""
    positive, order = relevance.cpu().double().clamp(min=0).sort(descending=True, stable=True)
    ends = positive.cumsum(0)
    quarter = torch.bucketize(ends, ends[-1] * torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64))
    quarter[positive == 0] = len(RANGES) - 1
    return {name: order[quarter == number].tolist() for number, name in enumerate(RANGES)}


def difference(query: list[int], near_miss: list[int]) -> Difference:
    shared = set(query) & set(near_miss)
    return Difference(
        contains=tuple(channel for channel in query if channel not in shared),
        lacks=tuple(channel for channel in near_miss if channel not in shared),
    )


def contrast_ranges(query: Tensor, near_miss: Tensor) -> dict[str, Difference]:
    """From the query's channel relevance for the fact and the near miss's for the foil, each `(channels,)`."""
    fact, foil = ranking(query), ranking(near_miss)
    return {name: difference(fact[name], foil[name]) for name in RANGES}
