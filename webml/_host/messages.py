"""Python's way to the page."""

import json
from typing import Any

import _webml_worker as javascript
from pyodide.ffi import create_proxy

from webml._host import values


def emit(name: str, value: Any = None) -> None:
    """Send the page an event, for ``python.on(name, listener)``."""
    post({"kind": "event", "name": name}, value)


def post(header: dict[str, Any], value: Any) -> None:
    """Send the page a message of one of the kinds that ``js_bridge/host.js`` knows."""
    text, buffers = values.dumps(value)
    proxies = [create_proxy(buffer) for buffer in buffers]
    try:
        javascript.post(json.dumps(header), text, *proxies)
    finally:
        for proxy in proxies:
            proxy.destroy()
