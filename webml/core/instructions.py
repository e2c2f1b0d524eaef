"""The instruction set: all that a backend has to do.

Rules for every instruction:

- Its arguments are already checked, and no output is empty. Inputs may be empty.
- Operands may have any strides and offset, unless a kind says otherwise. No output overlaps itself.
- An output overlaps an input only where both are the same operand, and only in the kinds that say
  so. They may share a storage without overlapping.
- Operands that compute in float32, such as float16 and float32, may come in any mix.
- Complex operands go to maps, sums, means, matmuls, gathers and scatters. A backend raises by name
  for what else it cannot do with them.
- An optional input that is absent is None.

The kinds up to FOLD, and the optimizer's, run on every backend. The fused kinds between them
run on the GPU alone: each has a composition in `webml.ops` that defines its result.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from webml.core.layout import Layout

Operand = tuple[int, Layout]
"""A storage id and a view of it. Holding an id, not a Storage, keeps no memory alive."""

Input = Operand | float | int | None
"""Numbers are parameters of a kernel: a new value never compiles a new one."""


class Instruction(NamedTuple):
    """One unit of work. `options` is hashable and selects the kernel."""

    kind: str
    options: tuple[Any, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Operand, ...]


MAP = "map"
"""Options (function, dtype); inputs as `webml.core.maps` lists them; one output.

Inputs are broadcast to the output's shape and converted to `dtype`. The result is converted to the
output's dtype. May be in place.
"""

REDUCE = "reduce"
"""Options (function, dims); input x; one output, shaped like x with size 1 at each of `dims`.

Functions: sum, mean, prod, max, min, argmax, argmin. NaN wins every comparison, and the first of
equals is chosen. An arg function gives the row-major position within `dims`, which are ascending.
Sum, mean and prod accumulate in the output's dtype, and they alone accept an empty x.
"""

MATMUL = "matmul"
"""No options; inputs a (..., M, K), b (..., K, N), addend or None; output (..., M, N). Floats only.

The leading dimensions of a, b and the addend are broadcast to the output's, as are the addend's
last two. The addend may be the output itself. Beside a float16 factor, a float32 one may be rounded
to float16.
"""

PACKED_MATMUL = "packed_matmul"
"""Options (transposed,); inputs a (M, K), codes, addend or None, scales; output (M, N).

As MATMUL, where the codes and scales are a matrix in the format of `webml.core.packing`: (K, N), or
if it is transposed, (N, K).
"""

PACKED_GATHER = "packed_gather"
"""Inputs codes, scales, index (n,); output (n, columns): those rows of a packed matrix.

An index out of range is treated as in GATHER.
"""

GATHER = "gather"
"""Options (dim, wrap); inputs source, index; one output, shaped like index.

As `torch.gather`. An index with stride 0 along the other dimensions selects whole rows.
With `wrap`, negative indices count from the end. One out of range raises IndexError,
on the GPU at the next read.
"""

SCATTER = "scatter"
"""Options (dim, wrap, accumulate, is_checked); inputs index, source; the output is updated.

As `Tensor.scatter_`, or `scatter_add_` with `accumulate`. Index and source have one shape, and
source and output one dtype. Indices are treated as in GATHER. With `is_checked`, a GATHER has had
the same ones, so a read need not wait to learn that they are in range.
"""

SCAN = "scan"
"""Options (function, dim), where function is sum or prod; input x; an output of its shape."""

SORT = "sort"
"""Options (dim, descending); input x; outputs values, indices. Stable; NaN is the largest value."""

UNFOLD = "unfold"
"""Options (stride, padding, dilation), each (height, width); inputs image, fill; output patches.

The image is (N, C, H, W) and the patches are (N, C, kernel H, kernel W, out H, out W). Padding is
what lies before the image. Whatever falls outside the image, on any side, reads as `fill`.
"""

FOLD = "fold"
"""Options as UNFOLD; input patches; output image. The transpose of UNFOLD: overlaps are summed."""

CONVOLUTION = "convolution"
"""Options (stride, padding, dilation, groups); inputs image, weight, addend or None; output grid.

The first three options are as for UNFOLD. The image is (N, C, H, W), the weight is
(O, C / groups, kernel H, kernel W) and the grid is (N, O, out H, out W). None of them is empty.
The addend is broadcast to the output.
"""

TRANSPOSED_CONVOLUTION = "transposed_convolution"
"""As CONVOLUTION; inputs grid, weight, addend or None; output image.

Along each axis, the stride or the dilation is 1.
"""

CONVOLUTION_WEIGHT = "convolution_weight"
"""As CONVOLUTION; inputs image, grid, addend or None; output weight."""

PRODUCTS = frozenset(
    {MATMUL, PACKED_MATMUL, CONVOLUTION, TRANSPOSED_CONVOLUTION, CONVOLUTION_WEIGHT}
)

# Row kinds work along the last dimension of (rows, columns) operands.

SOFTMAX = "softmax"
"""Options (log,); input x; output y."""

SOFTMAX_BACKWARD = "softmax_backward"
"""Options (log,); inputs y, dy; output dx."""

LAYER_NORM = "layer_norm"
"""Options (centers,); inputs x, weight or None, bias or None, eps; outputs y, statistics.

The statistics are contiguous float32 (rows, 2): each row's mean and inverse deviation.
Unless it centers, the mean is taken as zero, which makes it RMSNorm.
"""

LAYER_NORM_BACKWARD = "layer_norm_backward"
"""Options (centers,); inputs x, weight or None, statistics, dy; output dx."""

LAYER_NORM_PARAMETERS_BACKWARD = "layer_norm_parameters_backward"
"""Inputs x, statistics, dy; outputs dweight, dbias, each (columns,)."""

CROSS_ENTROPY = "cross_entropy"
"""Options (ignore_index,); inputs logits, targets (rows,); outputs losses, log_sum_exp (rows,).

An ignored row's loss is 0. Another target out of range raises IndexError at the next read.
"""

CROSS_ENTROPY_BACKWARD = "cross_entropy_backward"
"""Options (ignore_index,); inputs logits, targets, log_sum_exp, dlosses (rows,); output dlogits.

May be in place.
"""

CHANNEL_NORM = "channel_norm"
"""Options (groups,); inputs x, weight, eps, bias, mean, variance, momentum; outputs y, and more.

x and y are (N, C, L). The weight and the bias are (C,) or None. Without groups it is BatchNorm, and
the statistics are (C,). With groups it is GroupNorm, and they are (N * groups,).

With y alone, the given mean and variance are used. Otherwise those of x are used, and are the next
two outputs. If a mean and a variance are given then, they are running ones, and are the last two
outputs as well. They move by the momentum, unless the GPU has an error to report.
"""

CHANNEL_NORM_BACKWARD = "channel_norm_backward"
"""Options (groups, whether the statistics were those of x); inputs x, weight, eps, mean, variance,
dy; outputs dweight, dbias and, if it is wanted, dx.
"""

POOL = "pool"
"""Options as UNFOLD, then the kernel's size; inputs image, divisor; outputs grid, and maybe places.

With a divisor each result is its window's sum over that. With None it is the window's maximum, and
the int32 places give the first such element's row-major position in the window. Floats only.
"""

POOL_BACKWARD = "pool_backward"
"""Options as POOL; inputs dgrid, divisor, places, of which one is None; output dimage."""

RESAMPLE = "resample"
"""Options (taps, offset, shift, ratios, transposed); input image (N, C, H, W); output likewise.

Along each axis, result i lies over the pixel `(i + offset) * ratio - shift`, and is the nearest
pixel below, or blends 2 or 4. With `transposed` it is the gradient of that. Floats only.
"""


class RecurrentCell(NamedTuple):
    """How many values a unit has: gates, parts of its state, and others for the backward pass."""

    gates: int
    states: int
    kept: int


# shaders/recurrence.wgsl numbers them in this order.
RECURRENT_CELLS = {
    "RNN_TANH": RecurrentCell(1, 1, 1),
    "RNN_RELU": RecurrentCell(1, 1, 1),
    "LSTM": RecurrentCell(4, 2, 4),
    "GRU": RecurrentCell(3, 1, 4),
}

RECURRENCE = "recurrence"
"""Options (mode, sizes); inputs first, weight, bias or None, projected; outputs last, y, [saved].

It is one layer, in D directions of which the second runs backward in time. Time step t has the
first `sizes[t]` of the B sequences, and the steps follow each other in the R rows. The first and
the last state are whole float32 storages of (D, B, states, H). The weight is (D, gates, H, H), the
bias (D, gates, H), the projected inputs (R, D, gates, H), y (R, D, H), and what is saved
(R, D, states + kept, H), which starts with the state before each step.
"""

RECURRENCE_BACKWARD = "recurrence_backward"
"""Options as RECURRENCE; inputs dlast, weight, saved, dy or None; outputs dfirst, dprojections.

dlast and dfirst are whole float32 storages of (D, B, gates + states, H), in which the gates' parts
are zero. The weight is transposed, to (D, 1, H, gates * H). dprojections is (1, R, D, gates, H).
For a GRU it is (2, ...): the gradient of the projected inputs, then that of the projected state.
"""

ATTENTION = "attention"
"""Options (causal,); inputs q, k, v, mask or None, key or None, scale, p; outputs y, log_sum_exp.

q and y are (B, H, Tq, D), k and v are (B, H, Tk, D), with D at most `MAX_HEAD_SIZE` and Tk at least
1. k and v may have a divisor of H as their heads, each for a group of neighbouring query heads.
The float32 log_sum_exp is contiguous (B, H, Tq). The mask, bool or float, is broadcast to
(B, H, Tq, Tk). A query that may see no key gives zeros. With a key, int32 (2,), a probability is
dropped where the `uniform` map over (B, H, Tq, Tk) is below p.
"""

ATTENTION_BACKWARD = "attention_backward"
"""Options (causal,); inputs as ATTENTION, then y, log_sum_exp, dy; outputs dq, dk, dv.

All three have H heads.
"""

MAX_HEAD_SIZE = 128

SUM_SQUARES = "sum_squares"
"""Inputs: any number of contiguous float operands, none empty; output: their 0-d sum of squares."""

COUNT_OVERFLOWS = "count_overflows"
"""As SUM_SQUARES, but counts the elements that are NaN, or reach the largest float32 in size."""

SCALE = "scale"
"""Input: a 0-d factor; outputs: any number of contiguous float operands, multiplied in place."""

ADAM = "adam"
"""Inputs settings, then n gradients; outputs n triples of parameter, first and second moment.

All are contiguous, and the outputs are updated. Settings are (n, 8), and a row is: the factor of
decoupled decay, the coefficient of coupled decay, 1 - beta1, 1 - beta2, eps,
lr / (1 - beta1 ** step), 1 / sqrt(1 - beta2 ** step), and a factor for the gradient.
A row whose factor is 0 changes nothing, nor does any while the GPU has an error to report.
"""
