"""Marks at a fixed place, such as a frame or a watermark, found from pixels alone; and painting a region out."""

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

# A pixel is fixed if the images with the mark are this much closer to their median than the others are.
_CLOSER = 0.25
_PATCHES = 4


def extremes(images: Tensor) -> Tensor:
    """The lightest and darkest values round each pixel of `(N, C, H, W)`, which stay when text shifts a little."""
    reach = max(1, min(images.shape[2:]) // 40)
    return functional.max_pool2d(torch.cat([images, -images], 1), 2 * reach + 1, 1, reach)


def fixed_patches(showing: Tensor, lacking: Tensor) -> list[Tensor]:
    """Booleans `(H, W)`, largest first: pixels that are alike in the first images `(N, C, H, W)`, and only in those.

    This finds a thin frame exactly, but also the bare wall where the others have a vase's neck.
    """
    median = showing.median(0).values
    near, far = ((images - median).abs().amax(1).median(0).values for images in (showing, lacking))
    # Lone pixels are chance, and the rim of a mark has to go with it.
    solid = functional.avg_pool2d((near < _CLOSER * far)[None].float(), 5, 1, 2, count_include_pad=False) > 0.4
    numbers, count = ndimage.label(ndimage.maximum_filter(solid[0].numpy(), 7))
    patches = [torch.from_numpy(numbers == number) for number in range(1, count + 1)]
    return sorted(patches, key=lambda patch: -int(patch.sum()))[:_PATCHES]


def painted_out(image: Tensor, region: Tensor) -> Tensor:
    """The image `(C, H, W)` with the region `(H, W)` filled in from its surroundings."""
    nearest = ndimage.distance_transform_edt(region.numpy(), return_distances=False, return_indices=True)
    filled = ndimage.gaussian_filter(image.numpy()[:, *nearest], min(region.shape) / 50, axes=(1, 2))
    return torch.where(region, torch.from_numpy(filled), image)
