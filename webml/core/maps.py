"""The functions of the MAP instruction, with their numbers of inputs.

Unless a comment says otherwise, each has the meaning of PyTorch's function of that name, NaN and
infinity included. Everything else is composed from these, and the GPU backend fuses the chain.

On the GPU an int64 result that needs more than 32 bits raises OverflowError, and an integer
division by zero raises ZeroDivisionError, at the next read. The narrower integers wrap.
"""

from __future__ import annotations

from typing import NamedTuple

# fmt: off
ARITY: dict[str, int] = {
    # The row-major position of the element in the output.
    "index": 0,
    # Any dtype. `copy` serves casts and fills.
    **dict.fromkeys(("copy", "neg", "abs", "sign", "relu", "logical_not"), 1),
    **dict.fromkeys(("add", "sub", "mul", "floor_divide", "trunc_divide", "remainder", "fmod"), 2),
    **dict.fromkeys(("pow", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"), 2),
    # (condition, a, b): a where the condition is not zero.
    "where": 3,
    # (x, condition): x. On the GPU alone, where a condition of zero raises at the next read.
    **dict.fromkeys(("require", "require_probability"), 2),
    # (x, the output): x, unless the GPU has an error to report at the next read. On the GPU alone.
    "unless_flagged": 2,
    # Integers and bool.
    "bitwise_not": 1,
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), 2),
    **dict.fromkeys(("bitwise_left_shift", "bitwise_right_shift"), 2),
    # Floats.
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "erfinv"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "tanh"), 1),
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "isnan", "isinf"), 1),
    **dict.fromkeys(("sigmoid", "gelu", "gelu_tanh"), 1),
    **dict.fromkeys(("div", "atan2"), 2),
    # (x, negative slope)
    "leaky_relu": 2,
    # (gradient, y), where y is the forward result.
    **dict.fromkeys(("sigmoid_backward", "tanh_backward", "relu_backward"), 2),
    # (gradient, x)
    **dict.fromkeys(("gelu_backward", "gelu_tanh_backward"), 2),
    # (gradient, x, negative slope)
    "leaky_relu_backward": 3,
    # Random numbers, from two int32 key words and the element's position i, in uint32 arithmetic:
    #   mix(x):  x ^= x >> 16;  x *= 0x7feb352d;  x ^= x >> 15;  x *= 0x846ca68b;  x ^= x >> 16
    #   bits = mix(mix(i + key0) ^ key1)
    # random_bits is the int32 bits >> 1, and uniform is the float (bits >> 8) / 2**24.
    # normal is sqrt(-2 log(1 - u)) * cos(2 pi v - pi), where u is uniform, and v is made
    # in the same way from mix(bits + 0x9e3779b9).
    **dict.fromkeys(("random_bits", "uniform", "normal"), 2),
}
# fmt: on


class CustomMap(NamedTuple):
    """A user's function, which stands where a name would. It runs on the GPU alone."""

    name: str
    parameters: tuple[str, ...]
    body: str
