"""Mixed precision: regions in which matrix products give a float of 16 bits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webml._device import backend_of
from webml.autograd.aliasing import edge_of
from webml.autograd.engine import autocast_region
from webml.autograd.grad_mode import Decorated, decorate
from webml.autograd.graph import Leaf
from webml.backends.cpu import backend as cpu
from webml.core import flavor
from webml.core.backend import Backend
from webml.core.dtype import DType, bfloat16, float16, float32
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


def _default_dtype(device_type: str) -> DType:
    return bfloat16 if flavor.is_pytorch and device_type == "cpu" else float16


class autocast:
    """A context or decorator for mixed precision on one device.

    Within it matmul, linear, convolution and attention give `dtype`, which is float16 or bfloat16,
    while norms, softmax, losses and sums give float32. For bfloat16 on the CPU only losses do.
    Weights stay float32, as do their gradients: each is cast once a region. Run the backward pass
    outside. With float16, scale the loss with `webml.amp.GradScaler`.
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
        self._dtype = checked_dtype(dtype or _default_dtype(device_type)) if enabled else float32
        if self._dtype.computes_in is not float32:
            raise TypeError(f"autocast: the dtype must be float16 or bfloat16, not {dtype}")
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


def get_autocast_dtype(device_type: str) -> DType:
    """Return the dtype of the open `autocast` region for a device, or else the default of one."""
    region = autocast_region.get()
    dtype: DType | None = region and region.dtypes.get(backend_of(device_type))
    return dtype or _default_dtype(device_type)


def is_autocast(tensor: Tensor) -> bool:
    """Tell whether ops on `tensor` run in mixed precision. float64 and integers never do."""
    region = autocast_region.get()
    return (
        region is not None
        and tensor._storage.backend in region.dtypes
        and tensor._layout.dtype.computes_in is float32
    )


def autocast_widens(tensor: Tensor) -> bool:
    """Tell whether sums, norms and the like give float32. On the CPU bfloat16 stays as it is."""
    return (
        autocast_region.get() is not None
        and is_autocast(tensor)
        and not (tensor._storage.backend is cpu and autocast_dtype(tensor) is bfloat16)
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
        key, version = (weight.is_cuda, weight._operand, dtype), weight._storage.version
        known = casts.get(key)
        if known is None or known[0] != version:
            known = casts[key] = (version, compute("copy", weight, dtype=dtype))
        half = known[1].detach()
    half._edge = edge_of(weight)
    return half
