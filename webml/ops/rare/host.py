"""Lets a rare op do its work in NumPy, and tells the user when that leaves the GPU."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable

import numpy as np

from webml.core import recording
from webml.core.backend import Array
from webml.ops.base import mixed_devices
from webml.tensor import Tensor

_announced: set[str] = set()


def announce(op: str, input: Tensor) -> None:
    """Warn, once for each op, that it does its work on a GPU's tensor in NumPy."""
    if input.is_cuda and op not in _announced:
        _announced.add(op)
        message = f"{op} has no GPU kernel: it waits for the GPU and runs on the CPU"
        warnings.warn(message, UserWarning, stacklevel=recording.user_depth())


def on_host(op: str, function: Callable[..., Iterable[Array]], *inputs: Tensor) -> list[Tensor]:
    """Return the arrays of `function(*arrays)` as tensors without history, on the inputs' device.

    The function must not write to its arguments. Each op warns once if they come from the GPU.
    """
    device = inputs[0].device
    if any(each.device != device for each in inputs):
        raise mixed_devices(op)
    recording.interrupt(f"calls {op}, which runs in NumPy")
    announce(op, inputs[0])
    reads = [each.detach().read() for each in inputs]
    arrays = [read.result() for read in reads]
    with np.errstate(all="ignore"):
        results = [np.array(each, order="C") for each in function(*arrays)]
    return [Tensor._from_array(each, device=device) for each in results]
