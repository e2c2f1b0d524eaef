"""Emits MAP instructions, with broadcasting and type promotion. Nothing here records a gradient."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from webml._device import defaults
from webml.core.dtype import (
    DType,
    bool_,
    complex64,
    complex128,
    float32,
    float64,
    int64,
    uint32,
    uint64,
)
from webml.core.instructions import MAP, Input, Instruction
from webml.core.layout import Layout, contiguous
from webml.core.storage import Storage
from webml.core.views import broadcast_shapes, dense_like, is_expanded, may_overlap
from webml.ops.base import Value, emit, mixed_devices
from webml.ops.promotion import Kind, can_cast, promote
from webml.tensor import Tensor, wrap

# fmt: off
_GIVE_BOOL = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "logical_not", "isnan", "isinf"})
_GIVE_FLOAT = frozenset({
    "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "erfinv", "sin", "cos", "tan", "asin",
    "acos", "atan", "tanh", "sigmoid", "div", "atan2",
})
_NEED_FLOAT = frozenset({"gelu", "gelu_tanh", "leaky_relu"})
_REFUSE_BOOL = frozenset({
    "neg", "abs", "sub", "relu", "floor_divide", "trunc_divide", "remainder", "fmod",
    "bitwise_left_shift", "bitwise_right_shift",
})
_TAKE_TWO_NUMBERS = frozenset({"add", "sub", "mul", "div", "floor_divide", "trunc_divide"})
_TAKE_COMPLEX = frozenset({
    "copy", "where", "neg", "add", "sub", "mul", "div", "pow", "eq", "ne", "logical_not", "isnan",
    "isinf", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "asin", "acos",
    "atan", "tanh", "sigmoid", "tanh_backward", "sigmoid_backward",
})
# fmt: on
_NUMBERS = frozenset({float, int, bool, complex})
# What a 0-d CPU tensor becomes beside GPU tensors, if the GPU lacks its dtype.
_GPU_DTYPES = {float64: float32, uint32: int64, uint64: int64, complex128: complex64}
_pack = tuple.__new__


@lru_cache(maxsize=8192)
def _plan(
    function: str, dtype: DType | None, default: DType, *kinds: Kind
) -> tuple[tuple[str, DType], Layout, int]:
    """Return an instruction's options, and the layout and size of its result."""
    layouts = [kind for kind in kinds if isinstance(kind, Layout)]
    shape = broadcast_shapes(*(layout.shape for layout in layouts))
    if shape is None:
        shapes = " and ".join(str(layout.shape) for layout in layouts)
        raise RuntimeError(f"{function}: the shapes {shapes} cannot be broadcast together")
    common = promote(kinds[1:] if function == "where" else kinds, default)
    if common.is_complex and function not in _TAKE_COMPLEX:
        raise NotImplementedError(f"{function}: not supported for complex numbers")
    if function in _GIVE_FLOAT and not common.is_continuous:
        common = default
    if function in _NEED_FLOAT and not layouts[0].dtype.is_floating_point:
        raise RuntimeError(f"{function}: needs floating point numbers, not {layouts[0].dtype}")
    if function.startswith("bitwise") and common.is_floating_point:
        raise RuntimeError(f"{function}: needs integers or bools, not {common}")
    subtracts_bool = function == "sub" and any(layout.dtype is bool_ for layout in layouts)
    if function in _REFUSE_BOOL and (common is bool_ or subtracts_bool):
        raise RuntimeError(f"{function}: not defined for bool tensors; use ~ or ^, or convert them")
    dtype = dtype or (bool_ if function in _GIVE_BOOL else common)
    # The result keeps its inputs' order in memory, so that a view which PyTorch allows works here.
    models = [each for each in layouts if each.shape == shape and not is_expanded(each)]
    layout = dense_like(models[0], dtype) if models else contiguous(dtype, shape)
    return (function, common.computes_in), layout, layout.size


def copy_into(target: Tensor, source: Value) -> None:
    """Store a number, or a tensor that fits `target`, is on its device and does not overlap it."""
    if 0 in target._layout.shape:
        return
    operand: Input
    if isinstance(source, Tensor):
        dtype, operand = source._layout.dtype, source._operand
    else:
        dtype = target._layout.dtype
        operand = (
            float(source)
            if dtype.is_floating_point
            else bool(source)
            if dtype is bool_
            else source
            if dtype.is_complex
            else int(source)
        )
    target._storage.backend.submit(
        _pack(Instruction, (MAP, ("copy", dtype.computes_in), (operand,), (target._operand,)))
    )


def as_value(op: str, value: Any) -> Value:
    """Return a tensor or a plain Python number."""
    if isinstance(value, Tensor) or type(value) in _NUMBERS:
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray):
        return Tensor._from_array(value, device="cpu")
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)  # type: ignore[return-value]
    raise TypeError(f"{op}: expected a tensor or a number, not {type(value).__name__}")


def unified(op: str, inputs: Sequence[Any]) -> list[Value]:
    """Return tensors on one device, and plain numbers. A 0-d CPU tensor may join GPU tensors."""
    values = [as_value(op, each) for each in inputs]
    tensors = [each for each in values if isinstance(each, Tensor)]
    if not tensors and op in _TAKE_TWO_NUMBERS:
        return [Tensor._from_array(values[0]), values[1]]
    if not tensors:
        raise TypeError(f"{op}: at least one argument must be a tensor")
    host = next((each for each in tensors if not each.is_cpu), tensors[0])
    for position, each in enumerate(values):
        if isinstance(each, Tensor) and each._storage.backend is not host._storage.backend:
            if each.ndim or not each.is_cpu:
                raise mixed_devices(op)
            dtype = _GPU_DTYPES.get(each.dtype) if host.is_cuda else None
            values[position] = each.to(host.device, dtype)
    return values


def try_compute(function: str, inputs: Sequence[Any], dtype: DType | None = None) -> Tensor | None:
    """Return `function(*inputs)`, or None if the inputs have to be `unified` first.

    Every pointwise op passes through here, so it is written for speed.
    """
    backend = None
    kinds: list[Kind] = []
    operands: list[Input] = []
    for each in inputs:
        if isinstance(each, Tensor):
            if backend is None:
                backend = each._storage.backend
            elif each._storage.backend is not backend:
                return None
            kinds.append(each._layout)
            operands.append(each._operand)
        elif type(each) in _NUMBERS:
            kinds.append(type(each))
            operands.append(each)
        else:
            return None
    if backend is None:
        return None
    options, layout, count = _plan(function, dtype, defaults.dtype, *kinds)
    result = wrap(Storage(backend, layout.dtype, count), layout)
    if count:
        backend.submit(_pack(Instruction, (MAP, options, tuple(operands), (result._operand,))))
    return result


def compute(function: str, *inputs: Value, dtype: DType | None = None) -> Tensor:
    """Return `function(*inputs)` as a new tensor, converted to `dtype` if that is given."""
    result = try_compute(function, inputs, dtype)
    if result is None:
        return compute(function, *unified(function, inputs), dtype=dtype)
    return result


def required(
    values: Tensor, condition: Tensor, error: Exception, function: str = "require"
) -> Tensor:
    """Return `values`, without history. A false condition raises, on the GPU at the next read."""
    if not values.is_cpu:
        return compute(function, values, condition)
    if not condition.all():
        raise error
    return values.detach()


def apart_from(target: Tensor, value: Value) -> Value:
    """Return `value`, copied if an elementwise write to `target` could change it before its use."""
    if (
        isinstance(value, Tensor)
        and value._storage is target._storage
        and value._layout != target._layout
        and may_overlap(value._layout, target._layout)
    ):
        return compute("copy", value)
    return value


def check_fit(op: str, target: Tensor, result: Layout, casts: bool = False) -> None:
    """Raise unless a result can be written to `target`. With `casts`, any dtype can."""
    shape = target._layout.shape
    if result.shape != shape and broadcast_shapes(result.shape, shape) != shape:
        raise RuntimeError(f"{op}: cannot write shape {result.shape} to a tensor of shape {shape}")
    if result.dtype is not target._layout.dtype and not (
        casts or can_cast(result.dtype, target._layout.dtype)
    ):
        raise RuntimeError(
            f"{op}: result type {result.dtype} can't be cast to the output type {target.dtype}"
        )


def compute_into(target: Tensor, function: str, *inputs: Value) -> None:
    """Write `function(*inputs)` to `target`, which may be among them. The version stays."""
    if not inputs:
        emit(MAP, (function, int64), (), (target,))
        return
    if function == "copy" and type(inputs[0]) in _NUMBERS:
        copy_into(target, inputs[0])
        return
    backend = target._storage.backend
    kinds: list[Kind] = []
    values: list[Value] = []
    for each in inputs:
        if isinstance(each, Tensor) and each._storage.backend is backend:
            value = apart_from(target, each)
            kinds.append(each._layout)
            values.append(value)
        elif type(each) in _NUMBERS:
            kinds.append(type(each))
            values.append(each)
        else:
            first, *rest = unified(function, (target, *inputs))
            if first is not target:
                raise mixed_devices(function)
            compute_into(target, function, *rest)
            return
    options, layout, _ = _plan(function, None, defaults.dtype, *kinds)
    check_fit(function, target, layout, casts=function == "copy")
    emit(MAP, options, values, (target,))
