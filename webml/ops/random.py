"""Random tensors. Each op draws from a twister where it gets one, and otherwise from keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from webml._device import defaults
from webml.backends.codecs import rounded
from webml.core import views
from webml.core.backend import Array
from webml.core.dtype import DType, float32, int32, int64
from webml.core.instructions import MAP
from webml.ops.base import (
    Gradients,
    Needs,
    Value,
    allocate,
    also_named,
    emit,
    new,
    record,
    shape_of,
    sizes,
)
from webml.ops.conversion import formatted, from_numpy, preserve_format
from webml.ops.creation import Options, Sizes, blank, finished, given_shape, like
from webml.ops.generator import Generator, draw_key, draw_twister, follows_pytorch
from webml.ops.maps import compute, compute_into, required
from webml.ops.views import broadcast_shapes
from webml.ops.writes import checked_number
from webml.tensor import Tensor, wrap


def noise(function: str, key: Tensor, model: Tensor, dtype: DType = float32) -> Tensor:
    """Return the random map `function` of `key`, in the shape of `model`."""
    result = new(model, None, dtype)
    words = [wrap(key._storage, views.selected(key._layout, 0, word)) for word in (0, 1)]
    emit(MAP, (function, int32), words, (result,))
    return result


def laid_out(values: Array, model: Tensor) -> Tensor:
    """Return a twister's numbers in the shape of `model`. They fill it in the order of memory."""
    drawn = from_numpy(values)
    return wrap(drawn._storage, views.dense_like(model._layout, drawn.dtype))


def require_floats(op: str, model: Tensor) -> None:
    """Raise unless `model` holds floating point numbers."""
    if not model.is_floating_point():
        raise RuntimeError(f"{op}: needs a floating point dtype, not {model.dtype}")


def keyed(op: str, function: str, model: Tensor, generator: Generator | None) -> Tensor:
    """Return the random map `function` of the next key, in the dtype that `model` computes in."""
    require_floats(op, model)
    return noise(function, draw_key(model, generator), model, model.dtype.computes_in)


def _uniform(
    op: str, model: Tensor, low: float, high: float, generator: Generator | None
) -> Tensor:
    if model.is_complex():
        return _uniform(op, model._as_pairs(), low, high, generator)._from_pairs()
    require_floats(op, model)
    dtype = model.dtype
    if twister := draw_twister(model, generator):
        values = laid_out(twister.uniform(model.numel(), dtype.computes_in, low, high), model)
        if dtype.is_widened:
            values = values.to(dtype)
            values.masked_fill_(values == rounded(high, dtype), low)
        return values
    values = keyed(op, "uniform", model, generator)
    if dtype.is_widened:
        # Rounding to the narrower dtype must not reach 1.
        steps = 1 << dtype.digits
        values = (values * steps).floor() / steps
    return values if (low, high) == (0, 1) else values * (high - low) + low


def _normal(op: str, model: Tensor, mean: float, std: float, generator: Generator | None) -> Tensor:
    if model.is_complex():
        return _normal(op, model._as_pairs(), mean, std / 2**0.5, generator)._from_pairs()
    require_floats(op, model)
    if not std >= 0:
        raise RuntimeError(f"{op}: std must not be negative, but is {std}")
    if twister := draw_twister(model, generator):
        moments = float(mean), float(std)
        drawn = twister.normal(model.numel(), model.dtype, *moments, model.is_contiguous())
        return laid_out(drawn, model)
    values = keyed(op, "normal", model, generator)
    return values if (mean, std) == (0, 1) else values * std + mean


def _bits(model: Tensor, generator: Generator | None) -> Tensor:
    return noise("random_bits", draw_key(model, generator), model, int64)


def _inward(end: int, direction: int, dtype: DType) -> int:
    """Move the end of a range, if the integer beside it would be rounded out of the range."""
    inner = end + direction
    nearest = int(rounded(inner, dtype)) if dtype.is_floating_point else inner
    if (nearest - end) * direction >= (direction < 0):
        return end
    return nearest + (direction << max(abs(inner).bit_length() - dtype.digits, 0))


def _integers(op: str, model: Tensor, low: int, high: int, generator: Generator | None) -> Tensor:
    span = high - low
    if span <= 0:
        raise RuntimeError(f"{op}: the range from {low} to {high} is empty")
    checked_number(op, low, model)
    checked_number(op, high - 1, model)
    if twister := draw_twister(model, generator):
        bounds = _inward(low, 1, model.dtype), _inward(high, -1, model.dtype)
        return laid_out(twister.integers(model.numel(), *bounds), model)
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
    return _created(_uniform("rand", model, 0, 1, generator), model, options)


def randn(
    *shape: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return standard normal numbers."""
    model = blank("randn", given_shape("randn", shape, size), defaults.dtype, options)
    return _created(_normal("randn", model, 0, 1, generator), model, options)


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
    return _created(_integers("randint", model, *bounds, generator), model, options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Return the numbers below `n` in a random order."""
    model = blank("randperm", shape_of("randperm", (n,)), int64, options)
    if twister := draw_twister(model, generator):
        return _created(laid_out(twister.permutation(len(model)), model), model, options)
    return _created(_bits(model, generator).argsort(), model, options)


def _blank_like(op: str, input: Tensor, generator: Generator | None, options: Options) -> Tensor:
    model = blank(op, input._layout.shape, input.dtype, like(input, options))
    if not follows_pytorch(model, generator):
        return model
    # Which element gets which of PyTorch's numbers depends on the order in memory.
    order = options.get("memory_format", preserve_format)
    return allocate(model._storage.backend, formatted(input._layout, model.dtype, order))


def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `rand` with the shape, and by default the dtype and device, of `input`."""
    model = _blank_like("rand_like", input, generator, options)
    return _created(_uniform("rand_like", model, 0, 1, generator), model, options)


def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `randn` with the shape, and by default the dtype and device, of `input`."""
    model = _blank_like("randn_like", input, generator, options)
    return _created(_normal("randn_like", model, 0, 1, generator), model, options)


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
    model = _blank_like("randint_like", input, generator, options)
    return _created(_integers("randint_like", model, low, high, generator), model, options)


@also_named(**{"from": "a", "to": "b"})
def uniform_(
    input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers that are uniform on [a, b)."""
    if not a <= b:
        raise RuntimeError(f"uniform_: the range from {a} to {b} is empty")
    return input.copy_(_uniform("uniform_", input, a, b, generator))


def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normal numbers."""
    return input.copy_(_normal("normal_", input, mean, std, generator))


def _zero_backward(needs: Needs, gradient: Tensor) -> Gradients:
    return [gradient.new_zeros(gradient.shape) if need else None for need in needs]


def with_zero_gradient(op: str, draws: Tensor, *parameters: Value) -> Tensor:
    """Return `draws`, which as in PyTorch count as depending on `parameters` with a slope of 0."""
    record(op, draws, parameters, _zero_backward)
    return draws


def normal(
    mean: Value = 0.0,
    std: Value = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return normal numbers. `mean` and `std` may be tensors, whose gradient is zero."""
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: takes either tensors for mean or std, or two numbers and a size")
    if not isinstance(std, Tensor) and not std >= 0:
        raise RuntimeError(f"normal: std must not be negative, but is {std}")
    shape = broadcast_shapes(*(each.shape for each in tensors)) if size is None else size
    options = like(tensors[0], options) if tensors else options
    model = blank("normal", shape_of("normal", (shape,)), defaults.dtype, options)
    if not tensors:
        values = _normal("normal", model, float(mean), float(std), generator)
        return _created(values, model, options)
    spread = std
    if isinstance(std, Tensor):
        spread = required(std, std >= 0, RuntimeError("normal: std must not be negative"))
    values = compute("mul", _normal("normal", model, 0, 1, generator), spread)
    values = _created(compute("add", values, mean), model, options)
    return with_zero_gradient("normal", values, mean, std)


def waiting_times(op: str, model: Tensor, generator: Generator | None) -> Tensor:
    """Return exponential numbers of rate 1, in float64 if they are PyTorch's."""
    require_floats(op, model)
    if twister := draw_twister(model, generator):
        return laid_out(twister.exponential(model.numel()), model)
    # Half a step keeps the time above zero, and log1p is accurate where the short times lie.
    return -(-keyed(op, "uniform", model, generator).clamp(min=2.0**-25)).log1p()


def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with exponential numbers of rate `lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: lambd must be positive, but is {lambd}")
    return input.copy_(waiting_times("exponential_", input, generator) / lambd)


def random_(
    input: Tensor, *bounds: int | None, to: int | None = None, generator: Generator | None = None
) -> Tensor:
    """Fill with integers on [from, to), by default all that the dtype and device hold exactly."""
    dtype = input.dtype
    if not bounds and to is None and (twister := draw_twister(input, generator)):
        end = 2**dtype.digits + dtype.is_floating_point
        drawn = twister.integers(input.numel(), 0, end, is_wide=dtype.bits > 32)
        return input.copy_(laid_out(drawn, input))
    if to is None and (not bounds or bounds[1:] == (None,)):
        to = 2 ** (dtype.digits if input.is_cpu else min(dtype.digits, int32.digits))
        to += dtype.is_floating_point and follows_pytorch(input, generator)
    low, high = _bounds("random_", bounds, None, to)
    return input.copy_(_integers("random_", input, low, high, generator))
