"""Describes one kernel launch, and generates the header that its shader file expects."""

from __future__ import annotations

import math
import struct
from collections import ChainMap
from typing import NamedTuple

from webml.backends.webgpu import linker
from webml.backends.webgpu.accessors import Buffer, accessors, bounded_store, computed_factor
from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.errors import GPUError
from webml.backends.webgpu.protocol import FAULT_BYTES, Binding
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.views import View

FAULTS = -1
"""The slot of the fault buffer. Slots below it are scratch, which lives for one instruction."""

GRID_WIDTH = 32768
THREADS = 256
_UNIFORM_BYTES = 65536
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
_FLAGGING_HEADER = """var<storage, read_write> faults: array<atomic<u32>, 4>;
fn is_flagged() -> bool { return atomicLoad(&faults[0]) != 0; }
"""
# A uniform takes none of the few storage bindings, and threads do not queue for it.
_GUARDED_HEADER = """var<uniform> faults: vec4u;
fn is_flagged() -> bool { return faults[0] != 0; }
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


class Shader(NamedTuple):
    """All that a pipeline is compiled from."""

    source: str
    bindings: tuple[Binding, ...]


class Launch(NamedTuple):
    """One dispatch. Each binding is a slot, an offset and a size; the cost is in operations."""

    name: str
    shader: Shader
    parameters: bytes
    groups: int
    bindings: tuple[tuple[int, int, int], ...]
    cost: int
    can_flag: bool

    def at_site(self, site: int) -> Launch:
        """Tell a kernel that can flag where its first instruction stands in the plan."""
        return self._replace(parameters=self.parameters[:-4] + _pack(site))


def _pack(value: int | float) -> bytes:
    if isinstance(value, int):
        return struct.pack("<I", value & 0xFFFFFFFF)
    try:
        return struct.pack("<f", value)
    except OverflowError:
        return struct.pack("<f", math.copysign(math.inf, value))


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
        self._constants: dict[str, int] = {
            "THREADS": threads,
            "IS_SOFTWARE": target.style.has_software_arithmetic,
        }
        # A constant infinity does not compile, so it is data.
        self._parameters: dict[str, int | float] = {"infinity": math.inf}
        self._generated: dict[str, str] = {}
        self._views: dict[str, View] = {}
        self._buffers: dict[int, Buffer] = {}
        self._can_flag = False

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

    def read_optional(self, axes: int, **views: View | None) -> None:
        """Declare views that may be absent. HAS_NAME tells, and an absent one loads as 0."""
        signature = ", ".join(f"i{index}: u32" for index in range(axes))
        for name, view in views.items():
            self._constants[f"HAS_{name.upper()}"] = view is not None
            if view is None:
                self.define(f"load_{name}", f"fn load_{name}({signature}) -> f32 {{ return 0; }}")
            else:
                self._add(name, view, quads=False)

    def write(self, quads: bool = False, **views: View) -> None:
        """Declare views to store to, and to load from: with `quads`, four at a time."""
        for name, view in views.items():
            self._add(name, view, quads).binding = Binding.WRITE

    def write_quads(self, are_whole: bool, **views: View) -> None:
        """Declare views for `put4_NAME`, which is `store4` that stops at the last axis's end."""
        self.write(are_whole, **views)
        for name, view in views.items():
            self._parameters[f"{name}_length"] = view.axes[-1][0][0]
            self.define(f"put4_{name}", bounded_store(name, view, are_whole))

    def accumulate(self, name: str, view: View) -> None:
        """Declare a view to add to atomically."""
        buffer = self._add(name, view, quads=False)
        buffer.binding = Binding.WRITE
        buffer.is_summed = True
        buffer.dtype = view.dtype

    def _add(self, name: str, view: View, quads: bool) -> Buffer:
        self._views[name] = view
        buffer = self._buffers.setdefault(view.slot, Buffer(f"{name}_data", view.dtype))
        buffer.extent = max(buffer.extent, view.extent)
        buffer.in_quads = buffer.in_quads and quads and view.has_aligned_quads()
        buffer.windows = self.target.adapter.windows(buffer.extent)
        buffer.window_bytes = self.target.adapter.binding_bytes
        return buffer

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
        shader, bindings = self._compile()
        parameters = b"".join(map(_pack, self._parameters.values()))
        pieces = max(1, ceil_divide(cost, self.target.tuning.submit_cost))
        step = ceil_divide(groups, pieces)
        launches = []
        for first in range(0, groups, step):
            end = min(first + step, groups)
            packed = struct.pack("<2I", first, end) + parameters
            launches.append(
                Launch(
                    self.name, shader, packed, end - first, bindings, cost // pieces, self._can_flag
                )
            )
        return launches

    def _bind_as_uniforms(self, excess: int) -> None:
        """Free `excess` storage bindings, by binding small inputs as uniforms."""
        for buffer in sorted(self._buffers.values(), key=lambda buffer: buffer.extent):
            is_small = buffer.extent <= _UNIFORM_BYTES and buffer.pairs is None
            if excess > 0 and is_small and buffer.binding is Binding.READ:
                buffer.binding = Binding.UNIFORM
                buffer.in_quads = False
                excess -= 1
        if excess > 0:
            adapter = self.target.adapter
            sizes = ", ".join(f"{buffer.extent:,}" for buffer in self._buffers.values())
            raise GPUError(
                f"{self.name}: tensors of {sizes} bytes need more than this GPU's "
                f"{adapter.bindings} bindings of {adapter.binding_bytes:,} bytes; "
                "use smaller tensors"
            )

    def _link(self) -> str:
        generated = dict(self._generated)
        for name, value in self._constants.items():
            literal = str(value).lower() if isinstance(value, bool) else f"{value}u"
            generated[name] = f"const {name} = {literal};"
        for name, view in self._views.items():
            generated |= accessors(name, view, self._buffers[view.slot], self._parameters)
        files = [linker.declarations(file) for file in reversed(self._files)]
        entry = (
            "@compute @workgroup_size(THREADS)\n"
            "fn main(@builtin(workgroup_id) id: vec3u, "
            "@builtin(local_invocation_index) thread: u32) {\n"
            f"  let group = p.first_group + id.y * {GRID_WIDTH}u + id.x;\n"
            f"  if (group < p.end_group) {{ {self._entry}(group, thread); }}\n"
            + ("  report_flags();\n}\n" if self._can_flag else "}\n")
        )
        body = linker.link(entry, dict(ChainMap(*files, generated)), self.hooks)
        return linker.unroll(body, self._constants) if self.target.style.unrolls else body

    def _compile(self) -> tuple[Shader, tuple[tuple[int, int, int], ...]]:
        body = self._link()
        self._can_flag = "fn raise_if(" in body
        excess = sum(buffer.windows for buffer in self._buffers.values())
        excess += self._can_flag - self.target.adapter.bindings
        if excess > 0:
            self._bind_as_uniforms(excess)
        if excess > 0 or self._can_flag:
            body = self._link()
        if self._can_flag:
            self.parameters(site=0)  # Last, where `Launch.at_site` finds it.

        members = "".join(
            f"  {name}: {'u32' if isinstance(value, int) else 'f32'},\n"
            for name, value in {"first_group": 0, "end_group": 0, **self._parameters}.items()
        )
        header = f"{self.preamble}struct Parameters {{\n{members}}}\n"
        header += "@group(0) @binding(0) var<uniform> p: Parameters;\n"
        kinds: list[Binding] = []
        ranges: list[tuple[int, int, int]] = []
        for slot, buffer in self._buffers.items():
            header += buffer.declare(len(kinds) + 1)
            for offset in range(0, buffer.extent, buffer.window_bytes):
                kinds.append(buffer.binding)
                ranges.append((slot, offset, min(buffer.window_bytes, buffer.extent - offset)))
        if self._can_flag or "is_flagged()" in body:
            kinds.append(Binding.WRITE if self._can_flag else Binding.UNIFORM)
            ranges.append((FAULTS, 0, FAULT_BYTES))
            header += f"@group(0) @binding({len(kinds)}) "
            header += _FLAGGING_HEADER if self._can_flag else _GUARDED_HEADER
        return Shader(header + body, tuple(kinds)), tuple(ranges)
