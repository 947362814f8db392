"""The concepts that decide between two classes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ratherthan.auditing.places import find_place, flags
from ratherthan.auditing.result import Decider, PairAudit
from ratherthan.concepts.names import Concept
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.contrast.explaining import Settings, explain_query
from ratherthan.contrast.result import Contrast
from ratherthan.contrast.roles import are_tied
from ratherthan.data.batches import chunks
from ratherthan.store.queries import stored_queries
from ratherthan.store.table import Table
from ratherthan.terminal import progress, track

_LISTED = 10
_SMALLEST_SHARE = 0.01
# So many images of each class tell where a concept lies.
_MAPS = 128

Explain = Callable[[int, int], Contrast]


def stored_contrast(store: OpenGallery, index: int, foil: int) -> Contrast:
    (query,) = stored_queries(store, [index])
    return explain_query(store, query, Settings(concepts="groups"), foil).contrast


def _mean_relevance(
    store: OpenGallery, indices: Sequence[int], fact: int, foil: int, advance: Callable[[int], None]
) -> Tensor:
    """Each concept's relevance for the margin, `(concepts,)`. The gallery holds that of a class, not of a margin."""
    total = torch.zeros(store.manifest.channels, dtype=torch.float64)
    for batch in chunks(indices, 32):
        total += store.attribution.read(store.state(batch), fact, foil).relevance.sum((0, 1)).cpu()
        advance(len(batch))
    return store.groups.pooled(total) / len(indices)


def _contrasts(table: Table, members: Mapping[int, list[int]], explain: Explain, each: int) -> list[Contrast]:
    """Of `each` images of either class that the model takes for one of the two, each against the other class."""
    rival, asked = dict(zip(members, reversed([*members]), strict=True)), list[tuple[int, int]]()
    for indices in members.values():
        predictions = table.predictions[table.places(indices)].tolist()
        asked += [(i, rival[chosen]) for i, chosen in zip(indices, predictions, strict=True) if chosen in rival][:each]
    return [explain(*question) for question in track(asked, "Swapping concepts")]


def audit_pair(store: OpenGallery, fact: int, foil: int, explain: Explain, sample: int, seed: int) -> PairAudit:
    """`explain(index, foil)` is asked about `sample` of the two classes' images, half from each."""
    table, classes, random = store.table, store.manifest.classes, np.random.default_rng(seed)
    members = {label: random.permutation(table.indices[table.labels == label]).tolist() for label in (fact, foil)}
    images = sum(map(len, members.values()))
    with progress("Weighing concepts", images) as advance:
        in_fact, in_foil = (_mean_relevance(store, indices, fact, foil, advance) for indices in members.values())
    # What both classes show alike cancels, so this is what each concept does to set them apart.
    gaps = in_fact - in_foil
    shares = (gaps / gaps.clamp(min=0).sum().clamp(min=1e-30)).tolist()
    best = sorted((id for id, share in enumerate(shares) if share >= _SMALLEST_SHARE), key=lambda id: -shares[id])

    contrasts = _contrasts(table, members, explain, (sample + 1) // 2)
    verified = [contrast for contrast in contrasts if contrast.status == "verified"]
    counts = Counter(reason.concept.id for contrast in verified for reason in contrast.reasons)

    maps = {
        label: torch.cat([store.basis("groups").presence(some) for some in chunks(indices[:_MAPS], 32)])
        for label, indices in members.items()
    }

    def decider(concept: Concept) -> Decider:
        presence = {label: float(found[:, concept.id].mean()) for label, found in maps.items()}
        most = max(presence, key=presence.__getitem__)
        place = find_place(maps[most][:, concept.id])
        typical = None if are_tied(*presence.values()) else classes[most]
        return Decider(concept, shares[concept.id], typical, counts[concept.id], flags(concept, place), place)

    return PairAudit(
        fact=classes[fact],
        foil=classes[foil],
        images=images,
        taken_for_fact=int(((table.labels == foil) & (table.predictions == fact)).sum()),
        taken_for_foil=int(((table.labels == fact) & (table.predictions == foil)).sum()),
        explained=sum(contrast.near_miss is not None for contrast in contrasts),
        verified=len(verified),
        concepts=tuple(map(decider, store.concepts(best[:_LISTED]))),
    )
