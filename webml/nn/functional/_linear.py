"""Table look-ups and the bilinear form."""

from __future__ import annotations

import webml
from webml import Tensor
from webml.ops import gather
from webml.ops.matmul import linear


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`y[o] = input1 @ weight[o] @ input2 + bias[o]`, over the inputs' last dimension."""
    if input1.shape[:-1] != input2.shape[:-1] or weight.ndim != 3:
        shapes = ", ".join(str(tuple(each.shape)) for each in (input1, input2, weight))
        raise RuntimeError(f"bilinear: the shapes {shapes} do not fit together")
    halves = linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (halves @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    With `max_norm`, rows that are looked up are first shrunk to that norm, in place. With
    `scale_grad_by_freq`, a row's gradient is divided by the number of times that it is looked up.
    """
    if sparse:
        raise NotImplementedError("embedding: sparse=True is not supported")
    if max_norm is not None:
        rows = gather.embedding(input, weight.detach())
        norms = rows.norm(norm_type, -1, keepdim=True)
        weight.detach()[input] = rows * webml.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return gather.embedding(input, weight, padding_idx, scale_grad_by_freq)
