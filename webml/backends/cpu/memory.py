"""Storages as flat NumPy arrays."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from webml.backends.codecs import from_stored, to_stored
from webml.backends.cpu.kernels import BLOCK, KERNELS
from webml.backends.cpu.maps import run_map, uses_positions
from webml.core import recording
from webml.core.backend import Array, Backend, PendingRead
from webml.core.dtype import DType
from webml.core.instructions import GATHER, MAP, MATMUL, REDUCE, Instruction, Operand


class FinishedRead(PendingRead):
    """A read whose values are already at hand."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def result(self) -> Array:
        return self._values

    def __await__(self) -> Generator[Any, None, Array]:
        yield from ()
        return self._values


def _needs_decoding(instruction: Instruction) -> bool:
    for each in instruction.inputs + instruction.outputs:
        if type(each) is tuple and not each[1].dtype.is_in_numpy:
            return True
    return False


class CPUBackend(Backend):
    """Interprets instructions as they arrive."""

    name = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self.buffers: dict[int, Array] = {}
        # Until a dtype that NumPy lacks is used, no instruction pays for looking out for one.
        self._decodes = False

    def collect(self) -> None:
        """Free the storages that were released."""
        while self.released:
            del self.buffers[self.released.pop()]

    def allocate(self, dtype: DType, count: int) -> int:
        if self.released:
            self.collect()
        if not dtype.is_in_numpy:
            self._decodes = True
        storage = self.new_id()
        self.buffers[storage] = np.empty(count, dtype.stored)
        return storage

    def reinterpret(self, stored: DType, seen: DType) -> None:
        self._decodes |= not seen.is_in_numpy

    def view(self, operand: Operand) -> Array:
        """Return an array that shares the operand's memory, in `dtype.stored`."""
        storage, (dtype, shape, strides, offset) = operand
        if 0 in shape:
            return np.empty(shape, dtype.stored)
        width = dtype.itemsize
        steps = [stride * width for stride in strides]
        return np.ndarray(shape, dtype.stored, self.buffers[storage], offset * width, steps)

    def _decoded(self, operand: Operand) -> Array:
        return from_stored(self.view(operand), operand[1].dtype)

    def _blank(self, output: Operand) -> Array:
        stored, dtype = self.view(output), output[1].dtype
        return stored if dtype.is_in_numpy else np.empty_like(stored, dtype.numpy)

    # NaN and infinity are results, as in PyTorch, and no cause for a warning.
    @np.errstate(all="ignore")
    def submit(self, instruction: Instruction) -> None:
        kind, options, inputs, outputs = instruction
        if kind not in KERNELS:
            raise NotImplementedError(f"the {kind} kernel runs only on the device 'webgpu'")
        if recording.active is not None:
            recording.active.note_instruction(self, instruction)
        if self._decodes and _needs_decoding(instruction):
            self._run_decoded(instruction)
            return
        values = [self.view(each) if isinstance(each, tuple) else each for each in inputs]
        KERNELS[kind](*options, *values, *map(self.view, outputs))

    def _run_decoded(self, instruction: Instruction) -> None:
        """Give the kernel a copy in `dtype.numpy` of each operand whose dtype NumPy lacks."""
        kind, options, inputs, outputs = instruction
        if kind == MAP and outputs[0][1].size > BLOCK and not uses_positions(options[0]):
            self._map_in_blocks(options, inputs, outputs[0])
            return
        # A gather only moves bits, and decoding a whole embedding would take far longer.
        fetch = self.view if kind == GATHER else self._decoded
        values = [fetch(each) if isinstance(each, tuple) else each for each in inputs]
        results = list(map(self._blank if kind in (MAP, MATMUL, REDUCE) else fetch, outputs))
        KERNELS[kind](*options, *values, *results)
        for output, result in zip(outputs, results, strict=True):
            if result.dtype != output[1].dtype.stored:
                self.view(output)[...] = to_stored(result, output[1].dtype)

    def _map_in_blocks(self, options: Any, inputs: Sequence[Any], output: Operand) -> None:
        """Decode, compute and encode a little at a time, so that the copies stay in the cache."""
        operands = [each for each in inputs if isinstance(each, tuple)]
        arrays = [*map(self.view, operands), self.view(output)]
        access: Any = [["readonly"]] * len(operands) + [["writeonly"]]
        dtype = output[1].dtype
        blocks = np.nditer(arrays, ["external_loop", "buffered"], access, buffersize=BLOCK)
        with blocks:
            for _ in blocks:
                parts = iter(blocks[:])
                values = [
                    from_stored(next(parts), each[1].dtype) if isinstance(each, tuple) else each
                    for each in inputs
                ]
                target = next(parts)
                result = np.empty(len(target), dtype.numpy)
                run_map(*options, *values, result)
                target[...] = to_stored(result, dtype)

    def upload(self, storage: int, dtype: DType, values: Array) -> None:
        stored = to_stored(values, dtype) if self._decodes else values
        self.buffers[storage].reshape(values.shape)[...] = stored

    def read(self, operand: Operand) -> PendingRead:
        return FinishedRead(self._decoded(operand).copy())
