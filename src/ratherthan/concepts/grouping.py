"""Grouping the channels that fire at the same places and move the decision together."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.clustering import bounded_clusters
from ratherthan.concepts.groups import Groups
from ratherthan.data.batches import balanced_sample, chunks
from ratherthan.graph.fast.dense import dense
from ratherthan.models import decision
from ratherthan.store.gallery import Store
from ratherthan.store.table import Table
from ratherthan.terminal import progress

# Grouping compares every channel with every other.
MOST_CHANNELS = 8192
_IMAGES_PER_GROUP = 8
_POSITIONS = 12_288
# No group may be more than this many times the mean size: a catch-all flips anything and explains nothing.
_LARGEST = 2.5
# Two channels are alike by where they fire, by the class that they pull to, and for the rest by their effect.
_BY_PLACE, _BY_SIDE = 0.4, 0.1


@dataclass(frozen=True)
class _Sample:
    """`responses` is `(positions, channels)`; the others are `(images, channels)`."""

    responses: Tensor
    slopes: Tensor
    effects: Tensor


def group_count(classes: int, channels: int) -> int:
    """More classes use more features, and need more groups."""
    wanted = min(max(32, round(16 * math.sqrt(classes))), 256)
    return min(wanted, max(channels // 2, min(channels, 8)))


def _sample(store: Store, indices: list[int], seed: int) -> _Sample:
    split, random = store.split, torch.Generator().manual_seed(seed)
    on_image = math.prod(split.layer.grid(store.preprocessing.size))
    outputs = (
        range(len(store.manifest.classes)) if store.manifest.multi_label else np.unique(store.table.labels).tolist()
    )
    held = torch.tensor(outputs)
    mean = store.table.activations(indices[:: max(1, len(indices) // 64)]).mean(0).to(store.device)
    responses, slopes, effects = [], [], []
    with progress("Grouping channels", len(indices)) as advance:
        for batch in chunks(indices, 32):
            state, logits = store.state(batch), store.table.logits(batch)
            fact = decision.predictions(logits)[:, None]
            # Each image is contrasted with its default foil: the best other class that the gallery holds.
            foil = held[logits.scatter(1, fact, -math.inf)[:, held].argmax(1)][:, None]
            towards = torch.zeros_like(logits).scatter(1, foil, -1.0).scatter(1, fact, 1.0).to(store.device)
            gradient = split.gradient(state, towards.mul)
            slopes.append(gradient.sum(1).cpu())
            effects.append((gradient * (state.activation - mean)).sum(1).cpu())
            rows = split.response(state.activation)[:, -on_image:].flatten(0, 1).cpu()
            responses.append(
                rows[torch.randperm(len(rows), generator=random)[: _POSITIONS * len(batch) // len(indices)]]
            )
            advance(len(batch))
    return _Sample(torch.cat(responses), torch.cat(slopes), torch.cat(effects))


def _cosines(columns: Tensor) -> Tensor:
    rows = functional.normalize(columns.T.contiguous(), eps=1e-30)
    return dense(rows, rows)


def _orientation(centred: Tensor, groups: list[list[int]]) -> Tensor:
    """A weight for each channel of a signed layer, so that a group's channels rise together, and rarely."""
    scales = 1 / centred.std(0, correction=0).clamp(min=1e-12)
    weights = scales.clone()
    for channels in groups:
        standard = centred[:, channels] * scales[channels]
        signs = torch.where(torch.linalg.eigh(standard.T @ standard).eigenvectors[:, -1] < 0, -1.0, 1.0)
        # A feature is present at few places, so its side is the one with the long tail.
        weights[channels] *= signs if (standard @ signs).pow(3).sum() >= 0 else -signs
    return weights


def _far(table: Table, indices: list[int]) -> float:
    """A little below the similarity that 19 in 20 images have with their closest one of another class."""
    indices = indices[:: math.ceil(len(indices) / 256)]
    directions = functional.normalize(table.embeddings(indices))
    labels = torch.from_numpy(table.labels[table.places(indices)])
    closest = dense(directions, directions).masked_fill(labels[:, None] == labels, -1).amax(1)
    return 0.85 * float(closest.quantile(0.05))


def fit_groups(store: Store, seed: int = 0, most: int = MOST_CHANNELS) -> Groups:
    channels = store.manifest.channels
    count = min(most, group_count(len(np.unique(store.table.labels)), channels))
    indices = store.table.indices[
        balanced_sample(store.table.labels, _IMAGES_PER_GROUP * max(32, count), seed)
    ].tolist()
    sample = _sample(store, indices, seed)
    is_rectified = store.split.is_rectified or bool(sample.responses.min() >= 0)
    # The root keeps a few very strong responses from deciding a correlation.
    responses = sample.responses.clamp(min=0).sqrt() if is_rectified else sample.responses
    centres = responses.mean(0)
    place, side = _cosines(responses - centres), _cosines(sample.slopes)
    if is_rectified:
        # Sparse channels of one part seldom fire at once, but they do fire with the same others.
        alike = _BY_PLACE * _cosines(place.fill_diagonal_(0)) + _BY_SIDE * side
    else:
        # A signed channel has no side of its own, so here the side orients the correlation.
        alike = _BY_PLACE * place * side
    alike += (1 - _BY_PLACE - _BY_SIDE * is_rectified) * _cosines(sample.effects)
    importance = sample.effects.abs().mean(0)
    capacity = max(math.ceil(channels / count), min(int(_LARGEST * channels / count), channels // 8))
    groups = bounded_clusters(alike, count, capacity, seed)
    groups.sort(key=lambda group: -float(importance[group].sum()))
    weights = [] if is_rectified else _orientation(responses - centres, groups).tolist()
    return Groups(
        channels=tuple(map(tuple, groups)),
        centres=() if is_rectified else tuple(centres.tolist()),
        weights=tuple(weights),
        far=_far(store.table, indices),
    )
