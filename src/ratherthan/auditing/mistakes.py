"""The misclassified images: which concept causes each, and which groups of images do badly."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.stats import hypergeom

from ratherthan.auditing.result import Mistake, MistakeGroup, Slice
from ratherthan.data.batches import chunks
from ratherthan.reliance.measuring import Remover
from ratherthan.reliance.themes import Theme, is_suspect
from ratherthan.report.listed import gallery_images, tally
from ratherthan.store.table import Table
from ratherthan.terminal import track

_TRIED, _SLICES = 3, 8
# For Fisher's test, after Bonferroni's correction for the suspects' slices, or for all.
_SIGNIFICANT = 0.1


def mistake_margins(table: Table) -> dict[int, float]:
    """For each misclassified image's index, its prediction's logit less its label's, the largest first."""
    margins: dict[int, float] = {}
    for batch in chunks(table.indices[table.labels != table.predictions].tolist(), 1024):
        logits = table.logits(batch).numpy()
        found = logits.max(1) - logits[np.arange(len(batch)), table.labels[table.places(batch)]]
        margins.update(zip(batch, found.tolist(), strict=True))
    return dict(sorted(margins.items(), key=lambda item: -item[1]))


def _likely_causes(remover: Remover, themes: Sequence[Theme], indices: Sequence[int]) -> dict[Theme, list[int]]:
    """The places of the mistakes to try each theme on: those in which it has most relevance for the wrong class."""
    store, asked = remover.store, {theme: list[int]() for theme in themes}
    basis, table = store.basis(store.default_kind), store.table
    removals = [remover.of(theme.ids) for theme in themes]
    for index, place in zip(indices, table.places(indices).tolist(), strict=True):
        wrong, right = int(table.predictions[place]), int(table.labels[place])
        (evidence,) = basis.pooled([index], store.attribution.read(store.state([index]), wrong, right).relevance)
        shown = {
            theme: float(evidence[one.columns].sum())
            for theme, one in zip(themes, removals, strict=True)
            if one.showing[place]
        }
        ranked = sorted(shown, key=lambda theme: -shown[theme])
        for theme in [*dict.fromkeys([*[one for one in ranked if is_suspect(one)][:1], *ranked])][:_TRIED]:
            asked[theme].append(place)
    return {theme: places for theme, places in asked.items() if places}


def group_mistakes(
    remover: Remover, themes: Sequence[Theme], margins: Mapping[int, float], most: int
) -> tuple[MistakeGroup, ...]:
    """The largest group first, and last the mistakes that no erasure fixed. Only the `most` surest are tried."""
    table, groups = remover.store.table, []
    indices = [*margins]
    left = {
        place: Mistake(image, margins[image.index])
        for place, image in zip(table.places(indices).tolist(), gallery_images(table, indices), strict=True)
    }
    asked, fixes = _likely_causes(remover, themes, indices[:most]), dict[Theme, dict[int, bool]]()
    for theme in track([*asked], "Erasing in mistakes") if asked else ():
        trial = remover.of(theme.ids).trial(asked[theme])
        erased, control = (
            torch.stack([trial.erased, trial.control]).argmax(2).numpy() == table.labels[trial.places]
        ).tolist()
        fixes[theme] = {place: too for place, fixed, too in zip(trial.places, erased, control, strict=True) if fixed}
    while open_fixes := {theme: own for theme in fixes if (own := [place for place in left if place in fixes[theme]])}:
        # A fix that the control brings about too counts for little.
        theme = max(open_fixes, key=lambda one: sum(1 - 0.9 * fixes[one][place] for place in open_fixes[one]))
        places = open_fixes[theme]
        groups.append(MistakeGroup(theme, tuple(map(left.pop, places)), sum(fixes[theme][place] for place in places)))
    return (*groups, *([MistakeGroup(None, tuple(left.values()))] if left else []))


def weak_slices(remover: Remover, themes: Sequence[Theme]) -> tuple[Slice, ...]:
    """Where a class's mistakes go with a theme, or with the lack of it, more than chance would have it."""
    table, tested = remover.store.table, []
    wrong = table.labels != table.predictions
    for theme in themes:
        showing = remover.of(theme.ids).showing
        for label in np.unique(table.labels[wrong]).tolist():
            own = table.labels == label
            both = tally(table, own & showing), tally(table, own & ~showing)
            if min(one.images for one in both) >= 2:
                is_worse = both[0].wrong * both[1].images > both[1].wrong * both[0].images
                worse = both[not is_worse]
                p = float(hypergeom.sf(worse.wrong - 1, own.sum(), (own & wrong).sum(), worse.images))
                tested.append((p, label, theme, both, own & wrong & (showing == is_worse)))
    suspects = sum(is_suspect(theme) for _, _, theme, _, _ in tested)
    return tuple(
        Slice(
            table.manifest.classes[label], theme, *both, p, tuple(gallery_images(table, table.indices[worse].tolist()))
        )
        for p, label, theme, both, worse in sorted(tested, key=lambda item: item[0])[:_SLICES]
        if p * (suspects if is_suspect(theme) else len(tested)) < _SIGNIFICANT
    )
