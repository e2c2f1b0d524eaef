"""Chooses and configures the kernels in shaders/ for each kind of instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from webml.backends.webgpu.builder import Launch
from webml.backends.webgpu.kernels import (
    attention,
    channel_norm,
    convolution,
    indexing,
    maps,
    matmul,
    optimizer,
    ordering,
    packed,
    recurrence,
    reduce,
    rows,
    windows,
)
from webml.backends.webgpu.target import Target
from webml.core import instructions as kinds
from webml.core.instructions import Instruction

# These take the maps that follow them into their kernels.
_HEADS: dict[str, Callable[[Sequence[Instruction], maps.Chain, Target], list[Launch]]] = {
    kinds.MAP: maps.launch,
    kinds.MATMUL: matmul.launch,
    kinds.PACKED_MATMUL: packed.product,
    kinds.CONVOLUTION: convolution.forward,
    kinds.TRANSPOSED_CONVOLUTION: convolution.transposed,
    kinds.CONVOLUTION_WEIGHT: convolution.weight_gradient,
    kinds.CHANNEL_NORM: channel_norm.forward,
    kinds.LAYER_NORM_BACKWARD: rows.layer_norm_backward,
}

_LOWERINGS: dict[str, Callable[[Instruction, Target], list[Launch]]] = {
    kinds.REDUCE: reduce.reduce,
    kinds.GATHER: indexing.gather,
    kinds.PACKED_GATHER: packed.gather,
    kinds.SCATTER: indexing.scatter,
    kinds.SCAN: ordering.scan,
    kinds.SORT: ordering.sort,
    kinds.UNFOLD: windows.unfold,
    kinds.FOLD: windows.fold,
    kinds.SOFTMAX: rows.softmax,
    kinds.SOFTMAX_BACKWARD: rows.softmax_backward,
    kinds.LAYER_NORM: rows.layer_norm,
    kinds.LAYER_NORM_PARAMETERS_BACKWARD: rows.layer_norm_parameters_backward,
    kinds.CROSS_ENTROPY: rows.cross_entropy,
    kinds.CROSS_ENTROPY_BACKWARD: rows.cross_entropy_backward,
    kinds.CHANNEL_NORM_BACKWARD: channel_norm.backward,
    kinds.POOL: windows.pool,
    kinds.POOL_BACKWARD: windows.pool_backward,
    kinds.RESAMPLE: windows.resample,
    kinds.RECURRENCE: recurrence.forward,
    kinds.RECURRENCE_BACKWARD: recurrence.backward,
    kinds.ATTENTION: attention.forward,
    kinds.ATTENTION_BACKWARD: attention.backward,
    kinds.SUM_SQUARES: optimizer.sum_terms,
    kinds.COUNT_OVERFLOWS: optimizer.sum_terms,
    kinds.SCALE: optimizer.scale,
    kinds.ADAM: optimizer.adam,
}


def lower(group: tuple[Instruction, ...], live: frozenset[int], target: Target) -> Sequence[Launch]:
    """Return the launches of a fused group. `live` has the written slots that are needed later."""
    head = maps.head_of(group)
    kind = group[head].kind
    if kind not in _HEADS:
        return _LOWERINGS[kind](group[0], target)
    return _HEADS[kind](group[head:], maps.Chain(group, live, target.style), target) if live else []
