"""Attention with its projections."""

from __future__ import annotations

import math
from typing import Any

import webml
from webml import Tensor
from webml.nn import functional as F
from webml.nn import init
from webml.nn.modules.linear import Linear
from webml.nn.modules.module import Module
from webml.nn.parameter import empty_parameter
from webml.ops.generator import follows_pytorch


def _additive(mask: Tensor, dtype: Any) -> Tensor:
    if mask.is_floating_point():
        return mask
    if mask.dtype is not webml.bool:
        raise TypeError(f"an attention mask must be bool or floating point, got {mask.dtype}")
    return webml.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)


class NonDynamicallyQuantizableLinear(Linear):
    """A `Linear`, under the name that PyTorch prints for attention's output layer."""


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and projects the result.

    Inputs are (T, N, features), (N, T, features) with `batch_first`, or (T, features). A boolean
    mask is True where attention is forbidden, and a float mask is added to the scores. Pass
    `need_weights=False` for the fused kernel, which never stores the scores.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} does not divide into {num_heads} heads")
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first
        packed = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), packed),
            ("q_proj_weight", (embed_dim, embed_dim), not packed),
            ("k_proj_weight", (embed_dim, self.kdim), not packed),
            ("v_proj_weight", (embed_dim, self.vdim), not packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, empty_parameter(shape, device, dtype) if wanted else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            if name.endswith("weight"):
                init.xavier_uniform_(parameter)
            elif name.startswith("bias"):
                init.xavier_normal_(parameter)
        if self.in_proj_bias is not None:
            init.zeros_(self.in_proj_bias)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        elif query is key is value:
            return list(F.linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1))
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def _mask(
        self, attention: Tensor | None, padding: Tensor | None, shape: tuple[int, ...], dtype: Any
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

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            shapes = ", ".join(str(tuple(part.shape)) for part in (query, key, value))
            raise RuntimeError(f"MultiheadAttention: expected all 2D or all 3D, got {shapes}")
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal describes attn_mask, so pass that mask as well")
        batched = query.ndim == 3
        parts = self._project(query, key, value)
        if not batched:
            parts = [part.unsqueeze(0) for part in parts]
            key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
        elif not self.batch_first:
            parts = [part.transpose(0, 1) for part in parts]
        batch, length, _ = parts[0].shape
        shape = (batch, self.num_heads, length, parts[1].shape[1])
        mask = self._mask(attn_mask, key_padding_mask, shape, parts[0].dtype)

        extras = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        if self.add_zero_attn:
            extras.append((parts[1].new_zeros(1, 1, self.embed_dim),) * 2)
        for extra in extras:
            for place, row in zip((1, 2), extra, strict=True):
                parts[place] = webml.cat([parts[place], row.expand(batch, 1, -1)], 1)
            mask = None if mask is None else F.pad(mask, (0, 1))

        q, k, v = (p.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2) for p in parts)
        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            scores = (q / math.sqrt(self.head_dim)) @ k.transpose(-2, -1)
            weights = F.dropout(F.softmax(scores if mask is None else scores + mask, -1), dropout)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        elif is_causal and key_padding_mask is None and not extras:
            heads = F.scaled_dot_product_attention(q, k, v, None, dropout, is_causal=True)
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout)

        merged = heads.transpose(1, 2).flatten(2)
        if not batched:
            merged, weights = merged[0], None if weights is None else weights[0]
        elif not self.batch_first:
            merged = merged.transpose(0, 1)
        elif self.training and follows_pytorch(merged):
            # PyTorch's result has time first in memory, and a dropout after it draws in that order.
            result = F.linear(merged.transpose(0, 1), self.out_proj.weight, self.out_proj.bias)
            return result.transpose(0, 1), weights
        return F.linear(merged, self.out_proj.weight, self.out_proj.bias), weights
