"""`audit`: all of its parts, put together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ratherthan.auditing.cues import find_cues
from ratherthan.auditing.labels import duplicates, mislabelled, short_codes
from ratherthan.auditing.leads import check_first
from ratherthan.auditing.mistakes import group_mistakes, mistake_margins, weak_slices
from ratherthan.auditing.pairs import audit_pair
from ratherthan.auditing.result import Findings
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.errors import RatherthanError
from ratherthan.models.scores import Scores
from ratherthan.reliance.measuring import Remover
from ratherthan.reliance.themes import themes
from ratherthan.report.listed import by_subset, tally
from ratherthan.report.paths import shareable
from ratherthan.store.confusion import confused_pairs
from ratherthan.store.gallery import Store

# A pair's sample is shared among about so many concepts.
_CONCEPTS = 8


def _chosen_pairs(store: Store, asked: Sequence[tuple[int, int]], top: int) -> list[tuple[int, int]]:
    """The pairs asked for, then the most confused, each once."""
    classes, chosen = store.manifest.classes, dict[frozenset[int], tuple[int, int]]()
    for pair in asked:
        if pair[0] == pair[1]:
            raise RatherthanError(f"A pair names {classes[pair[0]]!r} twice. Give --pair two different classes.")
        if absent := [label for label in pair if label not in store.table.labels]:
            raise RatherthanError(f"The gallery has no image of {classes[absent[0]]!r}. Index some, or change --pair.")
    for pair in (*asked, *confused_pairs(store.table, top)):
        chosen.setdefault(frozenset(pair), pair)
    return list(chosen.values())


def _scores(store: Store) -> Scores:
    columns = store.table.labels, store.table.predictions
    occurring = np.union1d(*columns)
    names = [store.manifest.classes[label] for label in occurring]
    return Scores.count(names, *(np.searchsorted(occurring, column) for column in columns))


def _notes(store: Store, mistakes: int, most: int) -> tuple[str, ...]:
    notes = []
    if store.fitted_parts is None:
        notes.append("This gallery has no parts, so groups of channels are silenced in place of edits. See `upgrade`.")
    if mistakes > most:
        notes.append(f"Only the {most} surest of the {mistakes} mistakes were edited. --sample raises that.")
    return tuple(notes)


def audit_gallery(
    store: OpenGallery, asked: Sequence[tuple[int, int]], *, top: int, sample: int, seed: int
) -> Findings:
    if top < 0 or sample < 1:
        raise RatherthanError("Give --top a number of 0 or more, and --sample one of 1 or more.")
    remover, all_themes, chosen = Remover(store, seed), themes(store), _chosen_pairs(store, asked, top)
    pairs = tuple(audit_pair(remover, all_themes, *pair, max(2, sample // _CONCEPTS)) for pair in chosen)
    margins, codes = mistake_margins(store.table), short_codes(store.table, seed)
    findings = Findings(
        model=shareable(store.manifest.model),
        layer=store.manifest.layer,
        scores=_scores(store),
        subsets={name: tally(store.table, own) for name, own in by_subset(store.table).items()},
        check_first=(),
        slices=weak_slices(remover, all_themes),
        cues=find_cues(store.table, chosen, seed),
        pairs=pairs,
        mistakes=group_mistakes(remover, all_themes, margins, sample),
        mislabelled=mislabelled(store.table, codes, margins),
        duplicates=duplicates(store.table, codes, seed),
        notes=_notes(store, len(margins), sample),
    )
    return replace(findings, check_first=check_first(store, findings))
