"""What Python asks of a tensor: operators, conversions to numbers, copying and pickling."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from webml._device import DeviceLike
from webml._device import device as Device
from webml.core import flavor
from webml.core.backend import Array
from webml.core.dtype import ALL, DType
from webml.core.layout import Shape, contiguous
from webml.ops import arithmetic, creation, logic
from webml.ops.base import Value
from webml.ops.conversion import from_numpy, to
from webml.tensor import Tensor, wrap

_COMPARABLE = (Tensor, int, float, complex, np.number, np.bool_, np.ndarray)


def reflected(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Value], Tensor]:
    """Return the operator for a tensor on the right."""

    def method(self: Tensor, other: Value) -> Tensor:
        return op(other, self)

    return method


def as_operator(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Value], Tensor]:
    """Return the operator for a tensor on the right, from an op that takes that tensor first."""

    def method(self: Tensor, other: Value) -> Tensor:
        return op(self, other)

    return method


def equals(self: Tensor, other: Any) -> Tensor:
    """Return `self == other`, or leave it to Python if `other` is no number."""
    return logic.eq(self, other) if isinstance(other, _COMPARABLE) else NotImplemented  # type: ignore[arg-type]


def differs(self: Tensor, other: Any) -> Tensor:
    """Return `self != other`, or leave it to Python if `other` is no number."""
    return logic.ne(self, other) if isinstance(other, _COMPARABLE) else NotImplemented  # type: ignore[arg-type]


def truth(self: Tensor) -> bool:
    """Return the only element as a bool."""
    if self.numel() != 1:
        count = "more than one value" if self.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {count} is ambiguous")
    return bool(self.item())


def _only(self: Tensor) -> Any:
    if self.numel() != 1:
        raise ValueError("only one element tensors can be converted to Python scalars")
    return self.item()


def as_float(self: Tensor) -> float:
    """Return the only element as a float."""
    return float(_only(self))


def as_complex(self: Tensor) -> complex:
    """Return the only element as a complex number."""
    return complex(_only(self))


def as_int(self: Tensor) -> int:
    """Return the only element as an int."""
    return int(_only(self))


def as_index(self: Tensor) -> int:
    """Return the only element of an integer tensor."""
    if self.dtype.is_continuous or self.numel() != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(self.item())


def formatted(self: Tensor, specification: str) -> str:
    """Format a 0-d tensor as its number."""
    return (
        object.__format__(self, specification) if self.ndim else format(self.item(), specification)
    )


def contains(self: Tensor, element: Value) -> bool:
    """Tell whether any element is equal."""
    return bool(logic.eq(self, element).any())


def backwards(self: Tensor) -> Tensor:
    """Return a copy with the first dimension reversed."""
    return self.flip(0)


def array_result(self: Tensor, array: Any, *context: Any) -> Tensor:
    """Make a NumPy function of a tensor give a tensor."""
    return from_numpy(np.asarray(array)).to(self.device)


def where(self: Tensor, condition: Tensor, other: Value) -> Tensor:
    """Return this tensor where `condition` holds, and `other` elsewhere."""
    return arithmetic.where(condition, self, other)


def converter(target: DType | str) -> Callable[..., Tensor]:
    """Return a method such as `.float()` or `.cpu()`."""

    def convert(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return to(self, target, *arguments, **options)

    convert.__doc__ = f"Return `self.to({target!r})`."
    return convert


def pin_memory(self: Tensor) -> Tensor:
    """Return this tensor: uploads need no pinned memory."""
    return self


def new(self: Tensor, *data: Any, device: DeviceLike = None) -> Tensor:
    """Return a tensor of this dtype and device, from sizes or from data."""
    return creation.from_legacy(data, self.dtype, self.device if device is None else device)


class LegacyType(type):
    """A class such as `LongTensor`: it makes and recognises tensors of one dtype and device."""

    dtype: DType
    device: str

    def __call__(cls, *data: Any) -> Tensor:
        return creation.from_legacy(data, cls.dtype, cls.device)

    def __instancecheck__(cls, instance: object) -> bool:
        if not isinstance(instance, Tensor):
            return False
        return instance.dtype is cls.dtype and instance.device == Device(cls.device)


def legacy_type(dtype: DType, device: str = "cpu") -> LegacyType:
    """Return the class for a dtype. It is a real one, since programs use it in annotations."""
    summary = f"Makes a tensor of {dtype} on {device!r}."
    members = {"dtype": dtype, "device": device, "__module__": "webml", "__doc__": summary}
    return LegacyType(f"{dtype.label}Tensor", (), members)


def named_type(name: str) -> LegacyType:
    """Return the class for a name that `Tensor.type` gives, such as "torch.cuda.FloatTensor"."""
    parts = re.fullmatch(r"(?:torch|webml)\.(?:(cuda|webgpu|meta)\.)?(\w+)Tensor", name)
    for dtype in ALL:
        if parts and dtype.label == parts[2]:
            return legacy_type(dtype, parts[1] or "cpu")
    raise ValueError(f"{name!r} is not the name of a type of tensor, such as 'torch.FloatTensor'")


def type_(
    self: Tensor, dtype: DType | LegacyType | str | None = None, non_blocking: bool = False
) -> Any:
    """Convert to a dtype, or to a class such as `LongTensor`. Without one, name the class."""
    if dtype is None:
        place = "" if self.is_cpu else f"{self.device.type}."
        return f"{flavor.package()}.{place}{self.dtype.label}Tensor"
    kind = named_type(dtype) if isinstance(dtype, str) else dtype
    return (
        to(self, kind.device, kind.dtype) if isinstance(kind, LegacyType) else to(self, dtype=kind)
    )


def _adopted(kind: type[Tensor], data: Tensor, requires_grad: bool) -> Tensor:
    result = object.__new__(kind)
    result._share(data)
    return result.requires_grad_(requires_grad)


def deep_copy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Copy a leaf with its gradient. Tensors that share memory have copies that do."""
    if not self.is_leaf:
        raise RuntimeError("only graph leaves support the deepcopy protocol; detach() the tensor")
    storage = self._storage
    key = ("webml storage", storage.backend, storage.id)
    if key not in memo:
        memo[key] = wrap(storage, contiguous(storage.dtype, (storage.count,))).clone()
    data = wrap(memo[key]._storage, self._layout)
    result = memo[id(self)] = _adopted(type(self), data, self.requires_grad)
    result.grad = copy.deepcopy(self.grad, memo)
    vars(result).update(copy.deepcopy(vars(self), memo))
    return result


def shallow_copy(self: Tensor) -> Tensor:
    """Return another tensor of this class with the same memory."""
    result = _adopted(type(self), self, self.requires_grad)
    vars(result).update(vars(self))
    return result


def _unpickle(
    kind: type[Tensor], values: Array, device: str, requires_grad: bool, dtype: DType | None = None
) -> Tensor:
    return _adopted(kind, creation.tensor(values, dtype=dtype, device=device), requires_grad)


def _unpickle_meta(kind: type[Tensor], shape: Shape, dtype: DType, requires_grad: bool) -> Tensor:
    return _adopted(kind, creation.empty(shape, dtype=dtype, device="meta"), requires_grad)


def reduce(self: Tensor) -> tuple[Any, ...]:
    """Pickle the values, the device and `requires_grad`."""
    if self.is_meta:
        return _unpickle_meta, (type(self), self.shape, self.dtype, self.requires_grad)
    state = (type(self), self.numpy(force=True), self.device._name, self.requires_grad)
    # An array tells its dtype, unless NumPy lacks that.
    return _unpickle, state if self.dtype.is_in_numpy else (*state, self.dtype), vars(self) or None


def is_tensor(obj: object) -> bool:
    """Tell whether `obj` is a tensor."""
    return isinstance(obj, Tensor)
