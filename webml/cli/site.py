"""Assembles the site as a table from URL paths to contents.

The server answers from the table and ``webml build`` writes it out, so both give the same site,
and no URL can name a file that is not in it.
"""

import json
from pathlib import Path

from webml._resources import folder
from webml.cli import cache, wheel

Files = dict[str, Path | bytes]


def read(content: Path | bytes) -> bytes:
    """Return the bytes of one entry of the table."""
    return content.read_bytes() if isinstance(content, Path) else content


def runtime_files() -> Files:
    """Return all that Python needs to start in a tab: no pages, no bundles and no docs."""
    from pydoc_data.topics import topics

    runtime = _files_under(cache.runtime(), "runtime/")
    manifest = {
        "packages": [name.removeprefix("runtime/") for name in runtime if name.endswith(".whl")],
        "wheel": wheel.NAME,
    }
    return {
        **runtime,
        **_files_under(folder("js_bridge"), "js_bridge/"),
        f"runtime/{wheel.NAME}": wheel.build(),
        "runtime/manifest.json": json.dumps(manifest).encode(),
        "default-text.txt": "\n".join(topics.values()).encode(),
    }


def all_files() -> Files:
    """Return the whole site."""
    pages = _files_under(folder("site"), "")
    return {
        **{name: path for name, path in pages.items() if not name.startswith("vendor/")},
        **runtime_files(),
        **_files_under(cache.bundles(), "vendor/"),
    }


def fingerprint() -> list[tuple[Path, int]]:
    """Return a value that changes whenever a source of the site does."""
    paths = list(wheel.sources().values())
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
