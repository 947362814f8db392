"""Which rule each operator gets, and through which of its arguments relevance flows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.graph.fast.convolutions import transposed_convolution
from ratherthan.graph.fast.dense import dense, is_dense
from ratherthan.graph.fast.onednn import GEOMETRY
from ratherthan.graph.graph import INPUT, Batch, Graph, Node
from ratherthan.graph.operators import (
    ACTIVATIONS,
    AVERAGES,
    COPIES,
    GATES,
    JOINT,
    MATRIX_PRODUCTS,
    NORMS,
    POWERS,
    RECTIFIERS,
    RESIZES,
    SOFTMAXES,
    UNSQUASHED,
)
from ratherthan.relevance import rules

Arguments = dict[str, Any]
Backward = Callable[[Tensor], Tensor | tuple[Tensor, ...]]


@dataclass(frozen=True)
class Assignment:
    """`rule(arguments, output)` gives the way back to the `carriers`; all other arguments are held constant."""

    carriers: tuple[str, ...]
    rule: Callable[[Arguments, Tensor], Backward]


# The gradient of a copy already takes relevance back to where the value came from.
# That of a resize shares it out by the weights of the blend.
FOLLOW_THE_COPY = Assignment((), lambda arguments, output: lambda relevance: relevance)


def _transposed(function: Callable[[Tensor], Tensor], x: Tensor) -> rules.Redistribute:
    """The transpose of an affine function's linear part."""
    with torch.enable_grad():
        probe = x.detach().requires_grad_()
        result = function(probe)
    return lambda s: torch.autograd.grad(result, probe, s, retain_graph=True)[0]


def _of(node: Node, arguments: Arguments, carrier: str) -> Callable[[Tensor], Tensor]:
    return lambda x: node.call(**arguments | {carrier: x})


def _linear(node: Node, arguments: Arguments, *, whole_image: bool) -> rules.Linear:
    x, weight, bias = arguments["input"], arguments["weight"], arguments["bias"]

    def transposed(w: Tensor) -> rules.Redistribute:
        if node.kind == "linear":
            return lambda s: dense(s, w.T)
        if whole_image:
            return lambda s: dense(s.flatten(1), w.flatten(1).T).view(x.shape)
        return transposed_convolution(x, w, [arguments[key] for key in GEOMETRY])

    return rules.Linear(
        weight,
        bias,
        lambda x, w, b: node.call(**arguments | {"input": x, "weight": w, "bias": b}),
        transposed,
    )


def _weighted(node: Node, *, first: bool, whole_image: bool, in_chain: bool, rectified: bool) -> Assignment:
    def rule(arguments: Arguments, z: Tensor) -> Backward:
        layer, x = _linear(node, arguments, whole_image=whole_image), arguments["input"]
        if first and node.kind == "conv2d" and node.args["groups"] == 1 and not whole_image:
            # With flat weights all filters are alike, so one serves for their sum.
            spread = rules.flat(replace(layer, weight=layer.weight[:1]), x)
            return lambda relevance: spread(relevance.sum(1, keepdim=True))
        if first:
            return rules.flat(layer, x)
        if whole_image:
            return rules.epsilon(layer.transposed(layer.weight), x, z)
        if node.kind == "conv2d" and (in_chain or rectified or x.min() >= 0):
            return rules.z_plus(layer if in_chain else replace(layer, bias=None), x)
        if layer.bias is not None:
            z = z - (layer.bias[:, None, None] if node.kind == "conv2d" else layer.bias)
        gamma = partial(rules.gamma, layer)
        return gamma(x, z) if node.kind == "conv2d" else rules.by_rows(gamma, x, z)

    return Assignment(("input",), rule)


def _affine_in(node: Node, carrier: str) -> Assignment:
    def rule(arguments: Arguments, z: Tensor) -> Backward:
        x = arguments[carrier]
        return rules.epsilon(_transposed(_of(node, arguments, carrier), x), x, z)

    return Assignment((carrier,), rule)


def _pass_to(carrier: str) -> Assignment:
    def rule(arguments: Arguments, z: Tensor) -> Backward:
        shape = arguments[carrier].shape
        return lambda relevance: relevance.sum_to_size(shape)

    return Assignment((carrier,), rule)


def _average(node: Node, arguments: Arguments, z: Tensor) -> Backward:
    pool, x = _of(node, arguments, "self"), arguments["self"]
    return rules.average(pool, _transposed(pool, x), x, z)


def _halves(arguments: Arguments, z: Tensor) -> Backward:
    """A product of two signals gives each a half (Achtibat et al. 2024)."""
    return lambda relevance: (relevance / 2, relevance / 2)


def _sum(arguments: Arguments, z: Tensor) -> Backward:
    return rules.residual(arguments["self"], arguments["other"] * arguments["alpha"])


def _votes(arguments: Arguments, z: Tensor) -> Backward:
    """The epsilon rule for a sum of two vectors."""
    terms, total = (arguments["self"], arguments["other"] * arguments["alpha"]), rules.stabilised(z)
    return lambda relevance: tuple((term * relevance / total).sum_to_size(term.shape) for term in terms)


def _gradient_times_input(node: Node, arguments: Arguments, z: Tensor) -> Backward:
    x = arguments["self"]
    back = _transposed(_of(node, arguments, "self"), x)
    return lambda gradient: x * back(gradient)


def _last_squashes(graph: Graph) -> set[str]:
    """The softmaxes or sigmoids whose probabilities a model averages at its end."""
    found, waiting = set(), [UNSQUASHED] if UNSQUASHED in graph.by_name else []
    while waiting:
        node = graph.by_name.get(waiting.pop())
        if node is not None and node.kind in SOFTMAXES | {"sigmoid"}:
            found.add(node.name)
        elif node is not None:
            waiting += graph.sources(node)
    return found


def _norm(node: Node, arguments: Arguments, z: Tensor) -> Backward:
    """The epsilon rule with the deviation held constant (Ali et al. 2022)."""
    x, weight = arguments["input"], arguments["weight"]
    if node.kind == "layer_norm":
        together = math.prod(arguments["normalized_shape"])
    else:
        together = x[0].numel() // arguments["num_groups"]
        weight = None if weight is None else weight.view(-1, *[1] * (x.ndim - 2))
    variance = x.reshape(-1, together).var(1, correction=0, keepdim=True)
    scale: Tensor = (variance + arguments["eps"]).rsqrt()

    def transposed(s: Tensor) -> Tensor:
        rows = (s if weight is None else s * weight).reshape(-1, together)
        return ((rows - rows.mean(1, keepdim=True)) * scale).view(x.shape)

    return rules.epsilon(transposed, x, z)


def _attention(node: Node, arguments: Arguments, z: Tensor) -> Backward:
    """The epsilon rule on the values, with the attention weights held constant (Ali et al. 2022)."""
    query, key, value = arguments["query"], arguments["key"], arguments["value"]
    if arguments["attn_mask"] is not None or arguments["is_causal"] or arguments["enable_gqa"]:
        return _affine_in(node, "value").rule(arguments, z)
    weights = functional.softmax(query * (arguments["scale"] or query.shape[-1] ** -0.5) @ key.mT, dim=-1)
    return rules.epsilon(lambda s: weights.mT @ s, value, z)


def _size(node: Node | None) -> float:
    """Values per image, for telling a broadcast factor from the signal."""
    if node is None or node.shape is None:
        return math.inf
    return math.prod(size.times if isinstance(size, Batch) else size for size in node.shape)


class Assigner:
    """Assigns rules to the nodes of a whole graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # Through a mean of probabilities goes the gradient. It becomes relevance at the members' logits.
        self.squashes = _last_squashes(graph)
        self.after_squashes = graph.downstream(self.squashes)
        self.after_joint = graph.downstream([JOINT])
        # A plain chain such as VGG gets the paper's rules, in which a convolution's bias keeps its share.
        # Models whose branches merge are deeper, and their biases would soak up nearly everything.
        merges = (node for node in graph.nodes if node.kind in ("add", "cat"))
        self.is_chain = all(len(set(graph.sources(node))) < 2 for node in merges)
        # A gate says how much of something else passes: a sigmoid or a softmax, rescaled or reshaped.
        self.gates: set[str] = set()
        for node in graph.nodes:
            sources = graph.sources(node)
            inherits = node.kind in COPIES | {"add", "sub", "rsub", "mul", "div"} and self.gates >= {*sources}
            if node.kind in GATES | SOFTMAXES | {"rsqrt", "reciprocal", "sign"} or (sources and inherits):
                self.gates.add(node.name)

    def __call__(self, node: Node) -> Assignment | None:
        signals = [key for key in node.args if node.ref(key) in self.graph.signals]
        # Among dense layers a norm or a shift is an affine map. Where there are positions, it is passed.
        is_vector = node.shape is not None and sum(size != 1 for size in node.shape[1:]) <= 1
        if node.name in self.squashes:
            return Assignment(("self",), partial(_gradient_times_input, node))
        if node.kind in COPIES | RESIZES | {JOINT} or node.name in self.after_squashes:
            return FOLLOW_THE_COPY
        if node.kind in ("conv2d", "linear") and signals == ["input"]:
            first = (node.ref("input") or INPUT) not in self.graph.learned
            whole_image, rectified = is_dense(node, self.graph), self._beside_rectifier(node)
            return _weighted(node, first=first, whole_image=whole_image, in_chain=self.is_chain, rectified=rectified)
        if node.kind in ACTIVATIONS | POWERS | {"neg"} and signals == ["self"]:
            return _pass_to("self")
        # An ensemble's member that votes against the result must get relevance against it.
        is_vote = is_vector and node.name in self.after_joint
        if is_vote and node.kind in ("mean", "sum") and self.graph.by_name[node.refs[0]].kind in ("stack", "cat"):
            return _affine_in(node, "self")
        if is_vote and node.kind == "add" and len(signals) == 2:
            return Assignment(("self", "other"), _votes)
        if node.kind in AVERAGES:
            return Assignment(("self",), partial(_average, node))
        if node.kind in NORMS and signals == ["input"]:
            return Assignment(("input",), partial(_norm, node)) if is_vector else _pass_to("input")
        if node.kind == "scaled_dot_product_attention":
            return Assignment(("value",), partial(_attention, node))
        if node.kind in ("add", "sub") and len(signals) == 2:
            return Assignment(("self", "other"), _sum)
        if node.kind in ("add", "sub", "rsub", "batch_norm") and len(signals) == 1:
            return _affine_in(node, signals[0]) if is_vector else _pass_to(signals[0])
        if node.kind == "div" and "self" in signals:
            return _pass_to("self")
        if node.kind == "mul" or node.kind in MATRIX_PRODUCTS:
            return self._product(node, signals)
        return None

    def _beside_rectifier(self, node: Node) -> bool:
        """Whether a ReLU or its like follows the node, or comes before it with at most a gate in between."""
        before = self.graph.by_name.get(node.refs[0])
        if before is not None and before.kind == "mul":
            before = next((self.graph.by_name.get(name) for name in before.refs if name not in self.gates), None)
        neighbours = [*self.graph.users[node.name], *([before] if before else [])]
        # A gate straight on a convolution's output is a SiLU written out.
        return any(other.kind in RECTIFIERS or other.name in self.gates for other in neighbours)

    def _product(self, node: Node, signals: list[str]) -> Assignment | None:
        """Relevance goes to the signal, and none to a gate such as squeeze-and-excitation's."""
        carriers = [key for key in signals if node.ref(key) not in self.gates] or signals
        if node.kind != "mul":
            return _affine_in(node, carriers[0]) if len(carriers) == 1 else None
        sizes = {key: _size(self.graph.by_name.get(node.args[key].name)) for key in carriers}
        carriers = [key for key in carriers if sizes[key] == max(sizes.values())]
        return _pass_to(carriers[0]) if len(carriers) == 1 else Assignment(("self", "other"), _halves)
