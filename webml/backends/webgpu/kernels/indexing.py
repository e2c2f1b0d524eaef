"""Launches of shaders/indexing.wgsl."""

from __future__ import annotations

import math

from webml.backends.codecs import CODECS
from webml.backends.webgpu.accessors import scalar_type
from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, scratch
from webml.backends.webgpu.kernels.expressions import declare_number
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, flat, merge, operand, shape_of, view
from webml.core.dtype import bool_, int32
from webml.core.instructions import Input, Instruction
from webml.core.layout import Shape, contiguous

_COLUMNS_PER_GROUP = 128
# The ordered sum may compare every index with every row. Past this many, atomics take over.
_MOST_COMPARISONS = 1 << 33
_MOST_ORDERED_INDICES = 1 << 18


def _indexed(value: Input, shape: Shape, dim: int) -> View:
    """View a tensor as (position among indices of this shape, place along `dim`)."""
    slot, layout = operand(value)
    strides = [0 if d == dim else stride for d, stride in enumerate(layout.strides)]
    axes = (merge(zip(shape, strides, strict=True)), ((layout.shape[dim], layout.strides[dim]),))
    return View(slot, layout.dtype, layout.offset, axes)


def _describe(kernel: Kernel, instruction: Instruction, indexed: Input) -> Kernel:
    dim, wraps = instruction.options[:2]
    kernel.include("indexing")
    kernel.parameters(size=shape_of(indexed)[dim], wraps=bool(wraps))
    return kernel


def _kernel(entry: str, instruction: Instruction, indexed: Input, target: Target) -> Kernel:
    return _describe(Kernel(target, entry), instruction, indexed)


def bind_overwrite(kernel: Kernel, instruction: Instruction) -> None:
    """Give another kernel `scatter_result`, for a scatter that does not accumulate."""
    index, (output,) = instruction.inputs[0], instruction.outputs
    _describe(kernel, instruction, output)
    kernel.alias("Number", scalar_type(output[1].dtype))
    kernel.read(index=flat(index))
    kernel.write(out=_indexed(output, shape_of(index), instruction.options[0]))


def gather(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower GATHER."""
    source, index = instruction.inputs
    shape = shape_of(index)
    kernel = _kernel("gather", instruction, source, target)
    kernel.read(source=_indexed(source, shape, instruction.options[0]), index=flat(index))
    kernel.write(out=flat(instruction.outputs[0]))
    return kernel.launch_each(math.prod(shape), cost=3)


def scatter(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SCATTER."""
    dim, _, accumulates, _ = instruction.options
    index, source = instruction.inputs
    (output,) = instruction.outputs
    shape = shape_of(index)
    dtype = output[1].dtype
    if 0 in shape:
        return []
    if accumulates and dtype.is_floating_point and (ordered := _rows(instruction, target)):
        return ordered

    kernel = _kernel("scatter", instruction, output, target)
    declare_number(kernel, dtype)
    kernel.read(index=flat(index), source=flat(source))
    out = _indexed(output, shape, dim)
    if not accumulates or dtype is bool_:
        kernel.hooks["put"] = "set_if_true" if accumulates else "overwrite"
        kernel.write(out=out)
    elif CODECS[dtype].narrow and not dtype.is_floating_point:
        # An atomic sum wraps at 32 bits only.
        raise NotImplementedError(
            f"scatter_add: {dtype.name} is not supported on the GPU; use int32"
        )
    else:
        kernel.hooks["put"] = "add_atomically"
        kernel.accumulate("out", out)
    return kernel.launch_each(math.prod(shape), cost=4)


def _rows(instruction: Instruction, target: Target) -> list[Launch] | None:
    """Return the ordered sum of whole rows, where the indices select rows and are not too many."""
    dim = instruction.options[0]
    index, source = instruction.inputs
    slot, layout = instruction.outputs[0]
    shape = shape_of(index)
    others = [d for d in range(len(shape)) if d != dim]
    ((columns, stride), *more) = view(index, others).axes[0]
    column_tiles = ceil_divide(columns, _COLUMNS_PER_GROUP)
    groups = min(shape[dim], layout.shape[dim]) * column_tiles
    is_affordable = 0 < groups * shape[dim] <= _MOST_COMPARISONS
    if stride or more or not is_affordable or shape[dim] > _MOST_ORDERED_INDICES:
        return None

    reached = tuple(layout.shape[dim] if d == dim else size for d, size in enumerate(shape))
    claims, launches = None, []
    if shape[dim] < layout.shape[dim]:
        # Bad indices claim one more row.
        claims = view((scratch(0), contiguous(int32, (layout.shape[dim] + 1, 2))))
        for finds_rivals in (False, True):
            kernel = _kernel("claim_rows", instruction, (slot, layout), target)
            kernel.constants(FINDS_RIVALS=finds_rivals)
            kernel.read(index=view(index, (dim,)))
            kernel.write(claims=claims)
            launches += kernel.launch_each(shape[dim], cost=3)
    kernel = _kernel("scatter_rows", instruction, (slot, layout), target)
    kernel.read_optional(2, claims=claims)
    kernel.read(index=view(index, (dim,)))
    kernel.read(True, source=view(source, (dim,), others))
    kernel.write(out=view((slot, layout._replace(shape=reached)), (dim,), others))
    kernel.parameters(indices=shape[dim], columns=columns, column_tiles=column_tiles)
    return launches + kernel.launch(groups, 16 * groups * shape[dim])
