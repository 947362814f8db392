"""Choosing a region's noun among a family's: by the votes of its cells, and by its size, height and roughness."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ratherthan.concepts.naming.vocabulary import PARTS, Term

# In logits. The last is for a region that is the whole subject.
_LARGE, _SMOOTH, _WRONG_HEIGHT, _WITHIN, _TOO_LARGE = 0.4, 1.8, 4.5, 0.7, 8.0
# The heights at which a part may be, and the roughness between which a region ceases to be featureless.
_HEIGHTS = {"high": (0.5, 1.0), "upper": (-0.3, 0.5), "low": (-1.0, 0.0)}
_FEATURELESS = (0.03, 0.06)
# A region that covers this much of the subject is no one part of it.
_WHOLE = 0.7
_SHARPNESS = 2.0
# Beliefs: in a noun with all that is within it, and in one of those, as a share of that.
_SURE, _SURE_WITHIN = 0.33, 0.7


@dataclass(frozen=True)
class Shape:
    """`height` runs from −1 at the subject's foot to 1 at its top. `share` is how much of the subject it covers."""

    height: float
    roughness: float
    share: float = 0.0


def is_by_legend(noun: Term) -> bool:
    """Whether the noun is told by the place on the subject. A mark may be anywhere, and rare words are in no legend."""
    return noun.kind == PARTS and noun.is_common and "mark" not in noun.tags


def heights(subjects: Tensor) -> Tensor:
    """Each cell's height on the subject, for maps `(..., rows, columns)` of how surely it is on it."""
    rows = torch.arange(subjects.shape[-2])[:, None]
    shares = subjects / subjects.sum((-2, -1), keepdim=True)
    above = (shares * rows).sum((-2, -1), keepdim=True) - rows
    spread = (shares * above**2).sum((-2, -1), keepdim=True).sqrt().clamp(min=0.5)
    return (above / spread).clamp(-1, 1).expand_as(subjects)


def priors(terms: Sequence[Term], height: Tensor | float, roughness: Tensor | float, share: float = 0.0) -> Tensor:
    """`(..., terms)`. The naming model knows a wing or a spout by sight, but hardly sees a breast or a body."""
    spans = [next((span for tag, span in _HEIGHTS.items() if tag in term.tags), (-1, 1)) for term in terms]
    lowest, highest = torch.tensor(spans).T
    height, roughness = (torch.as_tensor(value)[..., None] for value in (height, roughness))
    tags = ("smooth", "large", "small")
    smooth, large, small = torch.tensor([[float(tag in term.tags) for term in terms] for tag in tags])
    featureless = ((_FEATURELESS[1] - roughness) / float(np.ptp(_FEATURELESS))).clamp(0, 1)
    found: Tensor = (
        _SMOOTH * featureless * smooth
        + _LARGE * large
        - _TOO_LARGE * share * small
        - _WITHIN * torch.tensor([term.within is not None for term in terms])
        - _WRONG_HEIGHT * torch.maximum(lowest - height, height - highest).clamp(min=0)
    )
    return found


def wider(terms: Sequence[Term]) -> Tensor:
    """For each term, the place of the one that it is within, or its own."""
    texts = [term.text for term in terms]
    return torch.tensor([texts.index(term.whole) for term in terms])


def beliefs(logits: Tensor) -> Tensor:
    return (_SHARPNESS * logits).softmax(-1)


def vote(terms: Sequence[Term], logits: Tensor, weights: Tensor, shape: Shape) -> tuple[Term, float]:
    """The most exact noun that cells with `logits (cells, terms)` are sure of, and the belief in it.

    An unsure one gives way to a wider word: "eye", "head", and at last the first term, such as "plumage".
    """
    exact = weights / weights.sum() @ beliefs(logits + priors(terms, shape.height, shape.roughness, shape.share))
    groups = wider(terms)
    belief, best = torch.zeros_like(exact).index_add(0, groups, exact).max(0)
    if belief < _SURE or shape.share > _WHOLE:
        return terms[0], 1 - float(belief)
    surest, within = (exact * (groups == best)).max(0)
    return (terms[int(within)], float(surest)) if surest >= _SURE_WITHIN * belief else (terms[int(best)], float(belief))
