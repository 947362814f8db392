"""One output of a multi-label model as a choice between two classes: without the label, and with it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ratherthan.errors import RatherthanError
from ratherthan.graph.graph import CONSTANT, Batch, Graph, Ref
from ratherthan.graph.operators import TWO_CLASSES, make_node

THRESHOLD = 0.5


@dataclass(frozen=True)
class OneLabel:
    """The margin between the two is the label's logit, less that of the `threshold` for its probability."""

    output: int
    threshold: float = THRESHOLD

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise RatherthanError("Give --threshold a probability between 0 and 1, such as 0.5.")

    def _layer(self, outputs: int) -> tuple[Tensor, Tensor]:
        weight, sides = torch.zeros(2, outputs), torch.tensor([-0.5, 0.5])
        weight[:, self.output] = sides
        return weight, -sides * math.log(self.threshold / (1 - self.threshold))

    def logits(self, logits: Tensor) -> Tensor:
        return torch.nn.functional.linear(logits, *self._layer(logits.shape[-1]))

    def graph(self, graph: Graph, device: torch.device) -> Graph:
        (last,) = graph.outputs
        outputs = (graph.by_name[last].shape or ())[1]
        assert isinstance(outputs, int)
        names = [f"{CONSTANT}{TWO_CLASSES}.{part}" for part in ("weight", "bias")]
        arguments = {"input": Ref(last), "weight": Ref(names[0]), "bias": Ref(names[1])}
        return replace(
            graph,
            nodes=(*graph.nodes, make_node(TWO_CLASSES, "linear.default", arguments, (Batch(), 2))),
            weights={
                **graph.weights,
                **{name: one.to(device) for name, one in zip(names, self._layer(outputs), strict=True)},
            },
            outputs=(TWO_CLASSES,),
            multi_label=False,
        )
