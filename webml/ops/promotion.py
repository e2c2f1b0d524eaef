"""PyTorch's rules for the dtype of a result."""

from __future__ import annotations

from collections.abc import Iterable

from webml._device import defaults
from webml.core.dtype import COMPLEX, FLOAT, DType, bool_, int64, join
from webml.core.layout import Layout
from webml.ops.base import Value, checked_dtype
from webml.tensor import Tensor

Kind = Layout | type
"""All that promotion needs to know of an operand: a tensor's layout, or a number's type."""


def promote_types(type1: DType, type2: DType) -> DType:
    """Return the dtype of a result from tensors of two dtypes."""
    return join(checked_dtype(type1), checked_dtype(type2))


def can_cast(from_: DType, to: DType) -> bool:
    """Tell whether an in-place op may write a result of one dtype to a tensor of another."""
    return from_.category <= to.category


def number_dtype(kind: type, default: DType) -> DType:
    """Return the dtype that a type of Python number becomes."""
    if issubclass(kind, complex):
        return default.to_complex()
    return bool_ if kind is bool else int64 if kind is int else default


def promote(kinds: Iterable[Kind], default: DType) -> DType:
    """Return the common dtype.

    The highest category wins. Within it, tensors with dimensions outrank those without, and those
    outrank Python numbers. Operands of equal rank meet in the lattice.
    """
    ranks: dict[tuple[int, int], DType] = {}
    for kind in kinds:
        if isinstance(kind, Layout):
            dtype, weight = kind.dtype, 2 if kind.shape else 1
        else:
            dtype, weight = number_dtype(kind, default), 0
        rank = (dtype.category, weight)
        ranks[rank] = join(dtype, ranks.get(rank, dtype))
    top = max(ranks)
    floats = [rank for rank in ranks if rank[0] == FLOAT and rank[1] >= top[1]]
    if top[0] == COMPLEX and floats:
        # Floats have a say in the precision of a complex result.
        held = ranks[max(floats)].to_complex()
        return held if max(floats)[1] > top[1] else join(held, ranks[top])
    return ranks[top]


def result_type(*operands: Value) -> DType:
    """Return the dtype of an arithmetic op on tensors and numbers."""
    kinds = (each._layout if isinstance(each, Tensor) else type(each) for each in operands)
    return promote(kinds, defaults.dtype)
