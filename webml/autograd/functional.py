"""Derivatives of whole functions. Each takes a tensor or a tuple of them, and answers in kind.

Only reverse mode exists. A product with a Jacobian on its right is the derivative of a backward
pass, and a whole Jacobian takes one backward pass for each element of the output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from webml.autograd.engine import grad
from webml.autograd.grad_mode import enable_grad
from webml.tensor import Tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Inputs = Tensor | tuple[Tensor, ...]
Tensors = Sequence[Tensor]


def pull_back(
    outputs: Tensors, inputs: Tensors, weights: Tensors, create_graph: bool, strict: bool = False
) -> list[Tensor]:
    """Return `weights @ jacobian` for each input, and keep the graph."""
    pairs = [pair for pair in zip(outputs, weights, strict=True) if pair[0].requires_grad]
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if pairs and inputs:
        roots, seeds = zip(*pairs, strict=True)
        found = grad(roots, inputs, seeds, True, create_graph, allow_unused=True)
    if strict and (len(pairs) < len(outputs) or any(each is None for each in found)):
        raise RuntimeError("an output is independent of an input, which strict=True forbids")
    given = zip(found, inputs, strict=True)
    return [x.new_zeros(x.shape) if gradient is None else gradient for gradient, x in given]


@enable_grad()
def pushing_forward(
    outputs: Tensors, inputs: Tensors, create_graph: bool, strict: bool = False
) -> Callable[[Tensors], list[Tensor]]:
    """Return the function that gives `jacobian @ tangents` for each output."""
    # A backward pass is linear in its weights, so its derivative by them is the Jacobian.
    weights = [y.new_zeros(y.shape, requires_grad=y.is_floating_point()) for y in outputs]
    copies = [each.clone() for each in weights]
    pulled = pull_back(outputs, inputs, copies, True, strict)
    # Their values never count, so no later backward pass need take them for leaves.
    for each in weights:
        each.requires_grad_(False)
    variables = [each for each in copies if each.is_floating_point()]

    def push_forward(tangents: Tensors) -> list[Tensor]:
        found = iter(pull_back(pulled, variables, tangents, create_graph, strict))
        return [next(found) if each.is_floating_point() else each for each in weights]

    return push_forward


def unit(like: Tensor, position: int) -> Tensor:
    """Return zeros, with a one at a row-major position."""
    result = like.new_zeros(like.shape)
    result.view(-1)[position] = 1
    return result


def jacobian_blocks(
    output: Tensor, inputs: Tensors, create_graph: bool, strict: bool = False
) -> list[Tensor]:
    """Return the Jacobian for each input, shaped as the output followed by that input."""
    blocks = [x.new_zeros(output.numel(), *x.shape) for x in inputs]
    for position in range(output.numel()):
        rows = pull_back([output], inputs, [unit(output, position)], create_graph, strict)
        for block, row in zip(blocks, rows, strict=True):
            block[position] = row
    return [block.view(output.shape + block.shape[1:]) for block in blocks]


def _listed(op: str, role: str, values: Any) -> list[Tensor]:
    listed = list(values) if isinstance(values, tuple) else [values]
    if not all(isinstance(each, Tensor) for each in listed):
        raise TypeError(f"{op}: the {role} must be a tensor or a tuple of tensors")
    return listed


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _evaluate(
    op: str, func: Callable[..., Any], inputs: Inputs, create_graph: bool
) -> tuple[list[Tensor], Any, list[Tensor]]:
    """Return the variables that stand for the inputs, what `func` returns, and that as a list."""
    variables = [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _listed(op, "inputs", inputs)
    ]
    returned = func(*variables)
    return variables, returned, _listed(op, "function's result", returned)


def _vectors(op: str, v: Inputs | None, models: Tensors) -> list[Tensor]:
    if v is None:
        if len(models) != 1 or models[0].numel() != 1:
            raise RuntimeError(f"{op}: v can be left out only where it would be a single number")
        return [models[0].new_ones(models[0].shape)]
    vectors = _listed(op, "v", v)
    has, wants = ([tuple(each.shape) for each in listed] for listed in (vectors, models))
    if has != wants:
        raise RuntimeError(f"{op}: v must have the shapes {wants}, not {has}")
    return vectors


def _finished(model: Any, values: Tensors, create_graph: bool) -> Any:
    return _like(model, values if create_graph else [each.detach() for each in values])


def _slopes(op: str, returned: Any, variables: Tensors, strict: bool) -> list[Tensor]:
    if not isinstance(returned, Tensor) or returned.numel() != 1:
        raise RuntimeError(f"{op}: the function must give one value, in a single tensor")
    return pull_back([returned], variables, [returned.new_ones(returned.shape)], True, strict)


@enable_grad()
def vjp(
    func: Callable[..., Any],
    inputs: Inputs,
    v: Inputs | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Return `func(*inputs)` and `v @ jacobian`.

    With `strict`, here and below, an output that does not depend on an input is an error.
    """
    variables, returned, outputs = _evaluate("vjp", func, inputs, create_graph)
    products = pull_back(outputs, variables, _vectors("vjp", v, outputs), create_graph, strict)
    return _finished(returned, outputs, create_graph), _finished(inputs, products, create_graph)


@enable_grad()
def jvp(
    func: Callable[..., Any],
    inputs: Inputs,
    v: Inputs | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Return `func(*inputs)` and `jacobian @ v`."""
    variables, returned, outputs = _evaluate("jvp", func, inputs, create_graph)
    push_forward = pushing_forward(outputs, variables, create_graph, strict)
    products = push_forward(_vectors("jvp", v, variables))
    return _finished(returned, outputs, create_graph), _finished(returned, products, create_graph)


@enable_grad()
def vhp(
    func: Callable[..., Tensor],
    inputs: Inputs,
    v: Inputs | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """Return `func(*inputs)`, which is a single value, and `v @ hessian`."""
    variables, returned, outputs = _evaluate("vhp", func, inputs, create_graph)
    slopes = _slopes("vhp", returned, variables, strict)
    products = pull_back(slopes, variables, _vectors("vhp", v, variables), create_graph, strict)
    return _finished(returned, outputs, create_graph), _finished(inputs, products, create_graph)


@enable_grad()
def hvp(
    func: Callable[..., Tensor],
    inputs: Inputs,
    v: Inputs | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """Return `func(*inputs)`, which is a single value, and `hessian @ v`. `vhp` is quicker."""
    variables, returned, outputs = _evaluate("hvp", func, inputs, create_graph)
    slopes = _slopes("hvp", returned, variables, strict)
    push_forward = pushing_forward(slopes, variables, create_graph, strict)
    products = push_forward(_vectors("hvp", v, variables))
    return _finished(returned, outputs, create_graph), _finished(inputs, products, create_graph)


def _check_strategy(strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"the strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}")


@enable_grad()
def jacobian(
    func: Callable[..., Any],
    inputs: Inputs,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return the derivatives of `func`, shaped as the output followed by the input.

    Tuples of outputs and of inputs give nested tuples, outputs outermost. `vectorize` and
    `strategy` are hints that cannot change the result, and have no effect.
    """
    _check_strategy(strategy)
    variables, returned, outputs = _evaluate("jacobian", func, inputs, create_graph)
    rows = [jacobian_blocks(output, variables, create_graph, strict) for output in outputs]
    return _like(returned, [_like(inputs, blocks) for blocks in rows])


def hessian(
    func: Callable[..., Tensor],
    inputs: Inputs,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Return the second derivatives of a function with a single value."""

    def gradient(*variables: Tensor) -> Any:
        return _like(inputs, _slopes("hessian", func(*variables), variables, strict))

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)
