"""Gives a coroutine a blocking twin, so that each routine is written once."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, Awaitable, Iterator
from typing import Any, TypeVar

from webml._patches import accept_future, stepping

Result = TypeVar("Result")


def in_browser() -> bool:
    """Whether this is Pyodide."""
    return sys.platform.startswith("emscripten")


def block(awaitable: Awaitable[Result], instead: str) -> Result:
    """Run `awaitable` to its end. `instead` names the form to use where nothing can block.

    The coroutine is stepped by hand. That works inside a running event loop, as in Jupyter, and
    needs JSPI only if something really has to be waited for.
    """
    steps = awaitable.__await__()
    try:
        stepping.depth += 1
        future = next(steps)
        while True:
            try:
                if future is not None:
                    _wait_for(future, instead)
            except BaseException as error:
                future = steps.throw(error)
            else:
                future = next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        stepping.depth -= 1


def iterate(items: AsyncGenerator[Result, None], instead: str) -> Iterator[Result]:
    """Yield what an asynchronous generator yields, blocking for each item."""
    try:
        while True:
            try:
                item = block(anext(items), instead)
            except StopAsyncIteration:
                return
            yield item
    finally:
        block(items.aclose(), instead)


def _wait_for(future: asyncio.Future[Any], instead: str) -> None:
    if in_browser():
        from pyodide.ffi import can_run_sync, run_sync

        if can_run_sync():
            accept_future(future)
            run_sync(asyncio.wait([future]))
            return
    raise RuntimeError(f"cannot block here (a browser needs JSPI for that); use `{instead}`")
