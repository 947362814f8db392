"""Finding a gallery's parts: clusters of the cells of a sample of its images."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.parts import teacher
from ratherthan.concepts.parts.basis import Parts
from ratherthan.data.batches import balanced_sample, chunks
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.graph.fast.dense import dense
from ratherthan.graph.split import Split
from ratherthan.models.pretrained import UnavailableModel
from ratherthan.relevance.attribution import Attribution
from ratherthan.store.cells import LOOK, PLACE, Encoding, FittedParts, Observation, cell_grid, observe, resized
from ratherthan.store.passes import Passes
from ratherthan.terminal import note, progress

# Cells count by their relevance, so that most parts lie where the model looks, and a backdrop still gets one.
_FLOOR, _POWER = 0.15, 1.5
_RIDGE = 0.1
_CLUSTERED = 20_000


def part_count(classes: int) -> int:
    return min(round(17 * math.sqrt(classes)), 256)


def sample_size(classes: int) -> int:
    return min(2 * part_count(classes), 384)


def _ridge(inputs: Tensor, targets: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """The weighted least-squares map from `(n, a)` to `(n, b)`. The penalty is a share of the mean variance."""
    weighted = (inputs * weights[:, None]).T.contiguous()
    gram = dense(weighted, inputs.T.contiguous()).double()
    gram += (penalty * gram.diag().mean() + 1e-12) * torch.eye(len(gram))
    solution: Tensor = torch.linalg.solve(gram, (weighted @ targets).double())
    return solution.float()


def _components(centred: Tensor, weights: Tensor, count: int) -> Tensor:
    """The main directions `(size, count)` of weighted rows, padded with zeros."""
    rows = (centred * weights.sqrt()[:, None]).T.contiguous()
    vectors = torch.linalg.eigh(dense(rows, rows)).eigenvectors.flip(1)[:, :count]
    return functional.pad(vectors, (0, count - vectors.shape[1]))


def _encoding(features: Tensor, weights: Tensor, taught: Tensor | None) -> Encoding:
    """A cell's place is the teacher's view of it, as far as the model's own features predict that."""
    mean = features.mean(0)
    unit = functional.normalize(features - mean)
    centre = weights @ unit / weights.sum()
    place = own = _components(unit - centre, weights, PLACE.stop)
    if taught is not None:
        taught = taught - weights @ taught / weights.sum()
        place = _ridge(unit - centre, taught @ _components(taught, weights, PLACE.stop), weights, _RIDGE)
    projection = torch.cat([place, own[:, : LOOK.stop - LOOK.start]], 1)
    return Encoding(mean, projection, -centre @ projection)


def _centres(descriptors: Tensor, weights: Tensor, count: int, seed: int) -> Tensor:
    """k-means of cells that are drawn by their weight. The weightiest cluster comes first."""
    from scipy.cluster.vq import kmeans2

    drawn = descriptors[
        torch.multinomial(
            weights, min(_CLUSTERED, 4 * len(weights)), True, generator=torch.Generator().manual_seed(seed)
        )
    ]
    count = min(count, len((drawn @ torch.linspace(1, 2, drawn.shape[1])).unique()))
    # An empty cluster is dropped below.
    with warnings.catch_warnings(action="ignore"):
        centres, labels = kmeans2(drawn.double().numpy(), count, iter=20, minit="++", seed=seed)
    sizes = torch.bincount(torch.from_numpy(labels), minlength=count)
    return torch.from_numpy(centres).float()[sizes.argsort(descending=True, stable=True)[: int((sizes > 0).sum())]]


def _carriers(by_channel: Tensor) -> Tensor:
    """For each row of `(parts, channels)`, the fewest channels that hold over half of it."""
    shares, order = by_channel.sort(dim=1, descending=True, stable=True)
    needed = shares.cumsum(1) - shares <= shares.sum(1, keepdim=True) / 2
    needed[:, 1:] &= shares[:, 1:] > 0
    return torch.zeros_like(needed).scatter(1, order, needed)


def _taught(
    preprocessing: Preprocessing, pixels: Sequence[Tensor], grid: tuple[int, int], device: torch.device
) -> Tensor | None:
    if min(preprocessing.size) < teacher.SMALLEST_SIDE:
        return None
    try:
        return teacher.teacher_features([*map(preprocessing.picture, pixels)], grid, device).flatten(0, 1)
    except UnavailableModel as error:
        note(f"{error}\nThe parts come from the model's own features, and are rougher. --regroup fits them again.")
        return None


def _observed(
    attribution: Attribution, preprocessing: Preprocessing, pixels: Sequence[Tensor], passes: Passes | None = None
) -> tuple[Observation, list[Tensor]]:
    """And each image's positive relevance, `(positions, channels)`."""
    split, batches, relevance = attribution.split, [], list[Tensor]()
    with progress("Finding parts", len(pixels)) as advance:
        for batch in chunks(pixels, 16):
            state = passes.keep(batch) if passes else split.trunk(preprocessing.inputs(batch, split.device))
            reading = attribution.read(state)
            batches.append(observe(split, preprocessing, batch, state.features, reading.relevance))
            relevance += reading.relevance.clamp(min=0).cpu().bfloat16()
            advance(len(batch))
    columns = zip(*(vars(one).values() for one in batches), strict=True)
    return Observation(*map(torch.cat, columns)), relevance


def _weights(seen: Observation) -> Tensor:
    return (seen.importance.flatten() + _FLOOR) ** _POWER


def _grid(split: Split, preprocessing: Preprocessing) -> tuple[int, int]:
    assert split.part_layer is not None
    return cell_grid(split.part_layer, preprocessing.size)


def _completed(
    split: Split,
    preprocessing: Preprocessing,
    seen: Observation,
    relevance: Sequence[Tensor],
    encoding: Encoding,
    centres: Tensor,
) -> FittedParts:
    assert split.part_layer is not None
    descriptors, grid = encoding.cells(seen).descriptors, _grid(split, preprocessing)
    members = functional.one_hot(torch.cdist(descriptors, centres[None]).argmin(-1), len(centres)).float()
    by_channel = torch.zeros(len(centres), split.layer.channels)
    for where, flow in zip(resized(members, grid, split.layer.grid(preprocessing.size)), relevance, strict=True):
        by_channel += where.T @ flow[-len(where) :].float()
    with_ones = functional.pad(descriptors.flatten(0, 1), (0, 1), value=1.0)
    return FittedParts(
        **vars(encoding),
        centres=centres,
        decoder=_ridge(with_ones, seen.features.flatten(0, 1) - encoding.mean, torch.ones(len(with_ones)), 1e-3),
        channels=_carriers(by_channel),
        layer=split.part_layer.name,
        grid=grid,
        teacher=None,
    )


def fit_parts(
    attribution: Attribution,
    preprocessing: Preprocessing,
    pixels: Sequence[Tensor],
    classes: int,
    seed: int,
    passes: Passes | None = None,
) -> FittedParts:
    """From the `pixels` of a sample of the images. The split needs a part layer."""
    split, (seen, relevance) = attribution.split, _observed(attribution, preprocessing, pixels, passes)
    taught = _taught(preprocessing, pixels, _grid(split, preprocessing), split.device)
    encoding = _encoding(seen.features.flatten(0, 1), _weights(seen), taught)
    centres = _centres(encoding.cells(seen).descriptors.flatten(0, 1), _weights(seen), part_count(classes), seed)
    parts = _completed(split, preprocessing, seen, relevance, encoding, centres)
    return replace(parts, teacher=None if taught is None else teacher.TEACHER)


def borrow_parts(attribution: Attribution, preprocessing: Preprocessing, source: Parts, seed: int) -> FittedParts:
    """Another gallery's parts for this model, which learns to give that gallery's images their descriptors."""
    split, table = attribution.split, source.store.table
    indices = table.indices[balanced_sample(table.labels, 2 * sample_size(len(np.unique(table.labels))), seed)]
    pixels = [preprocessing.like(one, source.store.preprocessing) for one in table.pixels(indices)]
    seen, relevance = _observed(attribution, preprocessing, pixels)
    targets = resized(source.cells(indices).descriptors[..., : LOOK.stop], source.grid, _grid(split, preprocessing))
    features, targets, weights = seen.features.flatten(0, 1), targets.flatten(0, 1), _weights(seen)
    unit, shares = functional.normalize(features - features.mean(0)), weights / weights.sum()
    projection = _ridge(unit - shares @ unit, targets - shares @ targets, weights, _RIDGE / 10)
    encoding = Encoding(features.mean(0), projection, shares @ targets - shares @ unit @ projection)
    parts = _completed(split, preprocessing, seen, relevance, encoding, source.fitted.centres)
    return replace(parts, teacher=source.fitted.teacher, first=source.first)
