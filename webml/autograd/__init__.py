"""Reverse-mode automatic differentiation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from webml.autograd import graph
from webml.autograd.engine import backward, grad
from webml.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:
    from webml.autograd import functional
    from webml.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
    from webml.autograd.checking import GradcheckError, gradcheck, gradgradcheck
    from webml.autograd.function import Function, Variable

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

# These need Tensor, which needs the rest of this package.
_LAZY = {
    "Function": "function",
    "GradcheckError": "checking",
    "Variable": "function",
    "detect_anomaly": "anomaly_mode",
    "gradcheck": "checking",
    "gradgradcheck": "checking",
    "set_detect_anomaly": "anomaly_mode",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in ("anomaly_mode", "function", "functional", "profiler"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
