"""Between devices, dtypes, memory orders, NumPy and Python."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from webml._device import DeviceLike, backend_of
from webml._device import device as Device
from webml.backends.cpu import backend as cpu
from webml.backends.cpu.memory import FinishedRead
from webml.backends.meta import backend as meta
from webml.core import flavor, views
from webml.core import layout as layouts
from webml.core.backend import Array, Backend, PendingRead
from webml.core.dtype import DType, from_name
from webml.core.layout import Layout
from webml.core.storage import Storage
from webml.ops.base import Gradients, Needs, allocate, checked_dtype, needs_grad, record
from webml.ops.maps import copy_into
from webml.ops.writes import contiguous_copy, identity_backward
from webml.tensor import Tensor, wrap

_PIECE_ELEMENTS = 4 << 20


class memory_format(enum.Enum):
    """The order of a tensor's elements in memory."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()

    def __repr__(self) -> str:
        return str(self) if flavor.is_pytorch else super().__repr__()

    def __str__(self) -> str:
        return f"torch.{self.name}" if flavor.is_pytorch else super().__str__()


contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format
channels_last = memory_format.channels_last


def formatted(layout: Layout, dtype: DType, format: memory_format) -> Layout:
    """Return the layout of a copy."""
    if format is preserve_format:
        return views.dense_like(layout, dtype)
    if format is contiguous_format:
        return layouts.contiguous(dtype, layout.shape)
    if format is not channels_last or len(layout.shape) != 4:
        raise RuntimeError(f"memory_format {format} does not suit shape {layout.shape}")
    batch, channels, *image = layout.shape
    return views.permuted(layouts.contiguous(dtype, (batch, *image, channels)), (0, 3, 1, 2))


def is_contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> bool:
    """Tell whether the elements are adjacent and in row-major order, or in another format."""
    if memory_format is channels_last:
        return input.ndim == 4 and layouts.is_contiguous(
            views.permuted(input._layout, (0, 2, 3, 1))
        )
    return layouts.is_contiguous(input._layout)


def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """Return `input` if it is contiguous, or else a copy that is."""
    if is_contiguous(input, memory_format):
        return input
    return clone(input, memory_format=memory_format)


def _copy(op: str, input: Tensor, layout: Layout) -> Tensor:
    result = allocate(input._storage.backend, layout)
    copy_into(result, input)
    record(op, result, (input,), identity_backward)
    return result


def clone(input: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
    """Return a copy, through which gradients flow."""
    return _copy("clone", input, formatted(input._layout, input.dtype, memory_format))


def upload(backend: Backend, values: Array, dtype: DType) -> Tensor:
    """Return a copy of an array as a contiguous tensor."""
    result = allocate(backend, layouts.contiguous(dtype, values.shape))
    if values.size > 4 * _PIECE_ELEMENTS and backend is not cpu:
        # On its way to the GPU an array is copied several times, which a tab has no room for.
        flat = values.reshape(-1)
        for start in range(0, flat.size, _PIECE_ELEMENTS):
            piece = upload(backend, flat[start : start + _PIECE_ELEMENTS], dtype)
            copy_into(wrap(result._storage, piece._layout._replace(offset=start)), piece)
    elif values.size:
        if values.dtype != dtype.numpy:
            with np.errstate(all="ignore"):
                values = values.astype(dtype.numpy)
        backend.upload(result._storage.id, dtype, values)
    return result


def read(input: Tensor) -> PendingRead:
    """Start to copy the values into a NumPy array: `array = await tensor.read()`.

    Work that is queued later neither changes nor delays the result. This is the one way to read a
    GPU tensor in a browser without JSPI.
    """
    if not input.numel():
        return FinishedRead(np.empty(input._layout.shape, input.dtype.numpy))
    if not layouts.is_contiguous(input._layout):
        input = contiguous_copy(input.detach())
    return input._storage.backend.read(input._operand)


def _values(input: Tensor) -> Array:
    if input._storage.backend is cpu and input._layout.dtype.is_in_numpy:
        return cpu.view(input._operand)
    return read(input).result()


def _move_backward(needs: Needs, gradient: Tensor, place: Device, dtype: DType) -> Gradients:
    return (to(gradient, place, dtype),)


def _moved(input: Tensor, backend: Backend, dtype: DType) -> Tensor:
    if backend is meta:
        result = allocate(backend, views.dense_like(input._layout, dtype))
    else:
        result = upload(backend, _values(input), dtype)
    record("to_copy", result, (input,), _move_backward, input.device, input.dtype)
    return result


def to(
    input: Tensor,
    *targets: DeviceLike | DType | Tensor | int,
    device: DeviceLike = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """Return the tensor on a device, in a dtype, or both, or like another tensor.

    It is copied only if that changes something, or with `copy`. `non_blocking` has no effect:
    a move to the GPU never waits, and one from it always does.
    """
    flags = 0
    for target in targets:
        if isinstance(target, DType):
            dtype = target
        elif isinstance(target, (str, Device)):
            device = target
        elif isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, bool):
            flags += 1
            copy = target if flags == 2 else copy
        elif isinstance(target, int):
            device = Device(target)
        elif target is not None:
            dtype = checked_dtype(target)
    layout = input._layout
    dtype = layout.dtype if dtype is None else checked_dtype(dtype)
    backend = input._storage.backend if device is None else backend_of(device)
    if backend is not input._storage.backend:
        return to(_moved(input, backend, dtype), memory_format=memory_format)
    fits = memory_format is preserve_format or is_contiguous(input, memory_format)
    if dtype is layout.dtype and fits and not copy:
        return input
    return _copy("to_copy", input, formatted(layout, dtype, memory_format))


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """Return the tensor with the dtype and on the device of `other`."""
    return to(input, other)


def from_numpy(ndarray: Array) -> Tensor:
    """Return a CPU tensor that shares an array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray, not {type(ndarray).__name__}")
    dtype = from_name(ndarray.dtype.name)
    if not ndarray.size or not (ndarray.flags.writeable and ndarray.flags.aligned):
        return upload(cpu, ndarray, dtype)
    steps = [
        0 if size == 1 and step < 0 else step
        for size, step in zip(ndarray.shape, ndarray.strides, strict=True)
    ]
    if not ndarray.dtype.isnative or any(step < 0 or step % dtype.itemsize for step in steps):
        raise ValueError("from_numpy: the array's strides or byte order are unsupported; copy() it")
    layout = Layout(dtype, ndarray.shape, tuple(step // dtype.itemsize for step in steps), 0)
    storage = Storage(cpu, dtype, 0)
    storage.count = layout.end
    flat = np.lib.stride_tricks.as_strided(ndarray, (layout.end,), (dtype.itemsize,))
    cpu.buffers[storage.id] = flat
    return wrap(storage, layout)


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """Return a NumPy array: the same memory for a CPU tensor, and a copy for a GPU tensor."""
    if not force and needs_grad(input):
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    return _values(input)


def as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    """Let NumPy functions take a tensor."""
    return np.array(numpy(input), dtype=dtype, copy=copy)


def tolist(input: Tensor) -> Any:
    """Return the values as nested lists of Python numbers."""
    return _values(input).tolist()


def item(input: Tensor) -> Any:
    """Return the only element as a Python number."""
    if input.numel() != 1:
        raise RuntimeError(f"a Tensor with {input.numel()} elements cannot be converted to Scalar")
    return _values(input).item()
