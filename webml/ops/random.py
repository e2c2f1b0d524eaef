"""Random tensors. The distributions are PyTorch's; the numbers for a seed are webml's own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from webml._device import defaults
from webml.core import views
from webml.core.dtype import DType, float32, int32, int64
from webml.core.instructions import MAP
from webml.ops.base import Gradients, Needs, Value, emit, new, record, shape_of, sizes
from webml.ops.creation import Options, Sizes, blank, finished, given_shape, like
from webml.ops.generator import Generator, KeyTape, draw_key
from webml.ops.maps import compute, compute_into, required
from webml.ops.rows import widened
from webml.ops.sorting import searchsorted
from webml.ops.views import broadcast_shapes
from webml.ops.writes import checked_number
from webml.tensor import Tensor, wrap

__all__ = ["KeyTape", "draw_key", "dropout", "noise"]


def noise(function: str, key: Tensor, model: Tensor, dtype: DType = float32) -> Tensor:
    """Return the random map `function` of `key`, in the shape of `model`."""
    result = new(model, None, dtype)
    words = [wrap(key._storage, views.selected(key._layout, 0, word)) for word in (0, 1)]
    emit(MAP, (function, int32), words, (result,))
    return result


def _floats(op: str, function: str, model: Tensor, generator: Generator | None) -> Tensor:
    if not model.is_floating_point():
        raise RuntimeError(f"{op}: needs a floating point dtype, not {model.dtype}")
    return noise(function, draw_key(model, generator), model, model.dtype.computes_in)


def _unit(op: str, model: Tensor, generator: Generator | None) -> Tensor:
    values = _floats(op, "uniform", model, generator)
    if not model.dtype.is_widened:
        return values
    # Rounding to the narrower dtype must not reach 1.
    steps = 1 << model.dtype.digits
    return (values * steps).floor() / steps


def _bits(model: Tensor, generator: Generator | None) -> Tensor:
    return noise("random_bits", draw_key(model, generator), model, int64)


def _integers(op: str, model: Tensor, low: int, high: int, generator: Generator | None) -> Tensor:
    span = high - low
    if span <= 0:
        raise RuntimeError(f"{op}: the range from {low} to {high} is empty")
    bits = _bits(model, generator)
    if span > 2**31:
        if not model.is_cpu:
            raise OverflowError(f"{op}: the GPU holds integers in 32 bits; draw these on the CPU")
        bits = (bits << 32) ^ (_bits(model, generator) << 1) ^ (_bits(model, generator) & 1)
    elif span > 2**24 and span & (span - 1):
        # A remainder favours small numbers. Adding independent draws evens that out.
        for _ in range(3):
            step = _bits(model, generator) % span
            bits = (bits % span - step) % span
    if span not in (2**31, 2**63):
        bits = bits % span
    return bits + low if low else bits


def _created(values: Tensor, model: Tensor, options: Options) -> Tensor:
    if values._layout == model._layout:
        return finished(values, options)
    compute_into(model, "copy", values)
    return finished(model, options)


def rand(
    *shape: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers that are uniform on [0, 1)."""
    model = blank("rand", given_shape("rand", shape, size), defaults.dtype, options)
    return _created(_unit("rand", model, generator), model, options)


def randn(
    *shape: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return standard normal numbers."""
    model = blank("randn", given_shape("randn", shape, size), defaults.dtype, options)
    return _created(_floats("randn", "normal", model, generator), model, options)


def _bounds(op: str, bounds: tuple[Any, ...], low: int | None, high: int | None) -> tuple[int, int]:
    listed = [each for each in (low, *bounds, high) if each is not None]
    if len(listed) not in (1, 2):
        raise TypeError(f"{op}: takes high, or low and high")
    first, last = sizes([0, *listed][-2:])
    return first, last


def randint(
    *arguments: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return integers that are uniform on [low, high): `randint([low,] high, size)`."""
    if size is None:
        if not arguments or not isinstance(arguments[-1], (tuple, list)):
            raise TypeError("randint: the size must be a tuple, as in randint(10, (3,))")
        arguments, size = arguments[:-1], arguments[-1]
    model = blank("randint", shape_of("randint", (size,)), int64, options)
    bounds = _bounds("randint", arguments, low, high)
    checked_number("randint", bounds[1] - 1, model)
    return _created(_integers("randint", model, *bounds, generator), model, options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Return the numbers below `n` in a random order."""
    model = blank("randperm", shape_of("randperm", (n,)), int64, options)
    return _created(_bits(model, generator).argsort(), model, options)


def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `rand` with the shape, and by default the dtype and device, of `input`."""
    return rand(input.shape, generator=generator, **like(input, options))


def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `randn` with the shape, and by default the dtype and device, of `input`."""
    return randn(input.shape, generator=generator, **like(input, options))


def randint_like(
    input: Tensor,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return `randint` with the shape, and by default the dtype and device, of `input`."""
    low, high = _bounds("randint_like", bounds, low, high)
    return randint(low, high, input.shape, generator=generator, **like(input, options))


def uniform_(
    input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers that are uniform on [a, b)."""
    if not a <= b:
        raise RuntimeError(f"uniform_: the range from {a} to {b} is empty")
    return input.copy_(_unit("uniform_", input, generator) * (b - a) + a)


def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normal numbers."""
    if not std >= 0:
        raise RuntimeError(f"normal_: std must not be negative, but is {std}")
    return input.copy_(_floats("normal_", "normal", input, generator) * std + mean)


def normal(
    mean: Value = 0.0,
    std: Value = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return normal numbers. `mean` and `std` may be tensors, which get no gradient."""
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: takes either tensors for mean or std, or two numbers and a size")
    if not isinstance(std, Tensor) and not std >= 0:
        raise RuntimeError(f"normal: std must not be negative, but is {std}")
    shape = broadcast_shapes(*(each.shape for each in tensors)) if size is None else size
    options = like(tensors[0], options) if tensors else options
    model = blank("normal", shape_of("normal", (shape,)), defaults.dtype, options)
    spread = compute("mul", _floats("normal", "normal", model, generator), std)
    return _created(compute("add", spread, mean), model, options)


def _waiting_times(op: str, model: Tensor, generator: Generator | None) -> Tensor:
    # Half a step keeps the time above zero, and log1p is accurate where the short times lie.
    return -(-_floats(op, "uniform", model, generator).clamp(min=2.0**-25)).log1p()


def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with exponential numbers of rate `lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: lambd must be positive, but is {lambd}")
    return input.copy_(_waiting_times("exponential_", input, generator) / lambd)


def random_(
    input: Tensor, *bounds: int, to: int | None = None, generator: Generator | None = None
) -> Tensor:
    """Fill with integers on [from, to), by default all that the dtype and device hold exactly."""
    if not bounds and to is None:
        digits = input.dtype.digits
        to = 2 ** (digits if input.is_cpu else min(digits, int32.digits))
    low, high = _bounds("random_", bounds, None, to)
    checked_number("random_", high - 1, input)
    return input.copy_(_integers("random_", input, low, high, generator))


def _probabilities(op: str, values: Tensor, valid: Tensor, message: str) -> Tensor:
    return required(values, valid, RuntimeError(f"{op}: {message}"), "require_probability")


def bernoulli_(input: Tensor, p: Value = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones at probability `p`, and zeros otherwise."""
    if isinstance(p, Tensor):
        p = _probabilities("bernoulli", p, (p >= 0) & (p <= 1), "probabilities must lie in [0, 1]")
    elif not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli: the probability must lie in [0, 1], but is {p}")
    return input.copy_(noise("uniform", draw_key(input, generator), input) < p)


def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Return ones at the probabilities in `input`, or at `p`, and zeros otherwise."""
    return bernoulli_(new(input), input if p is None else p, generator=generator)


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw indices from each row of weights, which need not add up to 1.

    Weights that are negative, not finite or all zero raise, on the GPU at the next read.
    """
    if input.ndim not in (1, 2) or not input.is_floating_point():
        raise RuntimeError("multinomial: the weights must be a vector or a matrix of floats")
    if num_samples <= 0 or (not replacement and num_samples > input.size(-1)):
        raise RuntimeError(f"multinomial: cannot draw {num_samples} of {input.size(-1)} categories")
    weights = widened(input.detach())
    largest = weights.amax(-1, keepdim=True)
    valid = (weights.amin(-1, keepdim=True) >= 0) & (largest > 0) & (largest < math.inf)
    message = "the probability tensor contains inf, nan, element < 0 or only zeros"
    largest = _probabilities("multinomial", largest, valid, message)
    if replacement and num_samples > 1:
        totals = (weights / largest).cumsum(-1)
        targets = rand((*weights.shape[:-1], num_samples), generator=generator, **like(totals, {}))
        # A target in (0, total] never lands on a weight of zero.
        return searchsorted(totals, (1 - targets) * totals[..., -1:])
    # Each category waits for an exponential time at its rate, and the first to arrive are drawn.
    race = weights / largest / _waiting_times("multinomial", weights, generator)
    return race.argmax(-1, keepdim=True) if num_samples == 1 else race.topk(num_samples).indices


def _dropout_backward(needs: Needs, gradient: Tensor, key: Tensor, p: float) -> Gradients:
    return (_drop(gradient, key, p),)


def _drop(input: Tensor, key: Tensor, p: float) -> Tensor:
    kept = compute("ge", noise("uniform", key, input), p)
    result = compute("mul", compute("mul", input, kept), 1 / (1 - p) if p < 1 else 0.0)
    # The mask is made again from its key, which costs less than storing and reading it.
    record("dropout", result, (input,), _dropout_backward, key, p)
    return result


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element at probability `p`, and scale the others by `1 / (1 - p)`."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    if not input.is_floating_point():
        raise RuntimeError(f"dropout: needs floating point numbers, not {input.dtype}")
    return _drop(input, draw_key(input), float(p))
