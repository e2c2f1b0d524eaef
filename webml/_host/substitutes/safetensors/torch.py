"""Files of tensors. A tensor of any strides can be saved, and shared memory is saved twice."""

import io
import os
from collections import defaultdict
from typing import Any

from webml._files.folders import writer
from webml._files.waiting import block
from webml.nn import Module
from webml.safetensors import save_file as save_file
from webml.serialization.tensor_file import write_tensors
from webml.tensor import Tensor

from ._reading import load_bytes, safe_open


def save(tensors: dict[str, Any], metadata: dict[str, str] | None = None) -> bytes:
    if not all(isinstance(part, str) for item in (metadata or {}).items() for part in item):
        raise TypeError("save: metadata must map strings to strings")
    buffer = io.BytesIO()
    writing = write_tensors(writer(buffer), tensors, metadata)
    block(writing, "await webml.safetensors.save_file_async(...)")
    return buffer.getvalue()


def load(data: bytes) -> dict[str, Tensor]:
    return load_bytes(data, "pt")


def load_file(
    filename: str | os.PathLike[str], device: Any = "cpu", *, backend: str = "mmap"
) -> dict[str, Tensor]:
    return safe_open(filename, "pt", device, backend=backend).get_tensors()


def storage_ptr(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def storage_size(tensor: Any) -> int:
    return int(tensor.untyped_storage().nbytes())


def _tied_names(state: dict[str, Tensor]) -> list[list[str]]:
    """Return each group of names for one and the same tensor."""
    groups = defaultdict(list)
    for name, tensor in sorted(state.items()):
        if tensor.numel() and not tensor.is_meta:
            groups[tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()].append(name)
    return list(groups.values())


def save_model(
    model: Module,
    filename: str,
    metadata: dict[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Save tied weights once. The metadata say which name was kept in the place of each other."""
    state = model.state_dict()
    dropped = {name: kept for kept, *others in _tied_names(state) for name in others}
    tensors = {name: tensor for name, tensor in state.items() if name not in dropped}
    if not force_contiguous and not all(tensor.is_contiguous() for tensor in tensors.values()):
        raise ValueError("save_model: a tensor is not contiguous; use force_contiguous=True")
    save_file(tensors, filename, dropped | (metadata or {}))


def load_model(
    model: Module,
    filename: str | os.PathLike[str],
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Return the missing and the unexpected names. One name of tied weights serves for all."""
    loaded = load_file(filename, device, backend=backend)
    absent, unexpected = model.load_state_dict(loaded, strict=False)
    filled = [names for names in _tied_names(model.state_dict()) if loaded.keys() & set(names)]
    missing = set(absent).difference(*filled)
    if strict and (missing or unexpected):
        raise RuntimeError(
            f"load_model: {filename} does not fit {type(model).__name__}: it lacks "
            f"{sorted(missing)}, and has the unexpected {sorted(unexpected)}"
        )
    return missing, list(unexpected)
