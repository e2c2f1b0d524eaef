"""What a tab fetches from webml's own site, because Pyodide leaves it out."""

from __future__ import annotations

import importlib
import io
import os
import sysconfig
import zipfile
from importlib.machinery import PathFinder


def fetch_from_site(path: str) -> bytes | None:
    """Return a file of the site that started this Python, or None if no such site did."""
    if (site := os.environ.get("WEBML_SITE_URL")) is None:
        return None

    import js
    from pyodide.ffi import JsException

    # A worker may wait for this kind of request, even without JSPI.
    request = js.XMLHttpRequest.new()
    request.open("GET", site + path, False)
    request.responseType = "arraybuffer"
    try:
        request.send()
    except JsException:
        raise OSError(f"could not fetch {site}{path}; check your connection") from None
    if request.status != 200:
        raise OSError(f"could not fetch {site}{path}: the site answered {request.status}")
    return bytes(request.response.to_bytes())


def install_from_site(package: str) -> None:
    """In a tab that lacks it, unpack one of the libraries that the site has for webml's own use."""
    is_missing = PathFinder.find_spec(package) is None
    if is_missing and (wheel := fetch_from_site(f"runtime/{package}.whl")):
        zipfile.ZipFile(io.BytesIO(wheel)).extractall(sysconfig.get_path("purelib"))
        importlib.invalidate_caches()
