"""Runs the code of docs examples, embedded cells and the playground."""

import ast
import asyncio
import builtins
import contextlib
import dataclasses
import importlib
import inspect
import linecache
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pyodide.code import eval_code_async, find_imports

import webml
from webml import _device, webgpu
from webml._host import packages
from webml._host.script import user_traceback
from webml.display import _screens

FILES = Path("/home/pyodide/files")
# Completion imports these alone: a shared link's code must not run before it is asked to.
_SAFE_TO_IMPORT = ("webml", "numpy", "math")
_GPU_FAULTS = (webgpu.GPUError, IndexError, OverflowError)


async def prepare() -> dict[str, Any]:
    """Open the GPU, or else let "webgpu" mean the CPU. Return what to tell the user."""
    FILES.mkdir(parents=True, exist_ok=True)
    os.chdir(FILES)
    sys.dont_write_bytecode = True
    if str(FILES) not in sys.path:
        sys.path.insert(0, str(FILES))
    try:
        await webgpu.init()
    except webgpu.UnavailableError:
        _device.ALIASES["webgpu"] = "cpu"
        return {"adapter": None, "isSoftware": False}
    information = webgpu.info()
    return {"adapter": information["name"], "isSoftware": information["is_software"]}


def clear() -> None:
    """Forget all variables, and the modules that came from the user's files."""
    sys.modules["__main__"] = types.ModuleType("__main__")
    os.chdir(FILES)
    for name, module in list(sys.modules.items()):
        if (getattr(module, "__dict__", {}).get("__file__") or "").startswith(str(FILES)):
            del sys.modules[name]
    importlib.invalidate_caches()
    webml.set_default_device(None)
    webml.set_default_dtype(webml.float32)


async def evaluate(source: str) -> Any:
    """Run source in the shared namespace, and return the value of a last expression."""
    try:
        return await eval_code_async(await packages.prepare(source, Path.cwd()), _namespace())
    finally:
        await packages.finish()


async def run(source: str, name: str, show: Callable[[Any], None]) -> dict[str, Any] | None:
    """Run a cell, printing a last expression. Return its error, with the cell's line, or None."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    _screens.use(_screens.Page(show))
    sys.argv = [name]
    _namespace()["__file__"] = name
    try:
        await _settle_device()
        source = await packages.prepare(source, Path.cwd())
        if "torch" in find_imports(source):
            webml.alias_torch()
        value = await eval_code_async(source, _namespace(), filename=name, dedent=False)
        if value is not None and not hasattr(value, "_ipython_display_"):
            print(repr(value))
        if "webgpu" not in _device.ALIASES:
            await webgpu.wait()  # A fault in work that nothing read still belongs to this cell.
    except (KeyboardInterrupt, asyncio.CancelledError):
        return {"stopped": True}
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return None
        return {"traceback": user_traceback(error), "line": _line(error, name)}
    finally:
        await packages.finish()
    return None


async def run_script(
    source: str, name: str, show: Callable[[Any], None], profile: bool
) -> dict[str, Any]:
    """Run source with no earlier variables. Return its error and, if asked, its kernels."""
    clear()
    webml.alias_torch()
    if not profile or "webgpu" in _device.ALIASES:
        return {"error": await run(source, name, show), "kernels": []}
    await _settle_device()
    error, kernels = None, []
    try:
        async with webml.profile() as recording:
            error = await run(source, name, show)
        kernels = [dataclasses.asdict(kernel) for kernel in recording.kernels]
    except _GPU_FAULTS as fault:
        error = error or {"traceback": "".join(traceback.format_exception_only(fault))}
    return {"error": error, "kernels": kernels}


def list_files() -> list[dict[str, Any]]:
    """Describe the files of the working directory."""
    statuses = {path: path.stat() for path in sorted(FILES.rglob("*")) if path.is_file()}
    return [
        {"name": str(path.relative_to(FILES)), "size": status.st_size, "time": status.st_mtime}
        for path, status in statuses.items()
    ]


def complete(source: str, owner: str) -> list[dict[str, str]]:
    """List the attributes of a dotted name, found among the variables or the source's imports."""
    first, *rest = owner.split(".")
    value = dict(_imports(source)).get(first, _namespace().get(first, vars(builtins).get(first)))
    for name in rest:
        value = _member(value, name)
    # In this library a name that has no value yet is most often a tensor.
    value = webml.Tensor if value is None else value
    names = getattr(value, "__all__", None) or dir(value)
    return [_completion(name, _member(value, name)) for name in names if not name.startswith("_")]


def _member(owner: Any, name: str) -> Any:
    """Return an attribute without running a property. A module may have to load it."""
    look_up = getattr if isinstance(owner, types.ModuleType) else inspect.getattr_static
    return look_up(owner, name, None)


def _completion(name: str, value: Any) -> dict[str, str]:
    kind = "class" if isinstance(value, type) else "function" if callable(value) else "property"
    summary = (inspect.getdoc(value) or "") if callable(value) else ""
    return {"label": name, "type": kind, "info": summary.partition("\n\n")[0]}


def _imports(source: str) -> Iterator[tuple[str, Any]]:
    # Line by line, since code that is being typed seldom parses as a whole.
    for line in re.findall(r"^(?:import|from) .*", source, re.MULTILINE):
        with contextlib.suppress(SyntaxError, ImportError, AttributeError, ValueError):
            match ast.parse(line).body[0]:
                case ast.Import(names=aliases):
                    for alias in aliases:
                        path = alias.name if alias.asname else alias.name.partition(".")[0]
                        yield alias.asname or path, _resolve(path)
                case ast.ImportFrom(module=str(module), names=aliases):
                    for alias in aliases:
                        yield alias.asname or alias.name, _resolve(f"{module}:{alias.name}")


def _resolve(path: str) -> Any:
    import pkgutil

    package = re.split(r"[.:]", path)[0]
    if package == "torch":
        webml.alias_torch()
    elif package not in _SAFE_TO_IMPORT:
        raise ImportError(package)
    return pkgutil.resolve_name(path.replace(":", "."))


async def _settle_device() -> None:
    """Drop the faults that a failed run left pending, and replace a lost device."""
    if "webgpu" not in _device.ALIASES:
        try:
            await webgpu.wait()
        except webgpu.DeviceLostError:
            await webgpu.reset()
        except _GPU_FAULTS:
            return


def _namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _line(error: BaseException, name: str) -> int | None:
    if isinstance(error, SyntaxError) and error.filename == name:
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == name]
    return lines[-1] if lines else None
