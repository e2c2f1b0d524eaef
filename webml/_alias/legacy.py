"""The tensor types of early PyTorch, such as `torch.cuda.FloatTensor`."""

from __future__ import annotations

import functools

import webml
from webml._alias.disguises import disguise
from webml.ops.protocols import LegacyType, legacy_type, named_type


def set_default_tensor_type(t: LegacyType | str) -> None:
    """Choose the default dtype and the default device at once."""
    kind = named_type(t) if isinstance(t, str) else t
    webml.set_default_dtype(kind.dtype)
    webml.set_default_device(kind.device)


@functools.cache
def __getattr__(name: str) -> LegacyType:
    """Return the GPU's counterpart of a type of `torch`."""
    if not name.endswith("Tensor"):
        raise AttributeError(name)
    kind = legacy_type(getattr(webml, name).dtype, "webgpu")
    disguise(kind, "torch.cuda", name)
    return kind
