"""Whole Jacobians and Hessians, at one backward pass for each element of the output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from webml.autograd.engine import grad
from webml.autograd.grad_mode import enable_grad
from webml.tensor import Tensor

__all__ = ["hessian", "jacobian"]

Inputs = Tensor | tuple[Tensor, ...]


def _blocks(output: Tensor, variables: list[Tensor], create_graph: bool) -> list[Tensor]:
    blocks = [x.new_zeros(output.shape + x.shape) for x in variables]
    for index in np.ndindex(*output.shape) if output.requires_grad else ():
        rows = grad(output[index], variables, None, True, create_graph, materialize_grads=True)
        for block, row in zip(blocks, rows, strict=True):
            block[index] = row
    return blocks


@enable_grad()
def jacobian(func: Callable[..., Any], inputs: Inputs, create_graph: bool = False) -> Any:
    """Return the derivatives of `func`, shaped as the output followed by the input.

    Tuples of outputs and of inputs give nested tuples, outputs outermost.
    """
    variables = [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in (inputs if isinstance(inputs, tuple) else (inputs,))
    ]
    outputs = func(*variables)
    results = []
    for output in outputs if isinstance(outputs, tuple) else (outputs,):
        blocks = _blocks(output, variables, create_graph)
        results.append(tuple(blocks) if isinstance(inputs, tuple) else blocks[0])
    return tuple(results) if isinstance(outputs, tuple) else results[0]


def hessian(func: Callable[..., Tensor], inputs: Inputs, create_graph: bool = False) -> Any:
    """Return the second derivatives of a function with a single value."""

    def value(*arguments: Tensor) -> Tensor:
        output = func(*arguments)
        if output.numel() != 1:
            raise RuntimeError(f"hessian: the function must give one value, not {output.shape}")
        return output.reshape(())

    def gradient(*arguments: Tensor) -> Any:
        return jacobian(value, arguments if isinstance(inputs, tuple) else arguments[0], True)

    return jacobian(gradient, inputs, create_graph)
