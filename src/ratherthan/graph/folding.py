"""Doing once what does not depend on the image: constants, and batch norm folded into the layer before."""

from collections.abc import Collection
from dataclasses import replace

import torch

from ratherthan.graph.graph import Batch, Graph, Node, Ref, map_leaves


def fold(graph: Graph, *, keep: Collection[str] = ()) -> Graph:
    """An equal graph. A folded layer's name then stands for the batch norm's output, unless it is in `keep`."""
    return _fold_batch_norms(_fold_constants(graph), keep).between(graph.inputs, graph.outputs)


def _fold_constants(graph: Graph) -> Graph:
    def needs_batch(node: Node) -> bool:
        leaves: list[object] = []
        map_leaves(list(node.args.values()), leaves.append)
        return any(isinstance(leaf, Batch) for leaf in leaves)

    varying = graph.downstream([*graph.inputs, *(node.name for node in graph.nodes if needs_batch(node))])
    fixed = [node.name for node in graph.nodes if node.name not in varying and node.shape is not None]
    used = [name for name in fixed if any(user.name in varying for user in graph.users[name])]
    with torch.no_grad():
        values = graph.between(graph.inputs, used)(*(torch.empty(1) for _ in graph.inputs))
    return replace(
        graph,
        nodes=tuple(node for node in graph.nodes if node.name not in used),
        weights={**graph.weights, **dict(zip(used, values, strict=True))},
    )


def _fold_batch_norms(graph: Graph, keep: Collection[str]) -> Graph:
    nodes, weights, renamed = dict(graph.by_name), dict(graph.weights), {}
    for layer in graph.nodes:
        norm = graph.only_user(layer.name)
        on_channels = layer.kind == "conv2d" or (layer.kind == "linear" and len(layer.shape or ()) == 2)
        if norm is None or norm.kind != "batch_norm" or not on_channels or layer.name in keep:
            continue
        if any(name not in weights for name in (*layer.refs[1:], *norm.refs[1:])):
            continue
        weight, mean, variance = (
            weights[node.args[key].name]
            for node, key in ((layer, "weight"), (norm, "running_mean"), (norm, "running_var"))
        )
        scale = weights.get(norm.ref("weight") or "", 1.0) / (variance + norm.args["eps"]).sqrt()
        bias = (weights.get(layer.ref("bias") or "", 0.0) - mean) * scale
        weights[f"{norm.name}:weight"] = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
        weights[f"{norm.name}:bias"] = bias + weights.get(norm.ref("bias") or "", 0.0)
        folded = {"weight": Ref(f"{norm.name}:weight"), "bias": Ref(f"{norm.name}:bias")}
        nodes[norm.name] = replace(layer, name=norm.name, args={**layer.args, **folded})
        del nodes[layer.name]
        renamed[layer.name] = norm.name
    layers = {layer: renamed.get(name, name) for layer, name in graph.layers.items()}
    return replace(graph, nodes=tuple(nodes.values()), weights=weights, layers=layers)
