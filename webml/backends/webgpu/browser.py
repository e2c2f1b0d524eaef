"""The browser executor: loads js_bridge/executor.js from the package, and talks to it.

Without JSPI, the site's worker may offer js_bridge/relay.js, through which Python can block anyway.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any

import js
from pyodide.code import run_js
from pyodide.ffi import can_run_sync, create_proxy, run_sync

from webml._patches import quick_waiter, stepping
from webml._resources import read_text
from webml.backends.webgpu.adapter import TENSOR_CORES, Adapter, Limits
from webml.backends.webgpu.builder import tensor_core_probe
from webml.backends.webgpu.errors import UnavailableError
from webml.backends.webgpu.protocol import Executor, Failure, Reply, Ticket

_MODULE_URL = '(source) => URL.createObjectURL(new Blob([source], { type: "text/javascript" }))'
_RELATIVE_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)(?=")')
_found_no_adapter = False
_wait = quick_waiter()
_relay: Any = getattr(js, "webmlRelay", None)


@cache
def _module_url(name: str) -> str:
    """Serve a module of js_bridge/ from memory, so that a page needs no set-up of its own."""
    source = read_text("js_bridge", name)
    source = _RELATIVE_IMPORT.sub(lambda match: _module_url(match[1]), source)
    return str(run_js(_MODULE_URL)(source))


async def import_module(name: str) -> Any:
    """Return a module of js_bridge/."""
    return await run_js("(url) => import(url)")(_module_url(name))


def _cannot_block(what: str, awaitable: str) -> UnavailableError:
    return UnavailableError(
        f"cannot wait for {what} here, because the browser lacks JSPI or Python was entered "
        f"through a synchronous call: use `{awaitable}`"
    )


def open_executor() -> Executor:
    """Open the browser's adapter, blocking through JSPI or the relay."""
    if _relay is not None:
        return _open_relayed(default_limits=False)
    if not can_run_sync():
        raise _cannot_block("the GPU to open", "await webml.webgpu.init()")
    executor: Executor = run_sync(open_executor_async(default_limits=False))
    return executor


async def open_executor_async(default_limits: bool) -> Executor:
    """Open the browser's adapter."""
    if _relay is not None:
        return _open_relayed(default_limits)
    module = await import_module("executor.js")
    bridge = _found(await module.openExecutor(json.dumps(Limits._fields), default_limits))
    executor = _BrowserExecutor(bridge)
    adapter = executor.adapter
    if adapter.has_tensor_cores and not await bridge.compiles(tensor_core_probe(adapter)):
        executor.forgo_tensor_cores()
    return executor


def _open_relayed(default_limits: bool) -> Executor:
    ticket = _relay.openExecutor(json.dumps(Limits._fields), default_limits)
    executor = _RelayedExecutor(_found(_block_on(ticket)))
    executor.forgo_tensor_cores()  # Every browser that has them has JSPI.
    return executor


def _found(bridge: Any) -> Any:
    global _found_no_adapter
    _found_no_adapter = bridge is None
    if bridge is None:
        raise UnavailableError(
            "this browser offers no WebGPU adapter (it needs HTTPS or localhost, and hardware "
            "acceleration turned on); use device='cpu'"
        )
    return bridge


def _block_on(ticket: Any) -> Any:
    while not ticket.wait():  # It returns often, so that Ctrl-C is heard.
        pass
    return ticket.result()


def block(function: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run a coroutine through JSPI. Where Python cannot block, it is left undone."""
    if can_run_sync():
        run_sync(function())


def may_be_available() -> bool:
    """Answer without waiting: whether the browser has WebGPU, as far as is known."""
    return not _found_no_adapter and hasattr(js.navigator, "gpu")


class _Promise(Ticket):
    def __init__(self, promise: Any) -> None:
        self._promise = promise
        self._reply: Reply | None = None

    def wait(self) -> Reply:
        if self._reply is None and not can_run_sync():
            raise _cannot_block("a GPU result", "await tensor.read()")
        return self._reply or self._receive(_wait(self._promise))

    async def wait_async(self) -> Reply:
        return self._reply or self._receive(await self._promise)

    def _receive(self, answer: Any) -> Reply:
        if isinstance(answer, str):
            self._reply = Reply(None, memoryview(bytearray.fromhex(answer)), [])
            return self._reply
        size, failure, times = json.loads(answer.summarize())
        data = bytearray(size)
        if size:
            proxy = create_proxy(data)
            answer.copyTo(proxy)
            proxy.destroy()
        self._reply = Reply(Failure(*failure) if failure else None, memoryview(data), times)
        return self._reply


class _BrowserExecutor(Executor):
    def __init__(self, bridge: Any) -> None:
        self.bridge = bridge
        self._send = bridge.send
        description = json.loads(bridge.description)
        description["features"] = frozenset(description["features"])
        description["limits"] = Limits(**description["limits"])
        self.adapter = Adapter(**description)

    def send(self, serial: int, message: bytearray) -> Ticket | None:
        # The message crosses as a proxy: above 2 GiB of heap, `to_js` gives wrong bytes.
        answer = self._send(serial, message)
        return None if answer is None else _Promise(answer.promise)

    def close(self) -> None:
        self.bridge.close()

    def nudge(self) -> bool:
        self.bridge.nudge()
        return True

    def can_block(self) -> bool:
        return bool(can_run_sync())

    def forgo_tensor_cores(self) -> None:
        features = self.adapter.features - {TENSOR_CORES}
        self.adapter = dataclasses.replace(self.adapter, features=features)


class _RelayedTicket(_Promise):
    def __init__(self, ticket: Any) -> None:
        self._ticket = ticket
        self._reply = None

    def wait(self) -> Reply:
        return self._reply or self._receive(_block_on(self._ticket))

    async def wait_async(self) -> Reply:
        if stepping.depth:
            return self.wait()
        return self._reply or self._receive(await self._ticket.promise)


class _RelayedExecutor(_BrowserExecutor):
    def send(self, serial: int, message: bytearray) -> Ticket | None:
        ticket = self._send(serial, message)
        return None if ticket is None else _RelayedTicket(ticket)

    def nudge(self) -> bool:
        return False  # That would be one more message to the second worker.

    def can_block(self) -> bool:
        return True
