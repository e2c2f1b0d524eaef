"""Names in `torch` itself for what webml has under another name or with other arguments."""

from __future__ import annotations

import array
import math
import warnings
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.nn import functional
from webml.ops.rare.storages import UntypedStorage, frombuffer


def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Return `as_tensor`, or `frombuffer` of a buffer. `copy` demands or forbids a copy."""
    if isinstance(obj, np.ndarray):
        obj = webml.from_numpy(obj)
    elif isinstance(obj, UntypedStorage):
        # Many safetensors files start at an odd byte, where each product would copy its weights.
        is_awkward = obj.data_ptr() % 4 and copy is None
        obj = obj._bytes().clone() if is_awkward else obj._bytes()
        obj = obj.view(dtype or webml.get_default_dtype())
    elif isinstance(obj, bytes | bytearray | memoryview | array.array):
        obj = frombuffer(obj, dtype=dtype or webml.get_default_dtype())
    result = webml.as_tensor(obj, dtype, device)
    if result is not obj and copy is False:
        raise ValueError("asarray: these arguments need a copy, which copy=False forbids")
    if result is obj and copy:
        result = result.clone()
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return (result if result.is_leaf else result.detach()).requires_grad_(requires_grad)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Share the memory of another library's array on the CPU."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach()
    return webml.from_numpy(np.from_dlpack(ext_tensor))


def range(start: float, end: float, step: float = 1, **options: Any) -> Tensor:
    """Return `arange` with its end included, in the default dtype."""
    warnings.warn("torch.range is deprecated, since it includes its end; use arange", stacklevel=2)
    if not step or (end - start) * step < 0:
        raise RuntimeError(f"range: cannot go from {start} to {end} in steps of {step}")
    options["dtype"] = options.get("dtype") or webml.get_default_dtype()
    last = start + math.floor((end - start) / step) * step
    is_whole = not options["dtype"].is_floating_point
    return webml.arange(start, last + (step if is_whole else step / 2), step, **options)


def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Return `nn.functional.layer_norm`."""
    return functional.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Return `nn.functional.group_norm`."""
    return functional.group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """Return `nn.functional.batch_norm`."""
    statistics = (running_mean, running_var)
    return functional.batch_norm(input, *statistics, weight, bias, training, momentum, eps)


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """Return `nn.functional.dropout`."""
    return functional.dropout(input, p, train)


def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1) -> Tensor:
    """Return `nn.functional.embedding`. A negative `padding_idx` means none."""
    return functional.embedding(indices, weight, None if padding_idx < 0 else padding_idx)
