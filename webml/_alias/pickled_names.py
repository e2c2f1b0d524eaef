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
        name: str = code.__name__
        for package in _PACKAGES:
            path = f"torch.{package}".rstrip(".")
            if getattr(catalog.mirrored(path), name, None) is code:
                file = paths.file_of(package, name)
                return f"{path}.{file}" if file else path, name
        for path, row in names.REAL.items():
            if path and name in row.get(module, "").split():
                return f"torch.{path}", name
    return module, code.__qualname__
