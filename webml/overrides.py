"""`__torch_function__` for functions of your own, and modes that see every call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

from webml.autograd import dispatch
from webml.autograd.dispatch import DisableTorchFunction, DisableTorchFunctionSubclass
from webml.tensor import Tensor

__all__ = [
    "DisableTorchFunction",
    "DisableTorchFunctionSubclass",
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Tell whether a mode is open, or one of the arguments has a `__torch_function__` to call."""
    return bool(dispatch.modes.get() or dispatch.overriders(relevant_args))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    """Return `has_torch_function` of the arguments."""
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hand a call of `public_api` to the open mode, or to those of `relevant_args` that take it."""
    return dispatch.override(public_api, relevant_args, args, kwargs)


def is_tensor_like(inp: object) -> bool:
    """Tell whether a value is a tensor, or has a `__torch_function__`."""
    return isinstance(inp, Tensor) or hasattr(inp, "__torch_function__")


class TorchFunctionMode:
    """A context whose `__torch_function__` gets every call of a function or a tensor's method.

    While that runs, the mode is closed, so it can call the function itself.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        dispatch.interception.hold()
        dispatch.modes.set((*dispatch.modes.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        dispatch.modes.set(tuple(mode for mode in dispatch.modes.get() if mode is not self))
        dispatch.interception.release()
