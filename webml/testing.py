"""An assertion for users' tests."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from webml.core.dtype import BY_NAME
from webml.tensor import Tensor

__all__ = ["assert_close"]


def _default_tolerance(name: str) -> tuple[float, float]:
    return BY_NAME[name].tolerance if name in BY_NAME else (0, 0)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    It takes tensors, arrays and numbers, also in lists and dicts. The default tolerances are
    PyTorch's for the dtype.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")

    def difference(first: Any, second: Any) -> str | None:
        if isinstance(first, Mapping) and isinstance(second, Mapping):
            if first.keys() != second.keys():
                return f"the keys differ: {list(first)} and {list(second)}"
            first, second = list(first.values()), [second[key] for key in first]
        if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
            if len(first) != len(second):
                return f"the lengths differ: {len(first)} and {len(second)}"
            return next(filter(None, map(difference, first, second)), None)
        if isinstance(first, Tensor) and isinstance(second, Tensor):
            if check_device and first.device != second.device:
                return f"the devices differ: {first.device} and {second.device}"
            names = (first.dtype.name, second.dtype.name)
            first, second = first.numpy(force=True), second.numpy(force=True)
        elif isinstance(first, Tensor) or isinstance(second, Tensor):
            raise TypeError("assert_close: cannot compare a tensor with something else")
        else:
            names = (np.asarray(first).dtype.name, np.asarray(second).dtype.name)
        a, b = np.asarray(first), np.asarray(second)
        if a.shape != b.shape:
            return f"the shapes differ: {a.shape} and {b.shape}"
        if check_dtype and isinstance(first, np.ndarray) and names[0] != names[1]:
            return f"the dtypes differ: {names[0]} and {names[1]}"
        defaults = max(map(_default_tolerance, names))
        relative, absolute = defaults if rtol is None or atol is None else (rtol, atol)
        wrong = (
            ~np.isclose(a, b, relative, absolute, equal_nan)
            if relative or absolute or equal_nan
            else a != b
        )
        if not wrong.any():
            return None
        index = tuple(np.argwhere(wrong)[0].tolist())
        return (
            f"{wrong.sum()} of {wrong.size} elements differ; at {index}: {a[index]} and {b[index]}"
        )

    text = difference(actual, expected)
    if text is not None:
        raise AssertionError(msg(text) if callable(msg) else msg or text)
