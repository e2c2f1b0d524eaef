"""Writing to existing tensors, and the history that a write leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from webml.autograd.aliasing import UNTRACKED, edge_of, rewrite
from webml.autograd.grad_mode import enabled
from webml.autograd.graph import Backward, Leaf
from webml.core.dtype import ALL, INTEGER
from webml.core.layout import contiguous
from webml.core.views import overlaps_itself
from webml.ops.base import Gradients, Needs, Number, Value, allocate, needs_grad, record
from webml.ops.maps import apart_from, as_value, check_fit, compute, compute_into, copy_into
from webml.tensor import Tensor

Arguments = ParamSpec("Arguments")


def begin_write(op: str, target: Tensor, *inputs: object) -> bool:
    """Raise unless `target` may be written to. Tell whether the write has to be recorded."""
    if overlaps_itself(target._layout):
        raise RuntimeError(
            f"{op}: more than one element of the written-to tensor refers to a single memory "
            "location, as after expand(); clone() it first"
        )
    if not enabled.get():
        return False
    base = target if target._base is None else target._base
    if base._edge is not None and isinstance(base._edge[0], Leaf):
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(
            f"{op}: {what} that requires grad is being used in an in-place operation; "
            "use webml.no_grad()"
        )
    recorded = needs_grad(base, *inputs)
    if recorded and base is not target and target._base_edge is UNTRACKED:
        raise RuntimeError(
            f"{op}: a view that was created in no_grad mode, or by a custom Function, is being "
            "modified in place with grad mode enabled; clone() it first"
        )
    return recorded


def record_write(
    op: str, target: Tensor, inputs: tuple[object, ...], backward: Backward, *saved: Any
) -> None:
    """As `record`, after a write. Among `inputs`, `target` is its old value; if saved, its new."""
    result = target.detach()
    record(op, result, inputs, backward, *(result if each is target else each for each in saved))
    rewrite(target, result._edge)


def checked_number(op: str, value: Any, target: Tensor) -> Number:
    """Return a Python number that the dtype of `target` can hold."""
    number = as_value(op, value)
    if isinstance(number, Tensor):
        return checked_number(op, number.item(), target)
    if isinstance(number, complex) and not target.is_complex():
        if number.imag:
            raise RuntimeError(f"{op}: {number} cannot be converted to {target.dtype}")
        number = number.real
    limits = LIMITS.get(target._layout.dtype)
    if limits is None or limits[0] <= number <= limits[1]:
        return number
    if target.is_floating_point() and not abs(number) < float("inf"):
        return number
    raise RuntimeError(f"{op}: {number} cannot be converted to {target.dtype} without overflow")


LIMITS = {
    # As in PyTorch, an unsigned dtype takes negative numbers, and wraps them.
    dtype: (dtype.lowest if dtype.is_signed else -dtype.largest, dtype.largest)
    for dtype in ALL
    if dtype.category == INTEGER or dtype.is_widened
}
"""The Python numbers that may be written to a dtype. The others take any."""


def _copy_backward(needs: Needs, gradient: Tensor) -> Gradients:
    return (gradient.new_zeros(gradient.shape) if needs[0] else None), gradient


def copy_(input: Tensor, src: Value, non_blocking: bool = False) -> Tensor:
    """Overwrite the elements with `src`, which is broadcast, converted and moved as needed."""
    source = as_value("copy_", src)
    if not isinstance(source, Tensor):
        source = checked_number("copy_", source, input)
    elif source._storage.backend is not input._storage.backend:
        source = source.to(input.device, input.dtype)
    recorded = begin_write("copy_", input, source)
    # `x[i] += y` ends by assigning a view to itself.
    if not isinstance(source, Tensor) or source._operand != input._operand:
        if isinstance(source, Tensor):
            check_fit("copy_", input, source._layout, casts=True)
        copy_into(input, apart_from(input, source))
    elif not recorded:
        return input
    input._storage.version += 1
    if recorded:
        # The base of a view gets its zeros from `rewrite`.
        record_write(
            "copy", input, (input if input._base is None else None, source), _copy_backward
        )
    return input


def fill_(input: Tensor, value: Value) -> Tensor:
    """Set every element to a number or a 0-d tensor."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: the value must have no dimensions, not {tuple(value.shape)}")
    return copy_(input, value)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return copy_(input, 0)


def identity_backward(needs: Needs, gradient: Tensor) -> Gradients:
    """Pass the gradient on as it is."""
    return (gradient,)


def contiguous_copy(input: Tensor) -> Tensor:
    """Return a copy in row-major order."""
    layout = input._layout
    result = allocate(input._storage.backend, contiguous(layout.dtype, layout.shape))
    copy_into(result, input)
    record("clone", result, (input,), identity_backward)
    return result


def update(op: str, function: str, target: Tensor, *others: Value) -> bool:
    """Apply a map in place and return True, unless that needs a gradient."""
    if begin_write(op, target, *others):
        return False
    compute_into(target, function, target, *others)
    target._storage.version += 1
    return True


def in_place(
    op: Callable[Concatenate[Tensor, Arguments], Tensor],
) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """Return the form of `op` that writes to its first argument. The GPU fuses the copies away."""
    name = f"{op.__name__}_"

    @functools.wraps(op)
    def write(input: Tensor, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        recorded = begin_write(name, input, *args, *kwargs.values())
        source = input
        arguments: Any = args
        if recorded:
            # The backward function may need the old value.
            source = compute("copy", input)
            source._edge = edge_of(input)
            arguments = [source if each is input else each for each in args]
        result = op(source, *arguments, **kwargs)
        if result._storage.backend is not input._storage.backend:
            raise RuntimeError(f"{name}: cannot write a result on webgpu to a tensor on cpu")
        check_fit(name, input, result._layout)
        compute_into(input, "copy", result)
        input._storage.version += 1
        if recorded:
            rewrite(input, edge_of(result.to(input.dtype)))
        return input

    write.__name__ = write.__qualname__ = name
    write.__doc__ = f"The in-place form of `{op.__name__}`."
    return write
