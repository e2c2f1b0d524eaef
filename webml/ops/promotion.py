"""PyTorch's rules for the dtype of a result."""

from __future__ import annotations

from collections.abc import Iterable

from webml._device import defaults
from webml.core.dtype import ALL, DType, bool_, int64
from webml.core.layout import Layout
from webml.ops.base import Value, checked_dtype
from webml.tensor import Tensor

Kind = Layout | type
"""All that promotion needs to know of an operand: a tensor's layout, or a number's type."""


def category(dtype: DType) -> int:
    """Return 0 for bool, 1 for integers and 2 for floats."""
    return 2 if dtype.is_floating_point else int(dtype is not bool_)


def promote_types(type1: DType, type2: DType) -> DType:
    """Return the dtype of a result from tensors of two dtypes."""
    return max(checked_dtype(type1), checked_dtype(type2), key=ALL.index)


def can_cast(from_: DType, to: DType) -> bool:
    """Tell whether an in-place op may write a result of one dtype to a tensor of another."""
    return category(from_) <= category(to)


def promote(kinds: Iterable[Kind], default: DType) -> DType:
    """Return the common dtype.

    The highest category wins. Within it, tensors with dimensions outrank those without, and those
    outrank Python numbers.
    """
    ranked = []
    for kind in kinds:
        if isinstance(kind, Layout):
            dtype, weight = kind.dtype, 2 if kind.shape else 1
        else:
            dtype, weight = bool_ if kind is bool else int64 if kind is int else default, 0
        ranked.append((category(dtype), weight, ALL.index(dtype)))
    return ALL[max(ranked)[2]]


def result_type(*operands: Value) -> DType:
    """Return the dtype of an arithmetic op on tensors and numbers."""
    kinds = (each._layout if isinstance(each, Tensor) else type(each) for each in operands)
    return promote(kinds, defaults.dtype)
