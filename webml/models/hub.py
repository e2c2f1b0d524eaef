"""Opens a model's files, and checks each download before it is cached."""

from __future__ import annotations

from webml._files.archive import Location
from webml._files.errors import refuse_impostor
from webml._files.folders import Progress, Readable, Source
from webml._files.hub import open_files
from webml.serialization.tensor_file import read_header


async def open_model(location: Location | Readable, progress: Progress) -> Readable:
    """Open a folder or archive if there is one by that name, and otherwise a hub repository."""
    return await open_files(location, progress, check_download)


async def check_download(source: Source) -> None:
    """Raise FormatError unless a file is whole and of the kind that its name says."""
    if source.name.endswith(".safetensors"):
        await read_header(source)
    elif source.name.endswith(".json"):
        await source.read_json()
    else:
        refuse_impostor(source.name, await source.read(0, min(source.size, 64)))
