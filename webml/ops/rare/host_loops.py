"""Python functions of each element, which only the CPU can run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from webml.ops.creation import tensor as from_values
from webml.tensor import Tensor


def _overwrite(op: str, function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    operands = [target, *(other.expand_as(target) for other in others)]
    if not all(each.is_cpu for each in operands):
        raise TypeError(f"{op} is only implemented on CPU tensors")
    if any(each.requires_grad for each in operands):
        raise RuntimeError(f"{op}: a tensor requires grad; detach() it first")
    values = list(map(function, *(each.flatten().tolist() for each in operands)))
    return target.copy_(from_values(values, dtype=target.dtype, device="cpu").view(target.shape))


def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element `x` by `callable(x)`."""
    return _overwrite("apply_", callable, input)


def map_(input: Tensor, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """Replace each element `x` by `callable(x, y)`, where `y` is that of `tensor`."""
    return _overwrite("map_", callable, input, tensor)
