"""Launches of shaders/adam.wgsl, each over as many tensors as there are bindings for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from webml.backends.webgpu.builder import THREADS, Kernel, Launch, ceil_divide, scratch
from webml.backends.webgpu.kernels.reduce import reduce
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View, flat, view
from webml.core.dtype import float32
from webml.core.instructions import REDUCE, SUM_SQUARES, Instruction
from webml.core.layout import contiguous

_VALUES_PER_THREAD = 8
# More would only make the kernel longer to compile.
_MOST_BINDINGS = 16

Member = tuple[int, dict[str, View]]
"""A tensor's number in the instruction, and its views by role."""


def _size(member: Member) -> int:
    return next(iter(member[1].values())).axes[0][0][0]


def _packs(
    members: Sequence[Member], spare: int, target: Target
) -> Iterator[tuple[int, list[Member]]]:
    """Yield a Value's width and the members of each launch, leaving `spare` bindings."""
    room = min(target.adapter.bindings, _MOST_BINDINGS) - spare
    packs: dict[int, list[Member]] = {1: [], 4: []}
    used = {1: 0, 4: 0}
    for member in members:
        views = member[1].values()
        walks = [view.walk for view in views]
        width = 4 if _size(member) % 4 == 0 and all(x.has_aligned_quads for x in walks) else 1
        needed = sum(target.adapter.windows(each.extent) for each in walks)
        if packs[width] and used[width] + needed > room:
            yield width, packs[width]
            packs[width], used[width] = [], 0
        packs[width].append(member)
        used[width] += needed
    yield from ((width, pack) for width, pack in packs.items() if pack)


def _bind(
    kernel: Kernel, width: int, pack: list[Member], written: Sequence[str], per_thread: int
) -> int:
    """Declare the pack's tensors, `locate`, and the `get_` and `set_` functions. Count groups."""
    kernel.alias("Value", "vec4f" if width == 4 else "f32")
    groups = 0
    places = []
    for tensor, member in enumerate(pack):
        count = _size(member) // width
        kernel.parameters(
            **{f"number{tensor}": member[0], f"start{tensor}": groups, f"count{tensor}": count}
        )
        place = f"Place({tensor}, p.number{tensor}, group - p.start{tensor}, p.count{tensor})"
        places.append(
            f"if (group >= p.start{tensor}) {{ return {place}; }}" if tensor else f"return {place};"
        )
        groups += ceil_divide(count, THREADS * per_thread)
        for role, tensor_view in member[1].items():
            declare = kernel.write if role in written else kernel.read
            declare(width == 4, **{f"{role}{tensor}": tensor_view})
    kernel.define("locate", f"fn locate(group: u32) -> Place {{ {' '.join(reversed(places))} }}")

    suffix = "4" if width == 4 else ""
    for role in pack[0][1]:
        for name, signature, action in (
            (f"get_{role}", ") -> Value", f"return load{suffix}_{role}#(item * {width});"),
            (f"set_{role}", ", value: Value)", f"store{suffix}_{role}#(item * {width}, value);"),
        ):
            labels = ["default", *(f"case {tensor}" for tensor in range(1, len(pack)))]
            cases = "".join(
                f"    {label} {{ {action.replace('#', str(tensor))} }}\n"
                for tensor, label in enumerate(labels)
            )
            header = f"fn {name}(tensor: u32, item: u32{signature}"
            kernel.define(name, f"{header} {{\n  switch tensor {{\n{cases}  }}\n}}")
    return groups


def sum_terms(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SUM_SQUARES or COUNT_OVERFLOWS: a sum for each workgroup, then a sum of those."""
    members = [(number, {"x": flat(x)}) for number, x in enumerate(instruction.inputs)]
    launches = []
    parts = 0
    for width, pack in _packs(members, 1, target):
        kernel = Kernel(target, "sum_terms", "adam", "rows")
        kernel.name = instruction.kind
        overflows = "overflows_of_quad" if width == 4 else "overflows"
        kernel.hooks["term"] = "squares" if instruction.kind == SUM_SQUARES else overflows
        kernel.hooks["total_of"] = "total_of_quad" if width == 4 else "f32"
        kernel.constants(VALUES_PER_THREAD=_VALUES_PER_THREAD)
        kernel.parameters(lanes=THREADS)
        groups = _bind(kernel, width, pack, (), _VALUES_PER_THREAD)
        kernel.write(parts=View(scratch(2), float32, parts, (((groups, 1),),)))
        launches += kernel.launch_over(groups, sum(map(_size, pack)))
        parts += groups
    partial = (scratch(2), contiguous(float32, (parts,)))
    total = Instruction(REDUCE, ("sum", (0,)), (partial,), instruction.outputs)
    return launches + reduce(total, target)


def scale(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower SCALE."""
    members = [(number, {"x": flat(x)}) for number, x in enumerate(instruction.outputs)]
    launches = []
    for width, pack in _packs(members, 0, target):
        kernel = Kernel(target, "scale", "adam")
        kernel.read(factor=flat(instruction.inputs[0]))
        groups = _bind(kernel, width, pack, ("x",), 1)
        launches += kernel.launch_over(groups, 2 * sum(map(_size, pack)))
    return launches


def adam(instruction: Instruction, target: Target) -> list[Launch]:
    """Lower ADAM."""
    settings, *gradients = instruction.inputs
    updated = ("parameter", "first", "second")
    members = []
    for number, gradient in enumerate(gradients):
        views = map(flat, instruction.outputs[3 * number : 3 * number + 3])
        members.append(
            (number, {"gradient": flat(gradient), **dict(zip(updated, views, strict=True))})
        )
    launches = []
    # The settings are bound as a uniform if they are small enough for that.
    for width, pack in _packs(members, int(len(members) > 2048), target):
        kernel = Kernel(target, "adam", "adam")
        kernel.read(settings=view(settings))
        groups = _bind(kernel, width, pack, updated, 1)
        launches += kernel.launch_over(groups, 7 * sum(map(_size, pack)))
    return launches
