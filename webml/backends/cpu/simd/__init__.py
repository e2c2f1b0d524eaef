"""Kernels in WebAssembly SIMD, which a tab tries before NumPy's.

The C files of this folder make one extension module. `webml.cli.cache` compiles it, and the site's
archive has it beside this file. The desktop, where NumPy is vectorised itself, does not have it,
and nor does the wheel for an unchanged Pyodide.
"""

from __future__ import annotations

import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


@cache
def module() -> ModuleType | None:
    """Return the compiled kernels, where there are any."""
    if sys.platform != "emscripten":
        return None
    from importlib.machinery import ExtensionFileLoader, ModuleSpec

    archive: Any = __spec__.loader
    try:
        binary = archive.get_data(str(Path(__file__).with_name("kernels.wasm")))
    except OSError:
        return None
    # A library cannot be loaded from inside an archive.
    path = Path("/tmp/webml_simd.so")
    path.write_bytes(binary)
    loader = ExtensionFileLoader(path.stem, str(path))
    try:
        return loader.create_module(ModuleSpec(path.stem, loader, origin=str(path)))
    except ImportError:  # This browser has no SIMD.
        return None
    finally:
        path.unlink()


def describe() -> str:
    """Name what the CPU computes with."""
    return "NumPy" if module() is None else "WebAssembly SIMD"


def ran(kernel: str, *arguments: Any) -> bool:
    """Run a kernel if it is here and suits the arguments, and tell whether it did.

    `kernels.h` lists the kernels. One that declines has written nothing.
    """
    kernels = module()
    return kernels is not None and getattr(kernels, kernel)(*arguments)
