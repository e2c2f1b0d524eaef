"""Launches of shaders/channel_norm.wgsl."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from webml.backends.webgpu.builder import Kernel, Launch, ceil_divide, scratch
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.kernels.reduce import Reduction, launch_reduction
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, flat, number, shape_of, split, view
from webml.core.dtype import float32
from webml.core.instructions import Input, Instruction
from webml.core.layout import Shape, contiguous

Bind = Callable[[Kernel], None]


def _by_plane(value: Input, shape: Shape, groups: int = 0) -> View:
    """View what each channel has, or each group of each sample, by plane."""
    samples, channels, _ = shape
    if not groups:
        return flat(value, (samples, channels))
    return flat(split(value, 0, samples * groups), (samples * groups, channels // groups))


def _by_statistic(x: Input, groups: int) -> View:
    """View (N, C, L) as each statistic's elements."""
    return view(split(x, 1, groups), (0, 1), (2, 3)) if groups else view(x, (1,), (0, 2))


def _sum_over(
    name: str, views: dict[str, View], reduction: Reduction, target: Target
) -> list[Launch]:
    """Launch a reduction over `views`, whose terms are `single_NAME` or `quad_NAME`."""
    outputs, (*outer, (size, stride)) = views["x"].axes
    width = 4 if size % 4 == 0 else 1

    def bind_inputs(kernel: Kernel) -> None:
        kernel.read(width == 4, **views)
        reduction.bind_inputs(kernel)

    term = f"{'quad' if width == 4 else 'single'}_{name}"
    terms = views["x"]._replace(axes=(outputs, (*outer, (size // width, stride))))
    return launch_reduction(reduction._replace(term=term, bind_inputs=bind_inputs), terms, target)


def _bind_statistics(instruction: Instruction, mean: Input, variance: Input) -> Bind:
    x, _, eps = instruction.inputs[:3]
    groups = instruction.options[0]

    def bind(kernel: Kernel) -> None:
        shape = shape_of(x)
        kernel.read(
            mean=_by_plane(mean, shape, groups), variance=_by_plane(variance, shape, groups)
        )
        kernel.parameters(eps=number(eps))

    return bind


def _elementwise(
    entry: str, instruction: Instruction, bind_statistics: Bind, target: Target
) -> tuple[Kernel, int]:
    """Return a kernel with a thread for each quad of each plane, and their number."""
    x, weight = instruction.inputs[:2]
    samples, channels, length = shape = shape_of(x)
    kernel = Kernel(target, entry, "channel_norm", "matmul")
    kernel.read(True, x=view(x, (0, 1), (2,)))
    kernel.read_optional(1, weight=None if weight is None else _by_plane(weight, shape))
    bind_statistics(kernel)
    kernel.parameters(rows=samples * channels, columns=length, plane_quads=ceil_divide(length, 4))
    return kernel, samples * channels * ceil_divide(length, 4)


def _statistics(instruction: Instruction, target: Target) -> list[Launch]:
    mean, variance, *running = map(view, instruction.outputs[1:])

    def bind_outputs(kernel: Kernel) -> None:
        kernel.write(mean=mean, variance=variance)
        if running:
            kernel.write(running_mean=running[0], running_variance=running[1])
            kernel.parameters(momentum=number(instruction.inputs[6]))

    reduction = Reduction(
        name="channel_norm_statistics",
        files=("channel_norm",),
        identity="zero_partial",
        term="",
        combine="merge_moments",
        emit="store_and_track_moments" if running else "store_moments",
        bind_inputs=lambda kernel: None,
        bind_outputs=bind_outputs,
    )
    x = _by_statistic(instruction.inputs[0], instruction.options[0])
    return _sum_over("moments", {"x": x}, reduction, target)


def forward(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Lower CHANNEL_NORM."""
    instruction = group[0]
    x, _, _, bias, *given, _ = instruction.inputs
    measured = instruction.outputs[1:3]
    launches = _statistics(instruction, target) if measured else []
    if not chain.has_results:
        return launches
    bind_statistics = _bind_statistics(instruction, *(measured or given))
    kernel, quads = _elementwise("channel_norm", instruction, bind_statistics, target)
    kernel.name = "+".join([kernel.name, *chain.names])
    kernel.read_optional(1, bias=None if bias is None else _by_plane(bias, shape_of(x)))
    chain.attach(kernel, quads=shape_of(x)[2] % 4 == 0)
    return launches + kernel.launch_each(quads, cost=4 + 4 * chain.traffic)


def _gradient_sums(bind_inputs: Bind, sums: Sequence[Input]) -> Reduction:
    return Reduction(
        name="channel_norm_gradients",
        files=("channel_norm",),
        identity="zero_partial",
        term="plane_gradients",
        combine="add_pairs",
        emit="store_gradients",
        bind_inputs=bind_inputs,
        bind_outputs=lambda kernel: kernel.write(dweight=flat(sums[0]), dbias=flat(sums[1])),
    )


def _add_planes(
    terms: Sequence[View], factor: View | None, sums: Sequence[Input], target: Target
) -> list[Launch]:
    def bind(kernel: Kernel) -> None:
        kernel.read(scaled=terms[0], plain=terms[1])
        kernel.read_optional(2, factor=factor)

    return launch_reduction(_gradient_sums(bind, sums), terms[0], target)


def _new_pair(index: int, shape: Shape) -> list[Input]:
    return [(scratch(index + half), contiguous(float32, shape)) for half in (0, 1)]


def backward(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower CHANNEL_NORM_BACKWARD."""
    groups, was_measured = instruction.options
    x, weight, _, mean, variance, dy = instruction.inputs
    samples, channels, length = shape = shape_of(x)
    bind_statistics = _bind_statistics(instruction, mean, variance)
    parameters: Sequence[Input] = instruction.outputs[:2]

    # A reduction keeps the first two scratch slots for itself.
    sums = _new_pair(2, (samples, channels)) if groups else parameters
    axes = ((0, 1), (2,)) if groups else ((1,), (0, 2))
    views = {"x": view(x, *axes), "dy": view(dy, *axes)}
    launches = _sum_over("gradients", views, _gradient_sums(bind_statistics, sums), target)
    if groups:
        by_channel = [view(each, (1,), (0,)) for each in sums]
        launches += _add_planes(by_channel, None, parameters, target)
    if len(instruction.outputs) == 2:
        return launches

    if groups:
        grouped = (samples, groups, channels // groups)
        by_group = [view(split(each, 1, groups), (0, 1), (2,)) for each in sums]
        factor = weight and view(split(weight, 0, groups), (0, 1), (2,), shape=grouped)
        sums = _new_pair(4, (samples * groups,))
        launches += _add_planes(by_group, factor or None, sums, target)
    kernel, quads = _elementwise("channel_norm_backward", instruction, bind_statistics, target)
    scaled, plain = (_by_plane(each, shape, groups) if was_measured else None for each in sums)
    kernel.read_optional(1, scaled=scaled, plain=plain)
    kernel.read(True, dy=view(dy, (0, 1), (2,)))
    kernel.write_quads(length % 4 == 0, dx=view(instruction.outputs[2], (0, 1), (2,)))
    kernel.constants(SUMS_ARE_WEIGHTED=bool(groups))
    kernel.parameters(divisor=float(length * (channels // groups if groups else samples)))
    return launches + kernel.launch_each(quads, cost=12)
