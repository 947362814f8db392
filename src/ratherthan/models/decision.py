"""What a model's outputs decide, and how far a decision is from going the other way."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor


def predictions(logits: Tensor) -> Tensor:
    """The class that the model chooses, from `(..., classes)`."""
    return logits.argmax(-1)


def margins(logits: Tensor) -> Tensor:
    """How far that class is ahead of the next."""
    return -logits.topk(2).values.diff()[..., 0]


@dataclass(frozen=True)
class Decision(ABC):
    """The model says `fact` rather than `foil`. Each method takes logits `(..., outputs)`, and gives `(...)`."""

    fact: int
    foil: int

    @abstractmethod
    def margin(self, logits: Tensor) -> Tensor:
        """How far the fact is ahead of the foil."""

    @abstractmethod
    def lag(self, logits: Tensor) -> Tensor:
        """How far the foil is from being chosen. It is negative once the decision has flipped."""

    @abstractmethod
    def smooth_lag(self, logits: Tensor) -> Tensor:
        """A `lag` whose gradient heeds everything that stands in the foil's way."""

    @abstractmethod
    def outcome(self, logits: Tensor) -> Tensor:
        """What the model says: the fact, the foil or something else."""


class TopClass(Decision):
    """One class among many: the foil has to beat all the others."""

    def _rivals(self, logits: Tensor) -> Tensor:
        return logits.index_fill(-1, torch.tensor([self.foil], device=logits.device), -math.inf)

    def margin(self, logits: Tensor) -> Tensor:
        return logits[..., self.fact] - logits[..., self.foil]

    def lag(self, logits: Tensor) -> Tensor:
        return self._rivals(logits).amax(-1) - logits[..., self.foil]

    def smooth_lag(self, logits: Tensor) -> Tensor:
        return self._rivals(logits).logsumexp(-1) - logits[..., self.foil]

    def outcome(self, logits: Tensor) -> Tensor:
        return predictions(logits)
