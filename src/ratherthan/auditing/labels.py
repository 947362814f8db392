"""Images that look mislabelled, and pictures that occur under two labels. Neither search compares all pairs."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ratherthan.auditing.result import Duplicate, Suspect
from ratherthan.data.batches import chunks
from ratherthan.report.listed import gallery_images
from ratherthan.store.table import Table

_CODE_SIZE = 256
NEIGHBOURS, _AGREEING = 5, 3
_MOST_CANDIDATES = 256
# A suspect's margin must exceed that of this share of the correct images of the class that it is taken for.
_SURER_THAN = 0.15
_ORDERINGS, _BITS, _WINDOW = 32, 24, 4
_ALIKE_CODES, _ALIKE_PIXELS = 0.6, 0.98


def short_codes(table: Table, seed: int) -> Tensor:
    """`(N, 256)` unit vectors that keep the cosines of the embeddings about their mean."""
    random = torch.Generator().manual_seed(seed)
    projection = torch.linalg.qr(
        torch.randn(table.sketches(table.indices[:1]).shape[1], _CODE_SIZE, generator=random)
    ).Q
    codes = torch.cat([table.sketches(batch) @ projection for batch in chunks(table.indices.tolist(), 4096)])
    return functional.normalize(codes.sub_(codes.mean(0)), out=codes)


def mislabelled(table: Table, codes: Tensor, margins: Mapping[int, float]) -> tuple[Suspect, ...]:
    """Of the mistakes with those `margins`, the surest first."""
    usual = {}
    for label in np.unique(table.predictions[table.labels != table.predictions]).tolist():
        correct = table.margins[(table.labels == label) & (table.predictions == label)]
        usual[label] = np.quantile(correct, _SURER_THAN) if len(correct) else np.inf
    sure = [
        place
        for place, margin in zip(table.places([*margins]).tolist(), margins.values(), strict=True)
        if margin >= usual[table.predictions[place]]
    ]
    suspects = []
    for place in sure[:_MOST_CANDIDATES]:
        similarities = codes @ codes[place]
        similarities[place] = -torch.inf
        nearest = similarities.topk(min(NEIGHBOURS, len(codes) - 1)).indices.numpy()
        if (table.labels[nearest] == table.predictions[place]).sum() >= _AGREEING:
            picture, *neighbours = gallery_images(table, table.indices[[place, *nearest]].tolist())
            suspects.append(Suspect(picture, margins[picture.index], tuple(neighbours)))
    return tuple(suspects)


def closest_of_other_class(codes: Tensor, labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """For each code, the cosine and place of the closest one with another label, if that is very close.

    Sorted by their sides of random planes, near copies mostly land next to each other. It is tried many times.
    """
    random = torch.Generator().manual_seed(seed)
    best, partner = torch.full((len(codes),), -1.0), torch.arange(len(codes))
    for _ in range(_ORDERINGS):
        sides = codes @ torch.randn(codes.shape[1], _BITS, generator=random) > 0
        shuffle = torch.randperm(len(codes), generator=random)
        order = shuffle[(sides * 2 ** torch.arange(_BITS)).sum(1)[shuffle].argsort(stable=True)]
        for step in range(1, _WINDOW + 1):
            differ = labels[order[:-step]] != labels[order[step:]]
            left, right = order[:-step][differ], order[step:][differ]
            cosines = torch.linalg.vecdot(codes[left], codes[right])
            for one, other in ((left, right), (right, left)):
                closer = cosines > best[one]
                best[one[closer]], partner[one[closer]] = cosines[closer], other[closer]
    return best, partner


def _small_pictures(table: Table, indices: Sequence[int]) -> Tensor:
    """`(N, 32 × 32 × 3)`, less each picture's mean."""
    small = [Image.open(io.BytesIO(file)).resize((32, 32), Image.Resampling.BOX) for file in table.thumbnails(indices)]
    values = torch.from_numpy(np.array(small)).flatten(1).double()
    return values - values.mean(1, keepdim=True)


def duplicates(table: Table, codes: Tensor, seed: int) -> tuple[Duplicate, ...]:
    """The embeddings propose pairs, and the pixels decide. The most alike come first."""
    best, partner = closest_of_other_class(codes, torch.from_numpy(table.labels.copy()), seed)
    places = (best >= _ALIKE_CODES).nonzero()[:, 0].tolist()
    proposed = sorted({tuple(sorted(table.indices[[place, int(partner[place])]].tolist())) for place in places})
    found = []
    for batch in chunks(proposed, 256):
        left, right = (_small_pictures(table, indices) for indices in zip(*batch, strict=True))
        # Two blank pictures have no correlation, and are the same all the same.
        alike = functional.cosine_similarity(left, right).masked_fill((left == right).all(1), 1).clamp(max=1)
        for pair, similarity in zip(batch, alike.tolist(), strict=True):
            if similarity >= _ALIKE_PIXELS:
                first, second = gallery_images(table, pair)
                found.append(Duplicate((first, second), similarity))
    return tuple(sorted(found, key=lambda duplicate: -duplicate.similarity))
