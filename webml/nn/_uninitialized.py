"""The tensors of a lazy module, which have no shape until its first call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

import webml
from webml import Tensor
from webml.nn.parameter import Parameter
from webml.tensor import disabled_torch_function

# What can be known or done without values. Anything else would describe an empty tensor.
_KNOWN = {
    *("data", "device", "dtype", "grad", "grad_fn", "is_complex", "is_cpu", "is_cuda", "is_leaf"),
    *("is_floating_point", "is_meta", "is_sparse", "materialize"),
    *("requires_grad", "requires_grad_"),
}
_CONVERSIONS = {"bfloat16", "cpu", "cuda", "detach", "double", "float", "half", "to"}


class _Uninitialized(Tensor):
    __slots__ = ()
    __torch_function__: Any = disabled_torch_function
    _becomes: type[Tensor] = Tensor

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return object.__new__(cls)

    def __init__(self, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> None:
        self._share(webml.empty(0, device=device, dtype=dtype))
        self.requires_grad = requires_grad

    def __getattribute__(self, name: str) -> Any:
        if name in _CONVERSIONS:

            def convert(*args: Any, **kwargs: Any) -> Tensor:
                like = getattr(self.data, name)(*args, **kwargs)
                return type(self)(self.requires_grad and name != "detach", like.device, like.dtype)

            return convert
        if name[0] != "_" and name not in _KNOWN and hasattr(Tensor, name):
            error = RuntimeError if name == "shape" else ValueError
            raise error(f"an {type(self).__name__} has no {name} yet: call its module once first")
        return super().__getattribute__(name)

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of this shape, with arbitrary values, as the same object."""
        self.data = webml.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self._becomes  # type: ignore[assignment]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    """A parameter whose shape is not known yet. An optimizer can already be given it."""

    __slots__ = ()
    _becomes = Parameter

    def __init__(self, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> None:
        super().__init__(requires_grad, device, dtype)


class UninitializedBuffer(_Uninitialized):
    """A buffer whose shape is not known yet."""

    __slots__ = ()


def is_lazy(param: object) -> TypeGuard[_Uninitialized]:
    """Tell whether a parameter or a buffer still has no shape."""
    return isinstance(param, _Uninitialized)
