"""Assembles the site as a table from URL paths to contents.

The server answers from the table and ``webml build`` writes it out, so both give the same site,
and no URL can name a file that is not in it.
"""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from webml._host.packages import catalog
from webml._resources import folder
from webml._version import __version__
from webml.cli import bytecode, cache, packages, wheel
from webml.cli.errors import CommandError

Files = dict[str, Path | bytes]

_BUILD_INPUTS = ("offline/", "theme/", "vendor/")
# By the name under which each is imported.
_OWN_LIBRARIES = {"jinja2": "jinja2", "markupsafe": "markupsafe", "gguf": "gguf", "yaml": "pyyaml"}


def read(content: Path | bytes) -> bytes:
    """Return the bytes of one entry of the table."""
    return content.read_bytes() if isinstance(content, Path) else content


def runtime_files() -> Files:
    """Return all that Python needs to start in a tab: no pages and no docs."""
    from webml.training import default_text

    runtime = _files_under(cache.runtime(), "runtime/")
    listed = packages.make_catalog()
    archive = bytecode.build()
    manifest = {
        "packages": [name.removeprefix("runtime/") for name in runtime if name.endswith(".whl")],
        "archive": archive.description,
        "version": __version__,
    }
    return {
        **runtime,
        **_files_under(folder("js_bridge"), "js_bridge/"),
        **{f"runtime/{name}": data for name, data in archive.parts.items()},
        "runtime/manifest.json": json.dumps(manifest).encode(),
        catalog.FILE: listed.to_json(),
        # It is not in the manifest, since only a text of unknown encoding needs it.
        "runtime/chardet.whl": cache.wheels(cache.CHARDET)[0],
        # Nor are these, which render chat templates and write GGUF.
        **{
            f"runtime/{module}.whl": packages.fetch(listed.packages[name], listed)
            for module, name in _OWN_LIBRARIES.items()
        },
        # Only the substitute for `tokenizers` fetches this, and it has to without the pages too.
        "vendor/tokenizers.js": cache.bundles() / "tokenizers.js",
        "default-text.txt": default_text().encode(),
    }


def page_files() -> Files:
    """Return the site without its docs."""
    from webml.training.form import form_module

    pages = _files_under(folder("site"), "")
    return {
        **{name: path for name, path in pages.items() if not name.startswith(_BUILD_INPUTS)},
        **runtime_files(),
        f"runtime/{wheel.NAME}": wheel.build(),
        **_files_under(cache.bundles(), "vendor/"),
        **_gallery(),
        "train/form.js": form_module().encode(),
    }


def docs_files() -> Files:
    """Return the rendered docs."""
    # A new process reads the docstrings as they are now, not as this one imported them.
    package_parent = str(Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "webml.cli.docs", output]
        result = subprocess.run(command, cwd=package_parent, capture_output=True, errors="replace")
        if result.returncode != 0:
            raise CommandError(f"the docs do not build:\n{result.stderr.strip()}")
        return {name: read(path) for name, path in _files_under(Path(output), "docs/").items()}


def deployed_files(requirements: Iterable[str] = ()) -> Files:
    """Return the whole site, with some packages, and the service worker that keeps it offline.

    ``webml serve`` has no such worker: it would stay behind, and answer for whatever next uses
    the port.
    """
    held = packages.site_files(requirements)
    files = {**page_files(), **docs_files(), **held}
    offline = folder("site") / "offline"
    files["shared/site.js"] = read(files["shared/site.js"]) + read(offline / "register.js")
    digests = {name: hashlib.sha256(read(data)).hexdigest()[:16] for name, data in files.items()}
    listing = f"self.FILES = {json.dumps(digests, indent=2)};\n"
    files["service-worker.js"] = listing.encode() + read(offline / "service-worker.js")
    return files


class LiveSite:
    """The site as its sources are now. The docs, which take seconds, are built when first read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fingerprint: object = None
        self._files: Files = {}

    def refresh(self, wanted: str = "") -> Files:
        """Return a table that is current, and that holds ``wanted`` if the site does."""
        with self._lock:
            if (fingerprint := _fingerprint()) != self._fingerprint:
                self._files = page_files()
                self._fingerprint = fingerprint
            if wanted.partition("/")[0] == "docs" and "docs/index.html" not in self._files:
                self._files = {**self._files, **docs_files()}
            return self._files


def _gallery() -> Files:
    """Return the examples, and the list of them that the playground reads."""
    files = _files_under(folder("examples"), "examples/")
    scripts = sorted(folder("examples").glob("*.py"))
    index = {
        "entries": [
            {"file": path.name, "title": _title(path)}
            for path in scripts
            if not path.name.startswith("_")
        ],
        "helpers": [path.name for path in scripts if path.name.startswith("_")],
    }
    return {**files, "examples/index.json": json.dumps(index).encode()}


def _title(script: Path) -> str:
    summary = re.match(r'"""\s*(.+?)\.?(?:"""|\n)', script.read_text("utf-8"))
    return summary[1] if summary else script.stem


def _fingerprint() -> list[tuple[Path, int]]:
    paths = [*wheel.sources().values(), *cache.simd_sources()]
    for name in ("site", "js_bridge", "docs", "examples"):
        paths += _sources(folder(name))
    return [(path, path.stat().st_mtime_ns) for path in paths]


def _sources(root: Path) -> list[Path]:
    return sorted(
        path
        for path in root.rglob("*")
        if path.is_file()
        and not any(
            part.startswith(".") or part in ("__pycache__", "node_modules")
            for part in path.relative_to(root).parts
        )
    )


def _files_under(root: Path, prefix: str) -> Files:
    return {prefix + path.relative_to(root).as_posix(): path for path in _sources(root)}
