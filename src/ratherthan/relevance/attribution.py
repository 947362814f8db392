"""Relevance at the concept layer, and each concept's share of it in the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import recording
from ratherthan.graph.graph import INPUT, Graph
from ratherthan.graph.operators import UNSQUASHED
from ratherthan.graph.split import Split, State
from ratherthan.relevance.propagation import with_rules
from ratherthan.relevance.registers import token_sums, without_registers

Relevance = Literal["lrp", "gradient"]
Classes = int | Sequence[int] | Tensor


def check_relevance(kind: str) -> None:
    if kind not in ("lrp", "gradient"):
        raise RatherthanError(f"There is no relevance {kind!r}. Use 'lrp' or 'gradient'.")


@dataclass(frozen=True)
class Reading:
    """One pass over N images: `logits (N, classes)`, `embedding (N, size)`, `relevance (N, positions, channels)`."""

    logits: Tensor
    embedding: Tensor
    relevance: Tensor


class Attribution:
    """Explains the logit of `target`, less that of `rather_than`, by LRP or by gradient × activation."""

    def __init__(self, split: Split, kind: Relevance = "lrp") -> None:
        check_relevance(kind)
        self.split, self.kind = split, kind

    def _prepared(self, part: Graph) -> Graph:
        return with_rules(part, self.split.graph) if self.kind == "lrp" else part

    @cached_property
    def _head(self) -> Graph:
        return self._prepared(self.split.head)

    @cached_property
    def _trunk(self) -> Graph:
        """Gives the frontier and then, for LRP on a transformer, the residual stream."""
        graph, frontier = self.split.graph, self.split.frontier
        stream = token_sums(graph.between([INPUT], frontier), self.split.layer) if self.kind == "lrp" else []
        return self._prepared(graph.between([INPUT], [*frontier, *stream]))

    def check_rules(self) -> None:
        """Raise now if an operator has no rule."""
        _ = self._head, self._trunk

    def _back_to_layer(
        self, state: State, target: Classes | None, rather_than: Classes | None
    ) -> tuple[Reading, Tensor]:
        """The reading, and what flows on below the layer: the relevance itself, or the gradient."""
        layer = self.split.layer
        activation = state.activation.to(self.split.device).detach().clone().requires_grad_()
        logits, embedding = self._head(layer.native(activation), *(value.detach().clone() for value in state.bypass))
        scores = logits.detach()
        start = _one_hot(scores.argmax(1) if target is None else target, scores)
        if rather_than is not None:
            start = start - _one_hot(rather_than, scores)
        if not logits.requires_grad:
            raise RatherthanError(f"The output has no gradient at {layer.name!r}. Choose a later --layer.")
        starts_as_relevance = self.kind == "lrp" and UNSQUASHED not in self.split.head.by_name
        (flow,) = torch.autograd.grad(logits, activation, start * scores if starts_as_relevance else start)
        relevance = flow if self.kind == "lrp" else flow * activation.detach()
        _check_finite(scores, relevance)
        return Reading(scores, self.split.embedding.flat(embedding.detach()).flatten(1), relevance), flow

    def read(self, state: State, target: Classes | None = None, rather_than: Classes | None = None) -> Reading:
        """Run the head forward and back. Without a target, each image is explained for its prediction."""
        with recording(self.split.device):
            return self._back_to_layer(state, target, rather_than)[0]

    def heatmaps(
        self,
        image: Tensor,
        concepts: Sequence[Sequence[int]],
        target: Classes | None,
        rather_than: Classes | None = None,
    ) -> Tensor:
        """`(concepts, H, W)` for one preprocessed image `(C, H, W)`, from one forward pass."""
        masks = torch.zeros(len(concepts), self.split.layer.channels)
        for mask, channels in zip(masks, concepts, strict=True):
            mask[list(channels)] = 1
        return self.masked_heatmaps(image, masks, target, rather_than)

    def masked_heatmaps(
        self, image: Tensor, masks: Tensor, target: Classes | None, rather_than: Classes | None
    ) -> Tensor:
        """As `heatmaps`. Each of the `masks` weighs the layer's `(positions, channels)`, to which it broadcasts."""
        layer = self.split.layer
        with recording(self.split.device):
            pixels = image.detach().to(self.split.device, torch.float32)[None]
            pixels = pixels.clone(memory_format=torch.channels_last).requires_grad_()
            values, count = self._trunk(pixels), len(self.split.frontier)
            (native, *bypass), stream = values[:count], values[count:]
            if not native.requires_grad:
                raise RatherthanError(
                    f"No gradient leads from {layer.name!r} to the pixels, so there are no heatmaps. "
                    "Take casts to whole numbers and comparisons out of the model's forward."
                )
            activation = layer.flat(native)
            _, flow = self._back_to_layer(State(activation, tuple(bypass)), target, rather_than)
            maps = torch.zeros(len(masks), *image.shape[1:])
            for place, mask in enumerate(masks.to(flow.device)):
                (arrived,) = torch.autograd.grad(activation, pixels, flow * mask, retain_graph=True)
                maps[place] = (arrived if self.kind == "lrp" else arrived * pixels.detach())[0].sum(0)
        _check_finite(maps)
        return without_registers(maps, stream, layer.grid((image.shape[1], image.shape[2]))) if stream else maps


def _one_hot(classes: Classes, logits: Tensor) -> Tensor:
    numbers = torch.as_tensor(classes, device=logits.device).reshape(-1)
    return functional.one_hot(numbers.long(), logits.shape[1]).to(logits.dtype).expand_as(logits)


def _check_finite(*tensors: Tensor) -> None:
    if not all(tensor.sum().isfinite() for tensor in tensors):
        raise RatherthanError("The model gives NaN or infinity on this input. Check its weights and preprocessing.")
