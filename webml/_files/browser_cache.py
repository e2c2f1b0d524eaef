"""Lists and deletes the models that a tab has downloaded. browser_hub.py has their layout."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from webml._files.browser_files import BlobSource, PrivateFolder, join_blobs
from webml._files.browser_hub import CACHE, RECORD
from webml._files.errors import FormatError

# A model is listed as the furthest of its revisions.
_HOLDINGS = ("config", "files", "part", "model")
_WEIGHTS = (".safetensors", ".bin")
_INDEX = ".index.json"


async def cached_models() -> list[dict[str, Any]]:
    models: dict[str, dict[str, Any]] = {}
    for folder in await CACHE.children():
        name = _model_of(folder)
        size, holds = await _survey(CACHE.child(folder))
        model = models.setdefault(name, {"name": name, "size": 0, "holds": holds})
        model["size"] += size
        model["holds"] = max(model["holds"], holds, key=_HOLDINGS.index)
    return [model for model in models.values() if model["size"]]


async def remove_cached_model(name: str) -> None:
    for folder in await CACHE.children():
        if _model_of(folder) == name:
            await CACHE.remove(folder)


def _model_of(folder: str) -> str:
    return unquote(folder).partition("@")[0]


async def _survey(revision: PrivateFolder) -> tuple[int, str]:
    """Return the bytes that one revision takes, and which of `_HOLDINGS` they amount to."""
    size, begun, whole, needed = 0, set(), set(), set()
    for name in await revision.children():
        download = revision.child(name)
        sizes = await download.file_sizes()
        size += sum(sizes.values())
        with suppress(FormatError, OSError):  # Another tab may be writing it.
            record = await (await download.require(RECORD)).read_json()
            if record.get("absent"):
                continue
            begun.add(name)
            if record.get("size") == sum(sizes.values()) - sizes.get(RECORD, 0):
                whole.add(name)
                if name.endswith(_INDEX):
                    needed |= await _shards(download, len(sizes) - 1)
    needed |= {name for name in begun if name.endswith(_WEIGHTS)}
    if needed:
        return size, "model" if needed <= whole else "part"
    return size, "files" if begun - {"config.json"} else "config"


async def _shards(index: PrivateFolder, parts: int) -> set[str]:
    stored = [await index.open(str(number)) for number in range(parts)]
    source = BlobSource(join_blobs(part.blob for part in stored if part), index.name)
    shards = (await source.read_json()).get("weight_map")
    return set(map(str, shards.values())) if isinstance(shards, dict) else set()
