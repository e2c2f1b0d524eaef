"""Mixed precision: regions in which matrix products give float16."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webml._device import backend_of
from webml.autograd.aliasing import edge_of
from webml.autograd.engine import autocast_region
from webml.autograd.grad_mode import Decorated, decorate
from webml.autograd.graph import Leaf
from webml.core.backend import Backend
from webml.core.dtype import DType, float16, float32
from webml.core.instructions import Operand
from webml.ops.base import checked_dtype
from webml.ops.maps import compute
from webml.tensor import Tensor


class _Region:
    __slots__ = ("casts", "dtypes")

    def __init__(self, dtypes: dict[Backend, DType], casts: dict[Any, Any] | None) -> None:
        # What products give, on each device that is in mixed precision.
        self.dtypes = dtypes
        self.casts: dict[tuple[bool, Operand, DType], tuple[int, Tensor]] | None = casts


class autocast:
    """A context or decorator for mixed precision on one device.

    Within it matmul, linear, convolution and attention give float16, while norms, softmax, losses
    and sums give float32. Weights stay float32, as do their gradients: each is cast once a region.
    Run the backward pass outside, and scale the loss with `webml.amp.GradScaler`.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._backend = backend_of(device_type)
        self._arguments = (device_type, dtype, enabled, cache_enabled)
        self._dtype = checked_dtype(dtype or float16) if enabled else float32
        if self._dtype.computes_in is not float32:
            raise TypeError(f"autocast: the dtype must be webml.float16, not {dtype}")
        self._caches = cache_enabled is not False
        self._outer: list[_Region | None] = []

    def __enter__(self) -> autocast:
        outer = autocast_region.get()
        self._outer.append(outer)
        dtypes = dict(outer.dtypes) if outer else {}
        if self._dtype.is_widened:
            dtypes[self._backend] = self._dtype
        else:
            dtypes.pop(self._backend, None)
        casts = outer.casts if outer and outer.casts is not None else {}
        autocast_region.set(_Region(dtypes, casts if self._caches else None))
        return self

    def __exit__(self, *exception: object) -> None:
        autocast_region.set(self._outer.pop())

    def __call__(self, function: Decorated) -> Decorated:
        return decorate(function, lambda: autocast(*self._arguments))


@contextmanager
def own_casts() -> Iterator[None]:
    """Share no cast with the outside, so that a recorded call sees the weights of each replay."""
    region = autocast_region.get()
    if region is not None and region.casts is not None:
        autocast_region.set(_Region(region.dtypes, {}))
    try:
        yield
    finally:
        autocast_region.set(region)


def is_autocast_enabled(device_type: str = "webgpu") -> bool:
    """Tell whether an `autocast` region is open for a device."""
    region = autocast_region.get()
    return region is not None and backend_of(device_type) in region.dtypes


def is_autocast(tensor: Tensor) -> bool:
    """Tell whether ops on `tensor` run in mixed precision. float64 and integers never do."""
    region = autocast_region.get()
    return (
        region is not None
        and tensor._storage.backend in region.dtypes
        and tensor._layout.dtype.computes_in is float32
    )


def autocast_dtype(tensor: Tensor) -> DType | None:
    """Return the dtype that products of `tensor` give, or None unless `is_autocast(tensor)`."""
    region = autocast_region.get()
    if region is None or tensor._layout.dtype.computes_in is not float32:
        return None
    dtype: DType | None = region.dtypes.get(tensor._storage.backend)
    return dtype


def is_weight(tensor: Tensor) -> bool:
    """Tell whether a tensor is a parameter or another leaf that is trained, or a view of one."""
    base = tensor if tensor._base is None else tensor._base
    return type(base) is not Tensor if base._edge is None else isinstance(base._edge[0], Leaf)


def half_weight(weight: Tensor, dtype: DType) -> Tensor:
    """Return a weight in `dtype`, for `product` alone. Its gradient goes to `weight` unrounded."""
    if weight._layout.dtype is not float32:
        return weight
    casts = autocast_region.get().casts if is_weight(weight) else None
    if casts is None:
        half = compute("copy", weight, dtype=dtype)
    else:
        key, version = (weight.is_cpu, weight._operand, dtype), weight._storage.version
        known = casts.get(key)
        if known is None or known[0] != version:
            known = casts[key] = (version, compute("copy", weight, dtype=dtype))
        half = known[1].detach()
    half._edge = edge_of(weight)
    return half
