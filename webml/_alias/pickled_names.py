"""The names by which PyTorch's files refer to classes and functions."""

from __future__ import annotations

from typing import Any

from webml._alias import catalog, names, paths

_PACKAGES = (*paths.FILES, "nn.functional", "optim.lr_scheduler", "")

MOVED = {
    "torch._C._nn": "torch.nn.functional",
    "torch._C._VariableFunctionsClass": "torch",
}
"""Modules that only files name, and where their functions are here."""


def name_of(code: Any) -> tuple[str, str]:
    """Return the module and the name of a class or a function: PyTorch's, if it is webml's."""
    module = getattr(code, "__module__", None) or ""
    if module.partition(".")[0] == "webml":
        for package in _PACKAGES:
            path = f"torch.{package}".rstrip(".")
            if getattr(catalog.mirrored(path), code.__name__, None) is code:
                file = paths.file_of(package, code.__name__)
                return f"{path}.{file}" if file else path, code.__name__
        for path, row in names.REAL.items():
            if path and code.__name__ in row.get(module, "").split():
                return f"torch.{path}", code.__name__
    return module, code.__qualname__
