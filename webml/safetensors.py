"""Reading and writing [safetensors](https://huggingface.co/docs/safetensors) files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from webml._files.folders import FileSource, create_file
from webml._files.waiting import block
from webml.serialization.tensor_file import read_header, write_tensors
from webml.tensor import Tensor

__all__ = ["load_file", "load_file_async", "save_file", "save_file_async"]


def save_file(
    tensors: Mapping[str, Tensor],
    filename: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write named tensors, of any strides and on any device, with optional string metadata.

    An existing file is replaced only once the new one is whole.
    """
    block(save_file_async(tensors, filename, metadata), "await safetensors.save_file_async(...)")


async def save_file_async(
    tensors: Mapping[str, Tensor],
    filename: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """`save_file` for browsers without JSPI."""
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save_file: expected a dict of tensors, got {type(tensors).__name__}")
    if not all(isinstance(part, str) for item in (metadata or {}).items() for part in item):
        raise TypeError("save_file: metadata must map strings to strings")
    async with create_file(filename) as write:
        await write_tensors(write, tensors, metadata)


def load_file(filename: str | os.PathLike[str], device: Any = "cpu") -> dict[str, Tensor]:
    """Read every tensor of a file onto `device`.

    What webml saved keeps its dtype, as everything does under `alias_torch`. Otherwise BF16 becomes
    float32, and I8, I16 and U16 become int32, without loss. A damaged file raises
    `webml.serialization.FormatError` before anything is allocated.
    """
    return block(load_file_async(filename, device), "await safetensors.load_file_async(...)")


async def load_file_async(
    filename: str | os.PathLike[str], device: Any = "cpu"
) -> dict[str, Tensor]:
    """`load_file` for browsers without JSPI."""
    header = await read_header(FileSource.open(filename))
    return {name: await entry.tensor(device) for name, entry in header.entries.items()}
