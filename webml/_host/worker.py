"""Serves the page's calls inside the worker."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import _webml_worker as javascript

import webml
from webml import _patches
from webml._host import MATPLOTLIB_BACKEND, values
from webml._host.mapping import Mapping
from webml._host.messages import emit as emit
from webml._host.messages import post
from webml._host.packages import scan

_LIBRARY_FILES = ("/lib/python3",)
# What runs tasks and converts values for JavaScript must not be cut off halfway.
_MACHINERY = (
    *("abc", "collections.abc", "inspect", "asyncio", "pyodide", "_pyodide"),
    *(__name__, values.__name__, post.__module__, _patches.__name__),
)
_tasks: set[asyncio.Task[Any]] = set()


def start() -> None:
    """Prepare the interpreter. The worker calls this once."""
    signal.signal(signal.SIGINT, _interrupt)
    _patches.keep_exits_inside_python(asyncio.get_event_loop())
    _patches.limit_stack_before_each_step(javascript.limitStack)
    _patches.replace_mmap(Mapping)
    _patches.give_errors_a_stack()
    os.environ["MPLBACKEND"] = MATPLOTLIB_BACKEND


async def call(identifier: int, target: str, text: str, buffers: Sequence[bytearray]) -> None:
    """Call ``module:function`` and post its result or its error."""
    task = asyncio.current_task()
    assert task is not None
    _tasks.add(task)

    def function_at(index: int) -> Callable[..., None]:
        header = {"kind": "callback", "id": identifier, "index": index}
        return lambda *arguments: post(header, arguments)

    try:
        result = _find(target)(*values.loads(text, buffers, function_at))
        if inspect.isawaitable(result):
            result = await result
        result = await read_if_tensor(result)
        _flush()
        post({"kind": "result", "id": identifier}, result)
    except BaseException as error:
        _flush()
        post({"kind": "error", "id": identifier}, _describe(error))
    finally:
        _tasks.discard(task)


def alias_torch_for(source: str) -> None:
    """Make ``import torch`` give webml if source, or a module of its own, imports that."""
    if "torch" in scan.possible_imports(source, sys.path, _LIBRARY_FILES):
        webml.alias_torch()


async def read_if_tensor(result: Any) -> Any:
    """Fetch a tensor's values in the one way that works in every browser."""
    return await result.read() if isinstance(result, webml.Tensor) else result


def cancel_waiting_calls() -> bool:
    """Cancel the calls that sit in an ``await``, where no interrupt can reach them."""
    coroutines: dict[asyncio.Task[Any], Any] = {task: task.get_coro() for task in _tasks}
    waiting = [task for task, coroutine in coroutines.items() if not coroutine.cr_running]
    return any([task.cancel() for task in waiting])  # noqa: C419 (every task, not only the first)


def allocate(identifier: int, size: int) -> bytearray | None:
    """Make room for a call's bytes, which JavaScript fills in, or else fail that call."""
    try:
        return bytearray(size)
    except (MemoryError, OverflowError):
        error = MemoryError(f"Python's heap has no room for {size:,} more bytes")
        post({"kind": "error", "id": identifier}, _describe(error))
        return None


def write_file(path: str, data: bytes | str) -> None:
    """Write a file in the tab's file system, with any missing folders."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    importlib.invalidate_caches()


def read_file(path: str) -> bytes:
    """Read a file of the tab's file system."""
    return Path(path).read_bytes()


def _find(target: str) -> Any:
    module, _, path = target.partition(":")
    if module.partition(".")[0] not in sys.modules:
        alias_torch_for(f"import {module}")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def _is_machinery(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module in _MACHINERY or module.partition(".")[0] in _MACHINERY


def _interrupt(number: int, frame: FrameType | None) -> None:
    if frame is not None and not _is_machinery(frame):
        callers = (caller for caller, _ in traceback.walk_stack(frame))
        if any(caller.f_code.co_flags & inspect.CO_COROUTINE for caller in callers):
            raise KeyboardInterrupt
    javascript.retryInterrupt()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A program may have closed it, or replaced it by anything that can write.
        with contextlib.suppress(AttributeError, ValueError):
            stream.flush()


def _describe(error: BaseException) -> dict[str, str]:
    is_cancelled = isinstance(error, asyncio.CancelledError)
    frames = error.__traceback__ and error.__traceback__.tb_next
    return {
        "type": "KeyboardInterrupt" if is_cancelled else type(error).__name__,
        "message": str(error),
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }
