"""Where in the frame a concept lies, and the flags that follow from that and from its name."""

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.auditing.result import Flag, Place
from ratherthan.concepts.naming.vocabulary import built_in_terms
from ratherthan.reliance.themes import Theme

# Photos centre their subject, so a concept that is as dense at the edge as anywhere is not on the subject.
# A part has a sharper map, and may be a leg or a sleeve at the edge.
AT_EDGE = (1.0, 1.8)
# The subject itself is at the same place in every photo, which is no cause for a flag.
SAMENESS, CENTRED = 0.75, 0.6
_FEWEST_IMAGES = 4
_BY_KIND: dict[str, Flag] = {"backgrounds": "background", "artefacts": "artefact"}


def find_place(maps: Tensor) -> Place | None:
    """From a concept's presence `(images, rows, columns)`, in the half of the images that show it most."""
    maps = maps.clamp(min=0).double()
    totals = maps.sum((1, 2))
    shown = (totals > 0) & (totals >= totals.median())
    _, rows, columns = maps.shape
    if shown.sum() < _FEWEST_IMAGES or min(rows, columns) < 3:
        return None
    shares = maps[shown] / totals[shown, None, None]
    mean = shares.mean(0)
    edge = torch.ones(rows, columns, dtype=torch.bool)
    down, across = max(1, rows // 7), max(1, columns // 7)
    edge[down:-down, across:-across] = False
    excess = shares.flatten(1) - 1 / (rows * columns)
    blob = torch.outer(*(torch.linspace(-1.5, 1.5, size).square().div(-2).exp() for size in (rows, columns))).flatten()
    return Place(
        map=tuple(map(tuple, mean.tolist())),
        at_edge=float(mean[edge].mean() / mean.mean()),
        sameness=float(functional.cosine_similarity(excess, excess.sum(0) - excess).mean()),
        centred=float(functional.cosine_similarity(excess.mean(0), blob - blob.mean(), dim=0)),
    )


def flags(theme: Theme, place: Place | None) -> tuple[Flag, ...]:
    concept = theme.concepts[0]
    term = built_in_terms().get(concept.name.text) if concept.name else None
    if concept.description and concept.name and concept.name.confidence is not None:
        term = concept.description.noun
    found: dict[Flag, bool] = {
        "background": theme.is_ground or (place is not None and place.at_edge >= AT_EDGE[concept.kind == "parts"]),
        "fixed_place": place is not None and place.sameness >= SAMENESS and place.centred < CENTRED,
        "artefact": False,
        "spurious": any(one.spurious for one in theme.concepts),
    }
    if term and term.kind in _BY_KIND:
        found[_BY_KIND[term.kind]] = True
    return tuple(flag for flag, holds in found.items() if holds)
