"""The wheel for other people's Pyodide: the package without what only the site or a desktop uses.

It is made from the files that are running now, so that a checkout and an installed package give
the same wheel without a build tool. A zip file compresses each member by itself, which would take
nearly twice the room, so the sources are one bzip2 stream, which ``unpack.py`` opens.
"""

import ast
import base64
import bz2
import functools
import hashlib
import io
import re
import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path

from webml._resources import folder
from webml._version import __version__

NAME = f"webml-{__version__}-py3-none-any.whl"

_PACKAGE = Path(__file__).parent.parent
_DESKTOP_ONLY = ("cli", "_data", "__main__.py")
_NEEDLESS_IN_STOCK_PYODIDE = ("webml/_benchmark/", "webml/_host/", "webml/backends/webgpu/native.")
# `help` is never asked about what these files define.
_INTERNAL = re.compile(
    r"webml/(backends/(?!webgpu/errors)|core/(?!dtype)|_(alias|capture)/(?!__init__)|_patches)"
)
_UNIX = 3  # A zip entry otherwise names the system that it was made on.
_INFORMATION = f"webml-{__version__}.dist-info"
_DESCRIPTION = f"""\
Metadata-Version: 2.1
Name: webml
Version: {__version__}
Summary: PyTorch's programming model on WebGPU, for Python in a browser tab
Requires-Python: >=3.11
Requires-Dist: numpy
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: webml\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
METADATA = {
    f"{_INFORMATION}/METADATA": _DESCRIPTION.encode(),
    f"{_INFORMATION}/WHEEL": _WHEEL.encode(),
}


def sources() -> dict[str, Path]:
    """Map the name of each file that a tab can use to the file that it is read from."""
    files = {
        f"webml/{path.relative_to(_PACKAGE).as_posix()}": path
        for path in sorted(_PACKAGE.rglob("*.py"))
        if path.relative_to(_PACKAGE).parts[0] not in _DESKTOP_ONLY
    }
    for name, pattern in (("shaders", "*.wgsl"), ("js_bridge", "executor*.js")):
        for path in sorted(folder(name).rglob(pattern)):
            files[f"webml/_data/{name}/{path.relative_to(folder(name)).as_posix()}"] = path
    return files


def build() -> bytes:
    """Return the wheel. The same sources always give the same bytes."""
    parts = []
    for name, path in sources().items():
        if not name.startswith(_NEEDLESS_IN_STOCK_PYODIDE):
            source = _without_inner_docstrings(path.read_text("utf-8"), name)
            parts += [name, _without_comments(source, path.suffix)]
    files = {
        "webml/__init__.py": Path(__file__).with_name("unpack.py").read_bytes(),
        "webml/sources.bz2": bz2.compress("\0".join(parts).encode()),
        **METADATA,
    }
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{_INFORMATION}/RECORD"] = "".join([*record, f"{_INFORMATION}/RECORD,,\n"]).encode()
    return zipped(files)


def zipped(files: Mapping[str, bytes]) -> bytes:
    """Return a zip archive that holds no dates."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@functools.lru_cache(maxsize=2048)
def _without_inner_docstrings(source: str, name: str) -> str:
    """Empty the docstrings that are written for webml's developers alone. Their lines stay."""
    if not name.endswith(".py"):
        return source
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module):
            is_inner = name.count("/") > 1 and not name.endswith("__init__.py")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            is_inner = bool(_INTERNAL.match(name) or re.match("_[a-z]", node.name))
        else:
            continue
        if is_inner and ast.get_docstring(node):
            text = node.body[0]
            blank = [""] * ((text.end_lineno or text.lineno) - text.lineno)
            lines[text.lineno - 1 : text.end_lineno] = [" " * text.col_offset + '""', *blank]
    return "\n".join(lines)


@functools.lru_cache(maxsize=2048)
def _without_comments(source: str, suffix: str) -> str:
    """Cut off each comment. Its line stays, so tracebacks give true numbers."""
    if suffix != ".py":
        # A comment at the end of a line stays, since the shaders' linker reads some of those.
        return re.sub(r"(?m)^ *//.*", "", source)
    if "#" not in source:
        return source
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            line, column = token.start
            lines[line - 1] = lines[line - 1][:column].rstrip()
    return "\n".join(lines)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
