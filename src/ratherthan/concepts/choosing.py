"""From a concept's crops to its name: a term that is both plausible for them and distinctive of them."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor

from ratherthan.concepts.names import Name
from ratherthan.concepts.vocabulary import Term

# Scores are in the naming model's logits. The constants were tuned as docs/concepts.md describes.
LEAST_CONFIDENCE = 0.43
_SHARPNESS = 2.0
_USUAL_PARTS = 20
_VAGUE_SHAPE = 0.7
_ABOUT_AS_WELL = 1.0
_PAIR_GAIN, _PAIR_CONFIDENCE = 0.65, 0.75


def _stem(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold().removesuffix(" colour")).removesuffix("s").removesuffix("e")


def without_classes(terms: Iterable[Term], classes: Iterable[str]) -> list[Term]:
    """The terms that are not just a class's name, whatever its case, separators or plural."""
    taken = {_stem(synonym) for name in classes for synonym in name.split(",")}
    return [term for term in terms if _stem(term.text) not in taken]


def priors(terms: Sequence[Term], whole: Tensor) -> Tensor:
    """What each term loses beforehand, from its logits `(concepts, terms)` on whole images of the concept's class.

    Seen alone, a handle is as like a curled tail, so a part must suit the whole object. And every part has
    a shape, which says less than the part's name.
    """
    is_part, is_shape = (torch.tensor([term.kind == kind for term in terms]) for kind in ("parts", "shapes"))
    floor = whole[:, is_part].topk(_USUAL_PARTS).values[:, -1:]
    return (whole - floor).clamp(max=0) * is_part - _VAGUE_SHAPE * is_shape


def _confidence(score: Tensor, rivals: Tensor) -> float:
    return round(float((_SHARPNESS * torch.cat([score[None], rivals])).softmax(0)[0]), 3)


def _two_parts(terms: Sequence[Term], scores: Tensor) -> Name | None:
    """One concept may mark two parts of an object. Then some crops clearly show one, and the rest the other."""
    means, third = scores.mean(0), len(scores) / 3
    parts = [place for place in means.argsort(descending=True).tolist() if terms[place].kind == "parts"]
    pairs = {
        (first, second): scores[:, [first, second]].amax(1).mean()
        for first, second in combinations(parts, 2)
        if len(scores) >= 6 and third <= (scores[:, first] > scores[:, second]).sum() <= 2 * third
    }
    if not pairs:
        return None
    pair = max(pairs, key=lambda pair: float(pairs[pair]))
    confidence = _confidence(pairs[pair], means[[place for place in range(len(terms)) if place not in pair]])
    if pairs[pair] - means.max() < _PAIR_GAIN or confidence < _PAIR_CONFIDENCE:
        return None
    first, second = (terms[place] for place in pair)
    return Name(f"{first.text} and {second.text}", first.article, confidence)


def domain_surfaces(terms: Sequence[Term], usual: Tensor) -> set[Term]:
    """The materials and patterns that fit the usual crop about as well as any term, by its logits `(terms,)`."""
    best = (usual >= usual.max() - _ABOUT_AS_WELL).nonzero()[:, 0].tolist()
    return {terms[place] for place in best if terms[place].kind in ("materials", "patterns")}


def best_name(
    terms: Sequence[Term], scores: Tensor, *, in_two_places: bool = False, everywhere: Container[Term] = ()
) -> Name:
    """From the `scores (crops, terms)` of one concept. Its confidence is its share of the belief in all of them.

    There is none in two parts for a concept that is not `in_two_places`, nor in a term that fits `everywhere`.
    """
    if pair := _two_parts(terms, scores):
        return pair if in_two_places else replace(pair, confidence=0.0)
    means, order = scores.mean(0).sort(descending=True)
    term = terms[int(order[0])]
    return Name(term.text, term.article, 0.0 if term in everywhere else _confidence(means[0], means[1:]))


def if_confident(name: Name | None) -> Name | None:
    return name if name and (name.confidence or 0) >= LEAST_CONFIDENCE else None
