"""A self-supervised model that knows which part of an object a patch is on. It is asked only while parts are fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ratherthan.data.batches import chunks
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.models.pretrained import accelerate, load_pretrained
from ratherthan.store.cells import resized
from ratherthan.terminal import progress

TEACHER = "facebook/dinov2-small"
# In a smaller image there is too little to see for it to be worth the download.
SMALLEST_SIDE = 96


def _load(options: dict[str, Any]) -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(TEACHER, **options)


@torch.no_grad()
def teacher_features(pictures: Sequence[Image.Image], grid: tuple[int, int], device: torch.device) -> Tensor:
    """`(N, cells, size)` on that grid, of unit length."""
    model = load_pretrained(TEACHER, "teacher", _load)
    accelerate(model, device)
    patch = model.config.patch_size
    patches = grid[0] + 2, grid[1] + 2
    found = []
    with progress("Learning what parts are", len(pictures)) as advance:
        for batch in chunks(pictures, 8):
            rgb = np.stack([np.asarray(picture.resize((patch * patches[1], patch * patches[0]))) for picture in batch])
            inputs = Preprocessing().normalise(torch.from_numpy(rgb).permute(0, 3, 1, 2) / 255)
            found.append(resized(model(inputs.to(device)).last_hidden_state.cpu(), patches, grid))
            advance(len(batch))
    return functional.normalize(torch.cat(found), dim=-1)
