"""Runs the code of docs examples, embedded cells and the playground."""

import asyncio
import contextvars
import dataclasses
import gc
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyodide.code import eval_code_async

import webml
from webml import _device, webgpu
from webml._host import fallback, keyboard, notebook, packages, values, worker
from webml._host.packages import scan
from webml._host.process import FILES, has_patches, process
from webml._host.script import flush_files, user_traceback
from webml.display import _screens

Show = Callable[[Any], None]
Failure = dict[str, Any] | None

_GPU_FAULTS = (webgpu.GPUError, IndexError, OverflowError)
# Each call from the page is a task of its own, which would forget modes such as that of gradients.
_context = contextvars.Context()


async def prepare() -> dict[str, Any]:
    """Open the GPU, or else let "webgpu" mean the CPU. Return what to tell the user."""
    FILES.mkdir(parents=True, exist_ok=True)
    os.chdir(FILES)
    sys.dont_write_bytecode = True
    sys.stdin = keyboard.Keyboard()
    if str(FILES) not in sys.path:
        sys.path.insert(0, str(FILES))
    packages.enable()
    process()
    try:
        await webgpu.init()
    except webgpu.UnavailableError:
        _device.ALIASES["webgpu"] = "cpu"
        return {"adapter": None, "isSoftware": False}
    fallback.enable_if_needed()
    information = webgpu.info()
    return {"adapter": information["name"], "isSoftware": information["is_software"]}


def clear() -> None:
    """Forget all variables, and undo what programs have done to Python."""
    global _context
    _context = contextvars.Context()
    process().restart()
    fallback.forget()


def clear_if_possible() -> bool:
    """As `clear`. Return False if something is left that only a new Python would be without."""
    clear()
    # The old variables are in a cycle with the old functions, and may hold a model on the GPU.
    gc.collect()
    return not has_patches()


async def evaluate(source: str) -> Any:
    """Run source in the shared namespace, and return the value of a last expression."""
    try:
        source = await packages.prepare(source, Path.cwd())
        worker.alias_torch_for(source)
        value = await eval_code_async(source, _namespace())
        return values.OrItsText(await worker.read_if_tensor(value))
    finally:
        await packages.finish()


async def run(source: str, name: str, show: Show) -> Failure:
    """Run a cell, showing a last expression. Return its error, with the cell's line, or None."""
    _namespace()["__file__"] = name
    return await _run(source, name, show)


def start_notebook() -> None:
    """Get ready for a notebook's first cell."""
    clear()
    webml.alias_torch()
    notebook.start(_namespace())


async def run_in_notebook(source: str, name: str, show: Show) -> Failure:
    """Run a notebook's cell, and leave its files fit to be downloaded."""
    try:
        return await _run(source, name, show)
    finally:
        flush_files()


async def _run(source: str, name: str, show: Show) -> Failure:
    global _context
    for variable, value in _context.items():
        variable.set(value)
    fallback.choose(source)
    _screens.use(_screens.Page(show))
    sys.argv = [name]
    _namespace().update({**notebook.NAMES, **_namespace()})
    try:
        await _settle_device()
        await _execute(await packages.prepare(source, Path.cwd()), name)
        if "webgpu" not in _device.ALIASES:
            await webgpu.wait()  # A fault in work that nothing read still belongs to this cell.
    except (KeyboardInterrupt, asyncio.CancelledError):
        return {"stopped": True}
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return None
        return _describe(error, user_traceback(error)) | {"line": _line(error, name)}
    finally:
        _context = contextvars.copy_context()
        await packages.finish()
    return None


async def _execute(source: str, name: str) -> None:
    if "torch" in scan.possible_imports(source, [], ()):
        webml.alias_torch()
    try:
        if inspect.iscoroutine(result := eval(notebook.compile_cell(source, name), _namespace())):
            await result
    finally:
        notebook.show_open_figures()


async def run_script(source: str, name: str, show: Show, profile: bool) -> dict[str, Any]:
    """Run source as a new Python would. Return its error and, if asked, its kernels."""
    clear()
    webml.alias_torch()
    fallback.choose(source)
    try:
        return await _run_profiled(source, name, show, profile)
    finally:
        process().end()


async def _run_profiled(source: str, name: str, show: Show, profile: bool) -> dict[str, Any]:
    if not profile or "webgpu" in _device.ALIASES:
        return {"error": await run(source, name, show), "kernels": []}
    await _settle_device()
    error, kernels = None, []
    try:
        async with webml.profile() as recording:
            error = await run(source, name, show)
        kernels = [dataclasses.asdict(kernel) for kernel in recording.kernels]
    except _GPU_FAULTS as fault:
        error = error or _describe(fault, "".join(traceback.format_exception_only(fault)))
    return {"error": error, "kernels": kernels}


def list_files() -> list[dict[str, Any]]:
    """Describe the files of the working directory."""
    statuses = {path: path.stat() for path in sorted(FILES.rglob("*")) if path.is_file()}
    return [
        {"name": str(path.relative_to(FILES)), "size": status.st_size, "time": status.st_mtime}
        for path, status in statuses.items()
    ]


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


def _describe(error: BaseException, text: str) -> dict[str, Any]:
    summary = traceback.TracebackException(type(error), error, None)
    return {"name": type(error).__name__, "message": str(summary), "traceback": text}


def _line(error: BaseException, name: str) -> int | None:
    if isinstance(error, SyntaxError) and error.filename == name:
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == name]
    return lines[-1] if lines else None
