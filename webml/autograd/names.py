"""How the graph looks to a program: with PyTorch's names, and one node for each op it called.

This is worked out when a program looks, so recording pays nothing for it. An op that is composed
of others says with `named` which single node it passes for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Shown = tuple[str, Sequence[Any]]
StandIn = Callable[[str, Sequence[Any]], Any]
"""Gives an edge to a node that exists only to be seen, from its name and its own edges."""

_NAMES = {
    "accumulate": "AccumulateGrad",
    "clamp": "ClampBackward1",
    "copy": "CopyBackwards",
    "copy_slices": "CopySlices",
    "dropout": "NativeDropoutBackward0",
    "floor_divide": "DivBackward2",
    "gelu_tanh": "GeluBackward0",
    "layer_norm": "NativeLayerNormBackward0",
    "max": "MaxBackward1",
    "max_pool": "MaxPool2DWithIndicesBackward0",
    "mean_along": "MeanBackward1",
    "min": "MinBackward1",
    "scaled_dot_product_attention": "ScaledDotProductEfficientAttentionBackward0",
    "squeeze_along": "SqueezeBackward1",
    "sum_along": "SumBackward1",
    "trunc_divide": "DivBackward2",
}
# The inputs that PyTorch's node has, where that is not all of them.
_INPUTS = {"clamp": slice(1), "pow": slice(1), "where": slice(1, 3)}


def _linear(op: str, edges: Sequence[Any], rank: int, stand_in: StandIn) -> Shown:
    rows, weight, bias = edges
    rows = rows if rank == 2 else stand_in("ViewBackward0", [rows])
    factors = [rows, stand_in("TBackward0", [weight])]
    has_bias = op == "linear"
    product = ("AddmmBackward0", [bias, *factors]) if has_bias else ("MmBackward0", factors)
    if rank == 2:
        return product
    return "ViewBackward0" if has_bias else "UnsafeViewBackward0", [stand_in(*product)]


def shown(op: str, edges: Sequence[Any], rank: int, stand_in: StandIn) -> Shown:
    """Return the name and the inputs of a node whose result has `rank` dimensions."""
    if op in ("linear", "linear without bias"):
        return _linear(op, edges, rank, stand_in)
    if op == "matmul" and rank == 2:
        return "MmBackward0", edges[:2]
    if op == "matmul":
        return "UnsafeViewBackward0", [stand_in("BmmBackward0", edges[:2])]
    words = "".join(word[:1].upper() + word[1:] for word in op.replace(" ", "_").split("_"))
    return _NAMES.get(op, f"{words}Backward0"), edges[_INPUTS.get(op, slice(None))]
