"""The WGSL expression of each map function and conversion."""

from __future__ import annotations

import re

from webml.backends.codecs import CODECS
from webml.backends.webgpu.accessors import scalar_type
from webml.backends.webgpu.builder import Kernel
from webml.backends.webgpu.target import CodeStyle
from webml.core.dtype import DType, bool_, float32, int32

_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ANY = {
    "copy": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "abs": "abs({0})",
    "where": "select({2}, {1}, {0} != 0)",
    "unless_flagged": "select({0}, {1}, is_flagged())",
    "require": "select(0, {0}, is_upheld({1} != 0, BAD_VALUE))",
    "require_probability": "select(0, {0}, is_upheld({1} != 0, BAD_PROBABILITY))",
}
# Any other function of floats is `float_NAME` in the shaders, and of integers `integer_NAME`.
_FLOAT = {
    **_ANY,
    **{
        name: f"i32(is_ordered({{0}}, {{1}}) & ({{0}} {sign} {{1}}))"
        for name, sign in _COMPARISONS.items()
    },
    **{name: f"{name}({{0}})" for name in ("floor", "ceil", "round", "trunc")},
    "ne": "i32(!is_ordered({0}, {1}) | ({0} != {1}))",
    "div": "divide({0}, {1})",
    "trunc_divide": "trunc(divide({0}, {1}))",
    "logical_not": "i32(magnitude_bits({0}) == 0)",
    "isnan": "i32(is_nan({0}))",
    "isinf": "i32(is_infinite({0}))",
}
_GUARDED_FLOAT = {
    **_FLOAT,
    **{
        name: f"i32(is_ordered({{0}}, {{1}}) & (float_order({{0}}) {sign} float_order({{1}})))"
        for name, sign in _COMPARISONS.items()
    },
    "ne": "i32(!is_ordered({0}, {1}) | (float_order({0}) != float_order({1})))",
    "add": "guarded_add({0}, {1})",
    "sub": "guarded_add({0}, float_neg({1}))",
    "mul": "guarded_multiply({0}, {1})",
    "div": "guarded_divide({0}, {1})",
    "maximum": "guarded_maximum({0}, {1})",
    "minimum": "guarded_minimum({0}, {1})",
}
_INTEGER = {
    **_ANY,
    **{name: f"i32({{0}} {sign} {{1}})" for name, sign in {**_COMPARISONS, "ne": "!="}.items()},
    "neg": "-{0}",
    "sign": "sign({0})",
    "relu": "max({0}, 0)",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "logical_not": "i32({0} == 0)",
    "bitwise_not": "~{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_left_shift": "shift_left({0}, {1})",
    "bitwise_right_shift": "shift_right({0}, {1})",
}
_BOOL = {**_INTEGER, "bitwise_not": "i32({0} == 0)"}
_CHECKED = {
    **_INTEGER,
    "add": "checked_add({0}, {1})",
    "sub": "checked_subtract({0}, {1})",
    "mul": "checked_multiply({0}, {1})",
    "neg": "checked_subtract(0, {0})",
    "abs": "checked_subtract(max({0}, 0), min({0}, 0))",
    "pow": "checked_pow({0}, {1})",
    "bitwise_left_shift": "checked_shift_left({0}, {1})",
}
_PREDICATES = {*_COMPARISONS, "ne", "logical_not", "isnan", "isinf"}
# These take the element's position, and any inputs as int32.
_POSITIONAL = {
    "index": ("i32(position)", int32),
    "random_bits": ("i32(random_word(position, {0}, {1}) >> 1)", int32),
    "uniform": ("unit_interval(random_word(position, {0}, {1}))", float32),
    "normal": ("float_normal(position, {0}, {1})", float32),
}

FILES = ("pointwise", "transcendental", "activations", "infinities")
_FLAGGING = re.compile(r"\b(checked_\w+|integer_\w+|float_to_int64|is_upheld)\(")


def can_flag(expression: str) -> bool:
    """Tell whether an expression may come to `raise_if`."""
    return _FLAGGING.search(expression) is not None


def _templates(dtype: DType, style: CodeStyle) -> dict[str, str]:
    if CODECS[dtype].is_checked:
        return _CHECKED
    if dtype.is_floating_point:
        return _GUARDED_FLOAT if style.guards_infinities else _FLOAT
    return _BOOL if dtype is bool_ else _INTEGER


def input_dtype(function: str, index: int, dtype: DType) -> DType:
    """Return what a function's input is converted to."""
    if function in _POSITIONAL:
        return int32
    if function == "where" and index == 0:
        return bool_
    return dtype.computes_in


def apply(function: str, dtype: DType, arguments: list[str], style: CodeStyle) -> tuple[str, DType]:
    """Return the expression of a function computed in `dtype`, and its result's dtype."""
    if function in _POSITIONAL:
        template, result = _POSITIONAL[function]
        return template.format(*arguments), result
    templates = _templates(dtype, style)
    if function in templates:
        expression = templates[function].format(*arguments)
    else:
        family = "float" if dtype.is_floating_point else "integer"
        expression = f"{family}_{function}({', '.join(arguments)})"
    if function in _PREDICATES:
        return expression, bool_
    if dtype.is_floating_point:
        return expression, float32
    return convert(expression, int32, dtype), dtype


def convert(value: str, source: DType, target: DType) -> str:
    """Return an expression that converts a value."""
    if source is target:
        return value
    if target is bool_:
        return f"i32({'magnitude_bits' if source.is_floating_point else ''}({value}) != 0)"
    codec = CODECS[target]
    if target.is_floating_point and not source.is_floating_point:
        value = f"f32({value})"
    elif source.is_floating_point and not target.is_floating_point:
        value = f"float_to_int64({value})" if codec.is_checked else f"i32({value})"
    return codec.narrow.format(value) if codec.narrow else value


def declare_number(kernel: Kernel, dtype: DType, function: str = "sum") -> None:
    """Declare what kernels that serve every dtype use: Number, order, operation and narrow."""
    scalar = scalar_type(dtype)
    kernel.alias("Number", scalar)
    integers = "checked" if CODECS[dtype].is_checked else "wrapping"
    family = "float" if dtype.is_floating_point else integers
    kernel.hooks["operation"] = f"{family}_{'multiply' if function == 'prod' else 'add'}"
    kernel.hooks["order"] = "float_order" if dtype.is_floating_point else "integer_order"
    narrowed = "x" if dtype.is_floating_point else convert("x", int32, dtype)
    kernel.define("narrow", f"fn narrow(x: {scalar}) -> {scalar} {{ return {narrowed}; }}")
