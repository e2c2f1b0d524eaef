"""Other names of common ops, and their in-place forms, which `load` makes from the plain ones."""

from __future__ import annotations

from typing import Any

from webml.tensor import Tensor

_SYNONYMS = {
    "arccosh": "acosh",
    "arcsinh": "asinh",
    "arctanh": "atanh",
    "fix": "trunc",
    "ger": "outer",
    "is_nonzero": "__bool__",
}

detach_ = Tensor.detach_
fill_ = Tensor.fill_
index_put_ = Tensor.index_put_
zero_ = Tensor.zero_


def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Tell whether two tensors have one shape."""
    return input.shape == other.shape


def is_signed(input: Tensor) -> bool:
    """Tell whether the dtype has negative values."""
    return input.dtype.is_signed


def __getattr__(name: str) -> Any:
    if name.endswith("_"):
        raise AttributeError(name)
    return getattr(Tensor, _SYNONYMS.get(name, name))
