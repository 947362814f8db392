"""From a concept's crops to its name: a term that is both plausible for them and distinctive of them."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from ratherthan.concepts.names import Name
from ratherthan.concepts.naming.vocabulary import PARTS, Term

LEAST_CONFIDENCE = 0.4
# A concept's spot is a background if one has this share of the belief in all looks.
_SPOT, _USUAL_SPOT, _SURE_BACKGROUND = 2.5, 1.5, 0.8
# Two parts are named if together they score so much more than the best single term, and are this sure.
_PAIR_GAIN, _PAIR_CONFIDENCE = 1.0, 0.75


def _stem(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold().removesuffix(" colour")).removesuffix("s").removesuffix("e")


def without_classes(terms: Iterable[Term], classes: Iterable[str]) -> list[Term]:
    """The terms that are not just a class's name, whatever its case, separators or plural."""
    taken = {_stem(synonym) for name in classes for synonym in name.split(",")}
    return [term for term in terms if _stem(term.text) not in taken]


class Weights(NamedTuple):
    """They turn the naming model's logits into scores: the log of a term's odds against no name at all.

    docs/concepts.md describes the fit.
    """

    part: float = 2.7
    look: float = 1.95
    usual: float = 0.85
    alone: float = 1.35
    usual_alone: float = 0.65
    best_alone: float = 0.95
    part_offset: float = 5.55
    look_offset: float = 4.55

    def scores_alone(self, logits: Tensor, usual: Tensor) -> Tensor:
        """From `logits (crops, looks)` with no subject in the prompt, and those `(looks,)` of the usual crop.

        A term loses what it has everywhere, or every concept would get the word for the whole domain. And some
        look fits any crop, so the best one's lead says less than a part's.
        """
        logits, usual = logits - logits.mean(1, keepdim=True), usual - usual.mean()
        return self.alone * logits - self.usual_alone * usual - self.best_alone * logits.mean(0).max()

    def part_scores(self, logits: Tensor, usual: Tensor) -> Tensor:
        """From logits in a family's prompts, less the mean of that family's parts."""
        return self.part * logits - self.usual * usual - self.part_offset

    def look_scores(self, logits: Tensor, usual: Tensor, alone: Tensor) -> Tensor:
        """From logits like those of `part_scores`, and the same looks' `scores_alone`."""
        return self.look * logits - self.usual * usual + alone - self.look_offset


FITTED = Weights()


def background(looks: Sequence[Term], spot: Tensor, usual: Tensor) -> Name | None:
    """From the logits `(looks,)` of a concept's spot and of the usual one.

    The naming model attends to the subject even at the edge of a crop, and would name a backdrop after it.
    """
    beliefs = (_SPOT * spot - _USUAL_SPOT * usual).softmax(0)
    term = looks[int(beliefs.argmax())]
    belief = beliefs[[other.text == term.text for other in looks]].sum()
    is_sure = term.kind == "backgrounds" and belief >= _SURE_BACKGROUND
    return Name(term.text, term.article, round(float(belief), 3)) if is_sure else None


def _beliefs(means: Tensor) -> Tensor:
    return torch.cat([means, means.new_zeros(1)]).softmax(0)[:-1]


def _two_parts(terms: Sequence[Term], scores: Tensor) -> Name | None:
    """One concept may mark two parts of an object. Then some crops clearly show one, and the rest the other."""
    means, third = scores.mean(0), len(scores) / 3
    winners = set(scores.argmax(1).tolist())
    parts = [place for place in means.argsort(descending=True).tolist() if place in winners]
    pairs = {
        (first, second): scores[:, [first, second]].amax(1).mean()
        for first, second in combinations([place for place in parts if terms[place].kind == PARTS], 2)
        if terms[first] != terms[second] and third <= (scores[:, first] > scores[:, second]).sum() <= 2 * third
    }
    pair = max(pairs, key=lambda pair: float(pairs[pair]), default=None)
    if pair is None or pairs[pair] - means.max() < _PAIR_GAIN:
        return None
    others = [place for place in range(len(terms)) if place not in pair]
    confidence = float(_beliefs(torch.cat([pairs[pair][None], means[others]]))[0])
    first, second = (terms[place] for place in pair)
    name = Name(f"{first.text} and {second.text}", first.article, round(confidence, 3))
    return name if confidence >= _PAIR_CONFIDENCE else None


def best_name(terms: Sequence[Term], scores: Tensor, *, in_two_places: bool = False) -> Name:
    """From the `scores (crops, terms)` of one concept. A term that stands twice has the belief in both."""
    if in_two_places and (pair := _two_parts(terms, scores)):
        return pair
    beliefs = {term.text: 0.0 for term in terms}
    for term, belief in zip(terms, _beliefs(scores.mean(0)).tolist(), strict=True):
        beliefs[term.text] += belief
    best = max(reversed(terms), key=lambda term: beliefs[term.text])
    return Name(best.text, best.article, round(beliefs[best.text], 3))


def if_confident(name: Name | None) -> Name | None:
    return name if name and (name.confidence or 0) >= LEAST_CONFIDENCE else None
