"""Opens a model's files, and checks each download before it is cached."""

from __future__ import annotations

import re

from webml._files.archive import Location
from webml._files.errors import refuse_impostor
from webml._files.folders import Progress, Readable, Source
from webml._files.hub import open_files
from webml.serialization.tensor_file import Entry, read_header
from webml.serialization.torch_index import read_torch_entries

_CHECKED = re.compile(r"(\.(json|txt|jinja|model|safetensors)|/pytorch_model[^/]*\.bin)$")


async def open_model(
    location: Location | Readable, progress: Progress, revision: str | None = None
) -> Readable:
    """Open a folder or archive if there is one by that name, and otherwise a hub repository."""
    return await open_files(location, progress, check_download, revision)


async def read_entries(name: str, source: Source) -> dict[str, Entry]:
    """Return where each tensor is in the file of weights `name`, without reading any."""
    if name.endswith(".bin"):
        return await read_torch_entries(source)
    return (await read_header(source)).entries


async def check_download(source: Source) -> None:
    """Raise FormatError unless a file is whole and of the kind that its name says."""
    if source.name.endswith((".safetensors", ".bin")):
        await read_entries(source.name, source)
    elif source.name.endswith(".json"):
        await source.read_json()
    else:
        refuse_impostor(source.name, await source.read(0, min(source.size, 64)))


async def check_any_download(source: Source) -> None:
    """As `check_download`, for a repository's files at large. Those of other kinds pass."""
    is_list = source.size > 0 and await source.read(0, 1) == b"["
    if _CHECKED.search(source.name) and not (is_list and source.name.endswith(".json")):
        await check_download(source)
