"""The wheel that the tab installs: the package without its desktop parts.

It is zipped from the files that are running now, so that a checkout and an installed package
give the same wheel, in milliseconds and without a build tool.
"""

import base64
import hashlib
import io
import zipfile
from pathlib import Path

from webml._resources import folder
from webml._version import __version__

NAME = f"webml-{__version__}-py3-none-any.whl"

_PACKAGE = Path(__file__).parent.parent
_DESKTOP_ONLY = ("cli", "_data", "__main__.py")
_METADATA = f"""\
Metadata-Version: 2.1
Name: webml
Version: {__version__}
Summary: PyTorch's programming model on WebGPU, for Python in a browser tab
Requires-Python: >=3.11
Requires-Dist: numpy
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: webml\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def sources() -> dict[str, Path]:
    """Map each name in the wheel to the file that it is read from."""
    files = {
        f"webml/{path.relative_to(_PACKAGE).as_posix()}": path
        for path in _PACKAGE.rglob("*.py")
        if path.relative_to(_PACKAGE).parts[0] not in _DESKTOP_ONLY
    }
    for name, pattern in (("shaders", "*.wgsl"), ("js_bridge", "executor*.js")):
        for path in folder(name).rglob(pattern):
            files[f"webml/_data/{name}/{path.relative_to(folder(name)).as_posix()}"] = path
    return dict(sorted(files.items()))


def build() -> bytes:
    """Return the wheel. The same sources always give the same bytes."""
    information = f"webml-{__version__}.dist-info"
    files = {name: path.read_bytes() for name, path in sources().items()}
    files[f"{information}/METADATA"] = _METADATA.encode()
    files[f"{information}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{information}/RECORD"] = "".join([*record, f"{information}/RECORD,,\n"]).encode()

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=9)
    return buffer.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
