"""Sparse tensors in coordinate format (COO): a dense tensor of values, and one of their indices.

Ops compute with those two, so gradients and the GPU need nothing of their own. Where the number of
results depends on the indices, those are read, as `unique` and `nonzero` do.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar, NoReturn

import numpy as np

from webml.autograd.dispatch import DisableTorchFunctionSubclass
from webml.core.backend import Array
from webml.core.dtype import int64
from webml.core.layout import Shape, contiguous
from webml.core.recording import module_of
from webml.core.sparsity import sparse_coo
from webml.ops.base import named, needs_grad
from webml.ops.printing import body, with_notes
from webml.ops.rare.host import announce
from webml.tensor import Tensor, wrap

_OPS = ("webml.ops.", "webml.nn.functional.", "webml.autograd.engine", "webml.linalg")


def unsupported(op: str) -> NoReturn:
    """Raise for something that sparse tensors cannot do."""
    raise NotImplementedError(f"{op} is not supported for sparse tensors; call to_dense() first")


def _refuse_dense_access(self: Tensor) -> NoReturn:
    """Name the op that has taken a sparse tensor for a dense one."""
    frame: FrameType | None = sys._getframe(1)
    name = sys._getframe(1).f_code.co_name
    while frame is not None and module_of(frame).startswith("webml."):
        if module_of(frame).startswith(_OPS) and "." not in frame.f_code.co_qualname:
            name = frame.f_code.co_name
        frame = frame.f_back
    unsupported("indexing" if name in ("get", "assign") else name)


def grouped(indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct columns of `indices` in order, and which of them each column is."""
    announce("Sorting the indices of a sparse tensor", indices)
    columns: Array = indices.numpy()
    order = np.lexsort(columns[::-1]) if len(columns) else np.arange(columns.shape[1])
    ordered = columns[:, order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[:, 1:] != ordered[:, :-1]).any(0)
    groups = np.empty(len(order), np.int64)
    groups[order] = is_first.cumsum() - 1
    return indices.new_tensor(ordered[:, is_first]), indices.new_tensor(groups, dtype=int64)


def group_sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Add up the rows of `values` that are in the same group."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


class SparseTensor(Tensor):
    """A tensor that stores only some elements. Indices that repeat stand for the values' sum."""

    __slots__ = ()

    ops: ClassVar[dict[str, Callable[..., Any]]] = {}
    """The functions of `webml` that take sparse tensors, by name."""

    is_sparse = True
    layout = sparse_coo
    _storage = _layout = _operand = _edge = _base = _leaf = property(_refuse_dense_access)

    def __new__(cls, *args: Any, **kwargs: Any) -> SparseTensor:
        return object.__new__(cls)

    def __init__(
        self, indices: Tensor, values: Tensor, shape: Shape, is_coalesced: bool, is_free: bool
    ) -> None:
        self._coordinates = indices
        self._entries = values
        self._is_coalesced = is_coalesced
        # Whether the zeros are variables too. PyTorch gives them a gradient in some ops.
        self._is_free = is_free
        # It answers questions about the shape, the dtype and the device, and is never read.
        self._outline = wrap(values._storage, contiguous(values.dtype, tuple(shape)))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with DisableTorchFunctionSubclass():
            return cls.ops.get(func.__name__, func)(*args, **(kwargs or {}))

    def _with(self, values: Tensor) -> SparseTensor:
        """Return the tensor that has other values at the same indices."""
        indices = self._coordinates.to(values.device)
        return SparseTensor(indices, values, self.shape, self._is_coalesced, self._is_free)

    def _refuse_gradient_of_zeros(self, op: str) -> None:
        if self._is_free and needs_grad(self._entries):
            raise NotImplementedError(
                f"{op}: the zeros of a sparse tensor that requires grad would need a gradient; use "
                "the functions of webml.sparse, or build it from values that require grad"
            )

    def sparse_dim(self) -> int:
        """Return the number of dimensions that the indices cover."""
        return len(self._coordinates)

    def dense_dim(self) -> int:
        """Return the number of dimensions that each value has."""
        return self._entries.ndim - 1

    def _nnz(self) -> int:
        return len(self._entries)

    def _indices(self) -> Tensor:
        return self._coordinates

    def _values(self) -> Tensor:
        return self._entries.detach()

    def _require_coalesced(self, op: str) -> None:
        if not self._is_coalesced:
            raise RuntimeError(f"Cannot get {op} on an uncoalesced tensor; call coalesce() first")

    def indices(self) -> Tensor:
        """Return the indices of a coalesced tensor, with a column for each value."""
        self._require_coalesced("indices")
        return self._coordinates

    def values(self) -> Tensor:
        """Return the values of a coalesced tensor."""
        self._require_coalesced("values")
        return named(self._entries._as_view(), "ValuesBackward0", self._entries)

    def is_coalesced(self) -> bool:
        """Tell whether the indices are known to be distinct and in order."""
        return self._is_coalesced

    def coalesce(self) -> SparseTensor:
        """Return the tensor with distinct indices, in order. On the GPU this waits for them."""
        if self._is_coalesced:
            return self
        indices, groups = grouped(self._coordinates)
        sums = group_sums(self._entries, groups, indices.size(1))
        sums = named(sums, "CoalesceBackward0", self._entries)
        return SparseTensor(indices, sums, self.shape, True, self._is_free)

    def to_dense(self) -> Tensor:
        """Return a dense tensor of the same elements."""
        result = self._entries.new_zeros(self.shape)
        result.index_put_(self._coordinates.unbind(), self._entries, accumulate=True)
        return named(result, "ToDenseBackward0", self._entries)

    def to_sparse(self, sparse_dim: int | None = None) -> SparseTensor:
        """Return this tensor."""
        if sparse_dim not in (None, self.sparse_dim()):
            unsupported("changing sparse_dim")
        return self

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        """Move the tensor, or convert its values, as `Tensor.to` does."""
        targets = [each._entries if isinstance(each, SparseTensor) else each for each in args]
        values = self._entries.to(*targets, **kwargs)
        return self if values is self._entries else self._with(values)

    @property
    def requires_grad(self) -> bool:
        """Whether the values have a gradient."""
        return self._entries.requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self._is_free |= required and self._entries.is_leaf
        self._entries.requires_grad = required

    @property
    def grad(self) -> Tensor | None:
        """A leaf's gradient, which is sparse and has its indices."""
        gradient = self._entries.grad
        if gradient is None:
            return None
        # Values with one index have one gradient, which must count once.
        sums, counts = (
            self._with(x).coalesce() for x in (gradient, gradient.new_ones(gradient.shape))
        )
        return sums._with(sums._entries / counts._entries)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            unsupported("assigning a gradient")
        self._entries.grad = None

    def __repr__(self) -> str:
        start, indent = "tensor(", " " * len("tensor(")
        fields = {"indices=": self._coordinates, "values=": self._entries.detach()}
        lines = []
        for name, each in fields.items():
            size = "" if each.numel() else f", size={tuple(each.shape)}"
            lines.append(f"{name}{start}{body(each, len(indent + name + start))}{size})")
        notes = [] if self.is_cpu else [f"device='{self.device}'"]
        notes += [f"size={tuple(self.shape)}", f"nnz={self._nnz()}"]
        if self.dtype.name not in ("float32", "int64", "bool"):
            notes.append(f"dtype={self.dtype}")
        notes.append(f"layout={sparse_coo}")
        if self.requires_grad:
            node = self.grad_fn
            notes.append("requires_grad=True" if node is None else f"grad_fn=<{node.name()}>")
        return with_notes(start + f",\n{indent}".join(lines), notes, len(start), breaks=True)


def _forwarded(holder: str, name: str) -> property:
    return property(lambda self: getattr(getattr(self, holder), name))


_METADATA = """shape dtype device is_cpu is_cuda is_meta ndim itemsize dim ndimension numel nelement
    size element_size is_floating_point is_complex __len__"""
for _name in _METADATA.split():
    setattr(SparseTensor, _name, _forwarded("_outline", _name))
for _name in ("grad_fn", "is_leaf"):
    setattr(SparseTensor, _name, _forwarded("_entries", _name))
