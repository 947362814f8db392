"""The concepts that some words, or some example images, stand for."""

import re
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.names import Concept
from ratherthan.concepts.naming.choosing import Chooser
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.looks import COLOURS
from ratherthan.concepts.naming.survey import survey
from ratherthan.concepts.naming.vocabulary import BACKGROUNDS, LONGEST_NAME, OWN, built_in_terms, parse_term
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.batches import balanced_sample
from ratherthan.errors import RatherthanError
from ratherthan.models.pretrained import UnavailableModel
from ratherthan.reliance.census import census_of
from ratherthan.reliance.measuring import ground_of
from ratherthan.store.queries import Query
from ratherthan.terminal import note

_GROUND_WORDS = {"background", "backdrop", "ground", "scenery", "surrounding"}
# Words match a part of the subject if they beat its built-in ones, and the ground if they are this many logits behind.
_BEHIND = 1.0
_OF_COLOUR = 0.4
# Examples show a part if that share of them does, with this many times its usual area, and this share of the largest's.
_MOST_EXAMPLES, _LIFT, _OF_LARGEST = 0.6, 1.5, 0.2
# Their cells count if they are no further from the part's centre than this share of the gallery's own.
_NEAR, _LEAST_AREA = 0.9, 0.015
# A cosine of the naming model.
_ALIKE = 0.7

_encoder = lru_cache(maxsize=1)(Encoder)
_choosers = WeakKeyDictionary[Basis, Chooser]()


def _stems(text: str) -> set[str]:
    words = re.findall(r"\w+", text.casefold().replace("gray", "grey"))
    return {word.removesuffix("s") for word in words if word not in ("a", "an", "the")}


def _says(concept: Concept, stems: set[str], is_ground: bool) -> bool:
    """Whether each word is in its name, is a colour that it has, or is what its noun is within."""
    own = _stems(concept.name.text if concept.name else "") | (_GROUND_WORDS if is_ground else set())
    if (description := concept.description) and not (concept.name and concept.name.confidence is None):
        own |= {colour for colour, share in description.colours.items() if share >= _OF_COLOUR}
        own |= _stems(description.noun.whole if description.noun else "")
    return stems <= own


def _chooser(store: OpenGallery, basis: Basis) -> Chooser:
    encoder = _encoder(store.names.recipe().model, store.device)
    if basis not in _choosers or _choosers[basis].encoder is not encoder:
        _choosers[basis] = Chooser(encoder, survey(store, encoder, {basis: basis.ids()}), ())
    return _choosers[basis]


def _by_sight(store: OpenGallery, basis: Basis, words: str, ground: Sequence[bool]) -> list[int]:
    chooser, term = _chooser(store, basis), built_in_terms().get(words.casefold()) or parse_term(words, OWN)
    # Every patch of a wolf in the snow says "snow" a little.
    return [
        id
        for id, seen, is_ground in zip(basis.ids(), chooser.survey.sightings, ground, strict=True)
        if seen
        and (is_ground or term.kind != BACKGROUNDS or not any(ground))
        and chooser.lead(seen, term, on_subject=not is_ground) > (-_BEHIND if is_ground else 0)
    ]


def match_words(store: OpenGallery, words: str) -> list[int]:
    """By their names, and by how the naming model sees them. A manual name needs no model, and settles it."""
    words, basis = " ".join(words.split()), store.basis(store.default_kind)
    if not (stems := _stems(words)) or len(words) > LONGEST_NAME:
        raise RatherthanError(f'Ask about a few words, of at most {LONGEST_NAME} characters, such as "snow".')
    concepts = store.concepts(kind=basis.kind)
    ground = ground_of(store).tolist() if basis.kind == "parts" else [False] * len(concepts)
    named = [concept for concept, is_ground in zip(concepts, ground, strict=True) if _says(concept, stems, is_ground)]
    ids = [concept.id for concept in named]
    if ids and (stems <= _GROUND_WORDS | {*COLOURS} or any(one.name and one.name.confidence is None for one in named)):
        return ids
    try:
        return sorted({*ids, *_by_sight(store, basis, words, ground)})
    except UnavailableModel as error:
        # "Nothing matches" would be a guess.
        if not ids:
            raise
        note(f"{error}\nOnly the concepts' names were searched.")
        return ids


def _seen_alike(store: OpenGallery, examples: Sequence[Query], found: Sequence[int]) -> list[int]:
    """Those parts that the naming model too sees in the examples. To a classifier, a white wall may be snow."""
    parts, chooser = store.parts, _chooser(store, store.parts)
    scenes, encoder = [*map(parts.scene, examples)], chooser.encoder
    masks = torch.tensor(np.array([[scene.layout.parts == part for part in found] for scene in scenes])).float()
    weights = functional.interpolate(masks, encoder.grid, mode="bilinear").flatten(2)
    regions = torch.cat(
        [
            encoder.regions([Image.fromarray(scene.rgb)], one[None])[1]
            for scene, one in zip(scenes, weights, strict=True)
        ]
    )
    means, sightings = (regions * (weights.sum(2, keepdim=True) > 0)).sum(0), chooser.survey.sightings
    return [
        part
        for part, mean in zip(found, means, strict=True)
        if (seen := sightings[part]) and torch.cosine_similarity(mean, seen.region, 0) >= _ALIKE
    ]


def match_examples(store: OpenGallery, examples: Sequence[Query]) -> list[int]:
    """The parts that most of the examples show, and show more of than the gallery's images do."""
    parts, table = store.parts, store.table

    def nearest(descriptors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        distances, chosen = torch.cdist(descriptors, parts.fitted.centres[None]).min(2)
        return distances, chosen

    usual, members = nearest(parts.cells(table.indices[balanced_sample(table.labels, 64, 0)]).descriptors)
    limits = torch.tensor(
        [usual[members == part].quantile(_NEAR) if (members == part).any() else 0.0 for part in range(len(parts))]
    )
    distances, chosen = nearest(torch.stack([parts.scene(query).layout.cells.descriptors for query in examples]))
    nearest_to = torch.eye(len(parts))[chosen]
    amounts = (nearest_to * (distances <= limits[chosen])[..., None]).mean(1).numpy()
    # Every cell has a nearest part, even in a picture of something that the gallery has never shown.
    is_familiar = amounts.sum(0) >= _MOST_EXAMPLES * nearest_to.mean(1).sum(0).numpy()
    common = is_familiar & ((amounts > 0).mean(0) >= _MOST_EXAMPLES)
    excess = np.where(common & (amounts.mean(0) > _LIFT * census_of(parts).amounts.mean(0)), amounts.mean(0), 0)
    found: list[int] = np.flatnonzero(excess > max(_OF_LARGEST * excess.max(), _LEAST_AREA)).tolist()
    if found and parts.key(parts.first) in store.names.tried():
        found = _seen_alike(store, examples, found)
    return [parts.first + part for part in found]
