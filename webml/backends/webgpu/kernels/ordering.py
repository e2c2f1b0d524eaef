"""Launches of shaders/scan.wgsl and shaders/sort.wgsl, which both take several passes."""

from __future__ import annotations

import math

from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, scratch
from webml.backends.webgpu.kernels.expressions import declare_number
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, shape_of, view
from webml.core.dtype import DType, int32
from webml.core.instructions import Input, Instruction
from webml.core.layout import contiguous

_SEGMENT = 32
_WAYS = 8


def _along(value: Input, dim: int) -> View:
    return view(value, [d for d in range(len(shape_of(value))) if d != dim], (dim,))


def _sizes(rows: View) -> tuple[int, int]:
    return math.prod(size for size, _ in rows.axes[0]), rows.axes[1][0][0]


def _temporary(index: int, dtype: DType, rows: int, length: int) -> View:
    return view((scratch(index), contiguous(dtype.computes_in, (rows, length))))


def scan(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SCAN."""
    function, dim = instruction.options
    x, y = _along(instruction.inputs[0], dim), _along(instruction.outputs[0], dim)
    return _scan(function, x, y, 0, target)


def _scan(function: str, x: View, y: View, level: int, target: Target) -> list[Launch]:
    rows, length = _sizes(x)
    segments = ceil_divide(length, _SEGMENT)

    def launch(entry: str, output: View, carries: View | None) -> list[Launch]:
        kernel = Kernel(target, entry, "scan", threads=64)
        declare_number(kernel, y.dtype, function)
        kernel.parameters(length=length, segments=segments, start=int(function == "prod"))
        kernel.read(x=x)
        kernel.read_optional(2, carries=carries)
        kernel.write(y=output)
        return kernel.launch_each(rows * segments, cost=2 * _SEGMENT)

    if segments == 1:
        return launch("scan", y, None)
    totals, carries = (_temporary(2 * level + i, y.dtype, rows, segments) for i in range(2))
    return [
        *launch("segment_totals", totals, None),
        *_scan(function, totals, carries, level + 1, target),
        *launch("scan", y, carries),
    ]


def sort(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SORT."""
    dim, descending = instruction.options
    values = _along(instruction.inputs[0], dim)
    indices: View | None = None
    rows, length = _sizes(values)
    launches = []
    run = 1
    while indices is None or run < length:
        if run * _WAYS >= length:
            new_values, new_indices = (_along(output, dim) for output in instruction.outputs)
        else:
            spare = 2 if values.slot == scratch(0) else 0
            new_values = _temporary(spare, values.dtype, rows, length)
            new_indices = _temporary(spare + 1, int32, rows, length)
        kernel = Kernel(target, "sort", "sort")
        declare_number(kernel, values.dtype)
        kernel.constants(WAYS=_WAYS)
        kernel.parameters(length=length, run=run, is_descending=bool(descending))
        kernel.read(x=values)
        kernel.read_optional(2, indices=indices)
        kernel.write(y=new_values, new_indices=new_indices)
        launches += kernel.launch_each(rows * length, cost=4 * run.bit_length())
        values, indices = new_values, new_indices
        run *= _WAYS
    return launches
