"""Sums, means and maxima of groups of embeddings."""

from __future__ import annotations

import webml
from webml import Tensor
from webml.nn.functional._linear import embedding
from webml.ops.maps import required
from webml.ops.rows import widened


def _checked_offsets(offsets: Tensor, count: int) -> Tensor:
    places = webml.arange(len(offsets), device=offsets.device)
    is_ordered = webml.where(places == 0, offsets == 0, offsets >= offsets.roll(1))
    error = RuntimeError(f"embedding_bag: the offsets must rise from 0 to at most {count}")
    return required(offsets.long(), is_ordered & (offsets <= count), error)


def _maxima(rows: Tensor, is_padding: Tensor, bags: Tensor, starts: Tensor) -> Tensor:
    """Return the first maximum of each column of each bag. An empty bag gets any row."""
    keys = rows.detach().masked_fill(is_padding, webml.finfo(rows.dtype).min)
    by_value = keys.sort(dim=0, descending=True, stable=True).indices
    by_bag = by_value.gather(0, bags[by_value].sort(dim=0, stable=True).indices)
    return rows.gather(0, by_bag[starts.clamp(max=len(rows) - 1)])


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Look up rows of `weight`, and return the "sum", "mean" or "max" of each bag of them.

    A bag is a row of a 2-d `input`, or the part of a 1-d one from an offset to the next. Entries
    that equal `padding_idx` do not count, and an empty bag gives zeros.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: the mode must be sum, mean or max, got {mode!r}")
    if mode == "max" and scale_grad_by_freq:
        raise ValueError("embedding_bag: the mode max cannot scale gradients by frequency")
    if weight.ndim != 2:
        raise ValueError(f"embedding_bag: the weight must be a matrix, got {tuple(weight.shape)}")
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            raise ValueError("embedding_bag: per_sample_weights must have the input's shape")
        if mode != "sum":
            raise NotImplementedError("embedding_bag: per_sample_weights needs the mode sum")
    if input.ndim == 2 and offsets is None:
        starts = webml.arange(len(input) + 1, device=input.device) * input.shape[1]
        include_last_offset = True
    elif input.ndim == 1 and offsets is not None and offsets.ndim == 1:
        starts = _checked_offsets(offsets, len(input))
    else:
        raise ValueError("embedding_bag: give a 2-d input, or a 1-d input with 1-d offsets")

    ids = input.flatten()
    options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = widened(embedding(ids, weight, *options))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    is_padding = (ids == (-1 if padding_idx is None else padding_idx % len(weight))).unsqueeze(1)
    # What follows the last offset is one more bag, which `include_last_offset` drops.
    bags = webml.searchsorted(starts, webml.arange(len(ids), device=ids.device), right=True) - 1
    counts = rows.new_zeros(len(starts), 1).index_add(0, bags, (~is_padding).to(rows.dtype))
    if mode == "max" and len(ids):
        result = _maxima(rows, is_padding, bags, starts).masked_fill(counts == 0, 0)
    else:
        result = rows.new_zeros(len(starts), weight.shape[1])
        result = result.index_add(0, bags, rows.masked_fill(is_padding, 0))
        result = result / counts.clamp(min=1) if mode == "mean" else result
    return result[: len(starts) - include_last_offset].to(weight.dtype)
