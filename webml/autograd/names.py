"""How the graph looks to a program: with PyTorch's names, and one node for each op it called.

This is worked out when a program looks, so recording pays nothing for it. An op that is composed
of others says with `named` which single node it passes for.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from webml.autograd.graph import Edge, Leaf, Node, Shown

_NAMES = {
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


def _stand_in(name: str, edges: Sequence[Edge | None]) -> Edge | None:
    """Return a node that PyTorch would have, and whose work a fused op does here."""
    present = next((edge for edge in edges if edge), None)
    if present is None:
        return None
    node = Node(name, (), None)
    node.shown = (name, edges)
    return node, 0, present[2]


def _linear(node: Node, rank: int) -> Shown:
    rows, weight, bias = node.edges
    rows = rows if rank == 2 else _stand_in("ViewBackward0", [rows])
    factors = [rows, _stand_in("TBackward0", [weight])]
    has_bias = node.op == "linear"
    product = ("AddmmBackward0", [bias, *factors]) if has_bias else ("MmBackward0", factors)
    if rank == 2:
        return product
    return "ViewBackward0" if has_bias else "UnsafeViewBackward0", [_stand_in(*product)]


def _shown(node: Node, rank: int) -> Shown:
    if node.op in ("linear", "linear without bias"):
        return _linear(node, rank)
    if node.op == "matmul" and rank == 2:
        return "MmBackward0", node.edges[:2]
    if node.op == "matmul":
        return "UnsafeViewBackward0", [_stand_in("BmmBackward0", node.edges[:2])]
    words = "".join(word[:1].upper() + word[1:] for word in node.op.replace(" ", "_").split("_"))
    return _NAMES.get(node.op, f"{words}Backward0"), node.edges[_INPUTS.get(node.op, slice(None))]


@functools.lru_cache(maxsize=1024)
def _class_named(name: str, base: type[Node]) -> type[Node]:
    return type(name, (base,), {"__slots__": (), "__module__": "builtins"})


def presented(edge: Edge) -> Node:
    """Return the node of an edge, which now has a class of PyTorch's name."""
    node = edge[0]
    if node.shown is None:
        is_leaf = isinstance(node, Leaf)
        node.shown = ("AccumulateGrad", ()) if is_leaf else _shown(node, len(edge[2].shape))
    name, _, rest = node.shown[0].partition(" ")
    if rest:
        node.shown = (name, [_stand_in(rest, node.shown[1])])
    node.__class__ = _class_named(name, Leaf if isinstance(node, Leaf) else Node)
    return node
