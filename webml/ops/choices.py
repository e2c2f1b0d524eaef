"""Random choices: of one in two, of categories, and of the elements that dropout keeps."""

from __future__ import annotations

import math

from webml.core.dtype import float32, float64
from webml.ops.base import Gradients, Needs, Value, named, new, record
from webml.ops.conversion import from_numpy
from webml.ops.creation import like
from webml.ops.generator import Generator, draw_key, draw_twister, follows_pytorch
from webml.ops.maps import compute, required
from webml.ops.random import laid_out, noise, rand, waiting_times, with_zero_gradient
from webml.ops.rows import widened
from webml.ops.sorting import searchsorted
from webml.tensor import Tensor


def _probabilities(op: str, values: Tensor, valid: Tensor, message: str) -> Tensor:
    return required(values, valid, RuntimeError(f"{op}: {message}"), "require_probability")


def bernoulli_(input: Tensor, p: Value = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones at probability `p`, and zeros otherwise."""
    if isinstance(p, Tensor):
        p = _probabilities("bernoulli", p, (p >= 0) & (p <= 1), "probabilities must lie in [0, 1]")
    elif not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli: the probability must lie in [0, 1], but is {p}")
    twister = draw_twister(input, generator)
    if twister is None:
        return input.copy_(noise("uniform", draw_key(input, generator), input) < p)
    if not isinstance(p, Tensor):
        return input.copy_(laid_out(twister.coins(input.numel(), p), input))
    precision = float64 if p.dtype is float64 else float32
    return input.copy_(laid_out(twister.units(input.numel(), precision), input) < p)


def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Return ones at the probabilities in `input`, or at `p`, and zeros otherwise."""
    draws = bernoulli_(new(input), input if p is None else p, generator=generator)
    return with_zero_gradient("bernoulli", draws, input)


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
        if twister := draw_twister(weights, generator):
            drawn = twister.categories(weights.reshape(-1, input.size(-1)).numpy(), num_samples)
            return from_numpy(drawn).view(*input.shape[:-1], num_samples)
        totals = (weights / largest).cumsum(-1)
        targets = rand((*weights.shape[:-1], num_samples), generator=generator, **like(totals, {}))
        # A target in (0, total] never lands on a weight of zero.
        return searchsorted(totals, (1 - targets) * totals[..., -1:])
    # Each category waits for an exponential time at its rate, and the first to arrive are drawn.
    times = waiting_times("multinomial", weights, generator)
    if follows_pytorch(input, generator):
        race = input.detach() / times.to(input.dtype)
    else:
        race = weights / largest / times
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
    if twister := draw_twister(input):
        if p == 1:
            return input * 0
        kept = laid_out(twister.coins(input.numel(), 1 - p), input)
        return input * (kept.to(input.dtype) / (1 - p))
    result = _drop(input, draw_key(input), float(p))
    return named(result, "MulBackward0", input, None) if input.is_cpu else result
