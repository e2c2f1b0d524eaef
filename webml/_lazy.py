"""Lets a package export names whose files are imported on first use, which keeps start-up short."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from typing import Any


def export_lazily(package: str, names: Mapping[str, str], submodules: str = "") -> None:
    """Add names to a package and to its `__all__`, without importing the files that define them.

    `names` maps a module, such as ".lbfgs", to the names that it defines, with spaces between.
    `submodules` are exported themselves. Call this after `__all__` is set, as
    `export_lazily(__name__, ...)`. For mypy, also import the modules under `TYPE_CHECKING`.
    """
    namespace = vars(sys.modules[package])
    homes = {name: module for module, listed in names.items() for name in listed.split()}
    modules = submodules.split()

    def load(name: str) -> Any:
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"{package} does not support {name!r}", name=name)
        namespace[name] = getattr(importlib.import_module(homes[name], package), name)
        return namespace[name]

    namespace["__all__"] = [*namespace.get("__all__", ()), *homes, *modules]
    namespace["__getattr__"] = load
    namespace["__dir__"] = lambda: sorted({*namespace, *homes, *modules})
