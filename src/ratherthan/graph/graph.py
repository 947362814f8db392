"""A model as a list of ATen operators that can be cut, rewritten, stored and run without the user's code."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

INPUT = "input"
# Marks the weights that are no part of the model's state dict.
CONSTANT = "constant:"


@dataclass(frozen=True)
class Ref:
    """An argument that is the input, a weight or another node's value."""

    name: str


@dataclass(frozen=True)
class Batch:
    """A size that is a multiple of the batch size."""

    times: int = 1


@dataclass(frozen=True)
class Device:
    """An argument that is the device on which the graph runs."""


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    return [map_leaves(item, function) for item in value] if isinstance(value, list) else function(value)


@dataclass(frozen=True)
class Node:
    """One operator call. `op` is like "conv2d.default"; `args` go by the names in its schema."""

    name: str
    op: str
    args: Mapping[str, Any]
    shape: tuple[int | Batch, ...] | None
    call: Callable[..., Any]

    @property
    def kind(self) -> str:
        return self.op.partition(".")[0]

    @cached_property
    def refs(self) -> tuple[str, ...]:
        leaves: list[Any] = []
        map_leaves(list(self.args.values()), leaves.append)
        return tuple(leaf.name for leaf in leaves if isinstance(leaf, Ref))

    def ref(self, argument: str) -> str | None:
        value = self.args.get(argument)
        return value.name if isinstance(value, Ref) else None


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. `layers` gives the node that holds each named module's output.

    Each of the logits of a `multi_label` model says yes or no by itself.
    """

    nodes: tuple[Node, ...]
    weights: Mapping[str, Tensor]
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = (INPUT,)
    layers: Mapping[str, str] = field(default_factory=dict)
    multi_label: bool = False

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def users(self) -> dict[str, list[Node]]:
        users = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.refs):
                users[name].append(node)
        return users

    @cached_property
    def signals(self) -> set[str]:
        """The values that depend on the image."""
        return self.downstream(self.inputs)

    @cached_property
    def learned(self) -> set[str]:
        """The values of the image that are past a convolution or a dense layer, and so no longer pixels."""
        weighted = (node.name for node in self.nodes if node.kind in ("conv2d", "linear"))
        return self.downstream(name for name in weighted if name in self.signals)

    def downstream(self, sources: Iterable[str]) -> set[str]:
        reached = set(sources)
        for node in self.nodes:
            if reached.intersection(node.refs):
                reached.add(node.name)
        return reached

    def sources(self, node: Node) -> list[str]:
        """The node's arguments that depend on the image."""
        return [name for name in node.refs if name in self.signals]

    def only_user(self, name: str) -> Node | None:
        users = self.users[name]
        return users[0] if len(users) == 1 and name not in self.outputs else None

    def between(self, inputs: Sequence[str], outputs: Sequence[str]) -> Self:
        """The part that computes `outputs` from `inputs`, the first of which sets the batch size."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if node.name in needed and node.name not in inputs:
                nodes.append(node)
                needed.update(node.refs)
        return replace(
            self,
            nodes=tuple(reversed(nodes)),
            weights={name: weight for name, weight in self.weights.items() if name in needed},
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            layers={layer: name for layer, name in self.layers.items() if name in needed},
        )

    def to(self, device: torch.device) -> Self:
        return replace(self, weights={name: weight.to(device) for name, weight in self.weights.items()})

    @cached_property
    def _spent_after(self) -> list[list[str]]:
        last_use = {name: step for step, node in enumerate(self.nodes) for name in node.refs}
        spent: list[list[str]] = [[] for _ in self.nodes]
        for name, step in last_use.items():
            if name not in self.outputs:
                spent[step].append(name)
        return spent

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values: dict[str, Any] = {**self.weights, **dict(zip(self.inputs, inputs, strict=True))}
        for node, spent in zip(self.nodes, self._spent_after, strict=True):
            values[node.name] = node.call(
                **{key: _resolve(value, values, inputs[0]) for key, value in node.args.items()}
            )
            for name in spent:
                del values[name]
        return [values[name] for name in self.outputs]


def _resolve(argument: Any, values: Mapping[str, Any], batch: Tensor) -> Any:
    kind = type(argument)
    if kind is Ref:
        return values[argument.name]
    if kind is list:
        return [_resolve(item, values, batch) for item in argument]
    if kind is Batch:
        return argument.times * len(batch)
    return batch.device if kind is Device else argument
