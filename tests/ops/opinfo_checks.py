"""Runs the samples of PyTorch's OpInfos under both libraries, and says how each came out."""

import dataclasses
import random
import re
import warnings

import numpy as np
import torch
from opinfo_differences import ROUNDED_ONCE, reason_for
from opinfo_twins import (
    Twins,
    as_array,
    dtype_name,
    find,
    functions_of,
    is_dense,
    last_word,
    tensor_twin,
)
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

import webml

TENSORS = (torch.Tensor, webml.Tensor)
# Relative to each element, plus the same relative to the tensor's typical size.
TOLERANCES = {
    **dict.fromkeys(("float16", "complex32"), 1e-2),
    "bfloat16": 5e-2,
    **dict.fromkeys(("float32", "complex64"), 1e-4),
    **dict.fromkeys(("float64", "complex128"), 1e-7),
}
UNINITIALISED = re.compile(r"empty|^resize")


@dataclasses.dataclass
class Outcome:
    """`kind` is "agrees", "differs", "deliberate", "raises", or "skipped" if nothing could run."""

    kind: str
    op: str
    dtype: str
    detail: str
    sample: str

    def __str__(self):
        return f"{self.op} [{self.dtype}] {self.detail}\n    {self.sample}"


def present_and_absent(only=""):
    """Return the OpInfos that webml has and those that it lacks, of those whose names match."""
    chosen = [op for op in op_db if re.search(only, op.full_name)]
    return [op for op in chosen if find(op.name)], [op for op in chosen if not find(op.name)]


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def describe(value):
    """Return a short form of a sample's argument."""
    if isinstance(value, torch.Tensor):
        values = f"={value.tolist()}" if is_dense(value) and 0 < value.numel() <= 2 else ""
        return f"{dtype_name(value)}{list(value.shape)}{values}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(describe, value))})"
    return repr(value)


def describe_sample(sample):
    named = [f"{name}={describe(value)}" for name, value in sample.kwargs.items()]
    return ", ".join([*map(describe, (sample.input, *sample.args)), *named])


def form_of(value):
    """Return all that is compared of a result, but for its numbers."""
    if isinstance(value, TENSORS):
        return f"{'' if is_dense(value) else 'sparse '}{dtype_name(value)}{list(value.shape)}"
    return (
        last_word(value) if isinstance(value, torch.dtype | webml.dtype) else type(value).__name__
    )


def difference(expected, actual, tolerance):
    """Say how two results differ, or return None. Without a tolerance, only forms are compared."""
    if form_of(actual) != form_of(expected):
        return f"{form_of(actual)} instead of {form_of(expected)}"
    if tolerance is None or isinstance(expected, torch.dtype):
        return None
    if isinstance(expected, torch.Tensor):
        tolerance = max(tolerance, TOLERANCES.get(dtype_name(expected), 0))
        expected, actual = as_array(expected), as_array(actual)
    expected, actual = np.asarray(expected), np.asarray(actual)
    wrong = actual != expected
    if expected.dtype.kind in "fc" and wrong.any():
        wide = np.result_type(expected.dtype, np.float64)
        expected, actual = expected.astype(wide), actual.astype(wide)
        sizes = np.abs(expected[np.isfinite(expected)])
        # Samples hold numbers up to 9, whose rounding errors remain where they cancel.
        typical = max(np.quantile(sizes, 0.75) if sizes.size else 0, 1)
        wrong = ~np.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size}: {actual[wrong][:3]} instead of {expected[wrong][:3]}"


def first_difference(label, pairs, tolerance):
    for position, (expected, actual) in enumerate(pairs):
        if found := difference(expected, actual, tolerance):
            return f"{label} {position}: {found}"
    return None


def gradient_pairs(results, tensors, device):
    """Return both libraries' gradients of a randomly weighted sum of the results."""
    results = [pair for pair in results if getattr(pair[0], "requires_grad", False)]
    variables = [pair for pair in tensors if pair[0].requires_grad]
    if not (results and variables):
        return []
    outputs, our_outputs = zip(*results, strict=True)
    inputs, our_inputs = zip(*variables, strict=True)
    outputs, our_outputs = (
        [each if is_dense(each) else each.to_dense() for each in side]
        for side in (outputs, our_outputs)
    )
    weights = [torch.rand(each.shape, dtype=each.dtype) for each in outputs]
    try:
        expected = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
    except RuntimeError:  # PyTorch has no gradient for this sample.
        return []
    our_weights = [tensor_twin(each, device) for each in weights]
    found = webml.autograd.grad(our_outputs, our_inputs, our_weights, allow_unused=True)
    actual = [
        webml.zeros_like(variable) if gradient is None else gradient
        for variable, gradient in zip(our_inputs, found, strict=True)
    ]
    return list(zip(expected, actual, strict=True))


def call(function, arguments):
    positional, named = arguments
    return function(*positional, **named)


def message_of(error):
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def in_float32(function, dtype):
    """Return a function of PyTorch's that works in float32, and rounds its results to `dtype`."""

    def converted(value, old, new):
        return tree_map_only(torch.Tensor, lambda x: x.to(new) if x.dtype is old else x, value)

    def widened(*positional, **named):
        arguments = converted((positional, named), dtype, torch.float32)
        return converted(call(function, arguments), torch.float32, dtype)

    return widened


def compare(op, sample, dtype, device, widens=False):
    """Return the kind of a sample's outcome, and its detail."""
    reference, function = functions_of(op)
    if widens:
        reference = in_float32(reference, getattr(torch, dtype))
    # This drops what is not unique, such as the signs of singular vectors.
    unique_part = sample.output_process_fn_grad
    twins = Twins(device)
    try:
        theirs, ours = twins.of(((sample.input, *sample.args), sample.kwargs))
        generator_state = torch.get_rng_state()
        expected = leaves(unique_part(call(reference, theirs)))
    except Exception as error:
        return "skipped", message_of(error)
    is_random = not torch.equal(generator_state, torch.get_rng_state())
    tolerance = None if is_random or UNINITIALISED.search(op.name) else TOLERANCES.get(dtype, 0)
    try:
        actual = leaves(unique_part(call(function, ours)))
        if len(actual) != len(expected):
            return "differs", f"{len(actual)} results instead of {len(expected)}"
        results = list(zip(expected, actual, strict=True))
        found = (
            first_difference("result", results, tolerance)
            or first_difference("input afterwards", twins.tensors, tolerance)
            or first_difference(
                "gradient", gradient_pairs(results, twins.tensors, device), tolerance
            )
        )
    except Exception as error:
        return "raises", message_of(error)
    return ("differs", found) if found else ("agrees", "")


def compare_refusal(op, sample, device):
    """As `compare`, for a sample that PyTorch refuses. Any error agrees."""
    reference, function = functions_of(op)
    try:
        theirs, ours = Twins(device).of(((sample.input, *sample.args), sample.kwargs))
    except Exception as error:
        return "skipped", message_of(error)
    try:
        call(reference, theirs)
    except Exception as error:
        refusal = message_of(error)
    else:
        return "skipped", "PyTorch accepts it"
    try:
        for result in leaves(call(function, ours)):
            if isinstance(result, webml.Tensor):
                as_array(result)  # The GPU raises at a read.
    except Exception:
        return "agrees", ""
    return "differs", f"accepted, where PyTorch raises {refusal}"


def judge(op, sample, dtype, device):
    """As `compare` or `compare_refusal`, but tell deliberate differences from the others."""
    if dtype == "errors":
        kind, detail = compare_refusal(op, sample, device)
    else:
        kind, detail = compare(op, sample, dtype, device)
    if kind != "differs":
        return kind, detail
    is_in_numbers = re.search(r": \d+ of \d+: ", detail)
    may_be_rounding = dtype in ("float16", "bfloat16") and is_in_numbers
    if may_be_rounding and compare(op, sample, dtype, device, widens=True)[0] == "agrees":
        return "deliberate", ROUNDED_ONCE
    reason = reason_for(op, sample, dtype, device, detail)
    return ("deliberate", reason) if reason else (kind, detail)


def samples_of(op, dtype, reference_inputs, gradients):
    if dtype == "errors":
        errors = op.error_inputs("cpu", set_seed=False) if op.error_inputs_func else ()
        return [each.sample_input for each in errors]
    dtype = getattr(torch, dtype)
    if dtype not in op.supported_dtypes("cpu"):
        return []
    source = op.reference_inputs if reference_inputs else op.sample_inputs
    is_continuous = dtype.is_floating_point or dtype.is_complex
    has_gradient = gradients and op.supports_autograd and is_continuous
    try:
        return list(source("cpu", dtype, requires_grad=has_gradient, set_seed=False))
    except ValueError:  # Some reference inputs cannot be made with gradients.
        return list(source("cpu", dtype, set_seed=False))


def check(op, dtype="float32", device="cpu", most=None, reference_inputs=False, gradients=True):
    """Return the outcomes of an OpInfo's samples, or of `most` of them.

    The dtype "errors" stands for the samples that PyTorch refuses. Some ops have more samples
    without `gradients`.
    """
    outcomes = []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        samples = samples_of(op, dtype, reference_inputs, gradients)
        if most is not None and most < len(samples):
            samples = random.sample(samples, most)
        for sample in samples:
            kind, detail = judge(op, sample, dtype, device)
            shown = "" if kind == "agrees" else describe_sample(sample)
            outcomes.append(Outcome(kind, op.full_name, dtype, detail, shown))
    return outcomes
