"""Keeps the histories of a tensor and its views in step when one of them is written to.

A view remembers its base, and the base's edge at that time. A write gives the base a new edge,
and each view derives its own from that one when it is next used.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

from webml.autograd.graph import Edge, Gradients, Needs, Node
from webml.core.layout import Layout
from webml.core.storage import Storage
from webml.core.views import as_real

if TYPE_CHECKING:
    from webml.tensor import Tensor

UNTRACKED = object()
"""Stands for the base's edge in a view that was made without recording gradients."""

opened: ContextVar[dict[Storage, int] | None] = ContextVar("opened", default=None)
"""In a custom `forward`: the storages that it took `.data` of, with their versions at that time."""


def edge_of(tensor: Tensor) -> Edge | None:
    """Return where the gradient of `tensor` goes, if anywhere."""
    base = tensor._base
    if base is None or tensor._base_edge is base._edge or tensor._base_edge is UNTRACKED:
        return tensor._edge
    if base._storage is not tensor._storage:
        tensor._base = None  # The base was given other data.
        return tensor._edge
    tensor._base_edge = base._edge
    edge = None
    if base._edge is not None:
        backward = partial(view_backward, base=base._layout, view=tensor._layout)
        edge = (Node("as_strided", (base._edge,), backward), 0, tensor._layout)
    move_history(tensor, edge)
    return edge


def move_history(tensor: Tensor, edge: Edge | None) -> None:
    """Give a tensor a new edge. `retain_grad` follows it; other hooks stay with the old one."""
    old = tensor._edge
    if tensor._leaf is not None and old and edge and old[0].hooks:
        hook = old[0].hooks_of(old[1]).pop(tensor._leaf.sequence, None)
        if hook is not None:
            edge[0].hooks_of(edge[1])[tensor._leaf.sequence] = hook
    tensor._edge = edge


def view_backward(needs: Needs, gradient: Tensor, *, base: Layout, view: Layout) -> Gradients:
    """Return the gradient of any strided view, by laying it out as the storage is."""
    if view.dtype is base.dtype:
        return (gradient._spread(view, base),)
    # One of the two is complex, and the other sees its parts.
    pairs = gradient._as_pairs() if view.dtype.is_complex else gradient
    spread = pairs._spread(as_real(view), as_real(base))
    return (spread._from_pairs() if base.dtype.is_complex else spread,)


def _write_backward(needs: Needs, gradient: Tensor, *, base: Layout, view: Layout) -> Gradients:
    if view.dtype is not base.dtype:
        pairs = gradient._as_pairs() if base.dtype.is_complex else gradient
        found = _write_backward(needs, pairs, base=as_real(base), view=as_real(view))
        return [
            each._from_pairs() if each is not None and layout.dtype.is_complex else each
            for each, layout in zip(found, (base, view), strict=True)
        ]
    flat = gradient.new_empty(base.end - base.offset)
    whole = flat.as_strided(base.shape, base.strides, 0).copy_(gradient)
    part = flat.as_strided(view.shape, view.strides, max(view.offset - base.offset, 0))
    if not needs[0]:
        return None, part
    written = part.clone() if needs[1] else None
    part.zero_()
    return whole, written


def rewrite(tensor: Tensor, edge: Edge | None) -> None:
    """Note that the elements of `tensor` now hold a value whose gradient goes to `edge`."""
    base = tensor._base
    if base is None or base._storage is not tensor._storage:
        move_history(tensor, edge)
    elif edge is not None and (
        tensor._layout.size == base._layout.size == base._storage.count
        and tensor._layout.dtype is base._layout.dtype is base._storage.dtype
    ):
        # The view is the whole base in another shape, so nothing of the old value is left.
        move_history(tensor, edge)
        backward = partial(view_backward, base=tensor._layout, view=base._layout)
        move_history(base, (Node("as_strided", (edge,), backward), 0, base._layout))
        tensor._base_edge = base._edge
    elif edge is not None or base._edge is not None:
        backward = partial(_write_backward, base=base._layout, view=tensor._layout)
        move_history(base, (Node("copy_slices", (base._edge, edge), backward), 0, base._layout))
