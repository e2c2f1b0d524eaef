"""What `importlib.metadata` is told about the package `torch`."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path
from typing import Any

from webml._alias.identity import VERSION

_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {VERSION}\nSummary: webml's alias\n",
    "top_level.txt": "torch\n",
}


class Distribution(metadata.Distribution):
    """The alias as an installed package, with no files and no requirements."""

    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path
