"""Compares gradients with finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webml.autograd.engine import grad
from webml.autograd.grad_mode import enable_grad
from webml.core.backend import Array
from webml.core.dtype import float64
from webml.tensor import Tensor


class GradcheckError(RuntimeError):
    """A gradient differs from its finite-difference estimate."""


def _tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def _floats(values: Any) -> list[Tensor]:
    tensors = [x for x in _tuple(values) if isinstance(x, Tensor)]
    if any(x.is_complex() for x in tensors):
        raise NotImplementedError("gradcheck: pass complex numbers in and out with view_as_real")
    return [x for x in tensors if x.is_floating_point()]


def _flat(tensors: Sequence[Tensor]) -> Array:
    return np.concatenate([x.numpy(force=True).reshape(-1) for x in tensors]).astype(np.float64)


def _numerical(call: Callable[[], list[Tensor]], variable: Tensor, eps: float) -> Array:
    columns = []
    data = variable.detach()
    for index in np.ndindex(*data.shape):
        value = data[index].item()
        try:
            data[index] = value + eps
            above = _flat(call())
            data[index] = value - eps
            columns.append((above - _flat(call())) / (2 * eps))
        finally:
            data[index] = value
    return np.array(columns).T


def _analytical(outputs: list[Tensor], variable: Tensor) -> Array:
    rows = []
    for output in outputs:
        for index in np.ndindex(*output.shape):
            row = variable.new_zeros(variable.shape)
            if output.requires_grad:
                seed = output.new_zeros(output.shape)
                seed[index] = 1
                (row,) = grad(output, variable, seed, retain_graph=True, materialize_grads=True)
            rows.append(_flat([row]))
    return np.array(rows)


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Check the Jacobian of `func` at `inputs` against central differences.

    The defaults suit float64, and so the CPU. For float32 try `eps=1e-2, atol=1e-2`.
    """
    arguments = _tuple(inputs)
    variables = {n: x for n, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not variables:
        raise ValueError("gradcheck expects at least one input tensor to require gradient")
    if eps < 1e-4 and any(variable.dtype is not float64 for variable in variables.values()):
        warnings.warn(f"gradcheck with eps={eps} needs float64 inputs", stacklevel=3)

    def call() -> list[Tensor]:
        return _floats(func(*arguments))

    for position, variable in variables.items():
        if not variable.numel():
            continue
        numerical, analytical = _numerical(call, variable, eps), _analytical(call(), variable)
        if analytical.size and not np.allclose(analytical, numerical, rtol, atol):
            if not raise_exception:
                return False
            raise GradcheckError(
                f"Jacobian mismatch with respect to input {position}\n"
                f"numerical:\n{numerical}\nanalytical:\n{analytical}"
            )
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """Run `gradcheck`, with its options, on the gradient of `func`."""
    arguments = _tuple(inputs)

    def differentiable(*values: Any) -> list[Tensor]:
        return [output for output in _floats(func(*values)) if output.requires_grad]

    if grad_outputs is None:
        draw = np.random.default_rng(0).standard_normal
        outputs = differentiable(*arguments)
        grad_outputs = [x.new_tensor(draw(x.shape), requires_grad=True) for x in outputs]

    def gradient(*values: Any) -> tuple[Tensor, ...]:
        own, seeds = values[: len(arguments)], values[len(arguments) :]
        variables = [x for x in _floats(own) if x.requires_grad]
        return grad(
            differentiable(*own), variables, seeds, create_graph=True, materialize_grads=True
        )

    return gradcheck(gradient, arguments + _tuple(grad_outputs), **options)
