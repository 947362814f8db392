"""Names that are true of the regions in this explanation's images, and that differ from each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch.nn import functional

from ratherthan.concepts.channel_sets import ChannelSets
from ratherthan.concepts.names import Concept, Description, Name
from ratherthan.concepts.naming.looks import further, place_of
from ratherthan.concepts.naming.regions import Region
from ratherthan.concepts.naming.vocabulary import Term
from ratherthan.concepts.naming.wording import BACKGROUND, PATCH, Classes, Look, look_here, named
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.candidates import Candidate
from ratherthan.concepts.parts.scene import Mask
from ratherthan.contrast.result import Reason
from ratherthan.store.pairs import Pair


def _open_to_change(concept: Concept) -> Description | None:
    """A manual name stays, and so does one that an earlier release stored."""
    return None if concept.name and concept.name.confidence is None else concept.description


def _with_name(reason: Reason, name: Name) -> Reason:
    return replace(reason, concept=replace(reason.concept, name=name))


def _distinct(reasons: Sequence[Reason], masks: Sequence[Mask | None]) -> list[Reason]:
    """A bare patch, or a name that stands twice, gets its place: in the frame, beside the other, or else its id."""
    titles = [reason.concept.title for reason in reasons]
    found = list(reasons)
    for at, (reason, mask) in enumerate(zip(reasons, masks, strict=True)):
        twins = [one for other, one in enumerate(masks) if other != at and titles[other] == titles[at]]
        if mask is not None and (name := reason.concept.name) and (twins or name.text.split()[-1] == PATCH.text):
            close = [one for one in twins if one is not None and place_of(one) == place_of(mask)]
            found[at] = _with_name(
                reason, replace(name, text=f"{name.text} {further(mask, close[0]) if close else place_of(mask)}")
            )
    counts = Counter(reason.concept.title for reason in found)
    return [
        _with_name(reason, replace(name, text=f"{name.text} (concept {reason.concept.id})"))
        if mask is not None and (name := reason.concept.name) and counts[name.text] > 1
        else reason
        for reason, mask in zip(found, masks, strict=True)
    ]


def _called(nouns: Sequence[Term | None], noun: Term | None) -> list[int]:
    """The parts that have that noun, or one that goes with it."""
    return [part for part, one in enumerate(nouns) if one and noun and one.whole == noun.whole]


def name_edits(
    store: OpenGallery, reasons: Sequence[Reason], candidates: Sequence[Candidate], fact: int, foil: int
) -> list[Reason]:
    descriptions, found, masks = [_open_to_change(reason.concept) for reason in reasons], [], list[Mask | None]()
    nouns = [part.description.noun if part.description else None for part in store.concepts(kind="parts")]
    legends = store.names.legends({one.legend for one in descriptions if one and one.legend})
    for reason, candidate, description in zip(reasons, candidates, descriptions, strict=True):
        edit, query = candidate.edit, candidate.query
        if description is None or not edit.area:
            found.append(reason)
            masks.append(None)
            continue
        legend, mask = (
            legends.get(description.legend or ""),
            edit.mask if edit.source_mask is None else edit.source_mask,
        )
        region = Region(edit.source or query, mask, legend)
        noun, confidence = region.noun(description, _called(nouns, description.noun))
        sides = (foil, fact) if edit.source else (fact, foil)
        classes = Classes(*(legend.colours_of(side, noun) for side in sides)) if legend else None
        # A paste is compared with what it covers.
        covered = Look.of(query.rgb, Region(query, edit.mask, legend).pixels_of(noun)) if edit.source else None
        look, tells = look_here(description, noun, Look.of(region.scene.rgb, region.pixels_of(noun)), covered, classes)
        # The photo does not lack a wing because its wing is another, nor because it is of the same colour.
        if edit.source and not tells and noun != PATCH and reason.role == "reason":
            has = query.layout.sizes[_called(nouns, noun)].sum() >= candidate.cells.sum() / 3
            if has or "general" in noun.tags or noun == BACKGROUND:
                reason = replace(reason, role="differs")
        found.append(_with_name(reason, named(noun, look, confidence)))
        masks.append(edit.mask)
    return _distinct(found, masks)


def name_swaps(basis: ChannelSets, pair: Pair, reasons: Sequence[Reason]) -> list[Reason]:
    """Each concept's region is where it is at least half as strong as at its peak, in the image that has more of it."""
    preprocessing, found, masks = basis.store.preprocessing, [], list[Mask | None]()
    for reason in reasons:
        holder = pair.donor if reason.side == "lacks" and pair.donor else pair.query
        if (description := _open_to_change(reason.concept)) is None:
            found.append(reason)
            masks.append(None)
            continue
        presence = basis.presence_in(holder.state.activation[:1], [reason.concept.id])
        enlarged = functional.interpolate(presence, preprocessing.size, mode="bilinear")[0, 0]
        region = (enlarged >= (enlarged.max() + enlarged.min()) / 2).numpy()
        noun, here = description.noun or PATCH, Look.of(np.asarray(preprocessing.picture(holder.pixels)), region)
        found.append(
            _with_name(reason, named(noun, look_here(description, noun, here, None)[0], description.confidence))
        )
        masks.append(region)
    return _distinct(found, masks)
