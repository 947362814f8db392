"""Names that are true of the regions in this explanation's images, and that differ from each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch.nn import functional

from ratherthan.concepts.channel_sets import ChannelSets
from ratherthan.concepts.names import Concept, Description, Name
from ratherthan.concepts.naming.looks import place_of
from ratherthan.concepts.naming.vocabulary import OWN, PARTS, Term
from ratherthan.concepts.naming.wording import BACKGROUND, PATCH, Look, look_here, named
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.candidates import Candidate
from ratherthan.concepts.parts.scene import Mask, Scene
from ratherthan.contrast.result import Reason
from ratherthan.store.pairs import Pair

# Shares of a region's cells: for its own part's noun to stand, and for another to take its place.
_OWN_NOUN, _OTHER_NOUN = 0.3, 0.5
_OFF_SUBJECT = 0.1
# The most of a subject that is called by the name of a small part.
_SMALL = 0.3
_LIKE_SUBJECT, _ENOUGH_PIXELS = 0.4, 0.2


def _open_to_change(concept: Concept) -> Description | None:
    """A manual name stays, and so does one that an earlier release stored."""
    return None if concept.name and concept.name.confidence is None else concept.description


def _nouns(scene: Scene, cells: Mask, parts: Sequence[Concept]) -> Counter[Term | None]:
    descriptions = (parts[part].description for part in scene.layout.parts[cells].tolist())
    return Counter(description and description.noun for description in descriptions)


def _wider(text: str) -> Term:
    return Term(text, "a", PARTS, ("common",))


def _noun_here(description: Description, scene: Scene, cells: Mask, parts: Sequence[Concept]) -> Term | None:
    """An edit may reach far beyond its part, and then is called by what most of it is, or by the general word."""
    own, nouns = description.noun, _nouns(scene, cells, parts)
    if own is None or own.kind == OWN:
        return own
    if own.kind == PARTS and scene.layout.subject[cells].mean() < _OFF_SUBJECT and not scene.layout.is_one_surface:
        return None
    if "small" in own.tags and scene.layout.subject[cells].sum() > _SMALL * scene.layout.subject.sum():
        return _wider(own.within) if own.within else description.general
    if nouns[own] >= _OWN_NOUN * nouns.total():
        return own
    wider = Counter(noun.within or noun.text for noun in nouns.elements() if noun)
    text, count = wider.most_common(1)[0] if wider else ("", 0)
    if count >= _OTHER_NOUN * nouns.total():
        return next((noun for noun in nouns if noun and noun.text == text), None) or _wider(text)
    return description.general if own.kind == PARTS else BACKGROUND


def _pixels_of(noun: Term, scene: Scene, region: Mask, parts: Sequence[Concept]) -> Mask:
    """Those of a region that the noun stands for, without the neighbours and the backdrop that an edit takes along."""
    if noun.kind != PARTS or noun == PATCH or "mark" in noun.tags:
        return region
    nouns = [part.description and part.description.noun for part in parts]
    cells = np.array([bool(one and noun.text in (one.text, one.within)) for one in nouns])[scene.layout.parts]
    its_own = scene.enlarged(cells) > 0.5
    for wanted in (scene.like_subject((slice(None), slice(None))) > _LIKE_SUBJECT, its_own):
        if (narrowed := region & wanted).sum() > _ENOUGH_PIXELS * region.sum():
            region = narrowed
    return region


def _with_name(reason: Reason, name: Name) -> Reason:
    return replace(reason, concept=replace(reason.concept, name=name))


def _distinct(reasons: Sequence[Reason], masks: Sequence[Mask | None]) -> list[Reason]:
    """A bare patch, or a name that stands twice, gets its place. If that is not enough, it gets its id."""
    found = list(reasons)
    for by_place in (True, False):
        counts = Counter(reason.concept.title for reason in found)
        for at, (reason, mask) in enumerate(zip(found, masks, strict=True)):
            if mask is None or (name := reason.concept.name) is None:
                continue
            if counts[name.text] > 1 or (by_place and name.text.split()[-1] == PATCH.text):
                addition = place_of(mask) if by_place else f"(concept {reason.concept.id})"
                found[at] = _with_name(reason, replace(name, text=f"{name.text} {addition}"))
    return found


def name_edits(store: OpenGallery, reasons: Sequence[Reason], candidates: Sequence[Candidate]) -> list[Reason]:
    parts, found, masks = store.concepts(kind="parts"), [], list[Mask | None]()
    for reason, candidate in zip(reasons, candidates, strict=True):
        edit, query = candidate.edit, candidate.query
        if (description := _open_to_change(reason.concept)) is None or not edit.area:
            found.append(reason)
            masks.append(None)
            continue
        holder, region = (query, edit.mask) if edit.source is None else (edit.source, edit.source_mask)
        assert region is not None
        noun = _noun_here(description, holder, candidate.cells, parts) or PATCH
        # A paste is compared with what it covers, and an erased part with its fill.
        other = query.rgb if edit.source else np.asarray(store.preprocessing.picture(edit.values))
        here = Look.of(holder.rgb, _pixels_of(noun, holder, region, parts))
        look, tells = look_here(description, noun, here, Look.of(other, edit.mask))
        if edit.source and not tells and noun != PATCH and reason.role == "reason":
            # The photo does not lack a wing because its wing is another, nor because it is of the same colour.
            has = _nouns(query, np.ones_like(candidate.cells), parts)[noun] >= candidate.cells.sum() / 3
            if has or "general" in noun.tags or noun == BACKGROUND:
                reason, look = replace(reason, role="differs"), None
        found.append(_with_name(reason, named(noun, look, description.confidence)))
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
