"""Looking at all concepts in one pass of the naming model over a sample of the gallery."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.examples import find_examples
from ratherthan.concepts.naming.encoder import Encoder, read_embeddings, write_embeddings
from ratherthan.concepts.naming.looks import COLOURS, colour_names, is_grey, texture_map
from ratherthan.concepts.open_gallery import EMBEDDINGS, OpenGallery
from ratherthan.data.batches import balanced_sample, chunks
from ratherthan.terminal import progress

_SAMPLE, _MOST_SAMPLED = 32, 160
_FEWEST_SHOWING = 3
_USUAL = "usual"


@dataclass(frozen=True)
class Sighting:
    """One concept across the sample.

    `region` is its mean embedding, and `scene` that of the images which show it.
    `on_subject` runs from 0 to 1, and `height` from −1 at the subject's foot to 1 at its top.
    """

    region: Tensor
    scene: Tensor
    colours: dict[str, float]
    texture: float
    on_subject: float
    height: float


def _resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(maps, tuple(size), mode="bilinear", antialias=maps.shape[-1] > size[-1])


def _weights(basis: Basis, indices: Sequence[int], ids: Sequence[int]) -> Tensor:
    """`(images, concepts, rows, columns)`: 1 where a concept is strongest, and nearly 0 at half of that."""
    presence = torch.cat([basis.presence(some, ids) for some in chunks(indices, 32)]).clamp(min=0)
    return (presence / presence.amax((0, 2, 3), keepdim=True).clamp(min=1e-12)) ** 3


def _sample(store: OpenGallery, wanted: dict[Basis, list[int]]) -> list[int]:
    """Images of each class in turn, and the best examples of concepts that are rare in those."""
    count = min(max(_SAMPLE, 4 * len(np.unique(store.table.labels))), _MOST_SAMPLED)
    indices, extra = store.table.indices[balanced_sample(store.table.labels, count, 0)].tolist(), list[int]()
    for basis, ids in wanted.items():
        if basis.kind == "parts":
            showing = (_weights(basis, indices, ids).amax((2, 3)) > 0).sum(0).tolist()
            rare = [id for id, images in zip(ids, showing, strict=True) if images < _FEWEST_SHOWING]
            extra += [example.index for found in find_examples(basis, rare, 2) for example in found]
    return [*dict.fromkeys([*indices, *extra])][: count + count // 2]


def _subjects(store: OpenGallery, indices: Sequence[int]) -> Tensor:
    """`(images, 1, rows, columns)`, from 0 to 1. Without parts, the subject is taken to be in the middle."""
    if store.fitted_parts is None:
        bump = torch.linspace(-2.5, 2.5, 14).square().div(-2).exp()
        return torch.outer(bump, bump).expand(len(indices), 1, -1, -1)
    layouts = store.parts.layouts(indices)
    return torch.from_numpy(np.stack([one.subject + one.is_one_surface for one in layouts]))[:, None].clamp(max=1)


def _heights(subjects: Tensor) -> Tensor:
    rows = torch.arange(subjects.shape[2])[:, None]
    shares = subjects / subjects.sum((2, 3), keepdim=True)
    above = (shares * rows).sum((2, 3), keepdim=True) - rows
    return (above / (shares * above**2).sum((2, 3), keepdim=True).sqrt().clamp(min=0.5)).clamp(-1, 1)


def _embedded(encoder: Encoder, pictures: Sequence[Image.Image], weights: Tensor) -> Tensor:
    """For `weights (images, regions, rows, columns)`, each region's embedding and its images': `(regions, 2, size)`."""
    patches, sums = _resized(weights, encoder.grid).flatten(2), []
    say = patches.sum(2).sqrt()
    say /= say.sum(0).clamp(min=1e-12)
    with progress("Looking at the concepts", len(pictures)) as advance:
        for batch in chunks(range(len(pictures)), 4):
            wholes, regions = encoder.regions([pictures[place] for place in batch], patches[[*batch]])
            both = torch.stack([regions, wholes[:, None].expand_as(regions)], 2)
            sums.append((both * say[[*batch], :, None, None]).sum(0))
            advance(len(batch))
    return torch.stack(sums).sum(0).half().float()


def survey(
    store: OpenGallery, encoder: Encoder, wanted: dict[Basis, list[int]]
) -> tuple[list[Sighting | None], Tensor]:
    """The wanted concepts in order, with None for one that no image shows, and the sample's `usual` for a `Chooser`.

    The embeddings are kept in the gallery, so the pass is made only for concepts that it has not seen.
    """
    indices = _sample(store, wanted)
    subjects, pictures = _subjects(store, indices), [*map(store.preprocessing.picture, store.table.pixels(indices))]
    grid = max((subjects.shape[2], subjects.shape[3]), encoder.grid)
    subjects = _resized(subjects, grid)
    weights = torch.cat([_resized(_weights(basis, indices, ids), grid) for basis, ids in wanted.items()], 1)
    keys = [str(basis.key(id)) for basis, ids in wanted.items() for id in ids]
    scope = f"{encoder.fingerprint} {store.fingerprint}"
    known = read_embeddings(store.folder / EMBEDDINGS, scope)
    if not {_USUAL, *keys} <= known.keys():
        known = (
            dict(zip([_USUAL, *keys], _embedded(encoder, pictures, torch.cat([subjects, weights], 1)), strict=True))
            | known
        )
        write_embeddings(store.folder / EMBEDDINGS, scope, known)

    rgbs = [np.asarray(picture) for picture in pictures]
    # Colours are counted in each cell, so that a concept's are a weighted sum.
    names = torch.from_numpy(np.stack([colour_names(rgb)[::2, ::2] for rgb in rgbs]))
    colours = functional.adaptive_avg_pool2d(functional.one_hot(names, len(COLOURS)).permute(0, 3, 1, 2).float(), grid)
    textures = functional.adaptive_avg_pool2d(torch.from_numpy(np.stack([*map(texture_map, rgbs)]))[:, None], grid)
    measures = torch.cat([textures, subjects, _heights(subjects).expand_as(subjects), colours], 1)
    totals = weights.sum((0, 2, 3))
    means = (torch.einsum("nkrc,nmrc->km", weights, measures) / totals[:, None].clamp(min=1e-12)).tolist()
    has_colour = not all(map(is_grey, rgbs))
    sightings = [
        Sighting(
            known[key][0],
            known[key][1],
            dict(zip(COLOURS, np.round(shares, 3).tolist(), strict=True)) if has_colour else {},
            texture,
            on_subject,
            height,
        )
        if total > 0
        else None
        for key, total, (texture, on_subject, height, *shares) in zip(keys, totals.tolist(), means, strict=True)
    ]
    return sightings, known[_USUAL]
