"""Devices, and the defaults for new tensors."""

from __future__ import annotations

from typing import Any

from webml.backends.cpu import backend as cpu
from webml.backends.meta import backend as meta
from webml.core import flavor
from webml.core.backend import Backend
from webml.core.dtype import DType, float32

ALIASES: dict[str, str] = {}
"""Further device names, such as "cuda", and what they stand for."""


class _CudaName(str):
    """The GPU's name under the alias. Programs that were written for webml expect "webgpu"."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (str(self), "webgpu")

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


_CUDA, _CUDA_0 = _CudaName("cuda"), _CudaName("cuda:0")


class device:
    """Where a tensor lives: "cpu", "webgpu", or "meta" for shapes alone. There is one of each."""

    __slots__ = ("_index", "_name")

    _name: str
    _index: int | None

    def __init__(self, type: str | device | int, index: int | None = None) -> None:
        if isinstance(type, int):
            type = f"webgpu:{type}"
        if not isinstance(type, (str, device)):
            raise TypeError(f"a device is 'cpu' or 'webgpu', not {type!r}")
        name, _, number = str(type).partition(":")
        self._name = ALIASES.get(name, name)
        if self._name not in ("cpu", "webgpu", "meta"):
            hint = "; webml.alias_torch() makes it mean 'webgpu'" if name in ("cuda", "mps") else ""
            raise RuntimeError(f"unknown device {type!r}: use 'cpu' or 'webgpu'{hint}")
        if index or number not in ("", "0"):
            raise RuntimeError(f"there is no device {name}:{index or number}, only {name}:0")
        self._index = 0 if self._name == "webgpu" and (number or index == 0) else None

    @property
    def type(self) -> str:
        """The device's name. Under the alias the GPU's is "cuda", which also equals "webgpu"."""
        return _CUDA if flavor.is_pytorch and self._name == "webgpu" else self._name

    @property
    def index(self) -> int | None:
        """None, except under the alias for "cuda:0", which is where tensors say that they are."""
        return self._index if flavor.is_pytorch else None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, device):
            return other._name == self._name
        return isinstance(other, str) and other == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return self.type if self.index is None else _CUDA_0

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __enter__(self) -> device:
        """Be the default device within a `with` block."""
        _outer_devices.append(defaults.device)
        defaults.device = self
        return self

    def __exit__(self, *exception: object) -> None:
        defaults.device = _outer_devices.pop()

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)


DeviceLike = device | str | None

CPU = device("cpu")
WEBGPU = device("webgpu:0")
META = device("meta")


class _Defaults:
    dtype: DType = float32
    device: device = CPU


defaults = _Defaults()
_outer_devices: list[device] = []
_backends: dict[str, Backend] = {"cpu": cpu, "meta": meta}


def backend_of(place: DeviceLike) -> Backend:
    """Return the backend of a device, or of the default device."""
    if place is None:
        place = defaults.device
    elif not isinstance(place, device):
        place = device(place)
    if place._name not in _backends:
        from webml.backends.webgpu import backend

        _backends[place._name] = backend
    return _backends[place._name]


def get_default_device() -> device:
    """Return the device of new tensors that name none."""
    return defaults.device


def set_default_device(place: DeviceLike, /) -> None:
    """Choose the device of new tensors that name none. None restores the CPU."""
    defaults.device = CPU if place is None else device(place)


def get_default_dtype() -> DType:
    """Return the dtype that Python floats become."""
    return defaults.dtype


def set_default_dtype(dtype: DType, /) -> None:
    """Choose the dtype that Python floats become."""
    if not (type(dtype) is DType and dtype.is_floating_point):
        raise TypeError(f"set_default_dtype: use a float dtype such as float32, not {dtype!r}")
    defaults.dtype = dtype
