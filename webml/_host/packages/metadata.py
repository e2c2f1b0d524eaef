"""What `importlib.metadata` is told about a package that has no files of metadata in the tab."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any


class Distribution(metadata.Distribution):
    """A name, a version and the modules that can be imported."""

    def __init__(self, name: str, version: str, imports: Sequence[str]) -> None:
        self._files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "top_level.txt": "\n".join(imports),
        }

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path
