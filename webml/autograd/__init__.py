"""Reverse-mode automatic differentiation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from webml.autograd import graph
from webml.autograd.engine import backward, grad
from webml.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:
    from webml.autograd import functional
    from webml.autograd.checking import GradcheckError, gradcheck, gradgradcheck
    from webml.autograd.function import Function, Variable

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]

# These need Tensor, which needs the rest of this package.
_LAZY = {
    "Function": "function",
    "GradcheckError": "checking",
    "Variable": "function",
    "gradcheck": "checking",
    "gradgradcheck": "checking",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in ("function", "functional"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
