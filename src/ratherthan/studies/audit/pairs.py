"""Which pairs of classes the model confuses, and the concepts that decide between two classes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ratherthan.concepts.catalogue import Catalogue
from ratherthan.contrast.explaining import Settings, explain_pair
from ratherthan.contrast.pairs import make_pair, stored_queries
from ratherthan.contrast.result import Contrast
from ratherthan.images.batches import chunks
from ratherthan.store.table import Table
from ratherthan.studies.audit.places import find_place, flags
from ratherthan.studies.audit.result import Decider, PairAudit
from ratherthan.terminal import progress, track

_LISTED = 10
_SMALLEST_SHARE = 0.01
# So many images of each class tell where a concept lies.
_MAPS = 128

Explain = Callable[[int, int], Contrast]


def stored_contrast(catalogue: Catalogue, index: int, foil: int) -> Contrast:
    (query,) = stored_queries(catalogue.store, [index])
    return explain_pair(catalogue, make_pair(catalogue.store, query, foil), Settings())


def confused_pairs(table: Table, count: int) -> list[tuple[int, int]]:
    """(fact, foil) of the pairs with the most mistakes, which mostly go to the fact. Close calls break ties."""
    held = torch.from_numpy(np.unique(table.labels)).long()
    labels, predictions = (torch.from_numpy(column).long() for column in (table.labels, table.predictions))
    # pull[true][other] counts mistakes, and adds less than one for the probability that goes to the other class.
    pull = torch.zeros(len(held), len(held), dtype=torch.float64)
    for batch in torch.arange(len(table)).split(1024):
        chances = table.logits(table.indices[batch.numpy()]).double().softmax(1)[:, held]
        pull.index_add_(0, torch.searchsorted(held, labels[batch]), chances / (len(table) + 1))
        pull.index_add_(0, torch.searchsorted(held, labels[batch]), (predictions[batch, None] == held).double())
    first, second = torch.triu_indices(len(held), len(held), 1)
    order = (pull + pull.T)[first, second].argsort(descending=True, stable=True)[:count]
    return [
        (int(held[a]), int(held[b])) if pull[b, a] >= pull[a, b] else (int(held[b]), int(held[a]))
        for a, b in zip(first[order], second[order], strict=True)
    ]


def _class_means(
    catalogue: Catalogue, indices: Sequence[int], fact: int, foil: int, advance: Callable[[int], None]
) -> tuple[Tensor, Tensor]:
    """Each concept's mean relevance for the margin `(concepts,)`, and its maps `(images, concepts, positions)`."""
    store, groups = catalogue.store, catalogue.groups
    on_image = math.prod(store.split.layer.grid(store.preprocessing.size))
    total, maps = torch.zeros(store.manifest.channels, dtype=torch.float64), list[Tensor]()
    for batch in chunks(indices, 32):
        state = store.state(batch)
        total += store.attribution.read(state, fact, foil).relevance.sum((0, 1)).cpu()
        if sum(map(len, maps)) < _MAPS:
            response = store.split.response(state.activation)[:, -on_image:]
            maps.append(torch.stack([groups.presence(response, channels) for channels in groups.channels], 1).cpu())
        advance(len(batch))
    return torch.stack([total[list(channels)].sum() for channels in groups.channels]) / len(indices), torch.cat(maps)


def audit_pair(catalogue: Catalogue, fact: int, foil: int, explain: Explain, sample: int, seed: int) -> PairAudit:
    """`explain(index, foil)` is asked about `sample` of the two classes' images, half from each."""
    store, table, random = catalogue.store, catalogue.store.table, np.random.default_rng(seed)
    names = {label: store.manifest.classes[label] for label in (fact, foil)}
    members = [random.permutation(table.indices[table.labels == label]).tolist() for label in (fact, foil)]
    with progress(f"Weighing concepts, {names[fact]} and {names[foil]}", sum(map(len, members))) as advance:
        (for_fact, fact_maps), (for_foil, foil_maps) = (
            _class_means(catalogue, m, fact, foil, advance) for m in members
        )
    # What both classes show alike cancels, so this is what each concept does to set them apart.
    gaps = for_fact - for_foil
    shares = gaps / gaps.clamp(min=0).sum().clamp(min=1e-30)

    rival, asked = {fact: foil, foil: fact}, list[tuple[int, int]]()
    for indices, count in zip(members, (sample - sample // 2, sample // 2), strict=True):
        predictions = table.predictions[table.places(indices)].tolist()
        asked += [(i, rival[chosen]) for i, chosen in zip(indices, predictions, strict=True) if chosen in rival][:count]
    contrasts = [explain(*question) for question in track(asked, "Swapping concepts")]
    verified = [contrast for contrast in contrasts if contrast.status == "verified"]
    counts = Counter(reason.concept.id for contrast in verified for reason in contrast.reasons)

    best = [
        id for id in shares.argsort(descending=True, stable=True)[:_LISTED].tolist() if shares[id] >= _SMALLEST_SHARE
    ]
    deciders = []
    for concept in catalogue.concepts(best):
        maps = {fact: fact_maps[:, concept.id], foil: foil_maps[:, concept.id]}
        typical = max(maps, key=lambda label: float(maps[label].mean()))
        place = find_place(maps[typical].unflatten(1, store.split.layer.grid(store.preprocessing.size)))
        share = float(shares[concept.id])
        deciders.append(Decider(concept, share, names[typical], counts[concept.id], flags(concept, place), place))

    def taken(label: int) -> int:
        return int(((table.labels == label) & (table.predictions == rival[label])).sum())

    images = sum(map(len, members))
    return PairAudit(
        names[fact], names[foil], images, taken(foil), taken(fact), len(contrasts), len(verified), tuple(deciders)
    )
