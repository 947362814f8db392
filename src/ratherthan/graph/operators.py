"""What ratherthan knows about ATen operators: their families, and which a stored graph may call."""

from collections.abc import Callable
from typing import Any

import torch

from ratherthan.errors import RatherthanError
from ratherthan.graph.graph import Batch, Node

GETITEM = "getitem"
# Parallel branches side by side, as one layer.
JOINT = "joint"
# The node that turns a mean of probabilities back into logits.
UNSQUASHED = "unsquashed"
# The node that turns one logit into the scores of two classes.
TWO_CLASSES = "two_classes"

# Functions of one value at a time that squash it into a bounded range.
GATES = frozenset({"sigmoid", "hardsigmoid", "tanh", "erf"})
RECTIFIERS = frozenset(
    {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "hardswish"}
    | {"softplus", "hardtanh", "clamp", "clamp_min", "threshold"}
)
ACTIVATIONS = GATES | RECTIFIERS | {"clamp_max", "log_sigmoid"}
SOFTMAXES = frozenset({"softmax", "_softmax", "_safe_softmax"})
MATRIX_PRODUCTS = frozenset({"matmul", "bmm", "mm"})
ATTENTION = MATRIX_PRODUCTS | {"scaled_dot_product_attention"}
RESHAPES = frozenset({"reshape", "permute", "transpose", "t", "squeeze", "unsqueeze", "flatten", "unflatten"})
MAX_POOLS = frozenset({"max_pool2d", "max_pool2d_with_indices", "adaptive_max_pool2d"})
MEAN_POOLS = frozenset({"avg_pool2d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d"})
AVERAGES = MEAN_POOLS | {"avg_pool1d", "adaptive_avg_pool1d", "mean", "sum"}
# Every output value is a blend of input values, with weights that add up to 1.
RESIZES = frozenset({"upsample_bilinear2d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"})
POWERS = frozenset({"pow", "sqrt", "square", "abs"})
NORMS = frozenset({"layer_norm", "group_norm"})
# Every output value is a copy of one input value.
COPIES = (
    RESHAPES
    | MAX_POOLS
    | {GETITEM, "cat", "stack", "slice", "select", "split", "split_with_sizes", "chunk", "unbind", "expand"}
    | {"repeat", "roll", "flip", "pad", "constant_pad_nd", "index", "index_select", "gather", "amax", "max"}
    | {"slice_scatter", "select_scatter", "copy", "upsample_nearest2d", "pixel_shuffle", "pixel_unshuffle"}
    | {"channel_shuffle", "maximum", "_to_copy", "im2col"}
)

_ALLOWED = (
    ACTIVATIONS
    | SOFTMAXES
    | ATTENTION
    | AVERAGES
    | RESIZES
    | NORMS
    | COPIES
    | {"conv2d", "linear", "batch_norm", "log_softmax", "add", "sub", "mul", "div", "masked_fill", "fill"}
    | {"arange", "full", "zeros", "ones"}
)


def _getitem(*, self: Any, index: int) -> Any:
    return self[index]


def find_operator(op: str) -> Callable[..., Any] | None:
    """The operator of that name, if it only computes: no files, no code, no change to its arguments."""
    if op == GETITEM:
        return _getitem
    kind, _, overload = op.partition(".")
    operator = getattr(getattr(torch.ops.aten, kind, None), overload, None)
    if not isinstance(operator, torch._ops.OpOverload) or operator._schema.is_mutable:
        return None
    # The tags mark PyTorch's own lists of plain arithmetic.
    tagged = torch.Tag.core in operator.tags or torch.Tag.pointwise in operator.tags
    return operator if tagged or kind in _ALLOWED else None


def make_node(name: str, op: str, args: dict[str, Any], shape: tuple[int | Batch, ...] | None) -> Node:
    call = find_operator(op)
    if call is None:
        raise RatherthanError(
            f"The stored model calls {op!r}, which is not on the list of safe operators. "
            "Make the model folder or gallery again from the original model."
        )
    return Node(name, op, args, shape, call)
