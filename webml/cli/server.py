"""The loopback server: the site, model files, packages, and the folders that a tab shares."""

import errno
import json
import mimetypes
import os
import re
import secrets
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from webml._files.downloads import NOT_RELAYED_HEADER, UNREACHABLE_HEADER, UnreachableError
from webml._files.errors import FormatError
from webml._host.packages import catalog
from webml._host.packages.errors import PackageError
from webml.cli import hub_mirror, packages, site
from webml.cli.errors import CommandError
from webml.cli.shares import Shares

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})")
# Browsers insist on these, and what `mimetypes` says depends on the machine's own tables.
_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".py": "text/plain; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
    ".wasm": "application/wasm",
}
_MANIFEST = "runtime/manifest.json"


class Server(socketserver.ThreadingTCPServer):
    """Serves in a background thread for the length of a ``with`` block.

    ``refresh(name)`` replaces ``files`` whenever a page, or an unknown name, is asked for.
    """

    daemon_threads = True
    # On Windows this option would let two servers take one port.
    allow_reuse_address = os.name != "nt"
    request_queue_size = 128

    def __init__(
        self,
        files: site.Files,
        *,
        port: int = 0,
        shares: Shares | None = None,
        refresh: Callable[[str], site.Files] | None = None,
    ) -> None:
        self.files = files
        self.shares = shares
        self.refresh = refresh
        self.mirror = hub_mirror.Mirror()
        # Other pages and users can reach loopback too; only the tab learns this path.
        self.shares_path = f"desktop-{secrets.token_hex(16)}/"
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            reason = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
            raise CommandError(f"port {port} {reason}: choose another with --port") from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Browsers drop connections whenever a page closes.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        # A foreign name that resolves to loopback would make a foreign page our origin.
        if not _LOOPBACK_HOST.fullmatch(self.headers.get("Host", "")):
            self._refuse(HTTPStatus.FORBIDDEN, f"open this site as {self.server.url}")
            return False
        return True

    def do_GET(self) -> None:
        name = unquote(urlsplit(self.path).path).removeprefix("/")
        if name.startswith("hub/"):
            self._send_model_file(urlsplit(self.path).path.removeprefix("/hub/"))
        elif name.startswith(catalog.RELAY_ROUTE):
            self._send_package(name.removeprefix(catalog.RELAY_ROUTE))
        else:
            self._send_site_file(name + "index.html" if name[-1:] in ("", "/") else name)

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        url = urlsplit(self.path)
        prefix, _, operation = url.path.removeprefix("/").partition("/")
        is_tab = secrets.compare_digest(f"{prefix}/".encode(), self.server.shares_path.encode())
        if self.server.shares is None or not is_tab:
            self._refuse(HTTPStatus.NOT_FOUND, "not found")
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            query = dict(parse_qsl(url.query))
            result = self.server.shares.perform(operation, query, body)
        except OSError as error:
            # Error numbers differ between systems; their names do not.
            self._send(HTTPStatus.CONFLICT, errno.errorcode.get(error.errno or 0, "EIO").encode())
        except (KeyError, ValueError):
            self._send(HTTPStatus.CONFLICT, b"EINVAL")
        else:
            data = result if isinstance(result, bytes) else json.dumps(result).encode()
            self._send(HTTPStatus.OK, data, {"Content-Type": "application/octet-stream"})

    def _send_site_file(self, name: str) -> None:
        if self.server.refresh is not None and (
            name.endswith(".html") or name not in self.server.files
        ):
            try:
                self.server.files = self.server.refresh(name)
            except CommandError as error:
                self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
                return
        if name not in self.server.files:
            if f"{name}/index.html" in self.server.files:
                self._send(HTTPStatus.FOUND, b"", {"Location": f"/{quote(name)}/"})
            else:
                self._refuse(HTTPStatus.NOT_FOUND, "not found")
            return
        data = site.read(self.server.files[name])
        if name == _MANIFEST:
            data = json.dumps({**json.loads(data), "hub": "../hub"}).encode()
        elif name == catalog.FILE:  # A page elsewhere that embeds cells fetches for itself.
            data = json.dumps({**json.loads(data), "has_relay": self._is_own_page()}).encode()
        kind = _TYPES.get(PurePosixPath(name).suffix) or mimetypes.guess_type(name)[0]
        headers = {
            "Content-Type": kind or "application/octet-stream",
            # The site is public, and pages elsewhere may embed its cells.
            "Access-Control-Allow-Origin": "*",
            # Isolation gives pages shared memory, through which Stop interrupts a busy loop.
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Embedder-Policy": "require-corp",
        }
        self._send(HTTPStatus.OK, data, headers)

    def _is_own_page(self) -> bool:
        return self.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")

    def _send_package(self, route: str) -> None:
        if not self._is_own_page():
            self._refuse(HTTPStatus.FORBIDDEN, "packages are for this site's own pages")
            return
        listed = catalog.Catalog.from_json(site.read(self.server.files[catalog.FILE]))
        try:
            data = packages.relay(route, listed)
        except (PackageError, CommandError) as error:
            self._refuse(HTTPStatus.FAILED_DEPENDENCY, str(error))
            return
        if data is None:
            self._refuse(HTTPStatus.NOT_FOUND, "not found")
        else:
            self._send(HTTPStatus.OK, data, {"Content-Type": "application/octet-stream"})

    def _send_model_file(self, route: str) -> None:
        if not self._is_own_page():
            self._refuse(HTTPStatus.FORBIDDEN, "model files are for this site's own pages")
            return
        try:
            found = self.server.mirror.poll(route)
        except FormatError as error:
            self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        except UnreachableError as error:
            self._refuse(HTTPStatus.FAILED_DEPENDENCY, str(error), {UNREACHABLE_HEADER: "1"})
        except (OSError, ValueError) as error:
            self._refuse(HTTPStatus.FAILED_DEPENDENCY, str(error))
        else:
            if found is None:
                absent = {"X-Error-Code": "EntryNotFound"}  # The hub says it like this.
                reason = absent if hub_mirror.is_relayed(route) else {NOT_RELAYED_HEADER: "1"}
                self._refuse(HTTPStatus.NOT_FOUND, "not found", reason)
            elif isinstance(found, bytes):
                self._send(HTTPStatus.OK, found)
            elif isinstance(found, hub_mirror.Underway):
                self._send(HTTPStatus.ACCEPTED, json.dumps(found).encode())
            else:
                self._send_range(found)

    def _send_range(self, path: Path) -> None:
        size = path.stat().st_size
        status, start, end = HTTPStatus.OK, 0, size
        headers = {
            "Accept-Ranges": "bytes",
            "Content-Type": "application/octet-stream",
            # The cache names each file after its content.
            "ETag": f'"{quote(path.resolve().name)}"',
        }
        if match := _RANGE.fullmatch(self.headers.get("Range", "")):
            start = int(match[1])
            end = min(int(match[2]) + 1, size) if match[2] else size
            if start >= end:
                unsatisfiable = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
                self._send(unsatisfiable, b"", {"Content-Range": f"bytes */{size}"})
                return
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self._send_headers(status, end - start, headers)
        if self.command != "HEAD" and end > start:
            with path.open("rb") as file:
                self.connection.sendfile(file, start, end - start)

    def _refuse(
        self, status: HTTPStatus, message: str, more: Mapping[str, str] | None = None
    ) -> None:
        headers = {"Content-Type": _TYPES[".txt"], "Connection": "close", **(more or {})}
        self._send(status, message.encode(), headers)

    def _send(
        self, status: HTTPStatus, data: bytes, headers: Mapping[str, str] | None = None
    ) -> None:
        self._send_headers(status, len(data), headers or {})
        if self.command != "HEAD":
            self.wfile.write(data)

    def _send_headers(self, status: HTTPStatus, length: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
