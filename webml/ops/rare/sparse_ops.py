"""Making sparse tensors, and computing with them. It gives `SparseTensor` its methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webml._device import DeviceLike
from webml.core import sparsity
from webml.core.dtype import DType, int64
from webml.ops.base import Dims, Value, named, numpy_names, shape_of, wrap_dim, wrap_dims
from webml.ops.creation import as_tensor
from webml.ops.joining import cat, stack
from webml.ops.promotion import result_type
from webml.ops.rare.host import announce
from webml.ops.rare.sparse_tensor import SparseTensor, group_sums, grouped, unsupported
from webml.ops.rows import require_float, widened
from webml.tensor import Tensor


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Return a sparse tensor that has `values[i]` at `indices[:, i]`, and zeros elsewhere.

    Values with the same index add up. Without `size`, the tensor is just large enough. Indices on
    the GPU are checked at once only then, or with `check_invariants`.
    """
    op = "sparse_coo_tensor"
    entries = as_tensor(values, dtype, device)
    entries = entries if entries.ndim else entries.unsqueeze(0)
    places = as_tensor(indices, int64, entries.device)
    if places.ndim != 2 or not len(places) or places.size(1) != len(entries):
        shapes = f"{tuple(places.shape)} and {tuple(entries.shape)}"
        raise RuntimeError(f"{op}: needs indices (dimensions, n) and values (n, ...), not {shapes}")
    reach = [0] * len(places)
    if len(entries) and (places.is_cpu or size is None or check_invariants):
        found = places.numpy()
        if found.min() < 0:
            raise RuntimeError(f"{op}: found the negative index {found.min()}")
        reach = (found.max(1) + 1).tolist()
    least = (*reach, *entries.shape[1:])
    shape = least if size is None else shape_of(op, (size,))
    if len(shape) != len(least) or shape[len(reach) :] != least[len(reach) :]:
        raise RuntimeError(f"{op}: the indices and the values do not have the shape {shape}")
    if any(needed > has for needed, has in zip(least, shape, strict=True)):
        raise RuntimeError(f"{op}: the size {shape} is too small for indices up to {least}")
    own = entries.detach() if requires_grad else entries._as_view()
    own = named(own, "SparseCooTensorWithDimsAndTensorsBackward0", entries)
    result = SparseTensor(places, own, shape, bool(is_coalesced) or len(own) < 2, False)
    return result.requires_grad_() if requires_grad else result


def to_sparse(
    input: Tensor, sparse_dim: int | None = None, *, layout: sparsity.layout | None = None
) -> Tensor:
    """Return the elements that are not zero as a sparse tensor. On the GPU this waits for them."""
    if layout not in (None, sparsity.sparse_coo):
        raise NotImplementedError(f"to_sparse: {layout} is not supported, only sparse_coo")
    rank = input.ndim if sparse_dim is None else sparse_dim
    if not 1 <= rank <= input.ndim:
        raise RuntimeError(f"to_sparse: sparse_dim must be from 1 to {input.ndim}, not {rank}")
    indices = (input != 0).any(tuple(range(rank, input.ndim))).nonzero().t().contiguous()
    values = named(input[indices.unbind()], "ToSparseBackward1", input)
    return SparseTensor(indices, values, input.shape, True, True)


def to_dense(input: Tensor) -> Tensor:
    """Return a dense tensor as it is."""
    return input


def transpose(input: SparseTensor, dim0: int, dim1: int) -> SparseTensor:
    """Swap two sparse dimensions."""
    order = list(range(input.ndim))
    first, second = wrap_dim(dim0, input.ndim), wrap_dim(dim1, input.ndim)
    if max(first, second) >= input.sparse_dim():
        unsupported("transposing a dense dimension")
    order[first], order[second] = second, first
    indices = stack([input._coordinates[dim] for dim in order[: input.sparse_dim()]])
    shape = tuple(input.size(dim) for dim in order)
    return SparseTensor(indices, input._entries._as_view(), shape, False, input._is_free)


def t(input: SparseTensor) -> SparseTensor:
    """Transpose a matrix."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expects at most 2 dimensions, not {input.ndim}")
    return transpose(input, 0, -1)


def _matches(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the positions of all pairs of equal numbers from two vectors."""
    announce("Matching the indices of sparse tensors", left)
    wanted, offered = left.numpy(), right.numpy()
    order = np.argsort(offered, kind="stable")
    starts, ends = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
    counts = ends - starts
    firsts = np.repeat(np.arange(len(wanted)), counts)
    seconds = order[np.arange(len(firsts)) + np.repeat(ends - counts.cumsum(), counts)]
    return left.new_tensor(firsts), left.new_tensor(seconds)


def _sparse_product(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    left, right = _matches(a._coordinates[1], b._coordinates[0])
    indices = stack([a._coordinates[0][left], b._coordinates[1][right]])
    values = a._entries[left] * b._entries[right]
    is_free = a._is_free or b._is_free
    return SparseTensor(indices, values, (len(a), b.size(1)), False, is_free).coalesce()


def product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices, of which one or both may be sparse. Zeros get no gradient."""
    if (a.ndim, b.ndim) != (2, 2) or a.size(1) != len(b):
        raise RuntimeError(f"mm: cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
    if (a.dtype, a.device) != (b.dtype, b.device):
        raise RuntimeError(f"mm: got {a.dtype} on {a.device}, and {b.dtype} on {b.device}")
    if any(isinstance(each, SparseTensor) and each.dense_dim() for each in (a, b)):
        unsupported("mm with a dense dimension")
    if not isinstance(a, SparseTensor):
        return product(t(b), a.t()).t() if isinstance(b, SparseTensor) else a.mm(b)
    if isinstance(b, SparseTensor):
        return _sparse_product(a, b)
    rows, columns = a._coordinates
    terms = widened(a._entries).unsqueeze(1) * b.index_select(0, columns)
    return named(group_sums(terms, rows, len(a)).to(b.dtype), "MmBackward0", a._entries, b)


def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the product of two matrices, of which one or both may be sparse."""
    for each in (input, mat2):
        if isinstance(each, SparseTensor):
            each._refuse_gradient_of_zeros("mm")
    return product(input, mat2)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """As `spmm`, but a dense operand may be a vector."""
    if other.ndim == 1 and not other.is_sparse:
        return spmm(input, other.unsqueeze(1)).squeeze(1)
    if input.ndim == 1 and not input.is_sparse:
        return spmm(input.unsqueeze(0), other).squeeze(0)
    return spmm(input, other)


def _require_same_shape(op: str, a: Tensor, b: Tensor) -> None:
    if (
        a.shape != b.shape
        or len({x.sparse_dim() for x in (a, b) if isinstance(x, SparseTensor)}) > 1
    ):
        shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
        raise RuntimeError(f"{op}: a sparse tensor does not broadcast, but got shapes {shapes}")


def add(input: Tensor, other: Tensor, *, alpha: float = 1) -> Tensor:
    """Return `input + alpha * other`, which is sparse if both are."""
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        unsupported("adding a number")
    _require_same_shape("add", input, other)
    terms = (input, other if alpha == 1 else other * alpha)
    parts = [each for each in terms if isinstance(each, SparseTensor)]
    for each in parts:
        each._refuse_gradient_of_zeros("add")
    if len(parts) == 1:
        dense, sparse = next(each for each in terms if not each.is_sparse), parts[0]
        values = sparse._entries.to(result_type(dense, sparse._entries))
        return dense.to(values.dtype).index_put(sparse._coordinates.unbind(), values, True)
    indices = cat([each._coordinates for each in parts], 1)
    values = cat([each._entries for each in parts])
    total = SparseTensor(indices, values, input.shape, False, False)
    return total.coalesce() if all(each.is_coalesced() for each in parts) else total


def sub(input: Tensor, other: Tensor, *, alpha: float = 1) -> Tensor:
    """Return `input - alpha * other`."""
    return add(input, other, alpha=-alpha)


def mul(input: Value, other: Value) -> SparseTensor:
    """Return `input * other`. What is not stored stays zero, even beside an infinity."""
    if not isinstance(input, SparseTensor):
        return mul(other, input)
    if not isinstance(other, Tensor) or not other.ndim:
        return input._with(input._entries * other)
    if not isinstance(other, SparseTensor):
        return input._with(input._entries * other.expand(input.shape)[input._coordinates.unbind()])
    _require_same_shape("mul", input, other)
    groups = grouped(cat([input._coordinates, other._coordinates], 1))[1]
    left, right = _matches(*groups.split([input._nnz(), other._nnz()]))
    values = input._entries[left] * other._entries[right]
    is_free = input._is_free or other._is_free
    return SparseTensor(input._coordinates[:, left], values, input.shape, False, is_free).coalesce()


def div(input: SparseTensor, other: Value) -> SparseTensor:
    """Divide by a number."""
    if not isinstance(input, SparseTensor) or (isinstance(other, Tensor) and other.ndim):
        unsupported("dividing by a tensor")
    return input._with(input._entries / other)


def pow(input: SparseTensor, exponent: float) -> SparseTensor:
    """Raise to a positive number."""
    if isinstance(exponent, Tensor) or exponent <= 0:
        unsupported("pow with anything but a positive number")
    whole = input.coalesce()
    return whole._with(whole._entries**exponent)


def total(input: SparseTensor, dim: Dims = None, dtype: DType | None = None) -> Tensor:
    """Sum over dimensions. Zeros get no gradient."""
    values = input._entries.to(dtype or (None if input.is_floating_point() else int64))
    dims, rank = wrap_dims("sum", dim, input.ndim), input.sparse_dim()
    if inner := [each - rank + 1 for each in dims if each >= rank]:
        values = values.sum(inner, dtype=values.dtype)
    kept = [each for each in range(input.ndim) if each not in dims]
    if not kept or kept[0] >= rank:
        return values.sum(0, dtype=values.dtype)
    indices = stack([input._coordinates[each] for each in kept if each < rank])
    shape = tuple(input.size(each) for each in kept)
    return SparseTensor(indices, values, shape, False, input._is_free).coalesce()


@numpy_names
def sum(input: SparseTensor, dim: Dims = None, *, dtype: DType | None = None) -> Tensor:
    """Sum over dimensions."""
    input._refuse_gradient_of_zeros("sum")
    return total(input, dim, dtype)


def _group_maxima(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Sort by value and then by group, which leaves each group's largest at its end."""
    ordered, order = values.sort(0)
    ends = group_sums(groups.new_ones(len(groups)), groups, count).cumsum(0) - 1
    return ordered.gather(0, groups[order].argsort(0)[ends])


def softmax(input: SparseTensor, dim: int, dtype: DType | None, log: bool) -> SparseTensor:
    """Normalize the stored values along a dimension, as if the others were minus infinity."""
    whole = input.coalesce().to(dtype)
    require_float("softmax", whole._entries)
    dim, rank = wrap_dim(dim, input.ndim), input.sparse_dim()
    x = widened(whole._entries)
    if dim >= rank:
        y = (x.log_softmax if log else x.softmax)(dim - rank + 1)
        return whole._with(y.to(whole.dtype))
    rows, groups = grouped(cat([whole._coordinates[:dim], whole._coordinates[dim + 1 :]]))
    shifted = x - _group_maxima(x.detach(), groups, rows.size(1))[groups]
    sums = group_sums(shifted.exp(), groups, rows.size(1))[groups]
    return whole._with((shifted - sums.log() if log else shifted.exp() / sums).to(whole.dtype))


def _on_values(name: str, is_linear: bool) -> Callable[..., SparseTensor]:
    def apply(input: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        whole = input if is_linear else input.coalesce()
        values = getattr(whole._entries, name)(*args, **kwargs)
        return whole if values is whole._entries else whole._with(values)

    return apply


def _refusal(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: unsupported(name)


def _rebuilt(indices: Tensor, values: Tensor, *rest: Any) -> SparseTensor:
    return SparseTensor(indices, values, *rest)


def _reduce(self: SparseTensor) -> tuple[Any, ...]:
    parts = (self._coordinates, self._entries, tuple(self.shape), self._is_coalesced, self._is_free)
    return _rebuilt, parts


_LINEAR = "neg clone detach cpu cuda bool byte int long half bfloat16 float double"
_KEEPING_ZEROS = "abs sign sqrt square relu sin tanh log1p expm1 floor ceil trunc isnan"
SparseTensor.ops.update(
    {name: _on_values(name, True) for name in _LINEAR.split()},
    **{name: _on_values(name, False) for name in _KEEPING_ZEROS.split()},
    **{op.__name__: op for op in (add, sub, mul, div, pow, sum, t, transpose, matmul)},
    mm=spmm,
    mv=matmul,
)
_WITH_OPERATORS = "add sub mul pow matmul neg abs"
_OPERATORS: dict[str, Any] = {
    **{f"__{name}__": SparseTensor.ops[name] for name in _WITH_OPERATORS.split()},
    "__radd__": add,
    "__rsub__": lambda self, other: sub(other, self),
    "__rmul__": mul,
    "__truediv__": div,
    "__rmatmul__": lambda self, other: matmul(other, self),
    "T": property(t),
    "__reduce__": _reduce,
    "__copy__": None,
    "__deepcopy__": None,
}
for _name in vars(Tensor).keys() - vars(SparseTensor).keys() - {"requires_grad_"}:
    if not _name.startswith("_") and not isinstance(vars(Tensor)[_name], property | bool):
        setattr(SparseTensor, _name, _refusal(_name))
for _name, _member in (SparseTensor.ops | _OPERATORS).items():
    setattr(SparseTensor, _name, _member)
