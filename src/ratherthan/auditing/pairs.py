"""The concepts that set two classes apart: found by relevance, and ranked by erasing them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ratherthan.auditing.places import find_place, flags
from ratherthan.auditing.result import Decider, PairAudit
from ratherthan.concepts.basis import Basis
from ratherthan.contrast.roles import are_tied
from ratherthan.data.batches import chunks
from ratherthan.reliance.census import census_of
from ratherthan.reliance.measuring import Remover
from ratherthan.reliance.themes import Theme, examples_of, is_suspect
from ratherthan.terminal import progress, track

# Relevance is taken at a coarse layer, and misses a thin mark. So what goes most with one class is tried too.
_BY_SHARE, _BY_CLASS, _SUSPECTS = 5, 3, 2
# So many images of each class are weighed, and so many tell where a concept lies.
_WEIGHED, _MAPS = 512, 128
# A suspect is erased in so many times the usual images, and in more if that leaves a doubt.
_SUSPECT_ROUNDS = (2, 8)


def _shares(basis: Basis, members: Sequence[list[int]], fact: int, foil: int) -> NDArray[np.float64]:
    """Each concept's part of the gap. The gallery holds the relevance of a class, not of a margin."""
    store, means = basis.store, torch.zeros(2, len(basis), dtype=torch.float64)
    with progress("Weighing concepts", sum(map(len, members))) as advance:
        for mean, indices in zip(means, members, strict=True):
            for batch in chunks(indices, 32):
                relevance = store.attribution.read(store.state(batch), fact, foil).relevance
                mean += basis.pooled(batch, relevance).sum(0) / len(indices)
                advance(len(batch))
    # What both classes show alike cancels, so this is what each concept does to set them apart.
    gaps = means[0] - means[1]
    return (gaps / gaps.clamp(min=0).sum().clamp(min=1e-30)).numpy()


def audit_pair(remover: Remover, themes: Sequence[Theme], fact: int, foil: int, each: int) -> PairAudit:
    """Each of the likeliest themes is erased in `each` of the two classes' images."""
    store, random = remover.store, np.random.default_rng(remover.seed)
    table, classes, basis = store.table, store.manifest.classes, store.basis(store.default_kind)
    sides, census = [table.labels == label for label in (fact, foil)], census_of(basis)
    members = [random.permutation(table.indices[side])[:_WEIGHED].tolist() for side in sides]
    shares, in_pair = _shares(basis, members, fact, foil), sides[0] | sides[1]
    mean_margin = float(table.logits([*members[0], *members[1]])[:, [fact, foil]].diff().abs().mean())

    def columns(theme: Theme) -> list[int]:
        return [id - basis.first for id in theme.ids]

    def rates(theme: Theme) -> list[float]:
        """How much of each class shows it."""
        return [float(census.showing(columns(theme))[side].mean()) for side in sides]

    def decider(theme: Theme) -> Decider:
        removal = remover.of(theme.ids)
        amounts = [float(census.amount(removal.columns)[side].mean()) for side in sides]
        most = int(np.argmax(amounts))
        maps = torch.cat([basis.presence(some, theme.ids).sum(1) for some in chunks(members[most][:_MAPS], 32)])
        for times in _SUSPECT_ROUNDS if is_suspect(theme) else (1,):
            trial = removal.trial(removal.sample(times * each, in_pair)).between([fact, foil])
            reliance = trial.reliance(favoured := trial.favours([0, 1]), mean_margin)
            if not reliance.is_in_doubt or len(trial.places) < times * each:
                break
        place = find_place(maps)
        return Decider(
            theme=theme,
            share=float(shares[removal.columns].sum()),
            typical_of=None if are_tied(*amounts) else classes[(fact, foil)[most]],
            favours=classes[(fact, foil)[favoured]],
            reliance=reliance,
            shown=int((removal.showing & in_pair).sum()),
            sample=len(trial.places),
            verified=int((trial.erased.argmax(1) != trial.plain.argmax(1)).sum()),
            flags=flags(theme, place),
            place=place,
            examples=tuple(examples_of(store, theme, 6, (fact, foil))),
        )

    shown = [theme for theme in themes if any(rates(theme))]
    by_share = sorted(shown, key=lambda theme: -shares[columns(theme)].sum())
    by_class = sorted(shown, key=lambda theme: -np.ptp(rates(theme)))
    tried = {*by_share[:_BY_SHARE], *by_class[:_BY_CLASS], *[*filter(is_suspect, by_class)][:_SUSPECTS]}
    deciders = [*map(decider, track([theme for theme in by_share if theme in tried], "Erasing concepts"))]
    return PairAudit(
        fact=classes[fact],
        foil=classes[foil],
        images=int(in_pair.sum()),
        taken_for_fact=int((sides[1] & (table.predictions == fact)).sum()),
        taken_for_foil=int((sides[0] & (table.predictions == foil)).sum()),
        explained=sum(one.sample for one in deciders),
        verified=sum(one.verified for one in deciders),
        concepts=tuple(sorted(deciders, key=lambda one: -one.reliance.share * max(rates(one.theme)))),
    )
