"""Lets `urllib` and `requests` download in a tab, which has no sockets, and says why one fails."""

import functools
import io
import re
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import js
from pyodide.ffi import JsException, can_run_sync, run_sync

from webml._files.browser_files import to_blob

# The browser sets these itself.
_BROWSERS_HEADERS = ("accept-encoding", "connection", "content-length", "host", "user-agent")
# These describe the bytes that travelled, and the browser has decoded those.
_TRAVEL_HEADERS = re.compile(r"(?im)^(content-encoding|content-length|transfer-encoding):.*\n")


def adapt_urllib(module: Any) -> None:
    """Send what `urllib.request` opens through the browser."""
    module.AbstractHTTPHandler.do_open = lambda self, connection, request, **_: _open(request)


def adapt_requests(module: Any) -> None:
    """Add the cause to a failure of `requests`. Its urllib3 uses the browser by itself."""
    send = module.HTTPAdapter.send

    @functools.wraps(send)
    def send_or_explain(self: Any, request: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return send(self, request, *arguments, **keywords)
        except module.ConnectionError as error:
            raise type(error)(_cause(request.url), request=request) from None

    module.HTTPAdapter.send = send_or_explain


def _open(request: Any) -> Any:
    from http.client import HTTPResponse
    from urllib.error import URLError

    # A worker may wait for this kind of request, even without JSPI.
    exchange = js.XMLHttpRequest.new()
    try:
        exchange.open(request.get_method(), request.full_url, False)
        exchange.responseType = "arraybuffer"
        if isinstance(request.timeout, int | float):
            exchange.timeout = max(1, 1000 * request.timeout)
        for name, value in request.header_items():
            if name.lower() not in _BROWSERS_HEADERS:
                exchange.setRequestHeader(name, str(value))
        exchange.send(None if request.data is None else to_blob(_bytes_of(request.data)))
    except JsException as error:
        is_late = error.name == "TimeoutError"
        raise URLError(TimeoutError("timed out") if is_late else _cause(request.full_url)) from None

    body = exchange.response.to_bytes()
    headers = exchange.getAllResponseHeaders()
    if request.get_method() != "HEAD":
        headers = _TRAVEL_HEADERS.sub("", headers) + f"content-length: {len(body)}\r\n"
    head = f"HTTP/1.1 {exchange.status} {exchange.statusText}\r\n{headers}\r\n".encode()
    socket: Any = SimpleNamespace(makefile=lambda mode: io.BytesIO(head))
    response: Any = HTTPResponse(socket, method=request.get_method())
    response.begin()
    response.fp = io.BytesIO(body)
    response.url, response.msg = exchange.responseURL, response.reason
    return response


def _bytes_of(data: Any) -> bytes:
    if hasattr(data, "read"):
        return bytes(data.read())
    return bytes(data) if isinstance(data, bytes | bytearray | memoryview) else b"".join(data)


def _cause(url: str) -> str:
    """A browser tells a script nothing about why its request failed, so this finds out."""
    address = urlsplit(url)
    host = address.netloc
    is_local = address.hostname in ("localhost", "127.0.0.1", "::1")
    if address.scheme == "http" and js.location.origin.startswith("https:") and not is_local:
        return f"a page on https may not download from http://{host}; try https://{host}"
    refusal = f"{host} does not let other sites' pages read its files (it sends no CORS header)"
    remedy = "download the file yourself and put it in the working directory"
    if not js.navigator.onLine:
        return f"this browser is offline, so it cannot reach {host}"
    # The test below needs a page that may load what it cannot read, and an isolated one may not.
    if js.crossOriginIsolated or not can_run_sync():
        return f"either {refusal}, or it gave no answer; {remedy}"
    try:
        run_sync(js.fetch(url, method="HEAD", mode="no-cors", signal=js.AbortSignal.timeout(5000)))
    except JsException:
        return f"{host} gave no answer; check the address and your connection"
    return f"{refusal}; {remedy}"
