"""Translating a functional `ExportedProgram` into a `Graph`, with one spelling for each operation."""

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

from ratherthan.graph.graph import CONSTANT, INPUT, Batch, Device, Graph, Node, Ref
from ratherthan.graph.operators import GETITEM, find_operator

_IDENTITIES = {"clone", "alias", "detach", "contiguous", "lift_fresh_copy"}
# These read only the shape or the type of their argument.
_FILLS = {"new_zeros": 0, "new_ones": 1, "zeros_like": 0, "ones_like": 1, "new_full": None, "full_like": None}
# These return statistics too; their plain forms return the result alone.
_WITH_STATISTICS = {"_native_batch_norm_legit_no_training", "native_layer_norm"}


def import_program(program: ExportedProgram, *, output: int, prefix: str) -> Graph:
    """The graph of the program's user output number `output`; `prefix` is cut from weight and layer names."""
    weights = {name.removeprefix(prefix): tensor.detach() for name, tensor in program.state_dict.items()}
    values: dict[str, Any] = {}
    for spec in program.graph_signature.input_specs:
        name = (spec.target or INPUT).removeprefix(prefix)
        if spec.target in program.constants:
            name = CONSTANT + name
            weights[name] = torch.as_tensor(program.constants[spec.target]).detach()
        values[spec.arg.name] = Ref(name)
    source = next(node for node in program.graph.nodes if values.get(node.name) == Ref(INPUT))
    fixed_batch = size if isinstance(size := _size(source.meta["val"].shape[0]), int) else None
    translator = _Translator(values, fixed_batch)
    for node in program.graph.nodes:
        if node.op == "call_function":
            translator.add(node)
    last = values[str(program.graph_signature.user_outputs[output])].name
    layers = {name: values[node.name].name for name, node in _module_outputs(program.graph, prefix).items()}
    graph = Graph(tuple(translator.nodes), weights, (last,), layers=layers).between([INPUT], [last])
    return Graph(graph.nodes, weights, graph.outputs, layers=graph.layers)


def _size(size: int | torch.SymInt) -> int | Batch:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    one, two = (int(expression.subs(dict.fromkeys(expression.free_symbols, count))) for count in (1, 2))
    if two not in (one, 2 * one):
        raise ValueError(f"the size {expression} is no multiple of the batch size")
    return one if one == two else Batch(one)


class _Translator:
    def __init__(self, values: dict[str, Any], fixed_batch: int | None) -> None:
        self.values = values
        self.fixed_batch = fixed_batch
        self.nodes: list[Node] = []
        self.signals = {INPUT}

    def argument(self, value: Any) -> Any:
        if isinstance(value, fx.Node):
            known = value.meta.get("val")
            return _size(known) if isinstance(known, torch.SymInt | int) else self.values[value.name]
        if isinstance(value, list | tuple):
            return [self.argument(item) for item in value]
        return Device() if isinstance(value, torch.device) else value

    def add(self, node: fx.Node) -> None:
        result = node.meta.get("val")
        if not isinstance(result, Tensor | list | tuple):
            return  # Sizes are written into their users; assertions are dropped.
        if node.target is operator.getitem:
            source, index = self.argument(node.args)
            producer: Any = node.args[0]
            if str(producer.target.__name__).partition(".")[0] in _WITH_STATISTICS:
                self.values[node.name] = source
            else:
                self.emit(node.name, GETITEM, {"self": source, "index": index}, getattr(result, "shape", None), None)
            return
        if not isinstance(node.target, torch._ops.OpOverload):
            raise ValueError(f"it uses {getattr(node.target, '__name__', node.target)}")
        schema = node.target._schema.arguments
        given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | dict(node.kwargs)
        args = {a.name: self.argument(given.get(a.name, a.default_value)) for a in schema}
        op = node.target.__name__ if node.target.namespace == "aten" else str(node.target).replace(".", "::")
        kind = op.partition(".")[0]
        if kind in _IDENTITIES or (kind == "_to_copy" and given["self"].meta["val"].dtype == result.dtype):  # type: ignore[union-attr]
            self.values[node.name] = args["self"]
            return
        result = result[0] if kind in _WITH_STATISTICS else result
        self.emit(node.name, *self.canonical(node, op, args, result), getattr(result, "shape", None), node.target)

    def emit(self, name: str, op: str, args: dict[str, Any], sizes: Sequence[int] | None, target: Any) -> Ref:
        shape = None if sizes is None else tuple(map(_size, sizes))
        is_signal = bool(self.signals.intersection(Node(name, op, args, shape, target).refs))
        if self.fixed_batch and shape and isinstance(shape[0], int) and (is_signal or op == "expand.default"):
            # A program of fixed batch size is taken to keep images on axis 0. The caller checks the result.
            times, rest = divmod(shape[0], self.fixed_batch)
            shape = shape if rest else (Batch(times), *shape[1:])
            args = args | {key: list(shape) for key in ("shape", "size") if key in args}
        if is_signal:
            self.signals.add(name)
        self.nodes.append(Node(name, op, args, shape, find_operator(op) or target))
        self.values[name] = Ref(name)
        return Ref(name)

    def canonical(self, node: fx.Node, op: str, args: dict[str, Any], result: Any) -> tuple[str, dict[str, Any]]:
        kind = op.partition(".")[0]
        if op in ("view.default", "_unsafe_view.default"):
            return "reshape.default", {"self": args["self"], "shape": args["size"]}
        if op == "squeeze.default" and not self.fixed_batch:  # It would take the axis of a batch of one too.
            return "reshape.default", {"self": args["self"], "shape": [*map(_size, result.shape)]}
        if kind == "_unsafe_index":
            return "index.Tensor", args
        if kind in _FILLS:
            size, value = [*map(_size, result.shape)], args.get("fill_value", _FILLS[kind])
            return "full.default", {
                "size": size,
                "fill_value": value,
                "dtype": result.dtype,
                "device": Device(),
            }
        if kind == "_native_batch_norm_legit_no_training":
            return "batch_norm.default", args | {"training": False, "cudnn_enabled": True}
        if kind == "native_layer_norm":
            return "layer_norm.default", args
        if kind == "addmm" and args["alpha"] == args["beta"] == 1:
            matrix: Any = node.args[2]
            weight = self.emit(
                f"{node.name}_t", "t.default", {"self": args["mat2"]}, matrix.meta["val"].shape[::-1], None
            )
            return "linear.default", {"input": args["mat1"], "weight": weight, "bias": args["self"]}
        if kind == "convolution" and not args["transposed"] and result.ndim == 4:
            return "conv2d.default", {k: v for k, v in args.items() if k not in ("transposed", "output_padding")}
        if op == "conv2d.padding":
            return "conv2d.default", self.explicit_padding(node, args)
        return op, args

    def explicit_padding(self, node: fx.Node, args: dict[str, Any]) -> dict[str, Any]:
        image, weight = (argument.meta["val"] for argument in node.all_input_nodes[:2])
        spans = [(k - 1) * d for k, d in zip(weight.shape[2:], args["dilation"], strict=True)]
        rows, columns = spans if args["padding"] == "same" else (0, 0)
        if rows % 2 or columns % 2:
            extra = [0, columns % 2, 0, rows % 2]
            pad = {"self": args["input"], "pad": extra, "value": 0}
            padded = (*image.shape[:2], image.shape[2] + rows % 2, image.shape[3] + columns % 2)
            args = args | {"input": self.emit(f"{node.name}_pad", "constant_pad_nd.default", pad, padded, None)}
        return args | {"padding": [rows // 2, columns // 2]}


def _module_outputs(graph: fx.Graph, prefix: str) -> dict[str, fx.Node]:
    """The node that each module call returns, outermost first. A module's second call is "name@2"."""
    members: dict[tuple[str, str], list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op == "call_function" and isinstance(node.meta.get("val"), Tensor):
            for call, (path, _) in node.meta.get("nn_module_stack", {}).items():
                if path.startswith(prefix) and path != prefix:
                    members[call, path.removeprefix(prefix)].append(node)
    calls, seen = Counter(path for _, path in members), Counter[str]()
    outputs = {}
    for (_, path), nodes in members.items():
        seen[path] += 1
        outputs[path if calls[path] == 1 else f"{path}@{seen[path]}"] = nodes[-1]
    return outputs
