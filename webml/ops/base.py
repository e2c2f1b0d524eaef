"""What every op is made of: it allocates its outputs, emits instructions and records a backward."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from webml.autograd.graph import Gradients, Needs
from webml.autograd.record import named, needs_grad, recomposed, record, record_once
from webml.core.backend import Array, Backend, Mark
from webml.core.dtype import DType, from_name
from webml.core.instructions import Input, Instruction
from webml.core.layout import Layout, Shape, contiguous
from webml.core.storage import Storage
from webml.tensor import Tensor, wrap, wrap_dim

__all__ = [
    "Dims",
    "Gradients",
    "Needs",
    "Number",
    "Value",
    "allocate",
    "checked_dtype",
    "emit",
    "factor_for",
    "feed",
    "mixed_devices",
    "named",
    "needs_grad",
    "new",
    "numpy_names",
    "recomposed",
    "record",
    "record_once",
    "shape_of",
    "sizes",
    "wrap_dim",
    "wrap_dims",
    "written",
]

Number = float | int | bool
Value = Tensor | float | int | bool
Dims = int | Sequence[int] | None
Op = TypeVar("Op", bound=Callable[..., Any])


def checked_dtype(dtype: object) -> DType:
    """Return `dtype`, or explain why it is none."""
    if type(dtype) is DType:
        return dtype
    if isinstance(dtype, DType):
        raise TypeError(f"the dtype {dtype.name} is not supported; it exists only as a name")
    if dtype in (bool, int, float, complex):
        names = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
        return from_name(names[dtype])
    raise TypeError(f"dtype must be one of webml's, such as webml.float32, not {dtype!r}")


def allocate(backend: Backend, layout: Layout) -> Tensor:
    """Return an uninitialised tensor with a dense layout."""
    return wrap(Storage(backend, layout.dtype, math.prod(layout.shape)), layout)


def new(like: Tensor, shape: Shape | None = None, dtype: DType | None = None) -> Tensor:
    """Return an uninitialised contiguous tensor on the device of `like`."""
    layout = like._layout
    shape = layout.shape if shape is None else tuple(shape)
    return allocate(like._storage.backend, contiguous(dtype or layout.dtype, shape))


def feed(
    like: Tensor, dtype: DType, shape: Shape, produce: Callable[[], Array], mark: Mark | None = None
) -> Tensor:
    """Return `produce()` on the device of `like`. Each replay of a captured step calls it again."""
    result = new(like, shape, dtype)
    result._storage.backend.feed(result._storage.id, dtype, produce, mark)
    return result


def mixed_devices(op: str) -> RuntimeError:
    """Return the error for an op that got tensors from two devices."""
    return RuntimeError(
        f"{op}: Expected all tensors to be on the same device, but found two of cpu, webgpu and "
        "meta; move them with .to(device)"
    )


def emit(
    kind: str,
    options: tuple[Any, ...],
    inputs: Sequence[Tensor | float | None],
    outputs: Sequence[Tensor],
) -> None:
    """Submit an instruction to the device of its outputs, unless the first of them is empty."""
    backend = outputs[0]._storage.backend
    operands: list[Input] = []
    for each in inputs:
        if isinstance(each, Tensor):
            if each._storage.backend is not backend:
                raise mixed_devices(kind)
            operands.append(each._operand)
        else:
            operands.append(each)
    targets = []
    for output in outputs:
        if output._storage.backend is not backend:
            raise mixed_devices(kind)
        targets.append(output._operand)
    if 0 not in outputs[0]._layout.shape:
        # This skips the Python-level constructor, which would be a tenth of an op's time.
        backend.submit(tuple.__new__(Instruction, (kind, options, tuple(operands), tuple(targets))))


def written(*tensors: Tensor) -> None:
    """Note a write to existing tensors, so that a backward pass that needed them raises."""
    for tensor in tensors:
        tensor._storage.version += 1


def factor_for(tensor: Tensor, factor: float) -> float:
    """Return an argument such as `alpha` as PyTorch takes it: without a fraction, for integers."""
    return factor if tensor._layout.dtype.is_continuous else int(factor)


def sizes(arguments: Sequence[Any]) -> Shape:
    """Return integers that were passed either one by one or as a single sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)):
        arguments = arguments[0]
    return tuple(map(operator.index, arguments))


def shape_of(op: str, arguments: Sequence[Any]) -> Shape:
    """Return `sizes(arguments)`, none of which may be negative."""
    shape = sizes(arguments)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{op}: the shape {shape} has a negative dimension")
    return shape


def wrap_dims(op: str, dims: Dims, rank: int) -> tuple[int, ...]:
    """Return distinct dimensions in ascending order. None, or none at all, means every one."""
    listed = () if dims is None else sizes((dims,))
    if not listed:
        return tuple(range(rank))
    wrapped = sorted({wrap_dim(dim, rank) for dim in listed})
    if len(wrapped) != len(listed):
        raise RuntimeError(f"{op}: a dimension appears more than once in {listed}")
    return tuple(wrapped) if rank else ()


def also_named(**names: str) -> Callable[[Op], Op]:
    """Let an op take other keywords for its parameters, as `also_named(axis="dim")` does."""

    def decorate(op: Op) -> Op:
        @functools.wraps(op)
        def renamed(*args: Any, **kwargs: Any) -> Any:
            for other in names if kwargs else ():
                if other in kwargs and names[other] not in kwargs:
                    kwargs[names[other]] = kwargs.pop(other)
            return op(*args, **kwargs)

        return cast("Op", renamed)

    return decorate


numpy_names = also_named(axis="dim", keepdims="keepdim")
