"""Stand-ins on loopback for Pyodide's distribution and for PyPI. They serve real wheels.

``with package_hosts() as hosts`` points the sites and the tabs that are made inside it at
them. To add a package, pin it in ``DISTRIBUTION``, or pass a wheel from ``make_wheel``.
"""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

from webml._host.packages.requirements import describe
from webml.cli import cache, packages, wheel

# Packages that Pyodide's distribution has, and of which PyPI has a wheel that works in a tab.
DISTRIBUTION = {
    "certifi==2026.4.22": "3cb2210c8f88ba2318d29b0388d1023c8492ff72ecdde4ebdaddbb13a31b1c4a",
    "charset-normalizer==3.4.7": "3dce51d0f5e7951f8bb4900c257dad282f49190fdbebecd4ba99bcc41fef404d",
    "contourpy==1.4.0": "fa1b787362a3856e63dd2b89449f6c384d55ee1beb8f94f4bcc871b40f02462c",
    "requests==2.33.1": "4e6d1ef462f3626a1f0a0a9c42dd93c63bad33f9f1c1937509b8c5c8718ab56a",
    "urllib3==2.6.3": "bf272323e553dfb2e87d9bfd225ca7b0f467b919d7bbd355436d3fd37cb0acd4",
}


def make_wheel(name, version, files, requires=(), tag="py3-none-any"):
    """Return ``{file name: bytes}`` for a wheel of the given source files."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in requires]
    stem = f"{name.replace('-', '_')}-{version}"
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(lines) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    encoded = {path: text.encode() for path, text in files.items()}
    return {f"{stem}-{tag}.whl": wheel.zipped(encoded)}


def pinned_wheels(*names):
    """Return ``{file name: bytes}`` for libraries of webml's pinned list."""
    listed = packages.make_catalog()
    paths = [packages.fetch(listed.packages[name], listed) for name in names]
    return {path.name: path.read_bytes() for path in paths}


def _real_wheels():
    def fill(target):
        cache._fetch_wheels(DISTRIBUTION, target)

    folder = cache._entry("distribution", list(DISTRIBUTION), "wheels for the tests", fill)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def _lock_file(wheels):
    real = json.loads(cache.pyodide_lock())
    entries = {}
    for package in (describe(file, data) for file, data in wheels.items()):
        entries[package.name] = real["packages"].get(package.name, {"depends": []}) | {
            "name": package.name,
            "version": package.version,
            "file_name": package.file,
            "sha256": package.sha256,
            "imports": package.imports,
        }
    return json.dumps({**real, "packages": entries}).encode()


def _listings(wheels):
    listings = {}
    for file, data in wheels.items():
        hashes = {"sha256": hashlib.sha256(data).hexdigest()}
        entry = {"filename": file, "url": f"../../files/{file}", "hashes": hashes}
        listings.setdefault(describe(file, data).name, []).append(entry)
    return {
        f"/simple/{name}/": json.dumps({"meta": {"api-version": "1.0"}, "files": files}).encode()
        for name, files in listings.items()
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        data = self.server.files.get(self.path)
        self.send_response(404 if data is None else 200)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()
        self.wfile.write(data or b"")

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def package_hosts(distribution=None, index=None):
    """Serve a distribution with more wheels and, if ``index`` has any, a PyPI that has only those.

    The result has the ``url``, the ``files`` by their paths, and the paths that were ``requested``.
    """
    wheels = _real_wheels() | (distribution or {})
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        server.requested = []
        server.files = {
            f"/full/{cache.LOCK_FILE}": _lock_file(wheels),
            **{f"/full/{file}": data for file, data in wheels.items()},
            **{f"/files/{file}": data for file, data in (index or {}).items()},
            **_listings(index or {}),
        }
        variables = {"WEBML_PYODIDE_URL": url + "full/"}
        variables |= {"WEBML_INDEX_URL": url + "simple/"} if index else {}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            with mock.patch.dict("os.environ", variables):
                yield SimpleNamespace(url=url, files=server.files, requested=server.requested)
        finally:
            server.shutdown()
