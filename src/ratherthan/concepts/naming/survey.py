"""Looking at all concepts in one pass of the naming model over a sample of the gallery."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.examples import find_examples
from ratherthan.concepts.naming.encoder import Encoder, read_embeddings, write_embeddings
from ratherthan.concepts.naming.legend import SampleCells, fit_readout
from ratherthan.concepts.naming.looks import COLOURS, colour_names, is_grey, roughness_map, texture_map
from ratherthan.concepts.naming.nouns import Shape, heights
from ratherthan.concepts.open_gallery import EMBEDDINGS, OpenGallery
from ratherthan.data.batches import balanced_sample, chunks
from ratherthan.store.cells import PLACE
from ratherthan.terminal import progress

_SAMPLE, _MOST_SAMPLED = 32, 160
_FEWEST_SHOWING = 3
_USUAL = "usual"
_READOUT = [f"place {axis}" for axis in range(PLACE.stop)]


@dataclass(frozen=True)
class Sighting:
    """One concept across the sample.

    `region` is its mean embedding, and `scene` that of the images which show it. `on_subject` runs from 0 to 1.
    `weights (images, cells)` say where it is.
    """

    region: Tensor
    scene: Tensor
    colours: dict[str, float]
    texture: float
    shape: Shape
    on_subject: float
    weights: Tensor


@dataclass(frozen=True)
class Survey:
    """`sightings` has None for a concept that no image shows. `usual` is the mean embedding of subjects and of images.

    A gallery with parts also gives its `cells`, and the `readout` of an embedding from a cell's place.
    """

    sightings: list[Sighting | None]
    usual: Tensor
    cells: SampleCells | None = None
    readout: Tensor | None = None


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


def _places(store: OpenGallery, indices: Sequence[int]) -> Tensor:
    """`(images, place, rows, columns)`. Without parts there are none."""
    if store.fitted_parts is None:
        return torch.zeros(len(indices), PLACE.stop, 1, 1)
    return torch.unflatten(store.parts.cells(indices).descriptors[..., PLACE].mT, 2, store.parts.grid)


def _embedded(
    encoder: Encoder, pictures: Sequence[Image.Image], weights: Tensor, places: Tensor
) -> tuple[Tensor, Tensor]:
    """For `weights (images, regions, rows, columns)`, each region's embedding and its images': `(regions, 2, size)`.

    The first region is the subject. The second result is the readout from the `places`.
    """
    patches, sums, products = _resized(weights, encoder.grid).flatten(2), [], []
    say = patches.sum(2).sqrt()
    say /= say.sum(0).clamp(min=1e-12)
    places, subject = _resized(places, encoder.grid).flatten(2).mT, patches[:, 0] + 0.01
    weighted, singles = functional.pad(places, (0, 1), value=1.0) * subject[..., None], torch.eye(patches.shape[2])
    with progress("Looking at the concepts", len(pictures)) as advance:
        for batch in map(list, chunks(range(len(pictures)), 4)):
            asked = torch.cat([patches[batch], singles.expand(len(batch), -1, -1)], 1)
            wholes, found = encoder.regions([pictures[place] for place in batch], asked)
            regions, each = found.split([patches.shape[1], len(singles)], 1)
            both = torch.stack([regions, wholes[:, None].expand_as(regions)], 2)
            sums.append((both * say[batch, :, None, None]).sum(0))
            # Every patch carries its own image's subject, which says nothing of the part that it is on.
            each = each - functional.normalize(subject[batch, None] ** 2, 1, dim=2) @ each
            products.append(weighted[batch].flatten(0, 1).T @ each.flatten(0, 1))
            advance(len(batch))
    readout = fit_readout(places, subject, torch.stack(products).sum(0))
    return torch.stack(sums).sum(0).half().float(), readout.half().float()


def _cells(
    store: OpenGallery, indices: list[int], rgbs: list[NDArray[np.uint8]], subjects: Tensor, places: Tensor
) -> SampleCells:
    """On the grid of the `subjects`. Colours are counted in each cell, so that a concept's are a weighted sum."""
    grid, colours = (subjects.shape[2], subjects.shape[3]), None
    if not all(map(is_grey, rgbs)):
        names = torch.from_numpy(np.stack([colour_names(rgb)[::2, ::2] for rgb in rgbs]))
        pixels = functional.one_hot(names, len(COLOURS)).permute(0, 3, 1, 2).float()
        colours = functional.adaptive_avg_pool2d(pixels, grid).flatten(2).mT
    textures, roughness = (
        functional.adaptive_avg_pool2d(torch.from_numpy(np.stack([*map(measure, rgbs)])), grid).flatten(1)
        for measure in (texture_map, roughness_map)
    )
    classes = store.table.predictions[store.table.places(indices)]
    return SampleCells(
        _resized(places, grid).flatten(2).mT,
        subjects.flatten(1),
        heights(subjects).flatten(1),
        textures,
        roughness,
        colours,
        None if store.manifest.multi_label or store.table.label else torch.from_numpy(classes),
    )


def _sighting(embeddings: Tensor, weights: Tensor, cells: SampleCells) -> Sighting | None:
    if not weights.sum() > 0:
        return None
    shares, colours = weights / weights.sum(), {}
    height, texture, on_subject = (
        float((shares * one).sum()) for one in (cells.heights, cells.textures, cells.subject)
    )
    if cells.colours is not None:
        colours = dict(
            zip(
                COLOURS,
                (round(one, 3) for one in (shares.flatten() @ cells.colours.flatten(0, 1)).tolist()),
                strict=True,
            )
        )
    roughness = float(np.quantile(cells.roughness, 0.5, weights=shares.numpy(), method="inverted_cdf"))
    covered = float(shares.sum(1) @ ((weights * cells.subject).sum(1) / cells.subject.sum(1)))
    return Sighting(
        embeddings[0], embeddings[1], colours, texture, Shape(height, roughness, covered), on_subject, weights
    )


def survey(store: OpenGallery, encoder: Encoder, wanted: dict[Basis, list[int]]) -> Survey:
    """Of the wanted concepts, in order. The embeddings are kept, so the pass is made only for new concepts."""
    indices = _sample(store, wanted)
    subjects, pictures = _subjects(store, indices), [*map(store.preprocessing.picture, store.table.pixels(indices))]
    grid = max((subjects.shape[2], subjects.shape[3]), encoder.grid)
    subjects, places = _resized(subjects, grid), _places(store, indices)
    weights = torch.cat([_resized(_weights(basis, indices, ids), grid) for basis, ids in wanted.items()], 1)
    keys = [str(basis.key(id)) for basis, ids in wanted.items() for id in ids]
    scope = f"{encoder.fingerprint} {store.fingerprint}"
    known = read_embeddings(store.folder / EMBEDDINGS, scope)
    if not {_USUAL, *keys, *_READOUT} <= known.keys():
        regions, readout = _embedded(encoder, pictures, torch.cat([subjects, weights], 1), places)
        rows = torch.cat([regions, readout[:, None].expand(-1, 2, -1)])
        known = dict(zip([_USUAL, *keys, *_READOUT], rows, strict=True)) | known
        with suppress(OSError):  # A gallery that is only for reading can be asked too.
            write_embeddings(store.folder / EMBEDDINGS, scope, known)
    cells = _cells(store, indices, [*map(np.asarray, pictures)], subjects, places)
    sightings = [
        _sighting(known[key], where, cells) for key, where in zip(keys, weights.flatten(2).unbind(1), strict=True)
    ]
    if store.fitted_parts is None:
        return Survey(sightings, known[_USUAL])
    return Survey(sightings, known[_USUAL], cells, torch.stack([known[key][0] for key in _READOUT]))
