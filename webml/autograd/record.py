"""How an op adds itself to the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from webml.autograd.aliasing import edge_of
from webml.autograd.engine import grad
from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Backward, Check, Edge, Gradients, Needs, Node, packing
from webml.tensor import Tensor, wrap

Outputs = Tensor | tuple[Tensor, ...]


def needs_grad(*inputs: object) -> bool:
    """Tell whether an op on `inputs` has to record a gradient."""
    if enabled.get():
        for each in inputs:
            if isinstance(each, Tensor) and (each._edge if each._base is None else edge_of(each)):
                return True
    return False


def record(
    op: str, result: Outputs, inputs: Sequence[object], backward: Backward, *saved: Any
) -> None:
    """Give `result` its history, if any of `inputs` requires a gradient.

    The backward pass calls `backward(needs, gradient, *saved)`, which returns a gradient or None
    for each input and must use differentiable ops. The engine undoes broadcasting and promotion.
    Tensors have to go through `saved`, which checks that they were not written to, and frees them.
    An op with a complex result multiplies by its plain derivative: `_conjugated` does the rest.
    """
    if not enabled.get():
        return
    edges: list[Edge | None] = []
    needed = False
    for each in inputs:
        edge = None
        if isinstance(each, Tensor):
            edge = each._edge if each._base is None else edge_of(each)
            if edge is not None:
                needed = True
        edges.append(edge)
    if not needed:
        return
    node = Node(op, edges, backward)
    if isinstance(result, tuple):
        node.outputs = len(result)
        for position, output in enumerate(result):
            if output._layout.dtype.is_floating_point:
                output._edge = (node, position, output._layout)
            elif output._layout.dtype.is_complex:
                output._edge = (node, position, output._layout)
                node.backward = partial(_conjugated, backward)
    elif result._layout.dtype.is_floating_point:
        result._edge = (node, 0, result._layout)
    elif result._layout.dtype.is_complex:
        result._edge = (node, 0, result._layout)
        node.backward = partial(_conjugated, backward)
    if saved:
        save(node, saved)


def named(result: Tensor, name: str, *inputs: object) -> Tensor:
    """Return the result of a composed op, whose `grad_fn` now passes for one node of `inputs`.

    Several names, with spaces between, stand for a chain of nodes that begins at the result.
    """
    edge = result._edge
    if edge is not None:
        edges = [each._edge if isinstance(each, Tensor) else None for each in inputs]
        if edge not in edges:
            edge[0].shown = (name, edges)
    return result


def recomposed(
    needs: Needs, gradient: Tensor, composition: Callable[..., Tensor], *inputs: Tensor | None
) -> Gradients:
    """Differentiate `composition(*inputs)`, for a fused backward under `create_graph`.

    A backward kernel has no derivative of its own, but the plain ops that define it do.
    """
    # Views keep the inputs apart, of which one may be another, or be computed from it.
    views = [None if each is None else each._as_view() for each in inputs]
    wanted = [view for view, need in zip(views, needs, strict=False) if need and view is not None]
    found = iter(grad(composition(*views), wanted, gradient, create_graph=True) if wanted else ())
    return [next(found) if need else None for need in needs[: len(views)]]


def _conjugated(backward: Backward, needs: Any, gradient: Any, *saved: Any) -> Gradients:
    """Return `gradient * conj(slope)`, as `conj(conj(gradient) * slope)`.

    So one backward function serves real and complex numbers. A real input gets the real part.
    """
    if isinstance(gradient, list):
        gradient = [None if each is None else each.conj() for each in gradient]
    else:
        gradient = gradient.conj()
    return [
        None if each is None or not need else each.conj() if need[2].dtype.is_complex else each.real
        for need, each in zip(needs, backward(needs, gradient, *saved), strict=True)
    ]


def save(node: Node, values: Sequence[Any]) -> None:
    """Keep `values` for the backward function of `node`."""
    kept = node.saved = list(values)
    checks: list[Check] = []
    hooks = packing.get()
    for position, value in enumerate(values):
        if isinstance(value, Tensor):
            storage, layout, edge = value._storage, value._layout, value._edge
            origin = edge[1] if edge is not None and edge[0] is node else edge
            # An alias without history, since the tensor itself may come to refer to this node.
            alias = wrap(storage, layout)
            if hooks is None:
                kept[position] = alias
                checks.append((position, storage, storage.version, layout, origin))
            else:
                kept[position] = hooks[0](alias)
                checks.append((position, None, 0, layout, origin))
                node.unpack = hooks[1]
    node.checks = checks


def _once(op: str, backward: Backward, *arguments: Any) -> Gradients:
    if enabled.get():
        raise NotImplementedError(f"create_graph=True is not supported through {op}")
    return backward(*arguments)


def record_once(
    op: str, result: Outputs, inputs: Sequence[object], backward: Backward, *saved: Any
) -> None:
    """Like `record`, for a backward function that cannot itself be differentiated."""
    record(op, result, inputs, partial(_once, op, backward), *saved)
