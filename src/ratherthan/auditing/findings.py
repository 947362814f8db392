"""`audit`: all of its parts, put together."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ratherthan.auditing.labels import duplicates, mislabelled, short_codes
from ratherthan.auditing.mistakes import group_mistakes, mistake_margins
from ratherthan.auditing.pairs import audit_pair, stored_contrast
from ratherthan.auditing.result import Findings
from ratherthan.concepts.examples import find_examples
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.errors import RatherthanError
from ratherthan.models.scores import Scores
from ratherthan.report.paths import shareable
from ratherthan.store.confusion import confused_pairs
from ratherthan.store.gallery import Store

# Each contrast searches a whole class for its near miss, so their number is bounded to keep the time linear.
_MISTAKES_PER_SAMPLE = 4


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
    notes = [
        "The audit works from what the gallery stores. Its contrasts are verified on each image alone, without the "
        "mild views that `explain` adds, so `explain` may list other concepts."
    ]
    if store.split.has_bypass:
        notes.append(f"Values pass round {store.manifest.layer}, so the stored pixels went through the model again.")
    if mistakes > most:
        notes.append(f"Only the {most} surest of the {mistakes} mistakes are explained. --sample raises that.")
    return tuple(notes)


def audit_gallery(
    store: OpenGallery, asked: Sequence[tuple[int, int]], *, top: int, sample: int, seed: int
) -> Findings:
    if top < 0 or sample < 1:
        raise RatherthanError("Give --top a number of 0 or more, and --sample one of 1 or more.")
    most = _MISTAKES_PER_SAMPLE * sample
    explain = cache(partial(stored_contrast, store))
    pairs = tuple(audit_pair(store, *pair, explain, sample, seed) for pair in _chosen_pairs(store, asked, top))
    margins, codes = mistake_margins(store.table), short_codes(store.table, seed)
    mistakes = group_mistakes(store, margins, explain, most)
    listed = [decider.concept for pair in pairs for decider in pair.concepts]
    shown = [*dict.fromkeys(concept.id for concept in (*listed, *(group.concept for group in mistakes)) if concept)]
    examples = find_examples(store.basis("groups"), shown)
    return Findings(
        model=shareable(store.manifest.model),
        layer=store.manifest.layer,
        scores=_scores(store),
        pairs=pairs,
        mistakes=mistakes,
        mislabelled=mislabelled(store.table, codes, margins),
        duplicates=duplicates(store.table, codes, seed),
        examples=dict(zip(shown, map(tuple, examples), strict=True)),
        notes=_notes(store, len(margins), most),
    )
