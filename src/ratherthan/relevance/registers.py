"""Patches that a transformer uses as registers (Darcet et al. 2024). Their relevance says nothing of their pixels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.graph.graph import Batch, Graph
from ratherthan.graph.layers import Layer
from ratherthan.graph.operators import ATTENTION

# A register's token is this many times as long as the median one, at some depth.
_OUTLIER = 3.0


def token_sums(trunk: Graph, layer: Layer) -> list[str]:
    """The nodes of the residual stream, if the layer is a transformer's."""
    if len(layer.shape) != 2 or not any(node.kind in ATTENTION for node in trunk.nodes):
        return []
    sums = (node for node in trunk.nodes if node.kind == "add" and node.shape and len(node.shape) == 3)
    return [node.name for node in sums if node.shape and node.shape[:2] == (Batch(), layer.positions)]


def without_registers(maps: Tensor, stream: Sequence[Tensor], grid: tuple[int, int]) -> Tensor:
    """Heatmaps `(N, H, W)` of one image with the registers' relevance shared out among the other pixels, by size."""
    lengths = torch.cat([tokens.detach().norm(dim=2) for tokens in stream])[:, -grid[0] * grid[1] :].cpu()
    registers = (lengths > _OUTLIER * lengths.median(1, keepdim=True).values).any(0).view(1, 1, *grid)
    kept = maps * (1 - functional.interpolate(registers.float(), maps.shape[1:])[0])
    shares = kept.abs() / kept.abs().sum((1, 2), keepdim=True).clamp(min=1e-30)
    return kept + shares * (maps - kept).sum((1, 2), keepdim=True)
