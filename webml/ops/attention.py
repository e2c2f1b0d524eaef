"""Scaled dot-product attention."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from webml.autograd.grad_mode import enabled
from webml.core.dtype import DType, bool_, float32
from webml.core.instructions import ATTENTION, ATTENTION_BACKWARD, MAX_HEAD_SIZE
from webml.core.layout import Layout, Shape, contiguous
from webml.core.views import broadcast_shapes, permuted
from webml.ops.autocast import autocast_dtype
from webml.ops.base import Gradients, Needs, allocate, emit, needs_grad, new, recomposed, record
from webml.ops.choices import dropout
from webml.ops.generator import KeyTape, draw_key
from webml.ops.matmul import product
from webml.ops.rows import require_float, widened
from webml.ops.softmax import softmax
from webml.tensor import Tensor

_NAME = "scaled_dot_product_attention"


@lru_cache(maxsize=1024)
def _batch_shape(q: Shape, k: Shape, v: Shape, mask: Shape) -> Shape:
    """Check the shapes, and return the dimensions before the last two."""
    batch = broadcast_shapes(q[:-2], k[:-2], v[:-2])
    if batch is None or min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(f"{_NAME}: query {q}, key {k} and value {v} do not fit together")
    scores = (*batch, q[-2], k[-2])
    if broadcast_shapes(mask, scores) != scores:
        raise RuntimeError(f"{_NAME}: a mask of shape {mask} does not fit scores of {scores}")
    return batch


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value`, for (..., heads, T, size) inputs.

    A boolean mask is True where attention is allowed, and a float mask is added. With `is_causal`,
    query i sees keys 0 to i. A query that sees no key gives zeros. `scale` defaults to
    `1 / sqrt(size)`. With `enable_gqa`, groups of query heads share a key and value head.

    On the GPU the scores are not saved for backward, unless a head is wider than 128, the values
    are not as wide as the keys, the mask needs a gradient, or there are more than four dimensions.
    """
    require_float(_NAME, query)
    if half := autocast_dtype(query):
        query, key, value = query.to(half), key.to(half), value.to(half)
    if not query._layout.dtype is key._layout.dtype is value._layout.dtype:
        dtypes = f"{query.dtype}, {key.dtype} and {value.dtype}"
        raise RuntimeError(f"{_NAME}: query, key and value must have one dtype, not {dtypes}")
    if attn_mask is not None and not (attn_mask.dtype is bool_ or attn_mask.is_floating_point()):
        raise RuntimeError(f"{_NAME}: the mask must be bool or floating point: {attn_mask.dtype}")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
    q, k, v = query._layout.shape, key._layout.shape, value._layout.shape
    if enable_gqa:
        k, v = _repeated_shape(q, k), _repeated_shape(q, v)
    batch = _batch_shape(q, k, v, () if attn_mask is None else attn_mask._layout.shape)
    scale = 1 / math.sqrt(max(q[-1], 1)) if scale is None else float(scale)
    fits = len(batch) <= 2 and q[-1] == v[-1] <= MAX_HEAD_SIZE and 0 not in q + k
    is_composed = query.is_cpu or not fits or dropout_p == 1 or needs_grad(attn_mask)
    is_broadcast = not q[:-2] == k[:-2] == v[:-2]
    # The kernel reads shared heads where they are.
    if enable_gqa and (is_composed or is_broadcast or len(batch) != 2):
        key, value = _shared_by(query, key), _shared_by(query, value)
    if is_broadcast:
        query, key, value = (each.expand(*batch, -1, -1) for each in (query, key, value))

    if is_composed:
        y = composed_attention(query, key, value, attn_mask, dropout_p, is_causal, scale)
        # The kernel's order in memory, so that the same views work on every device.
        return y.transpose(1, 2).contiguous().transpose(1, 2) if len(batch) == 2 else y
    if len(batch) == 2:
        return _fused(query, key, value, attn_mask, dropout_p, is_causal, scale)
    query, key, value = (each.reshape(-1, 1, *each.shape[-2:]) for each in (query, key, value))
    mask = attn_mask.unsqueeze(1) if attn_mask is not None and attn_mask.ndim == 3 else attn_mask
    return _fused(query, key, value, mask, dropout_p, is_causal, scale).reshape(*batch, *q[-2:])


def _repeated_shape(query: Shape, heads: Shape) -> Shape:
    if min(len(query), len(heads)) < 3 or query[-3] % heads[-3]:
        raise RuntimeError(f"{_NAME}: the heads of {query} and {heads} do not form groups")
    return (*heads[:-3], query[-3], *heads[-2:])


def _shared_by(query: Tensor, heads: Tensor) -> Tensor:
    """Repeat each key or value head for the query heads of its group."""
    group = query.shape[-3] // heads.shape[-3]
    return heads.unsqueeze(-3).expand(*heads.shape[:-2], group, -1, -1).flatten(-4, -3)


def composed_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, causal: bool, scale: float
) -> Tensor:
    """Return what the kernel does, from plain ops. It drops the same probabilities."""
    wide = widened(q)
    scores = product(wide * scale, k.mT, dtype=wide.dtype)
    if causal:
        later = scores.new_ones(scores.shape[-2:], dtype=bool_).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    if mask is None:
        weights = softmax(scores, -1)
    else:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype is bool_ else scores + mask
        blind = (scores == -math.inf).all(-1, keepdim=True)
        weights = softmax(scores.masked_fill(blind, 0), -1).masked_fill(blind, 0)
    return product(dropout(weights, p, True), v, dtype=q.dtype)


@lru_cache(maxsize=1024)
def _time_major(dtype: DType, shape: Shape) -> Layout:
    """Lay (B, H, T, D) out as (B, T, H, D), so that merging the heads is free."""
    batch, heads, length, size = shape
    return permuted(contiguous(dtype, (batch, length, heads, size)), (0, 2, 1, 3))


def _new_heads(like: Tensor, heads: int) -> Tensor:
    dtype, (batch, _, length, size), _, _ = like._layout
    return allocate(like._storage.backend, _time_major(dtype, (batch, heads, length, size)))


def _fused(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, causal: bool, scale: float
) -> Tensor:
    inputs = (q, k, v, mask, draw_key(q) if p else None, scale, float(p))
    y, log_sum_exp = _new_heads(q, q._layout.shape[1]), new(q, q._layout.shape[:3], float32)
    emit(ATTENTION, (bool(causal),), inputs, (y, log_sum_exp))
    record(_NAME, y, (q, k, v), _backward, bool(causal), *inputs, y, log_sum_exp)
    return y


def _backward(
    needs: Needs, dy: Tensor, causal: bool, q: Tensor, k: Tensor, v: Tensor, *rest: Any
) -> Gradients:
    if enabled.get():
        mask, key, scale, p = rest[:4]

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return composed_attention(q, _shared_by(q, k), _shared_by(q, v), mask, p, causal, scale)

        tape = KeyTape()
        tape.keys.append(key)
        with tape.replay():
            return recomposed(needs, dy, attend, q, k, v)
    heads = q._layout.shape[1]
    dq, dk, dv = (_new_heads(each, heads) for each in (q, k, v))
    emit(ATTENTION_BACKWARD, (causal,), (q, k, v, *rest, dy), (dq, dk, dv))
    return dq, _summed_by_group(dk, k), _summed_by_group(dv, v)


def _summed_by_group(gradient: Tensor, heads: Tensor) -> Tensor:
    count = heads._layout.shape[1]
    if gradient._layout.shape[1] == count:
        return gradient
    return gradient.transpose(1, 2).unflatten(2, (count, -1)).sum(3).transpose(1, 2)
