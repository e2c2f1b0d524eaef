"""Instructions that work on all of a model's parameters or gradients at once.

The tensors of one call are floats on one device. Nothing here records a gradient.
"""

from __future__ import annotations

from collections.abc import Sequence

from webml.core.dtype import float32, join
from webml.core.instructions import ADAM, COUNT_OVERFLOWS, MAP, SCALE, SUM_SQUARES
from webml.core.layout import is_contiguous
from webml.ops.base import emit, new, written
from webml.ops.maps import compute_into, copy_into
from webml.ops.rows import packed
from webml.tensor import Tensor


def _contiguous(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each if is_contiguous(each._layout) else packed(each) for each in tensors]


def _write_back(originals: Sequence[Tensor], updated: Sequence[Tensor]) -> None:
    for original, result in zip(originals, updated, strict=True):
        if result is not original:
            compute_into(original, "copy", result)
    written(*originals)


def _filled(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Leave out the empty tensors, and see the complex ones as their parts."""
    filled = (each for each in tensors if 0 not in each._layout.shape)
    return [each._as_pairs() if each._layout.dtype.is_complex else each for each in filled]


def commit_(target: Tensor, value: Tensor) -> None:
    """Copy a new `value` to a tensor that outlives the batch, such as a weight or a running mean.

    Between a bad value on the GPU and the read that reports it, the tensor is left as it is. So it
    ends as on the CPU, where the error would have stopped the program before this line.
    """
    if target.is_cpu:
        copy_into(target, value)
    else:
        emit(MAP, ("unless_flagged", value._layout.dtype.computes_in), (value, target), (target,))
    written(target)


def sum_squares(tensors: Sequence[Tensor]) -> Tensor:
    """Return the sum of the squares of every element, in float32 or wider."""
    return _total(SUM_SQUARES, tensors)


def count_overflows(tensors: Sequence[Tensor]) -> Tensor:
    """Return how many elements are infinite or NaN, as a float."""
    return _total(COUNT_OVERFLOWS, tensors)


def _total(kind: str, tensors: Sequence[Tensor]) -> Tensor:
    total = new(tensors[0], (), join(tensors[0].dtype.to_real(), float32))
    if filled := _filled(tensors):
        emit(kind, (), _contiguous(filled), (total,))
    else:
        compute_into(total, "copy", 0)
    return total


def scale_(tensors: Sequence[Tensor], factor: Tensor) -> None:
    """Multiply tensors in place by a 0-d factor. One that is listed twice is scaled once."""
    if distinct := _filled(list({each._operand: each for each in tensors}.values())):
        outputs = _contiguous(distinct)
        emit(SCALE, (), (factor,), outputs)
        _write_back(distinct, outputs)


def adam_(settings: Tensor, gradients: Sequence[Tensor], state: Sequence[Tensor]) -> None:
    """Take one Adam step. `state` is each parameter, none empty, followed by its two moments."""
    outputs = _contiguous(state)
    emit(ADAM, (), (settings, *_contiguous(gradients)), outputs)
    _write_back(state, outputs)
