"""Automatic names: showing each concept's examples to an image-text model, and asking it which term fits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.catalogue import Catalogue
from ratherthan.concepts.choosing import best_name, domain_surfaces, if_confident, priors, without_classes
from ratherthan.concepts.encoder import Encoder
from ratherthan.concepts.examples import Box, Example, find_examples, presence_maps
from ratherthan.concepts.groups import Channels
from ratherthan.concepts.names import Name, Recipe
from ratherthan.concepts.vocabulary import Term, built_in_terms
from ratherthan.store.gallery import Store
from ratherthan.terminal import track

# Each example is seen twice: its crop, and this much more widely, which tells what the crop is a part of.
_WIDER, _WIDER_WEIGHT = 1.6, 0.35
# Without this much of the gallery's usual crop taken off, every concept gets the word for the whole domain.
_USUAL_WEIGHT = 0.5
_SHORTLIST = 12
_CONTEXT_WEIGHT = 0.6
_WHOLE_IMAGES = 8
_FEWEST_CROPS = 3
# A concept is in two places if, as parts of its peak, a second peak is this high and its mean this low.
_SECOND_PEAK, _SPARSE = 0.6, 0.125


@dataclass(frozen=True)
class Sight:
    """A concept as the naming model sees it: `crops (N, size)`, and their classes, commonest first."""

    crops: Tensor
    labels: tuple[int, ...]
    in_two_places: bool = False


def _widened(box: Box, size: tuple[int, int]) -> Box:
    side = min(int((box[2] - box[0]) * _WIDER), *size)
    left, top = (int(np.clip((box[a] + box[a + 2] - side) // 2, 0, size[1 - a] - side)) for a in (0, 1))
    return left, top, left + side, top + side


def _in_two_places(maps: Tensor, examples: Sequence[Example]) -> bool:
    """Whether the typical one of the `maps (N, H, W)` is blank but for its crop and a spot clear of it."""
    outside, gap = maps.clone(), min(maps.shape[1:]) // 14
    for one, example in zip(outside, examples, strict=True):
        left, top, right, bottom = example.box
        one[max(0, top - gap) : bottom + gap, max(0, left - gap) : right + gap] = 0
    peaks = maps.amax((1, 2))
    second, mean = (float((value / peaks).nanmedian()) for value in (outside.amax((1, 2)), maps.mean((1, 2))))
    return second >= _SECOND_PEAK and mean <= _SPARSE


def _look(catalogue: Catalogue, encoder: Encoder, channels: Channels, examples: Sequence[Example]) -> Sight:
    table, preprocessing = catalogue.store.table, catalogue.store.preprocessing
    indices = [example.index for example in examples]
    maps = functional.interpolate(presence_maps(catalogue, indices, [channels]), preprocessing.size, mode="bilinear")
    pictures, focus = [], []
    for example, pixels, presence in zip(examples, table.pixels(indices), maps[:, 0], strict=True):
        left, top, right, bottom = example.box
        inside = torch.zeros_like(presence)
        inside[top:bottom, left:right] = presence[top:bottom, left:right]
        # A channel that never fires has no example, however the images are ranked.
        for box in (example.box, _widened(example.box, preprocessing.size)) if inside.max() > 0 else ():
            pictures.append(preprocessing.picture(pixels).crop(box))
            focus.append(inside[box[1] : box[3], box[0] : box[2]])
    seen = encoder.images(pictures, focus) if pictures else torch.empty(0, 0)
    labels = tuple(label for label, _ in Counter(table.labels[table.places(indices)].tolist()).most_common())
    return Sight(seen[::2].lerp(seen[1::2], _WIDER_WEIGHT), labels, _in_two_places(maps[:, 0], examples))


def look_at(catalogue: Catalogue, encoder: Encoder, concepts: Sequence[Channels]) -> dict[Channels, Sight]:
    """Those of the concepts that have enough examples to be named."""
    sights = {
        channels: _look(catalogue, encoder, channels, find_examples(catalogue, [channels])[0])
        for channels in track(concepts, "Looking at the concepts")
    }
    return {channels: sight for channels, sight in sights.items() if len(sight.crops) >= _FEWEST_CROPS}


def usual_crop(sights: Sequence[Sight]) -> Tensor:
    return torch.cat([sight.crops for sight in sights]).mean(0)


def _whole_class(store: Store, encoder: Encoder, label: int) -> Tensor:
    members = store.table.indices[store.table.labels == label]
    sample = members[:: max(1, len(members) // _WHOLE_IMAGES)][:_WHOLE_IMAGES]
    return encoder.images([*map(store.preprocessing.picture, store.table.pixels(sample))]).mean(0)


def candidate_terms(store: Store, own: Sequence[Term] = ()) -> list[Term]:
    """The built-in terms and the user's own, without the names of classes."""
    held = set(store.table.labels.tolist())
    aliases = [alias for label, names in enumerate(store.classifier.aliases) if label in held for alias in names]
    terms = built_in_terms() | {term.text: term for term in own}
    return without_classes(terms.values(), [*store.manifest.classes, *aliases])


def _prompts(term: Term, classes: Sequence[str]) -> list[str]:
    """The crops show the class above all, so terms compare more fairly when each prompt names it too."""
    objects = [name.split(",")[0].replace("_", " ") for name in classes if not name.isdecimal()]
    return [f"close-up of the {term.text} of a {name}" for name in objects] or [f"close-up of the {term.text}"]


def propose(store: Store, encoder: Encoder, sights: Sequence[Sight], usual: Tensor, own: Sequence[Term]) -> list[Name]:
    """The best name for each concept, however unsure."""
    terms, held = candidate_terms(store, own), np.unique(store.table.labels).tolist()
    texts = encoder.scale * encoder.texts([term.phrase for term in terms], "Reading the vocabulary")
    wholes = {label: _whole_class(store, encoder, label) for label in {sight.labels[0] for sight in sights}}
    prior = priors(terms, torch.stack([wholes[sight.labels[0]] for sight in sights]) @ texts.T)
    crops = [sight.crops - _USUAL_WEIGHT * usual for sight in sights]
    shortlists = (torch.stack([one.mean(0) for one in crops]) @ texts.T + prior).topk(_SHORTLIST).indices.tolist()

    prompts = []
    for sight, shortlist in zip(sights, shortlists, strict=True):
        classes = [store.manifest.classes[label] for label in (held if len(held) <= 2 else sight.labels[:2])]
        prompts.append([_prompts(terms[place], classes) for place in shortlist])
    flat = [prompt for concept in prompts for term in concept for prompt in term]
    embedded = dict(zip(flat, encoder.scale * encoder.texts(flat, "Choosing names"), strict=True))

    names, everywhere = [], domain_surfaces(terms, texts @ usual)
    for row, (sight, shortlist) in enumerate(zip(sights, shortlists, strict=True)):
        in_context = torch.stack([torch.stack([embedded[prompt] for prompt in term]).mean(0) for term in prompts[row]])
        scores = crops[row] @ texts[shortlist].lerp(in_context, _CONTEXT_WEIGHT).T + prior[row, shortlist]
        rivals = [terms[place] for place in shortlist]
        names.append(best_name(rivals, scores, in_two_places=sight.in_two_places, everywhere=everywhere))
    return names


def name_concepts(catalogue: Catalogue, concepts: Sequence[Channels], recipe: Recipe) -> None:
    """Name them, or record that their names are withheld. Naming all groups makes the recipe the gallery's own."""
    store, groups = catalogue.store, catalogue.channels()
    encoder, is_whole = Encoder(recipe.model, store.device), set(groups) <= set(concepts)
    stored = None if is_whole else catalogue.names.usual_crop(encoder.fingerprint)
    sights = look_at(catalogue, encoder, [*dict.fromkeys([*concepts, *(() if stored else groups)])])
    names: dict[Channels, Name | None] = dict.fromkeys(concepts)
    if shown := {channels: sights[channels] for channels in concepts if channels in sights}:
        usual = torch.tensor(stored) if stored else usual_crop([*sights.values()])
        proposed = propose(store, encoder, [*shown.values()], usual, recipe.terms)
        names.update(zip(shown, map(if_confident, proposed), strict=True))
        catalogue.names.set_usual_crop(encoder.fingerprint, usual.tolist())
    catalogue.names.set_automatic(names, recipe if is_whole else None)
