"""Reading and writing elements by index tensors.

An index out of range raises IndexError: at once on the CPU, and at the next read on the GPU.
"""

from __future__ import annotations

import math

from webml.core.dtype import NUMPY_INTEGER, bool_, int32, int64
from webml.core.instructions import GATHER, SCATTER
from webml.core.layout import Layout, Shape
from webml.ops.base import (
    Gradients,
    Needs,
    Value,
    emit,
    factor_for,
    named,
    new,
    record,
    wrap_dim,
    written,
)
from webml.ops.maps import compute
from webml.ops.parts import dimension
from webml.ops.writes import begin_write, record_write
from webml.tensor import Tensor, wrap


def checked_index(op: str, index: Tensor) -> Tensor:
    """Return `index`, or raise unless it is a tensor of int64 or int32."""
    if not isinstance(index, Tensor):
        raise TypeError(f"{op}: the index must be a tensor, not {type(index).__name__}")
    if index._layout.dtype not in (int64, int32):
        raise RuntimeError(f"{op}: the index must be int64 or int32, not {index.dtype}")
    return index


def _check_reach(op: str, index: Shape, shape: Shape, dim: int | None) -> None:
    pairs = enumerate(zip(index, shape, strict=False))
    if len(index) != len(shape) or any(has > most for each, (has, most) in pairs if each != dim):
        raise RuntimeError(f"{op}: an index of shape {index} does not fit a tensor of {shape}")


def _check_not_empty(shape: Shape, dim: int, index: Tensor) -> None:
    if not shape[dim] and index.numel():
        raise IndexError(f"cannot index dimension {dim} of shape {shape}, which is empty")


def _added_back(source: Tensor, shape: Shape, dim: int, index: Tensor, wraps: bool) -> Tensor:
    """Return zeros, plus `source` at the places from which a gather has picked."""
    return put_along(source.new_zeros(shape), dim, index, source, wraps, True, is_checked=True)


def _gather_backward(
    needs: Needs, gradient: Tensor, index: Tensor, shape: Shape, dim: int, wraps: bool
) -> Gradients:
    return (_added_back(gradient, shape, dim, index, wraps),)


def take_along(input: Tensor, dim: int, index: Tensor, wraps: bool) -> Tensor:
    """Gather with checked arguments. With `wraps`, negative indices count from the end."""
    shape = input._layout.shape
    _check_not_empty(shape, dim, index)
    result = new(input, index._layout.shape)
    emit(GATHER, (dim, wraps), (input, index), (result,))
    record("gather", result, (input,), _gather_backward, index, shape, dim, wraps)
    return result


def _scatter_backward(
    needs: Needs, gradient: Tensor, index: Tensor, dim: int, wraps: bool, accumulate: bool
) -> Gradients:
    kept = gradient
    if needs[0] and not accumulate:
        kept = put_along(gradient.clone(), dim, index, 0, wraps, False)
    return kept, take_along(gradient, dim, index, wraps) if needs[1] else None


def put_along(
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Value,
    wraps: bool,
    accumulate: bool,
    *,
    is_checked: bool = False,
) -> Tensor:
    """Scatter in place with checked arguments. `source` is broadcast to the shape of `index`."""
    recorded = begin_write("scatter_", target, source)
    _check_not_empty(target._layout.shape, dim, index)
    if not isinstance(source, Tensor):
        source = target.new_full((), source)
    elif source.dtype is not target.dtype:
        if (source.dtype, target.dtype) != (NUMPY_INTEGER, int64):
            raise RuntimeError(f"scatter: the source is {source.dtype}, the target {target.dtype}")
        source = source.long()
    elif source._storage is target._storage:
        source = source.clone()
    if source._layout.shape != index._layout.shape:
        source = source.expand(index._layout.shape)
    if index._storage is target._storage:
        index = compute("copy", index)
    if index.numel():
        emit(SCATTER, (dim, wraps, accumulate, is_checked), (index, source), (target,))
    written(target)
    if recorded:
        saved = (index, dim, wraps, accumulate)
        record_write("scatter", target, (target, source), _scatter_backward, *saved)
    return target


def along_rows(index: Tensor, shape: Shape, dim: int) -> Tensor:
    """Stretch indices over the other dimensions of `shape`, which the GPU handles row by row."""
    if len(index._layout.shape) != 1:
        index = index.reshape(-1)
    dtype, (count,), (stride,), offset = index._layout
    strides = (0,) * dim + (stride,) + (0,) * (len(shape) - dim - 1)
    stretched = (*shape[:dim], count, *shape[dim + 1 :])
    return wrap(index._storage, Layout(dtype, stretched, strides, offset))


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick along `dim`: for dim 1, `result[i, j] = input[i, index[i, j]]`."""
    dim = wrap_dim(dim, input.ndim)
    if isinstance(index, Tensor) and not index.numel():  # Its dtype and shape may then be any.
        return input.reshape(-1)[:0].clone().view(index.shape)
    checked_index("gather", index)
    if not (input.ndim and index.ndim):
        vector, indices = (each if each.ndim else each.unsqueeze(0) for each in (input, index))
        return gather(vector, dim, indices).reshape(index.shape)
    _check_reach("gather", index._layout.shape, input._layout.shape, dim)
    return take_along(input, dim, index, False)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """As `gather`, but the other dimensions broadcast. Without `dim`, both are flattened."""
    if dim is None:
        return take(input, indices.reshape(-1))
    dim = wrap_dim(dim, input.ndim)
    if indices.ndim != input.ndim:
        raise RuntimeError("take_along_dim: input and indices must have the same number of dims")
    pairs = enumerate(zip(input.shape, indices.shape, strict=True))
    shape = [-1 if each == dim else b if a == 1 else a for each, (a, b) in pairs]
    index = checked_index("take_along_dim", indices).expand(shape)
    return take_along(input.expand(shape), dim, index, True)


def take(input: Tensor, index: Tensor) -> Tensor:
    """Return the elements at row-major positions, in the shape of `index`."""
    flat = checked_index("take", index).reshape(-1)
    return take_along(input.reshape(-1), 0, flat, True).reshape(index.shape)


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, source: Value, add: bool) -> Tensor:
    checked_index(op, index)
    dim = wrap_dim(dim, input.ndim)
    target, index = (each if each.ndim else each.unsqueeze(0) for each in (input, index))
    _check_reach(op, index._layout.shape, target._layout.shape, dim)
    if isinstance(source, Tensor):
        source = source if source.ndim else source.unsqueeze(0)
        _check_reach(op, index._layout.shape, source._layout.shape, None)
        source = source[tuple(map(slice, index._layout.shape))]
    put_along(target, dim, index, source, False, add)
    return input


def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Value | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Write along `dim`: for dim 1, `input[i, index[i, j]] = src[i, j]`, or a single number."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter: needs either src or value")
    if reduce not in (None, "add"):
        raise NotImplementedError(f"scatter: reduce={reduce!r} is not supported, only 'add'")
    return _scatter("scatter", input, dim, index, source, reduce == "add")


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Value | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Return a copy of `input` after `scatter_`."""
    return scatter_(input.clone(), dim, index, src, value=value, reduce=reduce)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add along `dim`: for dim 1, `input[i, index[i, j]] += src[i, j]`. Repeats all count."""
    return _scatter("scatter_add", input, dim, index, src, True)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return a copy of `input` after `scatter_add_`."""
    return scatter_add_(input.clone(), dim, index, src)


def _rows(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    if checked_index(op, index).ndim > 1:
        raise IndexError(f"{op}: the index must be a vector, not of shape {index._layout.shape}")
    dim = dimension(op, input, dim)[0]
    return dim, along_rows(index, input._layout.shape, dim)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the listed indices of a dimension."""
    if not input.ndim:
        if checked_index("index_select", index).numel() != 1:
            raise RuntimeError(f"index_select: a 0-d tensor takes one index, not {index.numel()}")
        return index_select(input.unsqueeze(0), dim, index).squeeze(0)
    result = take_along(input, *_rows("index_select", input, dim, index), False)
    return named(result, "IndexSelectBackward0", input)


def _put_rows(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor, add: bool) -> Tensor:
    if not input.ndim:
        _put_rows(op, input.unsqueeze(0), dim, index, source, add)
        return input
    dim, rows = _rows(op, input, dim, index)
    if (source._layout.shape or (1,)) != rows._layout.shape:
        raise RuntimeError(f"{op}: the source has shape {source._layout.shape}, not {rows.shape}")
    return put_along(input, dim, rows, source, False, add)


def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Write the slices of `source` to the listed indices of a dimension."""
    return _put_rows("index_copy", input, dim, index, source, False)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `input` after `index_copy_`."""
    return index_copy_(input.clone(), dim, index, source)


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """Add the slices of `alpha * source` to the listed indices of a dimension."""
    scaled = source if alpha == 1 else (source * factor_for(source, alpha)).to(source.dtype)
    return _put_rows("index_add", input, dim, index, scaled, True)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """Return a copy of `input` after `index_add_`."""
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


def index_fill_(input: Tensor, dim: int, index: Tensor, value: Value) -> Tensor:
    """Set the listed indices of a dimension to a number."""
    if not input.ndim:
        index_fill_(input.unsqueeze(0), dim, index, value)
        return input
    source = value.to(input.device, input.dtype) if isinstance(value, Tensor) else value
    dim, rows = _rows("index_fill", input, dim, index)
    if isinstance(source, Tensor) and source.requires_grad:
        # A scatter would pass the value a gradient for each time that an index is listed.
        is_filled = put_along(input.new_zeros(input.shape, dtype=bool_), dim, rows, 1, True, False)
        return input.masked_fill_(is_filled, source)
    return put_along(input, dim, rows, source, True, False)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Value) -> Tensor:
    """Return a copy of `input` after `index_fill_`."""
    return index_fill_(input.clone(), dim, index, value)


def _embedding_backward(
    needs: Needs, gradient: Tensor, rows: Tensor, shape: Shape, padding: int | None, averages: bool
) -> Gradients:
    source = gradient.reshape(rows._layout.shape)
    result = _added_back(source, shape, 0, rows, False)
    if averages:
        counts = _added_back(rows.new_ones(()), (shape[0], 1), 0, rows[:, :1], False)
        result = result / counts.clamp(min=1)
    if padding is not None:
        result[padding] = 0
    return (result,)


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, averages: bool = False
) -> Tensor:
    """Look up rows of `weight`. The row `padding_idx` gets no gradient.

    With `averages`, a row gets the mean of its look-ups' gradients instead of their sum.
    """
    shape = weight._layout.shape
    if len(shape) != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, not of shape {shape}")
    if padding_idx is not None and not -shape[0] <= padding_idx < shape[0]:
        raise IndexError(f"embedding: padding_idx {padding_idx} is not among {shape[0]} rows")
    rows = along_rows(checked_index("embedding", input), shape, 0)
    _check_not_empty(shape, 0, rows)
    result = new(weight, (*input._layout.shape, shape[1]))
    matrix = result.view(math.prod(input._layout.shape), shape[1])
    emit(GATHER, (0, False), (weight, rows), (matrix,))
    record("embedding", result, (weight,), _embedding_backward, rows, shape, padding_idx, averages)
    return result


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Add a last dimension that is 1 at each class and 0 elsewhere. -1 reads the largest class."""
    checked_index("one_hot", tensor)
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    result = tensor.new_zeros((*tensor.shape, num_classes), dtype=int64)
    return scatter_(result, -1, tensor.unsqueeze(-1), 1)
