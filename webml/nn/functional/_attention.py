"""Attention with its projections."""

from __future__ import annotations

import math
from typing import Any

import webml
from webml import Tensor
from webml.nn.functional._activations import softmax
from webml.nn.functional._dropout import dropout
from webml.ops.attention import scaled_dot_product_attention
from webml.ops.generator import follows_pytorch
from webml.ops.matmul import linear
from webml.ops.padding import pad


def _additive(mask: Tensor, dtype: Any) -> Tensor:
    if mask.is_floating_point():
        return mask
    if mask.dtype is not webml.bool:
        raise TypeError(f"an attention mask must be bool or floating point, got {mask.dtype}")
    return webml.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)


def _merged_mask(
    attention: Tensor | None, padding: Tensor | None, shape: tuple[int, ...], dtype: Any
) -> Tensor | None:
    """Merge both masks into one that is added to scores of `shape`."""
    batch, heads, queries, keys = shape
    mask = None
    if attention is not None:
        allowed = ((queries, keys), (batch * heads, queries, keys))
        if attention.shape not in allowed:
            found = tuple(attention.shape)
            raise RuntimeError(f"attn_mask must be {allowed[0]} or {allowed[1]}, got {found}")
        mask = _additive(attention if attention.ndim == 2 else attention.reshape(shape), dtype)
    if padding is not None:
        if padding.shape != (batch, keys):
            found = tuple(padding.shape)
            raise RuntimeError(f"key_padding_mask must be {(batch, keys)}, got {found}")
        padding = _additive(padding, dtype).reshape(batch, 1, 1, keys)
        mask = padding if mask is None else mask + padding
    return mask


def _project(inputs: tuple[Tensor, ...], weights: Any, bias: Tensor | None) -> list[Tensor]:
    """Project the query, key and value, by three weights or by one that stacks them."""
    if isinstance(weights, Tensor):
        if inputs[0] is inputs[1] is inputs[2]:
            return list(linear(inputs[0], weights, bias).chunk(3, -1))
        weights = weights.chunk(3)
    return list(map(linear, inputs, weights, (None,) * 3 if bias is None else bias.chunk(3)))


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Compute what `MultiheadAttention` does, from its weights.

    `static_k` and `static_v`, of shape (N * heads, S, size), replace the projected keys and values.
    """
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
        shapes = ", ".join(str(tuple(part.shape)) for part in (query, key, value))
        raise RuntimeError(f"MultiheadAttention: expected all 2D or all 3D, got {shapes}")
    if query.shape[-1] != embed_dim_to_check:
        found = query.shape[-1]
        raise RuntimeError(
            f"MultiheadAttention: expected {embed_dim_to_check} features, got {found}"
        )
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal describes attn_mask, so pass that mask as well")
    batched = query.ndim == 3
    separate = (q_proj_weight, k_proj_weight, v_proj_weight)
    projections = separate if use_separate_proj_weight else in_proj_weight
    parts = _project((query, key, value), projections, in_proj_bias)
    if not batched:
        parts = [part.unsqueeze(0) for part in parts]
        key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
    elif not batch_first:
        parts = [part.transpose(0, 1) for part in parts]
    batch, length, width = parts[0].shape
    size = width // num_heads
    for place, static in ((1, static_k), (2, static_v)):
        if static is not None:
            parts[place] = static.unflatten(0, (batch, num_heads)).transpose(1, 2).flatten(2)
    shape = (batch, num_heads, length, parts[1].shape[1])
    mask = _merged_mask(attn_mask, key_padding_mask, shape, parts[0].dtype)

    extras: list[Any] = [] if bias_k is None and bias_v is None else [(bias_k, bias_v)]
    if add_zero_attn:
        extras.append((parts[1].new_zeros(1, 1, width),) * 2)
    for extra in extras:
        for place, row in zip((1, 2), extra, strict=True):
            parts[place] = webml.cat([parts[place], row.expand(batch, 1, -1)], 1)
        mask = None if mask is None else pad(mask, (0, 1))

    q, k, v = (part.unflatten(-1, (num_heads, size)).transpose(1, 2) for part in parts)
    chance = dropout_p if training else 0.0
    weights = None
    if need_weights:
        scores = (q / math.sqrt(size)) @ k.transpose(-2, -1)
        weights = dropout(softmax(scores if mask is None else scores + mask, -1), chance)
        heads = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    elif is_causal and key_padding_mask is None and not extras:
        heads = scaled_dot_product_attention(q, k, v, None, chance, is_causal=True)
    else:
        heads = scaled_dot_product_attention(q, k, v, mask, chance)

    merged = heads.transpose(1, 2).flatten(2)
    if not batched:
        merged, weights = merged[0], None if weights is None else weights[0]
    elif not batch_first:
        merged = merged.transpose(0, 1)
    elif training and follows_pytorch(merged):
        # PyTorch's result has time first in memory, and a dropout after it draws in that order.
        result = linear(merged.transpose(0, 1), out_proj_weight, out_proj_bias)
        return result.transpose(0, 1), weights
    return linear(merged, out_proj_weight, out_proj_bias), weights
