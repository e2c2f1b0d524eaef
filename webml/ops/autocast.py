"""Mixed precision: regions in which matrix products give float16."""

from __future__ import annotations

from typing import Any

from webml._device import backend_of
from webml.autograd.aliasing import edge_of
from webml.autograd.engine import autocast_region
from webml.autograd.grad_mode import Decorated, decorate
from webml.autograd.graph import Leaf
from webml.core import recording
from webml.core.backend import Backend
from webml.core.dtype import DType, float16, float32
from webml.core.instructions import Operand
from webml.ops.base import checked_dtype
from webml.ops.maps import compute
from webml.tensor import Tensor


class _Region:
    __slots__ = ("backends", "casts")

    def __init__(self, backends: frozenset[Backend], casts: dict[Any, Any] | None) -> None:
        self.backends = backends
        self.casts: dict[tuple[bool, Operand], tuple[int, object, Tensor]] | None = casts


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
        if enabled and checked_dtype(dtype or float16) not in (float16, float32):
            raise TypeError(f"autocast: the dtype must be webml.float16, not {dtype}")
        self._enabled = enabled and dtype is not float32
        self._caches = cache_enabled is not False
        self._outer: list[_Region | None] = []

    def __enter__(self) -> autocast:
        outer = autocast_region.get()
        self._outer.append(outer)
        backends = outer.backends if outer else frozenset()
        backends = backends | {self._backend} if self._enabled else backends - {self._backend}
        casts = outer.casts if outer and outer.casts is not None else {}
        autocast_region.set(_Region(backends, casts if self._caches else None))
        return self

    def __exit__(self, *exception: object) -> None:
        autocast_region.set(self._outer.pop())

    def __call__(self, function: Decorated) -> Decorated:
        return decorate(function, lambda: autocast(*self._arguments))


def is_autocast_enabled(device_type: str = "webgpu") -> bool:
    """Tell whether an `autocast` region is open for a device."""
    region = autocast_region.get()
    return region is not None and backend_of(device_type) in region.backends


def is_autocast(tensor: Tensor) -> bool:
    """Tell whether ops on `tensor` run in mixed precision. float64 and integers never do."""
    region = autocast_region.get()
    return (
        region is not None
        and tensor._storage.backend in region.backends
        and tensor._layout.dtype in (float16, float32)
    )


def is_weight(tensor: Tensor) -> bool:
    """Tell whether a tensor is a parameter or another leaf that is trained, or a view of one."""
    base = tensor if tensor._base is None else tensor._base
    return type(base) is not Tensor if base._edge is None else isinstance(base._edge[0], Leaf)


def half_weight(weight: Tensor) -> Tensor:
    """Return a weight in float16, for `product` alone. Its gradient goes to `weight` unrounded."""
    if weight._layout.dtype is not float32:
        return weight
    casts = autocast_region.get().casts if is_weight(weight) else None
    if casts is None:
        half = compute("copy", weight, dtype=float16)
    else:
        key, version = (weight.is_cpu, weight._operand), weight._storage.version
        known = casts.get(key)
        # A captured step has to contain its own casts, to see the weights of each replay.
        if known is None or known[0] != version or known[1] is not recording.guards:
            known = casts[key] = (version, recording.guards, compute("copy", weight, dtype=float16))
        half = known[2].detach()
    half._edge = edge_of(weight)
    return half
