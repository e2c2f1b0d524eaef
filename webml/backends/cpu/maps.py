"""The MAP instruction in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from webml.backends.cpu import simd, special
from webml.core.backend import Array
from webml.core.dtype import DType, float32

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _checked(divide: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def checked(a: Array, b: Array) -> Any:
        if b.dtype.kind != "f" and not b.all():
            raise ZeroDivisionError("integer division by zero")
        return divide(a, b)

    return checked


def _trunc_divide(a: Array, b: Array) -> Any:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy refuses negative integer powers. They truncate to 0, unless the base is 1 or -1.
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, np.power(base, np.abs(exponent)))


def _gelu_tanh_gate(x: Array) -> Any:
    gate = x * x
    gate *= _GELU_SCALE * _GELU_CUBIC
    gate += _GELU_SCALE
    gate *= x
    return np.tanh(gate)


def _gelu_tanh(x: Array) -> Any:
    result = _gelu_tanh_gate(x)
    result += 1
    result *= 0.5
    result *= x
    return result


def _gelu_tanh_backward(gradient: Array, x: Array) -> Any:
    # Both terms are saturated long before ±20, and a huge x would give infinity times zero.
    x = np.clip(x, -20, 20)
    gate = _gelu_tanh_gate(x)
    slope = x * (_GELU_SCALE + 3 * _GELU_SCALE * _GELU_CUBIC * x * x)
    return gradient * (0.5 * (1 + gate) * (1 + slope * (1 - gate)))


def _gelu_backward(gradient: Array, x: Array) -> Any:
    density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return gradient * (special.normal_cdf(x) + x * density)


def _mix(x: Array) -> Array:
    x ^= x >> 16
    x *= np.uint32(0x7FEB352D)
    x ^= x >> 15
    x *= np.uint32(0x846CA68B)
    x ^= x >> 16
    return x


def _unit(bits: Array) -> Any:
    return (bits >> 8).astype(np.float32) * np.float32(2**-24)


def _normal(bits: Array) -> Any:
    radius = np.sqrt(-2 * np.log(1 - _unit(bits)))
    turn = _unit(_mix(bits + np.uint32(0x9E3779B9)))
    return radius * np.cos(2 * math.pi * turn - math.pi)


_RANDOM: dict[str, Callable[[Array], Any]] = {
    "random_bits": lambda bits: bits >> 1,
    "uniform": _unit,
    "normal": _normal,
}

_SAME_NAME = (
    "abs logical_not maximum minimum bitwise_not bitwise_and bitwise_or bitwise_xor add "
    "exp expm1 log log1p sqrt sin cos tan tanh floor ceil trunc isnan isinf"
)

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "copy": lambda x: x,
    # NumPy 2.4 gives wrong numbers if it negates from one strided array into another.
    "neg": lambda x: -x,
    "sign": lambda x: (x > 0).astype(np.int8) - (x < 0),
    "relu": lambda x: np.maximum(x, 0),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_divide": _checked(np.floor_divide),
    "trunc_divide": _checked(_trunc_divide),
    "remainder": _checked(np.remainder),
    "fmod": _checked(np.fmod),
    "pow": _power,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "where": np.where,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": special.erf,
    "erfinv": special.erfinv,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "round": np.rint,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: x * special.normal_cdf(x),
    "gelu_tanh": _gelu_tanh,
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "relu_backward": lambda gradient, y: np.where(y <= 0, 0, gradient),
    "gelu_backward": _gelu_backward,
    "gelu_tanh_backward": _gelu_tanh_backward,
    "leaky_relu_backward": lambda gradient, x, slope: np.where(x > 0, gradient, gradient * slope),
}


def uses_positions(function: object) -> bool:
    """Tell whether a map's value depends on where its element is."""
    return function == "index" or function in _RANDOM


def run_map(function: str, dtype: DType, *values: Any) -> None:
    """Apply `function` to the inputs. The last of `values` is the output."""
    *inputs, output = values
    if not isinstance(function, str):
        raise NotImplementedError("a WGSL kernel runs only on the device 'webgpu'")
    if function == "index":
        output[...] = np.arange(output.size).reshape(output.shape)
        return
    if function in _RANDOM:
        first, second = (np.asarray(word).astype(np.uint32) for word in inputs)
        if simd.ran("keyed", function, first.item(0), second.item(0), output):
            return
        positions = np.arange(output.size, dtype=np.uint32).reshape(output.shape or 1)
        bits = _mix(_mix(positions + first) ^ second)
        output[...] = _RANDOM[function](bits).reshape(output.shape)
        return
    working = dtype.computes_in.numpy
    arrays = [np.asarray(each) for each in inputs]
    # A bool condition serves as it is.
    kept = 1 if function == "where" and arrays[0].dtype.kind == "b" else 0
    arrays[kept:] = [each.astype(working, copy=False) for each in arrays[kept:]]
    if dtype.computes_in is float32 and simd.ran("map", function, *arrays, output):
        return
    apply = _FUNCTIONS[function]
    if isinstance(apply, np.ufunc):
        apply(*arrays, out=output, casting="unsafe")
    else:
        np.copyto(output, apply(*arrays), casting="unsafe")
