"""Editing one query's parts, and asking the unmodified model about the edited photo."""

from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from ratherthan.concepts.basis import Intervention
from ratherthan.concepts.parts.candidates import Candidate, Proposer
from ratherthan.concepts.parts.edits import edited
from ratherthan.data.batches import chunks
from ratherthan.data.views import VIEWS
from ratherthan.graph.split import Split

_AT_ONCE = 16


class Editor(Intervention):
    """A part's edit is the one that an explanation has `chosen` for it, or else its usual one.

    `logits` are the query's own. `lead` is by how much the foil typically wins in the donors. `first` is the id of
    the first part. Each edited photo is run once and remembered.
    """

    def __init__(self, split: Split, proposer: Proposer, logits: Tensor, lead: float, first: int) -> None:
        self.split, self.proposer, self.lead, self.first = split, proposer, lead, first
        self.chosen: dict[int, Candidate | None] = {}
        self._known = {(frozenset[Candidate](), 0): logits.cpu()}

    def candidate(self, id: int) -> Candidate | None:
        """None if neither the query nor a donor shows that part."""
        if id not in self.chosen:
            self.chosen[id] = self.proposer.usual(id - self.first)
        return self.chosen[id]

    def candidates(self, ids: Iterable[int]) -> list[Candidate]:
        return [*filter(None, map(self.candidate, dict.fromkeys(ids)))]

    def photo(self, candidates: Iterable[Candidate], view: int = 0) -> Tensor:
        """The model's input `(C, H, W)` with those edits, or a mild view of that."""
        inputs = edited(self.proposer.query.inputs, (candidate.edit for candidate in candidates))
        return [*VIEWS.values()][view - 1](inputs[None])[0] if view else inputs

    def run(self, lists: Sequence[Collection[Candidate]], views: Sequence[int] = (0,)) -> Tensor:
        """As `logits`, for any edits."""
        wanted = [(frozenset(candidates), view) for candidates in lists for view in views]
        for batch in chunks([key for key in dict.fromkeys(wanted) if key not in self._known], _AT_ONCE):
            inputs = torch.stack([self.photo(*key).permute(1, 2, 0) for key in batch]).permute(0, 3, 1, 2)
            self._known.update(zip(batch, self.split.run(inputs), strict=True))
        return torch.stack([self._known[key] for key in wanted]).view(len(lists), len(views), -1)

    def logits(self, lists: Sequence[Collection[int]], views: Sequence[int] = (0,)) -> Tensor:
        return self.run([self.candidates(ids) for ids in lists], views)

    def keep_only(self, candidates: Sequence[Candidate]) -> None:
        """Make these the parts' edits, and let go of the pictures of all others."""
        self.chosen = {self.first + candidate.part: candidate for candidate in candidates}
        self._known = {key: logits for key, logits in self._known.items() if key[0] <= {*candidates}}
