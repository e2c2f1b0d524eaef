"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.nn._packed import PackedSequence

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences into (T, N, ...) or (N, T, ...), padding each to the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', got {padding_side!r}")
    sequences = list(sequences)
    longest = max(map(len, sequences))
    padded = []
    for sequence in sequences:
        filler = sequence.new_full((longest - len(sequence), *sequence.shape[1:]), padding_value)
        parts = [sequence, filler] if padding_side == "right" else [filler, sequence]
        padded.append(webml.cat(parts))
    return webml.stack(padded, 0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of a batch, so that a recurrent layer stops at each sequence's end."""
    steps = input.transpose(0, 1) if batch_first else input
    longest, batch = steps.shape[:2]
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else lengths, np.int64)
    if len(counts) != batch or counts.min() < 1 or counts.max() > longest:
        raise RuntimeError(f"expected {batch} lengths from 1 to {longest}, got {counts.tolist()}")
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (counts[order] != counts).any():
        raise RuntimeError("the lengths must be in decreasing order; or pass enforce_sorted=False")
    present = np.arange(counts.max())[:, None] < counts[order]
    times, places = np.nonzero(present)

    def indices(values: Any) -> Tensor:
        return webml.tensor(values, dtype=webml.int64, device=input.device)

    data = steps[indices(times), indices(order[places])]
    sizes = webml.tensor(present.sum(1), dtype=webml.int64, device="cpu")
    if enforce_sorted:
        return PackedSequence(data, sizes)
    return PackedSequence(data, sizes, indices(order), indices(np.argsort(order)))


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`. Return the padded batch, and the lengths on the CPU."""
    sizes = sequence.batch_sizes.tolist()
    if total_length is not None:
        if total_length < len(sizes):
            raise ValueError(f"total_length {total_length} is less than the longest, {len(sizes)}")
        sizes += [0] * (total_length - len(sizes))
    padded = pad_sequence(sequence.data.split(sizes), True, padding_value)
    counts = (np.arange(sizes[0])[:, None] < np.array(sizes)).sum(1)
    lengths = webml.tensor(counts, dtype=webml.int64, device="cpu")
    if sequence.unsorted_indices is not None:
        padded = padded.index_select(1, sequence.unsorted_indices)
        lengths = lengths[sequence.unsorted_indices.cpu()]
    return padded.transpose(0, 1) if batch_first else padded, lengths
