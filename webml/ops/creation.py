"""New tensors. Each function takes `dtype`, `device` and `requires_grad`, as in PyTorch."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from webml._device import DeviceLike, backend_of, defaults
from webml.core import sparsity
from webml.core.backend import Array
from webml.core.dtype import INTEGER, DType, from_name, int64, join
from webml.core.layout import Shape, contiguous
from webml.ops.base import Number, Value, allocate, checked_dtype, shape_of
from webml.ops.conversion import (
    contiguous_format,
    formatted,
    from_numpy,
    memory_format,
    preserve_format,
    upload,
)
from webml.ops.maps import as_value, compute_into, copy_into
from webml.ops.promotion import number_dtype, result_type
from webml.ops.writes import LIMITS, checked_number
from webml.tensor import Size, Tensor


class Options(TypedDict, total=False):
    """What every factory takes. `pin_memory` is a hint without effect."""

    dtype: DType | None
    device: DeviceLike
    requires_grad: bool
    pin_memory: bool
    memory_format: memory_format
    layout: sparsity.layout | None


_OPTIONS = frozenset(Options.__annotations__)
Sizes = int | Sequence[int]


def blank(op: str, shape: Shape, default: DType, options: Options) -> Tensor:
    """Return an uninitialised tensor as `options` describe it, apart from `requires_grad`."""
    if not options.keys() <= _OPTIONS:
        raise TypeError(
            f"{op}() got an unexpected keyword argument {min(options.keys() - _OPTIONS)!r}"
        )
    if options.get("layout") not in (None, sparsity.strided):
        raise NotImplementedError(
            f"{op}: layout={options['layout']} is not supported; see sparse_coo_tensor"
        )
    layout = contiguous(checked_dtype(options.get("dtype") or default), shape)
    order = options.get("memory_format", preserve_format)
    if order not in (preserve_format, contiguous_format):
        layout = formatted(layout, layout.dtype, order)
    return allocate(backend_of(options.get("device")), layout)


def finished(result: Tensor, options: Options) -> Tensor:
    """Apply `requires_grad`, once a new tensor has its values."""
    if options.get("requires_grad"):
        result.requires_grad = True
    return result


def like(input: Tensor, options: Options) -> Options:
    """Fill in the dtype and the device from `input`."""
    options["dtype"] = options.get("dtype") or input._layout.dtype
    options["device"] = options.get("device") or input.device
    return options


def given_shape(op: str, sizes: tuple[Any, ...], size: Sequence[int] | None) -> Shape:
    """Return a shape that was passed by position or as `size=`."""
    return shape_of(op, sizes if size is None else (*sizes, size))


def _filled(op: str, shape: Shape, value: Number, default: DType, options: Options) -> Tensor:
    result = blank(op, shape, default, options)
    copy_into(result, checked_number(op, value, result))
    return finished(result, options)


def empty(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor whose values are unspecified."""
    return finished(
        blank("empty", given_shape("empty", sizes, size), defaults.dtype, options), options
    )


def zeros(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor of zeros."""
    return _filled("zeros", given_shape("zeros", sizes, size), 0, defaults.dtype, options)


def ones(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor of ones."""
    return _filled("ones", given_shape("ones", sizes, size), 1, defaults.dtype, options)


def _number(op: str, value: Value) -> Number:
    number = as_value(op, value)
    return number.item() if isinstance(number, Tensor) else number


def full(size: Sequence[int], fill_value: Value, **options: Unpack[Options]) -> Tensor:
    """Return a tensor that holds one number everywhere, by default in that number's dtype."""
    number = _number("full", fill_value)
    dtype = number_dtype(type(number), defaults.dtype)
    return _filled("full", shape_of("full", (size,)), number, dtype, options)


def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Return `empty` with the shape, and by default the dtype and device, of `input`."""
    return empty(input._layout.shape, **like(input, options))


def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Return `zeros` with the shape, and by default the dtype and device, of `input`."""
    return zeros(input._layout.shape, **like(input, options))


def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Return `ones` with the shape, and by default the dtype and device, of `input`."""
    return ones(input._layout.shape, **like(input, options))


def full_like(input: Tensor, fill_value: Value, **options: Unpack[Options]) -> Tensor:
    """Return `full` with the shape, and by default the dtype and device, of `input`."""
    return full(input._layout.shape, fill_value, **like(input, options))


def new_empty(
    input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `empty`, by default with this tensor's dtype and device."""
    return empty(*sizes, size=size, **like(input, options))


def new_zeros(
    input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `zeros`, by default with this tensor's dtype and device."""
    return zeros(*sizes, size=size, **like(input, options))


def new_ones(
    input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `ones`, by default with this tensor's dtype and device."""
    return ones(*sizes, size=size, **like(input, options))


def new_full(
    input: Tensor, size: Sequence[int], fill_value: Value, **options: Unpack[Options]
) -> Tensor:
    """Return `full`, by default with this tensor's dtype and device."""
    return full(size, fill_value, **like(input, options))


def new_tensor(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """Return `tensor(data)`, by default with this tensor's dtype and device."""
    return tensor(data, **like(input, options))


def from_values(op: str, values: Array, default: DType, options: Options) -> Tensor:
    """Return a copy of an array, as `options` describe it."""
    model = blank(op, (0,), default, options)
    return finished(upload(model._storage.backend, values, model.dtype), options)


def _plain(data: Any, floats: set[DType]) -> Any:
    """Replace the tensors in nested lists with arrays, and note which float dtypes occur."""
    if isinstance(data, (list, tuple)):
        kinds = set(map(type, data))
        if kinds <= {int, bool, float}:
            floats.update([defaults.dtype] if float in kinds else [])
            return data
        return [_plain(each, floats) for each in data]
    if isinstance(data, Tensor):
        floats.update([data.dtype] if data.dtype.is_continuous else [])
        return data.numpy(force=True)
    if isinstance(data, (np.ndarray, np.generic)):
        floats.update([from_name(data.dtype.name)] if data.dtype.kind in "fc" else [])
        return data
    if isinstance(data, float | complex):
        floats.add(number_dtype(type(data), defaults.dtype))
    return data


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """Return a copy of a number, nested lists, an array or a tensor, without history.

    Python floats become the default dtype and Python integers int64. Arrays keep their dtype.
    """
    if isinstance(data, Tensor):
        model = blank("tensor", (0,), data.dtype, like(data, options))
        return finished(data.detach().to(model, copy=True), options)
    floats: set[DType] = set()
    plain = _plain(data, floats)
    values = np.asarray(plain)
    if values.dtype.kind not in "biufc":
        raise TypeError(
            f"tensor: cannot convert {type(data).__name__} with {values.dtype} elements"
        )
    if values.dtype.kind in "fc":
        default = functools.reduce(join, floats) if floats else defaults.dtype
    elif values.dtype == np.intp and _is_python(plain):
        default = int64  # NumPy's own integer has 32 bits in a browser.
    else:
        default = options.get("dtype") or from_name(values.dtype.name)
    wanted = checked_dtype(options.get("dtype") or default)
    if wanted.category == INTEGER and values.size and _is_python(plain):
        lowest, largest = LIMITS[wanted]
        if not lowest <= values.min() <= values.max() <= largest:
            raise RuntimeError(f"tensor: a value cannot be converted to {wanted} without overflow")
    return from_values("tensor", values, default, options)


def _is_python(data: Any) -> bool:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return not isinstance(data, (np.ndarray, np.generic))


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Return `data` as a tensor, sharing its memory and its history where that is possible."""
    if isinstance(data, np.ndarray) and dtype is None and min(data.strides, default=0) >= 0:
        return from_numpy(data).to(device or defaults.device)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def from_legacy(data: tuple[Any, ...], dtype: DType | None, device: DeviceLike) -> Tensor:
    """Do what `Tensor(...)` and `LongTensor(...)` do: take either sizes or data."""
    if len(data) == 1 and isinstance(data[0], Tensor):
        return data[0].to(device, dtype)
    dtype = dtype or defaults.dtype
    if len(data) == 1 and not isinstance(data[0], (int, np.integer, Size)):
        return tensor(data[0], dtype=dtype, device=device)
    return empty(*data or (0,), dtype=dtype, device=device)


def arange(
    start: Value | None = None,
    end: Value | None = None,
    step: Value = 1,
    **options: Unpack[Options],
) -> Tensor:
    """Return the numbers from `start` up to but excluding `end`. One argument is the end."""
    if end is None:
        start, end = 0, start
    if end is None:
        raise TypeError("arange: needs an end")
    first, last, stride = (
        _number("arange", each) for each in (0 if start is None else start, end, step)
    )
    if not stride or not math.isfinite(last - first) or (last - first) * stride < 0:
        raise RuntimeError(f"arange: cannot go from {first} to {last} in steps of {stride}")
    whole = not any(isinstance(each, float) for each in (first, last, stride))
    count = int(-((first - last) // stride)) if whole else math.ceil((last - first) / stride)
    dtype = checked_dtype(options.get("dtype") or defaults.dtype)
    if not whole and dtype.category == INTEGER:
        # PyTorch drops the fractions first, and for int64 it even counts without them.
        first, stride = int(first), int(stride)
        if dtype is int64:
            return arange(first, int(last), stride, **options)
    if not whole or max(abs(first), abs(last)) >= 2**31:
        # In float32, rounding errors would grow with the index.
        values = first + stride * np.arange(count, dtype=np.int64)
        return from_values("arange", values, int64 if whole else defaults.dtype, options)
    result = blank("arange", (count,), int64, options)
    if first == 0 and stride == 1:
        compute_into(result, "index")
    else:
        steps = arange(count, device=result.device)
        compute_into(result, "copy", (steps if stride == 1 else steps * stride) + first)
    return finished(result, options)


def _spaced(op: str, start: Value, end: Value, steps: int, options: Options) -> Array:
    if steps < 0:
        raise RuntimeError(f"{op}: the number of steps must not be negative: {steps}")
    first, last = _number(op, start), _number(op, end)
    dtype = options["dtype"] = checked_dtype(options.get("dtype") or result_type(first, last, 1.0))
    if isinstance(first + last, complex) and not dtype.is_complex:
        raise RuntimeError(f"{op}: complex ends need a complex dtype, not {dtype}")
    if steps > 1 and not dtype.is_continuous:
        first, last = int(first), int(last)
    return np.linspace(first, last, steps)


def linspace(start: Value, end: Value, steps: int, **options: Unpack[Options]) -> Tensor:
    """Return `steps` evenly spaced numbers from `start` to `end`, both included."""
    values = _spaced("linspace", start, end, steps, options)
    return from_values("linspace", values, defaults.dtype, options)


def logspace(
    start: Value, end: Value, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """Return `base ** linspace(start, end, steps)`."""
    values = base ** _spaced("logspace", start, end, steps, options)
    return from_values("logspace", values, defaults.dtype, options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """Return an `n` by `m` matrix with ones on the diagonal."""
    result = blank("eye", shape_of("eye", (n, n if m is None else m)), defaults.dtype, options)
    rows, columns = (arange(size, device=result.device) for size in result.shape)
    compute_into(result, "eq", rows.unsqueeze(1), columns)
    return finished(result, options)
