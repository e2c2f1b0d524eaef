"""What a tab fetches from webml's own site, because Pyodide leaves it out."""

from __future__ import annotations

import os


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
