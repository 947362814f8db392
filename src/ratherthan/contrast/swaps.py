"""The swap: some channels of the query's activation replaced by the near miss's, then the rest of the model."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from ratherthan.data.batches import chunks
from ratherthan.graph.split import Split, State

_VALUES_AT_ONCE = 2**22


class Swaps:
    """`query` holds the image and then its views, whose unswapped `logits` are `(views, classes)`.

    `donor` is the near miss's activation, `(positions, channels)`. Each swap is run once and remembered.
    """

    def __init__(self, split: Split, query: State, logits: Tensor, donor: Tensor) -> None:
        self.split, self.query, self.donor = split, query, donor.to(split.device)
        self.views = len(logits)
        self._known = {(frozenset[int](), view): row for view, row in enumerate(logits.cpu())}

    def _masks(self, channel_sets: Sequence[Collection[int]]) -> Tensor:
        masks = torch.zeros(len(channel_sets), 1, self.donor.shape[-1])
        for mask, channels in zip(masks, channel_sets, strict=True):
            mask[0, list(channels)] = 1
        return masks.to(self.donor.device)

    def both_images(self) -> State:
        """The query, and then the query with every channel swapped."""
        state = self.query.take([0, 0])
        state.activation[1] = self.donor
        return state

    def logits(self, channel_sets: Sequence[Collection[int]], views: Sequence[int] = (0,)) -> Tensor:
        """`(sets, views, classes)`, with each set of channels swapped in each of those views."""
        wanted = [(frozenset(channels), view) for channels in channel_sets for view in views]
        new = [key for key in dict.fromkeys(wanted) if key not in self._known]
        for batch in chunks(new, max(1, _VALUES_AT_ONCE // self.donor.numel())):
            state = self.query.take([view for _, view in batch])
            # With weights of 0 and 1, interpolating picks one side or the other exactly.
            state.activation.lerp_(self.donor, self._masks([channels for channels, _ in batch]))
            self._known.update(zip(batch, self.split.logits(state).cpu(), strict=True))
        rows = [self._known[key] for key in wanted] or [self._known[frozenset(), 0][:0]]
        return torch.stack(rows).view(len(channel_sets), len(views), len(self._known[frozenset(), 0]))

    def effects(self, score: Callable[[Tensor], Tensor], swapped: Collection[int], progress: float) -> Tensor:
        """By how much swapping each channel would lower `score(logits)`, to first order: `(views, channels)`.

        The slope is taken with `swapped` already swapped, and the other channels `progress` of the way.
        """
        point = self.query.activation.lerp(self.donor, self._masks([swapped]).clamp(min=progress))
        gradient = self.split.gradient(State(point, self.query.bypass), score)
        return (gradient * (self.query.activation - self.donor)).sum(1).cpu()
