"""Where webml differs on purpose from PyTorch's result for an OpInfo's sample, and why."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Difference(NamedTuple):
    """It covers the samples for which `applies` holds and the four patterns match."""

    reason: str
    ops: str
    detail: str
    dtypes: str = ".*"
    devices: str = ".*"
    applies: Callable = lambda sample: True


def has_unordered_ties(sample):
    return sample.input.unique().numel() < sample.input.numel() and not sample.kwargs.get("stable")


def holds_nan_or_infinity(sample):
    tensors = [each for each in (sample.input, *sample.args) if hasattr(each, "isfinite")]
    return not all(each.isfinite().all() for each in tensors)


# This covers any 16-bit sample whose results equal PyTorch's in float32, once those are rounded.
ROUNDED_ONCE = "webml keeps 32 bits where PyTorch rounds to 16 on the way, or overflows them."

DELIBERATE = [
    Difference(
        "PyTorch's gradient is all NaN for the largest size of complex numbers.",
        ops="renorm",
        detail=r"gradient 0: .* instead of \[nan",
        dtypes="complex64",
        applies=lambda sample: sample.args[0] == float("inf"),
    ),
    Difference(
        "PyTorch's gradient subtracts angles in float32, which loses the digits of large ones.",
        ops="logsumexp",
        detail=r"gradient 0: \d+ of",
        dtypes="complex64",
        applies=lambda sample: bool((sample.input.imag.abs() > 1000).any()),
    ),
    Difference(
        "PyTorch's own results have only about seven digits.",
        ops=r"special\.bessel_[jy][01]",
        detail=r"result 0: \d+ of",
        dtypes="float64",
    ),
    Difference(
        "PyTorch leaves the order of equal elements open, and so which gets which gradient.",
        ops="msort",
        detail=r"gradient 0: \d+ of",
        applies=has_unordered_ties,
    ),
    Difference(
        "At NaN or infinity, PyTorch's kernels give what they happen to.",
        ops=r"copysign|igammac?|polygamma|special\.(i1e?|log_ndtr|polygamma)",
        detail=r"\w+ 0: \d+ of .*nan",
        applies=holds_nan_or_infinity,
    ),
    Difference(
        "At a pole the slope is infinite. PyTorch's is finite only since it rounds π.",
        ops="digamma",
        detail=r"gradient 0: \d+ of \d+: \[inf",
        applies=lambda sample: bool(((sample.input < 0) & (sample.input.frac() == 0)).any()),
    ),
    Difference(
        "Near zero, the two terms of PyTorch's gradient cancel. webml uses the series.",
        ops="sinc",
        detail=r"gradient 0: \d+ of",
        dtypes="float32",
        applies=lambda sample: bool((sample.input.abs() < 1e-3).any()),
    ),
    Difference(
        "Far below zero the wave is so fast that float32 loses its phase, in both libraries.",
        ops="special.airy_ai",
        detail=r"result 0: \d+ of",
        dtypes="float32",
        applies=lambda sample: bool((sample.input < -100).any()),
    ),
    Difference(
        "PyTorch's gradient of the largest complex element's norm is NaN.",
        ops="renorm",
        detail=r"gradient 0: .* instead of \[nan",
        dtypes="complex.*",
    ),
    Difference(
        "PyTorch passes the input a gradient even where that was overwritten.",
        ops="as_strided_scatter",
        detail=r"gradient 0: \d+ of",
    ),
    Difference(
        "Beside elements in the thousands, PyTorch's gradient loses three digits that webml keeps.",
        ops="logcumsumexp",
        detail=r"gradient 0: \d+ of",
        dtypes="float32",
        applies=lambda sample: bool(sample.input.max() > 1000),
    ),
    Difference(
        "PyTorch leaves open which of equal elements an index names. webml's sorting is stable.",
        ops="sort|topk|kthvalue|mode",
        detail=r"result 1: \d+ of",
        applies=has_unordered_ties,
    ),
    Difference(
        "PyTorch leaves the order of equal elements open. webml's sorting is stable.",
        ops="argsort",
        detail=r"result 0: \d+ of",
        applies=has_unordered_ties,
    ),
    Difference(
        "These have no slope at NaN or infinity, and PyTorch's kernels give what they happen to.",
        ops=r"logaddexp|xlogy|nn\.functional\.([cs]?elu|hardsigmoid|hardshrink)",
        detail=r"gradient \d: \d+ of",
        applies=holds_nan_or_infinity,
    ),
    Difference(
        "At a count of zero, PyTorch's gradient takes a NaN from the term that it leaves out.",
        ops="nn.functional.poisson_nll_loss",
        detail=r"gradient 1: .* instead of \[nan",
        applies=lambda sample: bool((sample.args[0] == 0).any()),
    ),
    Difference(
        "Both libraries overflow in this gradient, each at other elements.",
        ops="nn.functional.normalize",
        detail="gradient 0: .*inf",
        dtypes="float16",
        applies=lambda sample: sample.kwargs.get("p", 2) < 0,
    ),
    Difference(
        "PyTorch adds up float32 weights in float32, even where the result is float64.",
        ops="cov",
        detail=r"result 0: \d+ of",
        dtypes="float64",
        applies=lambda sample: getattr(sample.kwargs.get("aweights"), "itemsize", 0) == 4,
    ),
    Difference(
        "The GPU has no float64, so it adds up weights in float32.",
        ops="bincount",
        detail=r"result 0: float32\S* instead of float64",
        devices="webgpu",
    ),
    Difference(
        "A Python number is taken for either operand of a pointwise op, with its plain meaning.",
        ops="copysign|fmax|fmin|gcd|igammac?|lcm|ldexp|"
        "atan2|clamp_m..|eq|ne|[gl][et]|fmod|maximum|minimum|rsub|__r.*__",
        detail="raises (TypeError|AttributeError: 'int' object has no)",
        dtypes="errors",
    ),
    Difference(
        "The result is whole before it is written, so `out` may share memory with an input.",
        ops="cat|gather|kthvalue|masked_select|take",
        detail="input tensor and the written-to tensor refer to|resize storage",
        dtypes="errors",
        applies=lambda sample: "out" in sample.kwargs,
    ),
    Difference(
        "The formula has a plain meaning for these arguments, and released programs may use them.",
        ops=r"isclose|flipud|narrow(_copy)?|nn\.functional\.(prelu|triplet_margin(_with_distance)?_loss)",
        detail="must be greater than|must be >= 1-d|0-dim integral|scalar or 1D tensor",
        dtypes="errors",
    ),
]


def reason_for(op, sample, dtype, device, detail):
    """Return the reason for a difference, or None if it is a fault."""
    for each in DELIBERATE:
        wholes = ((each.ops, op.name), (each.dtypes, dtype), (each.devices, device))
        is_named = all(re.fullmatch(pattern, text) for pattern, text in wholes)
        if is_named and re.search(each.detail, detail) and each.applies(sample):
            return each.reason
    return None
