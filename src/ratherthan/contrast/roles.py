"""What can truly be said of each concept that is swapped or edited."""

from collections.abc import Sequence

from torch import Tensor

from ratherthan.concepts.names import Concept
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.editor import Editor
from ratherthan.concepts.swaps import Swaps
from ratherthan.contrast.edit_search import EditChoice
from ratherthan.contrast.result import Reason, Region, Role, Source
from ratherthan.contrast.swap_search import Choice
from ratherthan.data.outlines import box_of
from ratherthan.models.decision import Decision

# An image "does not contain" a concept if it shows less than this part of what the other image shows.
_NEARLY_ABSENT = 0.2
# It shows "less" only below this part.
_TIED = 0.9
# A reason has this share or, in a list of more than ten, half of an even one.
_WORTH_NAMING = 0.05
LEAST_SHARE = 0.01


def are_tied(one: float, other: float) -> bool:
    """Whether two presences are too close for either to be called more."""
    return min(one, other) >= _TIED * max(one, other)


def swap_reasons(swaps: Swaps, concepts: Sequence[Concept], choice: Choice, decision: Decision) -> list[Reason]:
    """The `concepts` of that choice, each with its share of the margin's fall and its role."""
    ids = [concept.id for concept in concepts]
    logits = swaps.logits([(), ids, *(set(ids) - {id} for id in ids)])[:, 0]
    margins = decision.margin(logits)
    lost = margins[2:] - margins[1]
    shares = lost / (lost.sum() if lost.sum() > 0 else lost.abs().sum().clamp(min=1e-30))
    least = max(LEAST_SHARE, min(_WORTH_NAMING, 0.5 / len(concepts)))
    # All of a fall that is next to nothing is no reason either.
    supporting = (shares >= least) & (lost >= LEAST_SHARE * margins[0])

    reasons, amounts = [], swaps.amounts(ids, decision.margin)
    for concept, share, supports, without, (here, there, pull_here, pull_there) in zip(
        concepts, shares.tolist(), supporting, logits[2:], amounts, strict=True
    ):
        speaks_for_holder = pull_here > 0 if here > there else pull_there < 0
        role: Role = "reason" if speaks_for_holder and not are_tied(here, there) else "differs"
        if not supports:
            role = _purpose(choice, logits[1], without, decision)
        absent = min(here, there) < _NEARLY_ABSENT * max(here, there)
        reasons.append(Reason(concept, "contains" if here > there else "lacks", share, absent, None, role))
    return reasons


def edit_reasons(
    store: OpenGallery, editor: Editor, choice: EditChoice, decision: Decision, near_miss: str | None
) -> list[Reason]:
    """Each edit's share is that of what it does alone. `near_miss` is the path of the closest donor."""
    concepts = store.concepts([editor.first + candidate.part for candidate in choice.candidates], "parts")
    margins = decision.margin(editor.run([(), *([candidate] for candidate in choice.candidates)])[:, 0])
    falls = (margins[0] - margins[1:]).clamp(min=0)
    shares, reasons = (falls / falls.sum().clamp(min=1e-30)).tolist(), []
    for concept, candidate, share, effect in zip(concepts, choice.candidates, shares, choice.effects, strict=True):
        edit, donor, source = candidate.edit, candidate.donor, None
        if donor is not None and edit.source_mask is not None:
            path = near_miss if donor.rank == 0 or donor.index is None else store.table.paths([donor.index])[0]
            source = Source(donor.index, path, box_of(edit.source_mask))
        here, there = (
            one.layout.sizes[candidate.part] for one in (candidate.query, donor or editor.proposer.donors[0])
        )
        absent = bool(here < _NEARLY_ABSENT * there if donor else there < _NEARLY_ABSENT * here)
        role: Role = "reason"
        if share < _WORTH_NAMING:
            role = "third_class" if effect >= _WORTH_NAMING * sum(choice.effects) else "minor"
        region = Region(edit.area, box_of(edit.mask), source)
        reasons.append(Reason(concept, "lacks" if donor else "contains", share, absent, None, role, region))
    return reasons


def _purpose(choice: Choice, swapped: Tensor, without: Tensor, decision: Decision) -> Role:
    """Why a concept that is no reason is swapped, from the query's logits with it and without it."""
    behind = decision.lag(without)
    if behind + choice.lead < 0:
        # The list is minimal, so what the query can do without is there for a view.
        return "view" if choice.stable else "minor"
    is_third = behind > decision.margin(without)
    return "third_class" if is_third and behind > decision.lag(swapped) else "minor"
