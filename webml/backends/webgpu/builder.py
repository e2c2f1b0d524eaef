"""Describes one kernel launch, as its shader file expects it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from webml.backends.webgpu.accessors import (
    Buffer,
    Form,
    bounded_store,
    computed_factor,
)
from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.errors import GPUError
from webml.backends.webgpu.protocol import FAULT_BYTES, Binding
from webml.backends.webgpu.sources import Outline, Shader, Source, generate
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View

FAULTS = -1
"""The slot of the fault buffer. Slots below it are scratch, which lives for one instruction."""

THREADS = 256
_UNIFORM_BYTES = 65536
_WORD = 0xFFFFFFFF
# Halfway from the largest float32 to the next power of two.
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103
# About how many multiplications a GPU does while it moves one element.
ELEMENT_COST = 64
# lavapipe silently ends a thread's loops after 65,535 iterations in total.
_LAVAPIPE_ITERATIONS = 60000
# A subgroup's number is the same for all its threads, but the compiler cannot tell.
_TENSOR_CORE_DIRECTIVES = """enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);
"""


def scratch(index: int) -> int:
    """Return the slot of an instruction's temporary storage number `index`."""
    return FAULTS - 1 - index


def ceil_divide(count: int, size: int) -> int:
    """Return how many groups of `size` hold `count`."""
    return -(-count // size)


def power_of_two(at_least: int) -> int:
    """Return the smallest power of two that is no less than the argument."""
    return 1 << max(at_least - 1, 0).bit_length()


class Launch(NamedTuple):
    """One dispatch. Each binding is a slot, an offset and a size; the cost is in operations."""

    name: str
    shader: Shader
    parameters: bytes
    groups: int
    bindings: tuple[tuple[int, int, int], ...]
    cost: int
    can_flag: bool

    def with_slots(self, slots: Mapping[int, int]) -> Launch:
        """Bind other slots in the place of some."""
        name, shader, parameters, groups, bindings, cost, can_flag = self
        bindings = tuple([(slots.get(slot, slot), offset, size) for slot, offset, size in bindings])
        return tuple.__new__(Launch, (name, shader, parameters, groups, bindings, cost, can_flag))

    def at_site(self, site: int) -> Launch:
        """Tell a kernel that can flag where its first instruction stands in the plan."""
        return self._replace(parameters=self.parameters[:-4] + site.to_bytes(4, "little"))


def _as_float32(value: float) -> float:
    """Let a float overflow as a float32 does."""
    return math.copysign(math.inf, value) if abs(value) >= _FLOAT_OVERFLOW else value


def tensor_core_probe(adapter: Adapter) -> str:
    """Return a shader that compiles only where ours for tensor cores do."""
    kernel = Kernel(Target.of(adapter), "tensor_core_probe", threads=32)
    kernel.use_tensor_cores()
    return kernel.launch(1, 0)[0].shader.source


def most_iterations(target: Target) -> int:
    """Return how often a thread may loop in all."""
    return _LAVAPIPE_ITERATIONS if "llvmpipe" in target.adapter.name else 1 << 62


class Kernel:
    """Collects what `fn entry(group: u32, thread: u32)`, from one of `files`, is launched with."""

    def __init__(self, target: Target, entry: str, *files: str, threads: int = THREADS) -> None:
        self.target = target
        self.name = entry
        self.threads = threads
        # Goes first, as it is: directives, and users' code.
        self.preamble = ""
        self.hooks: dict[str, str] = {}
        self._entry = entry
        self._files = ("common", *files)
        if "rows" in files and target.tuning.prefers_subgroups and target.adapter.has_subgroups:
            self._files += ("subgroups",)
        self._constants: dict[str, int] = {
            "THREADS": threads,
            "IS_SOFTWARE": target.style.has_software_arithmetic,
        }
        # A constant infinity does not compile, so it is data.
        self._parameters: dict[str, int | float] = {"infinity": math.inf}
        self._generated: dict[str, str] = {}
        # By view: its form, and the values of its parameters.
        self._forms: dict[str, Form] = {}
        self._addressing: dict[str, tuple[int, ...]] = {}
        # By slot: how it is bound, and how many of its bytes.
        self._buffers: dict[int, Buffer] = {}
        self._extents: dict[int, int] = {}

    def constants(self, **values: int) -> None:
        """Declare u32 and bool constants. Each distinct set compiles a pipeline."""
        self._constants.update(values)

    def parameters(self, **values: int | float) -> None:
        """Declare u32 and f32 members of the uniform `p`."""
        self._parameters.update(values)

    def define(self, name: str, code: str) -> None:
        """Add a generated declaration."""
        self._generated[name] = code

    def alias(self, name: str, wgsl_type: str) -> None:
        """Declare a type."""
        self.define(name, f"alias {name} = {wgsl_type};")

    def include(self, *files: str) -> None:
        """Make the declarations of more shader files available."""
        self._files += files

    def use_tensor_cores(self) -> None:
        """Make shaders/tensor_cores.wgsl available."""
        self.preamble = _TENSOR_CORE_DIRECTIVES + self.preamble
        self.include("tensor_cores")

    def read(self, quads: bool = False, **views: View) -> None:
        """Declare views to load from: with `quads`, by `load4` alone."""
        for name, view in views.items():
            self._add(name, view, quads)

    def compute(self, **functions: str) -> None:
        """Declare factors of a product whose quads come from these functions, not from a view."""
        for name, function in functions.items():
            self._generated |= computed_factor(name, function)

    def read_optional(self, axes: int, quads: bool = False, **views: View | None) -> None:
        """Declare views that may be absent. HAS_NAME tells, and an absent one loads as 0."""
        signature = ", ".join(f"i{index}: u32" for index in range(axes))
        for name, view in views.items():
            self._constants[f"HAS_{name.upper()}"] = view is not None
            if view is None:
                load, kind = (f"load4_{name}", "vec4f") if quads else (f"load_{name}", "f32")
                self.define(load, f"fn {load}({signature}) -> {kind} {{ return {kind}(); }}")
            else:
                self._add(name, view, quads)

    def write(self, quads: bool = False, **views: View) -> None:
        """Declare views to store to, and to load from: with `quads`, four at a time."""
        for name, view in views.items():
            self._add(name, view, quads, Binding.WRITE)

    def write_quads(self, are_whole: bool, **views: View) -> None:
        """Declare views for `put4_NAME`, which is `store4` that stops at the last axis's end."""
        self.write(are_whole, **views)
        for name, view in views.items():
            self._parameters[f"{name}_length"] = view.axes[-1][0][0]
            self.define(f"put4_{name}", bounded_store(name, view, are_whole))

    def accumulate(self, name: str, view: View) -> None:
        """Declare a view to add to atomically."""
        self._add(name, view, False, Binding.WRITE, is_summed=True)

    def _add(
        self,
        name: str,
        view: View,
        quads: bool,
        binding: Binding = Binding.READ,
        is_summed: bool = False,
    ) -> None:
        slot, dtype, _, _ = view
        extent, levels, repeats_in_quads, has_aligned_quads, self._addressing[name] = view.walk
        shared, adapter = self._buffers.get(slot), self.target.adapter
        number = list(self._buffers).index(slot) if shared else len(self._buffers)
        self._forms[name] = tuple.__new__(Form, (number, dtype, levels, repeats_in_quads))
        name, in_quads = f"{name}_data", quads and has_aligned_quads
        if shared:
            name, binding = shared.name, max(binding, shared.binding)
            dtype = dtype if is_summed else shared.dtype
            extent = max(extent, self._extents[slot])
            in_quads, is_summed = in_quads and shared.in_quads, is_summed or shared.is_summed
        self._extents[slot] = extent
        windows = adapter.windows(extent), adapter.binding_bytes
        fields = (name, dtype, binding, in_quads, is_summed, *windows)
        self._buffers[slot] = tuple.__new__(Buffer, fields)

    def check_iterations(self, count: int) -> None:
        """Refuse a kernel whose threads loop `count` times, where the driver would cut it short."""
        if count > most_iterations(self.target):
            raise GPUError(f"{self.name}: too large for the lavapipe software driver; use the CPU")

    def launch_each(self, count: int, cost: int = 1) -> list[Launch]:
        """Launch a thread for each of `count` items, which moves about `cost` elements."""
        self.parameters(count=count)
        return self.launch_over(ceil_divide(count, self.threads), elements=count * cost)

    def launch_over(self, groups: int, elements: int) -> list[Launch]:
        """Launch workgroups whose time goes into moving `elements`."""
        return self.launch(groups, elements * ELEMENT_COST)

    def launch(self, groups: int, cost: int) -> list[Launch]:
        """Launch workgroups, in as many dispatches as keep each short of the watchdog."""
        source, bindings, addressing = self._compiled
        values = [
            value & _WORD if isinstance(value, int) else _as_float32(value)
            for value in self._parameters.values()
        ]
        pieces = max(1, ceil_divide(cost, self.target.tuning.submit_cost))
        step = ceil_divide(groups, pieces)
        launches = []
        for first in range(0, groups, step):
            end = min(first + step, groups)
            packed = source.uniform.pack(first, end, *values, *addressing)
            described = (self.name, source.shader, packed, end - first, bindings, cost // pieces)
            launches.append(Launch(*described, source.can_flag))
        return launches

    def _bind_as_uniforms(self, excess: int) -> None:
        """Free `excess` storage bindings, by binding small inputs as uniforms."""
        for slot, extent in sorted(self._extents.items(), key=lambda item: item[1]):
            buffer = self._buffers[slot]
            is_small = extent <= _UNIFORM_BYTES and buffer.pairs is None
            if excess > 0 and is_small and buffer.binding is Binding.READ:
                self._buffers[slot] = buffer._replace(
                    binding=Binding.UNIFORM, in_quads=False, window_bytes=extent
                )
                excess -= 1
        if excess > 0:
            adapter = self.target.adapter
            sizes = ", ".join(f"{extent:,}" for extent in self._extents.values())
            raise GPUError(
                f"{self.name}: tensors of {sizes} bytes need more than this GPU's "
                f"{adapter.bindings} bindings of {adapter.binding_bytes:,} bytes; "
                "use smaller tensors"
            )

    def _outline(self) -> Outline:
        return Outline(
            self._entry,
            self._files,
            self.preamble,
            self.target.style.unrolls,
            tuple(self.hooks.items()),
            tuple(self._constants.items()),
            tuple(self._generated.items()),
            tuple(self._parameters),
            tuple(map(type, self._parameters.values())),
            tuple(self._forms.items()),
            tuple(self._buffers.values()),
        )

    @cached_property
    def _compiled(self) -> tuple[Source, tuple[tuple[int, int, int], ...], list[int]]:
        """The source, its bindings and its last parameters. Only parameters' values may change."""
        source = generate(self._outline())
        needed = sum(buffer.windows for buffer in self._buffers.values()) + source.can_flag
        if needed > self.target.adapter.bindings:
            self._bind_as_uniforms(needed - self.target.adapter.bindings)
            source = generate(self._outline())
        window = self.target.adapter.binding_bytes
        ranges = [
            (slot, offset, min(window, extent - offset))
            for slot, extent in self._extents.items()
            for offset in range(0, extent, window)
        ]
        if source.binds_faults:
            ranges.append((FAULTS, 0, FAULT_BYTES))
        addressing = list(chain.from_iterable(self._addressing.values()))
        # The site is last, where `Launch.at_site` finds it.
        return source, tuple(ranges), addressing + [0] * source.can_flag
