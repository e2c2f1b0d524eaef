"""What cannot change a result: compilers, and switches that choose among PyTorch's kernels."""

from __future__ import annotations

import enum
import warnings
from contextlib import ContextDecorator
from types import SimpleNamespace
from typing import Any

from webml import webgpu
from webml.backends.cpu import simd


def nothing(*args: Any, **kwargs: Any) -> None:
    """Accept anything."""


def yes(*args: Any, **kwargs: Any) -> bool:
    """Answer True."""
    return True


def no(*args: Any, **kwargs: Any) -> bool:
    """Answer False."""
    return False


def zero(*args: Any, **kwargs: Any) -> int:
    """Answer 0."""
    return 0


def one(*args: Any, **kwargs: Any) -> int:
    """Answer 1."""
    return 1


def unchanged(*args: Any, **kwargs: Any) -> Any:
    """Stand in for a compiler: as a call, a decorator, or a decorator with options."""
    named = [kwargs[name] for name in ("model", "mod", "fn", "func", "obj") if name in kwargs]
    subject = next(iter([*args, *named]), None)
    return unchanged if subject is None or isinstance(subject, bool) else subject


def registration(*args: Any, **kwargs: Any) -> Any:
    """Stand in for what tells a compiler about an op, as a call or as a decorator."""
    return unchanged


class no_effect(ContextDecorator):
    """A context, or a decorator, that does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def DispatchKeySet(key: Any) -> frozenset[Any]:
    """Return a set of one of the keys by which PyTorch chooses kernels."""
    return frozenset([key])


def annotate(the_type: Any, the_value: Any) -> Any:
    """Return the value, whose type only TorchScript needs."""
    return the_value


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Turn tuning off, and warn of the one case in which webml then does not repeat its results."""
    if mode:
        webgpu.set_autotune(False)
        warnings.warn(
            "use_deterministic_algorithms: webml repeats its results, except where a scatter or "
            "the gradient of a gather adds to one element of a GPU tensor several times",
            stacklevel=2,
        )


def get_float32_matmul_precision() -> str:
    """Return "highest": float32 products are always computed in float32."""
    return "highest"


def get_cpu_capability() -> str:
    """Name the CPU's kernels. "DEFAULT" is PyTorch's word for those that any processor runs."""
    return "DEFAULT" if simd.module() is None else simd.describe()


def _default_to_fused_or_foreach(*args: Any, **kwargs: Any) -> tuple[bool, bool]:
    return False, False


class SDPBackend(enum.Enum):
    """PyTorch's kernels for attention."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


fp32_precision = "ieee"
matmul = SimpleNamespace(
    allow_tf32=False,
    fp32_precision=fp32_precision,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
)
conv = SimpleNamespace(fp32_precision=fp32_precision)
rnn = SimpleNamespace(fp32_precision=fp32_precision)
