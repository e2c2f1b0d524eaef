"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import webml
from webml import Tensor
from webml._lazy import export_lazily
from webml.tensor import disabled_torch_function

__all__ = ["Buffer", "Parameter"]
export_lazily(
    __name__, {"webml.nn._uninitialized": "UninitializedBuffer UninitializedParameter is_lazy"}
)


def _overrides_ops(data: Tensor) -> bool:
    kind: Any = type(data)
    return kind is not Tensor and kind.__torch_function__ is not disabled_torch_function


class _ParameterType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls, instance) or (
            cls is Parameter and isinstance(instance, Tensor) and hasattr(instance, "_is_param")
        )


class Parameter(Tensor, metaclass=_ParameterType):
    """A tensor to be trained. It shares the memory of `data`."""

    __slots__ = ()
    __torch_function__: Any = disabled_torch_function

    def __new__(
        cls, data: Tensor | None = None, requires_grad: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        if cls is Parameter and isinstance(data, Tensor) and _overrides_ops(data):
            # It has to keep its class, and so only passes for a parameter.
            result = data.detach()
            if type(result) is not type(data):
                raise RuntimeError(f"Parameter: {type(data).__name__}.detach() must keep its class")
            vars(result)["_is_param"] = True
            return result.requires_grad_(requires_grad)
        return super().__new__(cls, data, requires_grad, *args, **kwargs)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is None and hasattr(self, "_storage"):
            return  # A subclass's `__init__` calls this, after `__new__` has built the tensor.
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, got {type(data).__name__}")
        self._share(webml.empty(0) if data is None else data)
        self.requires_grad = requires_grad

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(self.detach().clone(), self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that becomes a buffer, as with `Module.register_buffer`."""

    __slots__ = ("persistent",)
    __torch_function__: Any = disabled_torch_function

    def __init__(self, data: Tensor, *, persistent: bool = True) -> None:
        self._share(data)
        self.persistent = persistent


def empty_parameter(shape: tuple[int, ...], device: Any, dtype: Any) -> Parameter:
    """Return a parameter for a layer to initialise."""
    return Parameter(webml.empty(shape, device=device, dtype=dtype))
