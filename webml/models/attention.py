"""Causal self-attention, and the cache that lets it go on from earlier tokens."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import webml
import webml.nn.functional as F
from webml import Tensor, nn


class Heads(NamedTuple):
    """What attention works on, each of shape (batch, heads, time, head width).

    Rotary positions must already be applied. Keys and values may have fewer heads than the query:
    each of theirs then serves a group of neighbouring heads.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    joined: Tensor | None = None
    """Keys and values as (batch, time, 2, heads, head width), if that takes no copy to give."""


class Cache(Protocol):
    """What a forward pass is given by a caller that keeps or watches its attention."""

    positions: Tensor
    """Where in the context the tokens of the current call are, of shape (time,)."""

    def attend(self, layer: nn.Module, heads: Heads) -> Tensor:
        """Do the work of `attend` for `layer`."""


def attend(layer: nn.Module, heads: Heads, cache: Cache | None, dropout: float = 0.0) -> Tensor:
    """Return what each token takes from those up to it, as (batch, time, heads * head width).

    Every family's attention module calls this, and passes itself as `layer`.
    """
    return _mix(heads, None, dropout) if cache is None else cache.attend(layer, heads)


def attention_weights(heads: Heads) -> Tensor:
    """Return the weights that `attend` uses, in float32: (batch, heads, queries, keys)."""
    query, key = heads.query.float(), heads.key.float()
    _, count, time, head_width = query.shape
    if key.shape[1] != count:
        key = key.repeat_interleave(count // key.shape[1], dim=1)
    scores = query @ key.transpose(2, 3) / math.sqrt(head_width)
    places = webml.arange(time, device=query.device)
    return scores.masked_fill(places > places.unsqueeze(1), -math.inf).softmax(-1)


def _mix(heads: Heads, mask: Tensor | None, dropout: float) -> Tensor:
    query, key, value, _ = heads
    mixed = F.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=mask,
        dropout_p=dropout,
        is_causal=mask is None,
        enable_gqa=key.shape[1] != query.shape[1],
    )
    return mixed.transpose(1, 2).flatten(2)


class KeyValueCache:
    """Keys and values for `capacity` tokens of each sequence, written in place.

    A layer gets its room when it first attends, so the cache needs to know nothing of the model.
    """

    def __init__(self, capacity: int, device: webml.device, dtype: webml.dtype) -> None:
        self._capacity = capacity
        self._dtype = dtype
        self._layers: dict[int, Tensor] = {}
        self.positions = webml.zeros(0, dtype=webml.int64, device=device)
        self.mask: Tensor | None = None
        """Which of the first keys each new token sees; None while a prompt sees only itself."""

    def attend(self, layer: nn.Module, heads: Heads) -> Tensor:
        stored = self._room(layer, heads.key)
        if heads.joined is not None:  # One write in place of two.
            self._write(stored, heads.joined)
        else:
            self._write(stored[:, :, 0], heads.key.transpose(1, 2))
            self._write(stored[:, :, 1], heads.value.transpose(1, 2))
        if self.mask is not None:
            seen = stored[:, : self.mask.shape[-1]].permute(2, 0, 3, 1, 4)
            heads = Heads(heads.query, *seen.to(heads.query.dtype).unbind(0))
        return _mix(heads, self.mask, 0.0)

    def _room(self, layer: nn.Module, key: Tensor) -> Tensor:
        if id(layer) not in self._layers:
            batch, count, _, head_width = key.shape
            shape = (batch, self._capacity, 2, count, head_width)
            self._layers[id(layer)] = key.new_zeros(shape, dtype=self._dtype)
        return self._layers[id(layer)]

    def _write(self, room: Tensor, new: Tensor) -> None:
        room.index_copy_(1, self.positions, new.to(room.dtype))

    def grow(self, capacity: int) -> None:
        """Make room for more tokens, and keep those that are there."""
        for layer, stored in self._layers.items():
            self._layers[layer] = F.pad(stored, (0, 0) * 3 + (0, capacity - self._capacity))
        self._capacity = capacity

    def clear(self) -> None:
        # A NaN from an earlier call would get through a mask that is applied by multiplication.
        for stored in self._layers.values():
            stored.zero_()
