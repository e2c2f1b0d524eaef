"""The names by which PyTorch's files refer to classes and functions."""

from __future__ import annotations

from typing import Any

from webml._alias import catalog, paths

_PACKAGES = (*paths.FILES, "nn.functional", "optim.lr_scheduler", "")

MOVED = {
    "torch._C._nn": "torch.nn.functional",
    "torch._C._VariableFunctionsClass": "torch",
    "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": "torch.nn.Linear",
}
"""Names that only files use, and what stands for each of them here."""


def name_of(code: Any) -> tuple[str, str]:
    """Return the module and the name of a class or a function: PyTorch's, if it is webml's."""
    module = getattr(code, "__module__", None) or ""
    if module.partition(".")[0] == "webml":
        for package in _PACKAGES:
            path = f"torch.{package}".rstrip(".")
            if getattr(catalog.mirrored(path), code.__name__, None) is code:
                file = paths.file_of(package, code.__name__)
                return f"{path}.{file}" if file else path, code.__name__
    return module, code.__qualname__
