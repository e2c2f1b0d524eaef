"""Serves the page's calls inside the worker. ``js_bridge/values.js`` describes the encoding."""

import asyncio
import contextlib
import importlib
import inspect
import json
import math
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import _webml_worker as javascript
import numpy as np
from pyodide.ffi import create_proxy

from webml import _patches
from webml._host import MATPLOTLIB_BACKEND
from webml._host.mapping import Mapping

_TAG = "$webml"
# What runs tasks and converts values for JavaScript must not be cut off halfway.
_MACHINERY = (
    *("abc", "collections.abc", "inspect", "asyncio", "pyodide", "_pyodide"),
    *(__name__, _patches.__name__),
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


def emit(name: str, value: Any = None) -> None:
    """Send the page an event, for ``python.on(name, listener)``."""
    _post({"kind": "event", "name": name}, value)


async def call(identifier: int, target: str, text: str, buffers: Sequence[bytearray]) -> None:
    """Call ``module:function`` and post its result or its error."""
    task = asyncio.current_task()
    assert task is not None
    _tasks.add(task)
    try:
        arguments = json.loads(text, object_hook=lambda item: _decode(item, identifier, buffers))
        module, _, path = target.partition(":")
        function: Any = importlib.import_module(module)
        for name in path.split("."):
            function = getattr(function, name)
        result = function(*arguments)
        if inspect.isawaitable(result):
            result = await result
        _flush()
        _post({"kind": "result", "id": identifier}, result)
    except BaseException as error:
        _flush()
        _post({"kind": "error", "id": identifier}, _describe(error))
    finally:
        _tasks.discard(task)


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
        _post({"kind": "error", "id": identifier}, _describe(error))
        return None


def write_file(path: str, data: bytes | str) -> None:
    """Write a file in the tab's file system, with any missing folders."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    importlib.invalidate_caches()


def read_file(path: str) -> bytes:
    """Read a file of the tab's file system."""
    return Path(path).read_bytes()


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


def _decode(item: dict[str, Any], identifier: int, buffers: Sequence[bytearray]) -> Any:
    match item.get(_TAG):
        case "number":
            return float(item["text"])
        case "bytes":
            return bytes(buffers[item["index"]])
        case "function":
            header = {"kind": "callback", "id": identifier, "index": item["index"]}
            return lambda *arguments: _post(header, arguments)
    return item


def _encode(value: Any, buffers: list[Any]) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "number", "text": json.dumps(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        buffers.append(value.tobytes() if isinstance(value, memoryview) else value)
        return {_TAG: "bytes", "index": len(buffers) - 1}
    if isinstance(value, dict):
        return {key: _encode(item, buffers) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item, buffers) for item in value]
    raise TypeError(
        f"cannot send a {type(value).__name__} to the page: "
        "send numbers, strings, bytes, NumPy arrays, lists and dicts"
    )


def _post(header: dict[str, Any], value: Any) -> None:
    buffers: list[Any] = []
    text = json.dumps(_encode(value, buffers))
    proxies = [create_proxy(buffer) for buffer in buffers]
    try:
        javascript.post(json.dumps(header), text, *proxies)
    finally:
        for proxy in proxies:
            proxy.destroy()
