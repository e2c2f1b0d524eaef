"""The WGSL expression of each map function and conversion."""

from __future__ import annotations

from webml.backends.webgpu.accessors import scalar_type
from webml.backends.webgpu.builder import Kernel
from webml.core.dtype import DType, bool_, float16, float32, int32, int64, uint8

_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ANY = {
    "copy": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "abs": "abs({0})",
    "where": "select({2}, {1}, {0} != 0)",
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
_BY_DTYPE = {
    bool_: {**_INTEGER, "bitwise_not": "i32({0} == 0)"},
    uint8: _INTEGER,
    int32: _INTEGER,
    int64: {
        **_INTEGER,
        "add": "checked_add({0}, {1})",
        "sub": "checked_subtract({0}, {1})",
        "mul": "checked_multiply({0}, {1})",
        "neg": "checked_subtract(0, {0})",
        "abs": "checked_subtract(max({0}, 0), min({0}, 0))",
        "pow": "checked_pow({0}, {1})",
        "bitwise_left_shift": "checked_shift_left({0}, {1})",
    },
    float16: _FLOAT,
    float32: _FLOAT,
}
_PREDICATES = {*_COMPARISONS, "ne", "logical_not", "isnan", "isinf"}
# These take the element's position, and any inputs as int32.
_POSITIONAL = {
    "index": ("i32(position)", int32),
    "random_bits": ("i32(random_word(position, {0}, {1}) >> 1)", int32),
    "uniform": ("unit_interval(random_word(position, {0}, {1}))", float32),
    "normal": ("float_normal(position, {0}, {1})", float32),
}

FILES = ("pointwise", "transcendental", "activations")


def input_dtype(function: str, index: int, dtype: DType) -> DType:
    """Return what a function's input is converted to."""
    if function in _POSITIONAL:
        return int32
    if function == "where" and index == 0:
        return bool_
    return float32 if dtype is float16 else dtype


def apply(function: str, dtype: DType, arguments: list[str]) -> tuple[str, DType]:
    """Return the expression of a function computed in `dtype`, and its result's dtype."""
    if function in _POSITIONAL:
        template, result = _POSITIONAL[function]
        return template.format(*arguments), result
    if function in _BY_DTYPE[dtype]:
        expression = _BY_DTYPE[dtype][function].format(*arguments)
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
    if target.is_floating_point:
        value = value if source.is_floating_point else f"f32({value})"
        return f"round_to_half({value})" if target is float16 else value
    if target is bool_:
        return f"i32({'magnitude_bits' if source.is_floating_point else ''}({value}) != 0)"
    if source.is_floating_point:
        value = f"float_to_int64({value})" if target is int64 else f"i32({value})"
    return f"(({value}) & 255)" if target is uint8 else value


def declare_number(kernel: Kernel, dtype: DType, function: str = "sum") -> None:
    """Declare what kernels that serve every dtype use: Number, order, operation and narrow."""
    scalar = scalar_type(dtype)
    kernel.alias("Number", scalar)
    family = "float" if dtype.is_floating_point else "checked" if dtype is int64 else "wrapping"
    kernel.hooks["operation"] = f"{family}_{'multiply' if function == 'prod' else 'add'}"
    kernel.hooks["order"] = "float_order" if dtype.is_floating_point else "integer_order"
    narrowed = "x" if dtype.is_floating_point else convert("x", int32, dtype)
    kernel.define("narrow", f"fn narrow(x: {scalar}) -> {scalar} {{ return {narrowed}; }}")
