"""What PyTorch programs ask about their devices, and hints that cannot change a result."""

from __future__ import annotations

import contextlib
import enum
import warnings
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import webml
from webml import amp, webgpu
from webml._alias import seeds
from webml._device import ALIASES


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self.__name__}.{name} is not supported by webml")


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _unchanged(model: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Stand in for a compiler: as a call, a decorator, or a decorator with options."""
    return _unchanged if model is None else model


def _no_effect(*args: Any, **kwargs: Any) -> Any:
    return contextlib.nullcontext()


def _is_available() -> bool:
    return ALIASES.get("webgpu") != "cpu" and webgpu.is_available()


def _synchronize(device: Any = None) -> None:
    if _is_available():
        webgpu.synchronize()


def _counter(name: str) -> Any:
    return lambda device=None: webgpu.stats()[name]


def _set_device(device: Any) -> None:
    """Raise unless it is the only GPU."""
    webml.device(f"webgpu:{device}" if isinstance(device, int) else device)


def _accelerator(check_available: bool = False) -> webml.device | None:
    return webml.device("webgpu") if _is_available() else None


def _use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    if mode:
        warnings.warn(
            "use_deterministic_algorithms: webml repeats its results, except where a scatter or "
            "the gradient of a gather adds to one element of a GPU tensor several times",
            stacklevel=2,
        )


def _device_properties(device: Any = None) -> ModuleType:
    """WebGPU tells neither the memory nor the processors, so asking for them raises."""
    properties = _Module("torch.cuda.get_device_properties()")
    vars(properties).update(name=webgpu.info()["name"])
    return properties


ATTRIBUTES = {
    "use_deterministic_algorithms": _use_deterministic_algorithms,
    "set_num_interop_threads": _nothing,
    "compile": _unchanged,
    "set_float32_matmul_precision": _nothing,
    "get_float32_matmul_precision": lambda: "highest",
    "set_num_threads": _nothing,
    "get_num_threads": lambda: 1,
}


def modules() -> dict[str, ModuleType]:
    """Return the modules that exist only under the alias, parents first."""
    gpu = {
        "is_available": _is_available,
        "device_count": lambda: int(_is_available()),
        "synchronize": _synchronize,
        "empty_cache": lambda: webgpu.empty_cache() if _is_available() else None,
        **seeds.GPU,
    }
    contents: dict[str, dict[str, Any]] = {
        "torch.accelerator": {**gpu, "current_accelerator": _accelerator},
        "torch.mps": {**gpu, "current_allocated_memory": _counter("live_bytes")},
        "torch.cuda": {
            **gpu,
            "current_device": lambda: 0,
            "set_device": _set_device,
            "get_device_name": lambda device=None: webgpu.info()["name"],
            "get_device_properties": _device_properties,
            # Programs compare this with (8, 0) to choose kernels that webml lacks, such as TF32.
            "get_device_capability": lambda device=None: (0, 0),
            "is_bf16_supported": lambda including_emulation=True: True,
            "memory_allocated": _counter("live_bytes"),
            "memory_reserved": _counter("reserved_bytes"),
            "max_memory_allocated": _counter("peak_bytes"),
            "max_memory_reserved": _counter("peak_bytes"),
            "reset_peak_memory_stats": lambda device=None: webgpu.reset_peak_stats(),
            "OutOfMemoryError": webgpu.OutOfMemoryError,
        },
        "torch.cuda.amp": {
            "autocast": lambda enabled=True, dtype=webml.float16, cache_enabled=True: amp.autocast(
                "cuda", dtype, enabled, cache_enabled
            ),
            "GradScaler": partial(amp.GradScaler, "cuda"),
        },
        "torch.backends.mps": {"is_available": _is_available, "is_built": lambda: True},
        "torch.backends.cuda": {
            "is_built": lambda: True,
            "matmul": SimpleNamespace(allow_tf32=False, fp32_precision="ieee"),
            "sdp_kernel": _no_effect,
            "enable_flash_sdp": _nothing,
            "enable_math_sdp": _nothing,
            "enable_mem_efficient_sdp": _nothing,
        },
        "torch.backends.cudnn": {
            **dict.fromkeys(("enabled", "benchmark", "deterministic", "allow_tf32"), False),
            "is_available": lambda: False,
            "flags": _no_effect,
        },
        "torch.nn.attention": {
            "sdpa_kernel": _no_effect,
            "SDPBackend": enum.Enum(
                "SDPBackend", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION"
            ),
        },
        "torch.random": seeds.RANDOM,
        "torch.version": {"cuda": None, "hip": None},
        "torch.xpu": {"is_available": lambda: False},
        "torch.distributed": {"is_available": lambda: False, "is_initialized": lambda: False},
        "torch.jit": {"script": _unchanged, "is_scripting": lambda: False},
    }
    made: dict[str, ModuleType] = {}
    for name, members in contents.items():
        made[name] = _Module(name)
        vars(made[name]).update(members, __path__=[])
    return made
