"""Limits on the size of gradients."""

from __future__ import annotations

import math
from collections.abc import Iterable

import webml
from webml import Tensor
from webml.ops.optimizer import scale_, sum_squares

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [gradient for each in _listed(parameters) if (gradient := each.grad) is not None]


def _by_device(tensors: list[Tensor]) -> list[list[Tensor]]:
    parts = [each for each in tensors if not each.is_cpu], [each for each in tensors if each.is_cpu]
    return [part for part in parts if part]


def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Return the norm of all the tensors' elements together, as a 0-d tensor on their device."""
    listed, order = _listed(tensors), float(norm_type)
    if not listed:
        return webml.tensor(0.0)
    with webml.no_grad():
        if order == 2:
            first, *rest = map(sum_squares, _by_device(listed))
            total = sum(rest, first).sqrt()
        else:
            total = webml.stack([each.norm(order).to(listed[0].device) for each in listed])
            total = total.norm(order)
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(
            f"the total norm of order {order} is non-finite, so it cannot be clipped"
        )
    return total


def _clip(gradients: list[Tensor], max_norm: float, total_norm: Tensor) -> None:
    with webml.no_grad():
        factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
        for part in _by_device(gradients):
            scale_(part, factor.to(part[0].device))


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients by `max_norm / total_norm`, if that is less than one."""
    _clip(_gradients(parameters), max_norm, total_norm)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`.

    Return the norm from before, as a tensor. Only `error_if_nonfinite` reads it back.
    """
    gradients = _gradients(parameters)
    total = get_total_norm(gradients, norm_type, error_if_nonfinite)
    _clip(gradients, max_norm, total)
    return total


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to ±`clip_value`."""
    with webml.no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-clip_value, clip_value)
