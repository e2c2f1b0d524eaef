"""`torch.library`: ops that are written in Python, and found under `torch.ops`."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import webml
from webml.autograd import Function

Callback = Callable[..., Any]


class CustomOpDef:
    """A function with no history of its own. Its gradient is the one that is registered."""

    def __init__(self, name: str, function: Callback) -> None:
        functools.update_wrapper(self, function)
        self._name = name
        self._function = function
        self._signature = inspect.signature(function)
        self._backward: Callback = self._refuse_backward
        self._setup_context: Callback | None = None

    @property
    def default(self) -> CustomOpDef:
        """The only overload."""
        return self

    def register_fake(self, fn: Callback) -> Callback:
        """Return `fn`, which only a compiler would call."""
        return fn

    def register_autograd(
        self, backward: Callback, /, *, setup_context: Callback | None = None
    ) -> None:
        """Give the op a gradient, as the methods of an `autograd.Function` do."""
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        lists = [each for each in bound.args if isinstance(each, list | tuple)]
        if webml.is_grad_enabled() and any(
            getattr(item, "requires_grad", False) for each in lists for item in each
        ):
            raise NotImplementedError(
                f"{self._name}: gradients of a list of tensors are not supported"
            )
        return self._differentiable(bound.kwargs).apply(*bound.args)

    def _differentiable(self, options: dict[str, Any]) -> Any:
        """Return a `Function` whose inputs are the op's positional arguments."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._function(*inputs, **options)
            if self._setup_context is not None and options:
                self._setup_context(ctx, inputs, options, output)
            elif self._setup_context is not None:
                self._setup_context(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self._backward)}
        return type(self._name.rpartition(":")[2], (Function,), methods)

    def _refuse_backward(self, *args: Any) -> NoReturn:
        raise RuntimeError(f"{self._name} has no gradient; give it one with register_autograd")


def custom_op(
    name: str,
    fn: Callback | None = None,
    /,
    *,
    mutates_args: Any,
    device_types: Any = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Define the op "space::name", as a call or as a decorator."""
    space, _, short = name.partition("::")

    def define(function: Callback) -> CustomOpDef:
        op = CustomOpDef(name, function)
        spaces = vars(importlib.import_module("torch.ops"))
        setattr(spaces.setdefault(space, SimpleNamespace()), short, op)
        return op

    return define if fn is None else define(fn)


def register_autograd(
    op: str | CustomOpDef, backward: Callback, /, *, setup_context: Callback | None = None
) -> None:
    """Give a gradient to an op of `custom_op`."""
    found: Any = op
    if isinstance(op, str):
        found = functools.reduce(getattr, op.split("::"), importlib.import_module("torch.ops"))
    found.register_autograd(backward, setup_context=setup_context)


def load_library(path: str) -> NoReturn:
    """Raise the error of a library that does not load, for which torchvision is prepared."""
    raise OSError(f"{path} holds ops that are compiled for PyTorch, which webml cannot load")
