"""Concepts that are one thing to a person, such as six kinds of snow or the pieces of a sticker, taken together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.examples import Example, find_examples
from ratherthan.concepts.names import Concept
from ratherthan.concepts.naming.vocabulary import ARTEFACTS, BACKGROUNDS
from ratherthan.concepts.naming.wording import BACKGROUND
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.batches import balanced_sample
from ratherthan.reliance.census import Census, census_of
from ratherthan.reliance.measuring import ground_of

# Two parts are pieces of one mark if they share this much of the images that show either, and touch in as many.
_TOGETHER = 0.8
# Parts that more of the images show are bound to occur together, and would tie a mark to the subject.
_EVERYWHERE = 0.7
_SAMPLE = 64


@dataclass(frozen=True)
class Theme:
    """`concepts` has the largest first. `side` is the class that it goes with, if any."""

    concepts: tuple[Concept, ...]
    title: str
    side: int | None
    is_ground: bool = False

    @property
    def ids(self) -> list[int]:
        return [concept.id for concept in self.concepts]

    def __str__(self) -> str:
        """Such as "snow (concepts 35, 50)"."""
        ids = f"concept{'s' * (len(self.ids) > 1)} {', '.join(map(str, self.ids))}"
        return ids if self.title == f"concept {self.ids[0]}" else f"{self.title} ({ids})"


def _kind(concept: Concept) -> str | None:
    return concept.description.noun.kind if concept.description and concept.description.noun else None


def _title(concepts: Sequence[Concept], sizes: Sequence[float], is_ground: bool) -> str:
    """A manual name, else the name that covers most. One that says more than "background" counts double."""
    weights = Counter[str]()
    for concept, size in zip(concepts, sizes, strict=True):
        if name := concept.name:
            is_bare = concept.description is not None and concept.description.noun == BACKGROUND
            if name.confidence is None or not is_ground or _kind(concept) in (BACKGROUNDS, ARTEFACTS):
                weights[name.text] += round(1e4 * size * (1 if is_bare else 2)) + 10**6 * (name.confidence is None)
    if weights:
        return weights.most_common(1)[0][0]
    return "background" if is_ground else concepts[0].title


def theme_of(store: OpenGallery, ids: Sequence[int]) -> Theme:
    basis = store.basis_of(ids[0])
    census, columns = census_of(basis), np.array(ids) - basis.first
    sizes = census.amounts[:, columns].mean(0)
    order = np.argsort(-sizes, kind="stable")
    concepts = store.concepts(np.array(ids)[order].tolist())
    is_ground = basis.kind == "parts" and bool(sizes @ ground_of(store)[columns] > sizes.sum() / 2)
    return Theme(
        tuple(concepts),
        _title(concepts, sizes[order].tolist(), is_ground),
        census.side(columns.tolist()),
        is_ground,
    )


def pieces_of_one(maps: Tensor) -> NDArray[np.bool_]:
    """`(parts, parts)`, from a sample's `maps (images, parts, rows, columns)`."""
    census = Census(maps.mean((2, 3)).numpy(), np.zeros(len(maps), int))
    is_rare = [census.showing([part]).mean() <= _EVERYWHERE for part in range(maps.shape[1])]
    shown = (maps.sum((2, 3)) > 0).float()
    touching = ((functional.max_pool2d(maps, 3, 1, 1).flatten(2) @ maps.flatten(2).mT) > 0).sum(0)
    either = shown.sum(0) + shown.sum(0)[:, None] - shown.T @ shown
    return np.asarray((touching >= torch.clamp(_TOGETHER * either, min=3)).numpy() & np.outer(is_rare, is_rare))


def themes(store: OpenGallery, ids: Sequence[int] | None = None) -> list[Theme]:
    """Of those concepts, or of all that explanations use and that an image shows. Groups stay single."""
    basis = store.basis_of(ids[0]) if ids else store.basis(store.default_kind)
    census = census_of(basis)
    concepts = [one for one in store.concepts(ids, basis.kind) if census.amounts[:, one.id - basis.first].any()]
    columns = [concept.id - basis.first for concept in concepts]
    linked = np.eye(len(concepts), dtype=bool)
    if basis.kind == "parts":

        def alike(values: Sequence[object]) -> NDArray[np.bool_]:
            return np.array([[one == other for other in values] for one in values])

        sides, ground = [census.side([column]) for column in columns], ground_of(store)[columns]
        ground &= np.array([_kind(concept) != ARTEFACTS for concept in concepts], bool)
        maps = basis.presence(store.table.indices[balanced_sample(store.table.labels, _SAMPLE, 0)])
        pieces = pieces_of_one(maps)[np.ix_(columns, columns)] & np.array([side is not None for side in sides], bool)
        named_alike = alike([concept.title for concept in concepts])
        # A ground that goes with no class is one thing only as far as it has one noun.
        nouns = [
            side if side is not None or not one.description else one.description.noun
            for side, one in zip(sides, concepts, strict=True)
        ]
        one_ground = np.outer(ground, ground) & alike(nouns)
        linked = alike(sides) & (named_alike | one_ground | pieces)
    count, numbers = connected_components(linked) if concepts else (0, [])
    return [
        theme_of(store, [concept.id for concept, its in zip(concepts, numbers, strict=True) if its == number])
        for number in range(count)
    ]


def examples_of(store: OpenGallery, theme: Theme, count: int, among: Sequence[int] = ()) -> list[Example]:
    """From each of its concepts in turn."""
    ids = theme.ids[:count]
    found = find_examples(store.basis_of(ids[0]), ids, -(-count // len(ids)), among)
    return [example for turn in zip_longest(*found) for example in turn if example][:count]


def is_suspect(theme: Theme) -> bool:
    """Whether it is marked as spurious, or is no part of the subject and yet goes with one class."""
    is_foreign = theme.is_ground or any(_kind(concept) in (BACKGROUNDS, ARTEFACTS) for concept in theme.concepts[:1])
    return any(concept.spurious for concept in theme.concepts) or (is_foreign and theme.side is not None)


def main_themes(store: OpenGallery, count: int) -> list[Theme]:
    """Those that have the most relevance, and any suspects. All that are marked as spurious are among them."""
    basis, table = store.basis(store.default_kind), store.table
    relevance = basis.relevance(table.indices[balanced_sample(table.labels, 256, 0)]).mean(0)
    ranked = sorted(themes(store), key=lambda one: -float(relevance[[id - basis.first for id in one.ids]].sum()))
    marked = [one for one in ranked if any(concept.spurious for concept in one.concepts)]
    return [*dict.fromkeys([*marked, *[*filter(is_suspect, ranked)][: count // 2], *ranked[:count]])]
