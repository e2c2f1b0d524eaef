"""Files of NumPy's arrays."""

import os
from typing import Any

from numpy.typing import NDArray

from . import torch
from ._reading import load_bytes, safe_open

Arrays = dict[str, NDArray[Any]]


def save(tensor_dict: Arrays, metadata: dict[str, str] | None = None) -> bytes:
    return torch.save(tensor_dict, metadata)


def save_file(
    tensor_dict: dict[str, Any],
    filename: str | os.PathLike[str],
    metadata: dict[str, str] | None = None,
) -> None:
    torch.save_file(tensor_dict, filename, metadata)


def load(data: bytes) -> Arrays:
    return load_bytes(data, "np")


def load_file(filename: str | os.PathLike[str], *, backend: str = "mmap") -> Arrays:
    return safe_open(filename, "np", backend=backend).get_tensors()
