"""The older spellings of mixed precision, and its decorators for custom functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import webml
from webml import Tensor, amp
from webml._pytree import tree_map_only


class CudaAutocast(webml.autocast):
    """`autocast` for the GPU."""

    def __init__(
        self, enabled: bool = True, dtype: Any = webml.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class CudaGradScaler(amp.GradScaler):
    """`GradScaler` for the GPU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


def is_autocast_available(device_type: str) -> bool:
    """Tell whether `autocast` takes a type of device."""
    return device_type in ("cpu", "cuda", "mps", "webgpu")


get_autocast_gpu_dtype = functools.partial(webml.get_autocast_dtype, "cuda")
get_autocast_cpu_dtype = functools.partial(webml.get_autocast_dtype, "cpu")
is_autocast_cpu_enabled = functools.partial(webml.is_autocast_enabled, "cpu")


def _cast(value: Any, device_type: str, dtype: Any) -> Any:
    """Convert the tensors in nested values that autocast would convert on a device."""

    def cast(tensor: Tensor) -> Tensor:
        is_eligible = tensor.is_floating_point() and tensor.dtype is not webml.float64
        is_there = tensor.device == webml.device(device_type)
        return tensor.to(dtype) if is_eligible and is_there else tensor

    return tree_map_only(Tensor, cast, value)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str = "cuda", cast_inputs: Any = None
) -> Any:
    """Decorate a `Function.forward`. With `cast_inputs` it runs in that dtype, under autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any) -> Any:
        is_enabled = webml.is_autocast_enabled(device_type)
        if is_enabled and cast_inputs is not None:
            args, is_enabled = _cast(args, device_type, cast_inputs), False
        ctx._autocast = (webml.get_autocast_dtype(device_type), is_enabled)
        with webml.autocast(device_type, *ctx._autocast):
            return fwd(ctx, *args)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str = "cuda") -> Any:
    """Decorate a `Function.backward`, so that it runs in the precision of its `forward`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with webml.autocast(device_type, *ctx._autocast):
            return bwd(ctx, *gradients)

    return backward
