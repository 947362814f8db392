"""A wide 3×3 convolution with a quarter of the multiplications: Winograd's F(4×4, 3×3) (Lavin and Gray 2016)."""

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.graph.fast import onednn

_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_INPUT, _KERNEL, _OUTPUT = (torch.kron(matrix, matrix) for matrix in (_INPUT, _KERNEL, _OUTPUT))
# The output transform adds this point of a tile to all 16 results, so the bias goes in there.
_BIAS_POINT = 7


def winograd_kernels(weight: Tensor) -> list[Tensor]:
    """A matrix for each of a tile's 36 points, from `(out, in, 3, 3)`."""
    points = onednn.linear(_KERNEL, weight.reshape(-1, 9))
    return [onednn.pack_linear(point.view(weight.shape[:2])) for point in points]


def winograd(x: Tensor, kernels: list[Tensor], bias: Tensor | None, *, relu: bool) -> Tensor:
    """The convolution of `(N, C, H, W)` with stride 1 and padding 1, channels last."""
    count, _, height, width = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
    points = onednn.linear(_INPUT, tiles.T).view(36, count * rows * columns, -1)
    products = [
        onednn.linear(point, kernel, bias if number == _BIAS_POINT else None)
        for number, (point, kernel) in enumerate(zip(points, kernels, strict=True))
    ]
    results = onednn.linear(_OUTPUT, torch.stack(products).view(36, -1).T, then="relu" if relu else "none")
    image = (
        results.view(4, 4, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
    )
    return image[:, :height, :width].permute(0, 3, 1, 2)
