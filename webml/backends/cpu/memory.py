"""Storages as flat NumPy arrays."""

from __future__ import annotations

import itertools
from collections.abc import Generator
from typing import Any

import numpy as np

from webml.backends.cpu.kernels import KERNELS
from webml.core.backend import Array, Backend, PendingRead
from webml.core.dtype import DType
from webml.core.instructions import Instruction, Operand


class FinishedRead(PendingRead):
    """A read whose values are already at hand."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def result(self) -> Array:
        return self._values

    def __await__(self) -> Generator[Any, None, Array]:
        yield from ()
        return self._values


class CPUBackend(Backend):
    """Interprets instructions as they arrive."""

    name = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self.buffers: dict[int, Array] = {}
        self._ids = itertools.count()

    def collect(self) -> None:
        """Free the storages that were released."""
        while self.released:
            del self.buffers[self.released.pop()]

    def allocate(self, dtype: DType, count: int) -> int:
        self.collect()
        storage = next(self._ids)
        self.buffers[storage] = np.empty(count, dtype.numpy)
        return storage

    def view(self, operand: Operand) -> Array:
        """Return an array that shares the operand's memory."""
        storage, (dtype, shape, strides, offset) = operand
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        width = dtype.itemsize
        steps = [stride * width for stride in strides]
        return np.ndarray(shape, dtype.numpy, self.buffers[storage], offset * width, steps)

    def submit(self, instruction: Instruction) -> None:
        kind, options, inputs, outputs = instruction
        if kind not in KERNELS:
            raise NotImplementedError(f"the {kind} kernel runs only on the device 'webgpu'")
        values = [self.view(each) if isinstance(each, tuple) else each for each in inputs]
        # NaN and infinity are results, as in PyTorch, and no cause for a warning.
        with np.errstate(all="ignore"):
            KERNELS[kind](*options, *values, *map(self.view, outputs))

    def upload(self, storage: int, values: Array) -> None:
        self.buffers[storage].reshape(values.shape)[...] = values

    def read(self, operand: Operand) -> PendingRead:
        return FinishedRead(self.view(operand).copy())
