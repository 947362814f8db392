"""The swap: some channels of the query's activation replaced by the near miss's, then the rest of the model."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ratherthan.concepts.basis import Intervention
from ratherthan.concepts.groups import Groups
from ratherthan.data.batches import chunks
from ratherthan.graph.split import Split, State

_VALUES_AT_ONCE = 2**22


class Amounts(NamedTuple):
    """A concept's presence in the query and in the near miss, and what more of it does to a score in each."""

    here: float
    there: float
    pull_here: float
    pull_there: float


class Swaps(Intervention):
    """`query` holds the image and then its views, whose unswapped `logits` are `(views, classes)`.

    `donor` is the near miss's activation, `(positions, channels)`. Each swap is run once and remembered.
    """

    def __init__(self, split: Split, groups: Groups, query: State, logits: Tensor, donor: Tensor) -> None:
        self.split, self.groups, self.query, self.donor = split, groups, query, donor.to(split.device)
        self.views, self.concepts = len(logits), len(groups.channels)
        self._known = {(frozenset[int](), view): row for view, row in enumerate(logits.cpu())}
        self._first_slope: Tensor | None = None

    def _masks(self, lists: Sequence[Collection[int]]) -> Tensor:
        masks = torch.zeros(len(lists), 1, self.donor.shape[-1])
        for mask, ids in zip(masks, lists, strict=True):
            mask[0, [channel for id in ids for channel in self.groups.channels[id]]] = 1
        return masks.to(self.donor.device)

    def logits(self, lists: Sequence[Collection[int]], views: Sequence[int] = (0,)) -> Tensor:
        wanted = [(frozenset(ids), view) for ids in lists for view in views]
        new = [key for key in dict.fromkeys(wanted) if key not in self._known]
        for batch in chunks(new, max(1, _VALUES_AT_ONCE // self.donor.numel())):
            state = self.query.take([view for _, view in batch])
            # With weights of 0 and 1, interpolating picks one side or the other exactly.
            state.activation.lerp_(self.donor, self._masks([ids for ids, _ in batch]))
            self._known.update(zip(batch, self.split.logits(state).cpu(), strict=True))
        rows = [self._known[key] for key in wanted] or [self._known[frozenset(), 0][:0]]
        return torch.stack(rows).view(len(lists), len(views), len(self._known[frozenset(), 0]))

    def effects(self, score: Callable[[Tensor], Tensor], swapped: Collection[int], progress: float) -> Tensor:
        """By how much swapping each concept would lower `score(logits)`, to first order: `(views, concepts)`.

        The slope is taken with `swapped` already swapped, and the other channels `progress` of the way.
        """
        point = self.query.activation.lerp(self.donor, self._masks([swapped]).clamp(min=progress))
        gradient = self.split.gradient(State(point, self.query.bypass), score)
        if self._first_slope is None:
            self._first_slope = gradient[:1]
        return self.groups.pooled((gradient * (self.query.activation - self.donor)).sum(1).cpu())

    def amounts(self, ids: Sequence[int], score: Callable[[Tensor], Tensor]) -> list[Amounts]:
        both = self.query.take([0, 0])
        both.activation[1] = self.donor
        # Between two classes every score is the margin, so the search's first slope serves, and saves a pass.
        known = self._first_slope if len(self._known[frozenset(), 0]) == 2 else None
        response = self.split.response(both.activation)
        slope = self.split.gradient(both, score) if known is None else known
        pull = slope * (response - torch.tensor(self.groups.centres or 0.0).to(response))
        found = []
        for channels in (self.groups.channels[id] for id in ids):
            presence = self.groups.presence(response, channels)
            pulls = (pull[..., list(channels)].sum(-1) * (presence > 0)).sum(1)
            found.append(Amounts(*presence.mean(1).tolist(), *pulls.tolist()))
        return found
