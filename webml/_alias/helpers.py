"""Small functions and types of PyTorch, mostly private ones, on which libraries rely."""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import webml
from webml import Tensor
from webml.autograd.graph import RemovableHandle as _Handle

Number = int | float | bool
Device = webml.device | str | int | None
SizeLike = webml.Size | list[int] | tuple[int, ...]
ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]]


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(
    error: type[Exception], cond: Any, message: Callable[[], str] | None = None
) -> None:
    if not (cond.all() if isinstance(cond, Tensor) else cond):
        raise error(message() if message else "Expected cond to be True, but got False")


_check = functools.partial(_check_with, RuntimeError)


def _assert_async(tensor: Tensor, assert_msg: str = "Assertion is failed") -> None:
    _check(tensor, lambda: assert_msg)


def typename(obj: Any) -> str:
    """Return a tensor's `type()`, or else the full name of an object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def _shape_as_tensor(tensor: Tensor) -> Tensor:
    return webml.tensor(tensor.shape, dtype=webml.int64, device="cpu")


def _softmax_backward_data(gradient: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return (output * (gradient - (gradient * output).sum(dim, keepdim=True))).to(input_dtype)


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """Sort the arguments of `Tensor.to` into the device, dtype, `non_blocking` and format."""
    for value in args:
        if isinstance(value, Tensor):
            kwargs.update(device=value.device, dtype=value.dtype)
        elif isinstance(value, bool):
            kwargs.setdefault("non_blocking", value)
        elif value is not None:
            kwargs["dtype" if isinstance(value, webml.dtype) else "device"] = value
    device = None if kwargs.get("device") is None else webml.device(kwargs["device"])
    is_non_blocking = kwargs.get("non_blocking", False)
    return device, kwargs.get("dtype"), is_non_blocking, kwargs.get("memory_format")


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return webml.nn.init._calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"the activation must be 'relu' or 'gelu', not {activation!r}")
    return getattr(webml.nn.functional, activation)


def _get_clones(module: webml.nn.Module, N: int) -> webml.nn.ModuleList:
    return webml.nn.ModuleList(copy.deepcopy(module) for _ in range(N))


class RemovableHandle(_Handle):
    """Holds a new `id` for an entry of a dictionary of hooks, and removes that entry."""

    def __init__(self, hooks_dict: OrderedDict[int, Any]) -> None:
        super().__init__(hooks_dict, print)
        del hooks_dict[self.id]


class _Required:
    """Marks a setting of an optimizer that has no default."""

    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()
