"""The instructions in NumPy. Each kernel takes its options, its inputs and then its outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from webml.backends.cpu import simd
from webml.backends.cpu.maps import run_map
from webml.core import instructions, packing
from webml.core.backend import Array
from webml.core.dtype import ALL

Pair = tuple[int, int]

# Elements that a long computation takes at a time, so that its temporaries stay in the cache.
BLOCK = 1 << 15
# NumPy adds strided rows one by one. Past this many, float32 would lose digits that way.
_SHORT_SUM = 256
# A dtype that NumPy lacks arrives in the wider type already.
_WIDER = {
    dtype.numpy: dtype.computes_in.numpy for dtype in ALL if dtype.is_widened and dtype.is_in_numpy
}


def _widened(x: Array) -> Array:
    return x.astype(_WIDER[x.dtype]) if x.dtype in _WIDER else x


def _require_order(op: str, x: Array) -> None:
    if x.dtype.kind == "c":
        raise NotImplementedError(f"{op}: not defined for complex numbers, which have no order")


def _reduced_by_simd(function: str, count: int, x: Array, output: Array) -> bool:
    if function not in ("sum", "mean", "max") or output.dtype != np.float32 or not simd.module():
        return False
    totals = np.full(output.shape, -np.inf) if function == "max" else np.zeros(output.shape)
    if not simd.ran("accumulate", function, x, totals):
        return False
    output[...] = totals / count if function == "mean" else totals
    return True


def _reduce(function: str, dims: tuple[int, ...], x: Array, output: Array) -> None:
    count = math.prod(x.shape[dim] for dim in dims)
    if _reduced_by_simd(function, count, x, output):
        return
    if function in ("argmax", "argmin"):
        _require_order(function, x)
        rows = np.moveaxis(x, dims, range(-len(dims), 0)).reshape(-1, count)
        output[...] = getattr(rows, function)(1).reshape(output.shape)
    elif function in ("max", "min"):
        _require_order(function, x)
        output[...] = getattr(x, function)(dims, keepdims=True)
    else:
        working = _widened(output).dtype
        pairwise = x.flags.c_contiguous and dims == tuple(range(x.ndim - len(dims), x.ndim))
        if working == np.float32 and count > _SHORT_SUM and not pairwise:
            working = np.dtype(np.float64)
        combine = np.multiply if function == "prod" else np.add
        total = combine.reduce(x, dims, working, keepdims=True)
        output[...] = total / count if function == "mean" else total


def _matmul(a: Array, b: Array, addend: Array | None, output: Array) -> None:
    a, b = _widened(a), _widened(b)
    addend = None if addend is None else _widened(addend)
    if output.dtype in _WIDER:
        wide = np.empty(output.shape, _WIDER[output.dtype])
        _matmul(a, b, addend, wide)
        output[...] = wide
        return
    if simd.ran("matmul", a, b, addend, output):
        return
    # Only a matrix with a unit stride and no repeated rows reaches BLAS.
    a, b = (x.copy() if 0 in x.strides[-2:] else x for x in (a, b))
    if addend is not None and np.may_share_memory(addend, output):
        output[...] = a @ b + addend
        return
    np.matmul(a, b, out=output)
    if addend is not None:
        output += addend


def _packed_matmul(
    transposed: bool, a: Array, codes: Array, addend: Array | None, scales: Array, output: Array
) -> None:
    a = np.ascontiguousarray(_widened(a))
    columns = a.shape[1] if transposed else output.shape[1]
    total = np.zeros(output.shape, a.dtype)
    for rows in packing.row_pieces(len(codes), columns):
        weights = packing.unpack(codes[rows], scales[rows], columns)
        if transposed:
            _matmul(a, weights.T, None, total[:, rows])
        else:
            _matmul(a[:, rows], weights, total, total)
    output[...] = total if addend is None else total + addend


def _packed_gather(codes: Array, scales: Array, index: Array, output: Array) -> None:
    rows = _checked(index, len(codes), False)
    for part in packing.row_pieces(*output.shape):
        output[part] = packing.unpack(codes[rows[part]], scales[rows[part]], output.shape[1])


def _checked(index: Array, size: int, wrap: bool) -> Array:
    if index.size:
        lowest, highest = int(index.min()), int(index.max())
        if highest >= size or lowest < (-size if wrap else 0):
            culprit = highest if highest >= size else lowest
            raise IndexError(f"index {culprit} is out of range for a dimension of size {size}")
    return index.astype(np.intp)


def _selector(dim: int, wrap: bool, index: Array, indexed: Array) -> tuple[Array, tuple[Any, ...]]:
    """Return a view of `indexed` and the NumPy index into it that means what `index` does."""
    compact = index[tuple([slice(None) if stride else slice(1) for stride in index.strides])]
    compact = _checked(compact, indexed.shape[dim], wrap)
    reach = [slice(None if axis == dim else each) for axis, each in enumerate(index.shape)]
    window = indexed[tuple(reach)]
    if compact.size == compact.shape[dim] == index.shape[dim]:
        return window, (slice(None),) * dim + (compact.reshape(-1),)
    grids: list[Array] = list(np.indices(index.shape, sparse=True))
    grids[dim] = np.broadcast_to(compact, index.shape)
    return window, tuple(grids)


def _gather(dim: int, wrap: bool, source: Array, index: Array, output: Array) -> None:
    takes_rows = dim == 0 and not any(index.strides[1:]) and index.shape[1:] == source.shape[1:]
    # `take` writes straight into the output, but would first copy a source that has gaps.
    if takes_rows and source.flags.c_contiguous and source.dtype == output.dtype:
        rows = _checked(index[(slice(None),) + (0,) * (index.ndim - 1)], len(source), wrap)
        source.take(rows, 0, output, "wrap")
        return
    window, selector = _selector(dim, wrap, index, source)
    output[...] = window[selector]


def _scatter(
    dim: int, wrap: bool, accumulate: bool, _: bool, index: Array, source: Array, output: Array
) -> None:
    window, selector = _selector(dim, wrap, index, output)
    if accumulate:
        totals = _widened(window)
        np.add.at(totals, selector, source)
        if totals is not window:
            window[...] = totals
    else:
        window[selector] = source


def _scan(function: str, dim: int, x: Array, output: Array) -> None:
    working = np.float64 if output.dtype.kind == "f" else output.dtype
    output[...] = (np.add if function == "sum" else np.multiply).accumulate(x, dim, working)


def _sort(dim: int, descending: bool, x: Array, values: Array, indices: Array) -> None:
    _require_order("sort", x)
    if descending:
        # Reversing twice keeps equal values in their first order.
        order = x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, kind="stable"), dim)
    else:
        order = np.argsort(x, dim, kind="stable")
    values[...] = np.take_along_axis(x, order, dim)
    indices[...] = order


def _taps(
    stride: Pair, padding: Pair, dilation: Pair, image: Array, patches: Array
) -> Iterator[tuple[Array, Array]]:
    """For each kernel position, yield the matching parts of the image and of the patches."""

    def overlap(axis: int, tap: int) -> tuple[slice, slice]:
        step = stride[axis]
        start = tap * dilation[axis] - padding[axis]
        first = max(0, -(start // step))
        last = min(patches.shape[4 + axis], -((start - image.shape[2 + axis]) // step))
        if last <= first:
            return slice(0), slice(0)
        return slice(start + first * step, start + last * step, step), slice(first, last)

    for row, column in itertools.product(*map(range, patches.shape[2:4])):
        image_rows, patch_rows = overlap(0, row)
        image_columns, patch_columns = overlap(1, column)
        pixels = image[:, :, image_rows, image_columns]
        yield pixels, patches[:, :, row, column, patch_rows, patch_columns]


def _unfold(
    stride: Pair, padding: Pair, dilation: Pair, image: Array, fill: float, patches: Array
) -> None:
    patches[...] = fill
    for pixels, part in _taps(stride, padding, dilation, image, patches):
        part[...] = pixels


def _fold(stride: Pair, padding: Pair, dilation: Pair, patches: Array, image: Array) -> None:
    totals = np.zeros_like(_widened(image))
    for pixels, part in _taps(stride, padding, dilation, totals, patches):
        pixels += part
    image[...] = totals


def _blocks(*arrays: Array) -> Iterator[list[Array]]:
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, BLOCK):
        yield [array[start : start + BLOCK] for array in flat]


def _sum_squares(*arrays: Array) -> None:
    *inputs, output = arrays
    blocks = (_widened(block) for array in inputs for (block,) in _blocks(array))
    output[...] = sum(float(np.dot(block, block)) for block in blocks)


def _count_overflows(*arrays: Array) -> None:
    *inputs, output = arrays
    blocks = (block for array in inputs for (block,) in _blocks(array))
    largest = np.finfo(np.float32).max
    output[...] = sum(np.count_nonzero(~(np.abs(block) < largest)) for block in blocks)


def _scale(factor: Array | float, *outputs: Array) -> None:
    for output in outputs:
        np.multiply(output, factor, out=output, casting="same_kind")


def _adam(settings: Array, *arrays: Array) -> None:
    count = len(settings)
    for position, row in enumerate(settings.tolist()):
        shrink, decay, first_rate, second_rate, eps, step_size, correction, factor = row
        state = arrays[count + 3 * position : count + 3 * position + 3]
        if simd.ran("adam", arrays[position], *state, *row):
            continue
        for raw, parameter, first, second in _blocks(arrays[position], *state):
            gradient = _widened(raw) * factor
            if decay:
                gradient += decay * parameter
            if shrink != 1:
                parameter *= shrink
            work = gradient - first
            work *= first_rate
            first += work
            np.square(gradient, out=work)
            work -= second
            work *= second_rate
            second += work
            np.sqrt(second, out=work)
            work *= correction
            work += eps
            np.divide(first, work, out=work)
            work *= step_size
            parameter -= work


KERNELS: dict[str, Callable[..., None]] = {
    instructions.MAP: run_map,
    instructions.REDUCE: _reduce,
    instructions.MATMUL: _matmul,
    instructions.PACKED_MATMUL: _packed_matmul,
    instructions.PACKED_GATHER: _packed_gather,
    instructions.GATHER: _gather,
    instructions.SCATTER: _scatter,
    instructions.SCAN: _scan,
    instructions.SORT: _sort,
    instructions.UNFOLD: _unfold,
    instructions.FOLD: _fold,
    instructions.SUM_SQUARES: _sum_squares,
    instructions.COUNT_OVERFLOWS: _count_overflows,
    instructions.SCALE: _scale,
    instructions.ADAM: _adam,
}
