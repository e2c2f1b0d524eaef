"""Generates the functions through which kernels reach memory.

For a view named x, with one index for each axis:

    load_x(...) and store_x(..., value)     one element, as f32 or i32
    load4_x(...) and store4_x(..., value)   four along the last axis, from a multiple of 4
    add_x(..., value)                       an atomic sum, which gives the value before it
    load_raw_x(...) and halves_of_x(raw)    four as they are stored, and those as packed halves

They hide strides, the dtype's codec, vec4 access, and storages larger than one binding.
A load past the end is harmless and gives any value. A store past the end is a bug.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from webml.backends.codecs import CODECS, Pairs
from webml.backends.webgpu.encoding import element_bytes
from webml.backends.webgpu.protocol import Binding
from webml.backends.webgpu.views import View
from webml.core.dtype import DType

_AS_HALVES = "bitcast<vec2u>(vec4h(raw))"


def scalar_type(dtype: DType) -> str:
    """Return the WGSL type in which kernels compute on a dtype."""
    return "f32" if dtype.is_floating_point else "i32"


class Buffer(NamedTuple):
    """One storage in one kernel. All its views share it, since writable bindings cannot alias."""

    name: str
    dtype: DType
    binding: Binding
    in_quads: bool
    is_summed: bool
    # It takes this many bindings, of this size.
    windows: int
    window_bytes: int

    @property
    def pairs(self) -> Pairs | None:
        """How two elements share a word, if they do."""
        return CODECS[self.dtype].pairs

    @property
    def is_atomic(self) -> bool:
        """Where elements are packed in pairs, two threads may write to one word."""
        shares_words = self.pairs is not None and not self.in_quads
        return self.is_summed or (shares_words and self.binding is Binding.WRITE)

    def _element(self) -> tuple[str, int]:
        """Return the WGSL type of the array's elements, and its size."""
        if self.is_atomic:
            return "atomic<u32>", 4
        if self.pairs:
            return ("vec2u", 8) if self.in_quads else ("u32", 4)
        scalar = scalar_type(self.dtype)
        return (f"vec4<{scalar}>", 16) if self.in_quads else (scalar, 4)

    def declare(self, first_binding: int) -> str:
        """Return the WGSL of the bindings."""
        if self.binding is Binding.UNIFORM:
            variables = [f"var<uniform> {self.name}_0: array<vec4u, {self.window_bytes // 16}>"]
        else:
            access = "read_write" if self.binding is Binding.WRITE else "read"
            variables = [
                f"var<storage, {access}> {self.name}_{window}: array<{self._element()[0]}>"
                for window in range(self.windows)
            ]
        return "".join(
            f"@group(0) @binding({first_binding + index}) {variable};\n"
            for index, variable in enumerate(variables)
        )

    def _at_position(self, statement: str) -> str:
        """Run a statement, in which CELL is the array element that holds `position`."""
        size = self._element()[1]
        lines = [f"let cell = position / {size // element_bytes(self.dtype)}u;"]
        for window in reversed(range(self.windows)):
            first = window * self.window_bytes // size
            cell = f"{self.name}_{window}[cell - {first}u]" if window else f"{self.name}_0[cell]"
            action = f"{{ {statement.replace('CELL', cell)} }}"
            lines.append(f"if (cell >= {first}u) {action} else" if window else action)
        return " ".join(lines)

    def load_packed(self) -> str:
        """Return statements that give the quad at `position`, as it is stored."""
        return self._at_position("return CELL;")

    def _cast(self, value: str, dtype: DType) -> str:
        scalar = scalar_type(dtype)
        return f"bitcast<{f'vec4<{scalar}>' if self.in_quads else scalar}>({value})"

    def load(self, dtype: DType) -> str:
        """Return statements that give the element, or the quad, at `position`.

        `dtype` is the view's, which may differ from the storage's if their words are alike.
        """
        pairs = CODECS[dtype].pairs
        if self.binding is Binding.UNIFORM:
            return f"return {self._cast(f'{self.name}_0[position / 4u][position % 4u]', dtype)};"
        cell = "atomicLoad(&CELL)" if self.is_atomic else "CELL"
        if pairs is None:
            value = self._cast(cell, dtype) if self.is_atomic or dtype is not self.dtype else cell
        elif self.in_quads:
            value = pairs.unpack_quad.format(cell)
        else:
            value = f"{pairs.unpack.format(cell)}[position % 2u]"
        return self._at_position(f"return {value};")

    def store(self, dtype: DType) -> str:
        """Return statements that put `value`, an element or a quad, at `position`."""
        pairs = CODECS[dtype].pairs
        if pairs is None:
            value = "value" if dtype is self.dtype else self._cast("value", self.dtype)
            return self._at_position(f"CELL = {value};")
        if self.in_quads:
            return self._at_position(f"CELL = {pairs.pack_quad.format('value')};")
        bits = pairs.bits.format("value")
        return "let shift = position % 2u * 16u; " + self._at_position(
            f"atomicAnd(&CELL, ~(0xffffu << shift)); atomicOr(&CELL, {bits} << shift);"
        )

    def add(self) -> str:
        """Return statements that add `value` at `position`. WGSL has no float atomics."""
        if not self.dtype.is_floating_point:
            return self._at_position("return i32(atomicAdd(&CELL, u32(value)));")
        before, after = "bitcast<f32>(word)", "bitcast<u32>(before + value)"
        if self.pairs:
            before = f"{self.pairs.unpack.format('word')}[position % 2u]"
            bits = self.pairs.bits.format("before + value")
            after = f"insertBits(word, {bits}, position % 2u * 16u, 16u)"
        exchange = (
            f"loop {{ let word = atomicLoad(&CELL); before = {before}; "
            f"if (atomicCompareExchangeWeak(&CELL, word, {after}).exchanged) {{ break; }} }}"
        )
        return f"var before = 0.0; {self._at_position(exchange)} return before;"


class Form(NamedTuple):
    """A view without its sizes: its buffer's number, and how many dimensions each axis has."""

    buffer: int
    dtype: DType
    levels: tuple[int, ...]
    # Whether each aligned four of the last axis is one element.
    repeats_in_quads: bool


def parameter_names(name: str, form: Form) -> Iterator[str]:
    """Yield the parameters through which a view's functions find its elements: see `Walk`."""
    yield f"{name}_offset"
    for index, levels in enumerate(form.levels):
        yield f"{name}_{index}_0_stride"
        for level in range(1, levels):
            yield from (f"{name}_{index}_{level}_size", f"{name}_{index}_{level}_stride")


def _position(name: str, form: Form) -> str:
    """Return an expression for the position of indices i0, i1, ..."""
    terms = [f"p.{name}_offset"]
    for index, levels in enumerate(form.levels):
        rest = f"i{index}"
        for level in reversed(range(1, levels)):
            label = f"{name}_{index}_{level}"
            terms.append(f"{rest} % p.{label}_size * p.{label}_stride")
            rest += f" / p.{label}_size"
        terms.append(f"{rest} * p.{name}_{index}_0_stride")
    return " + ".join(terms)


def accessors(name: str, form: Form, buffer: Buffer) -> dict[str, str]:
    """Return a view's functions by name."""
    scalar = scalar_type(form.dtype)
    quad = f"vec4<{scalar}>"
    indices = [f"i{index}" for index in range(len(form.levels))]
    signature = ", ".join(f"{index}: u32" for index in indices)
    locate = f"let position = {_position(name, form)};"
    lanes = [f"{', '.join(indices)} + {lane}u" for lane in range(4)]

    load, store = f"{locate} {buffer.load(form.dtype)}", f"{locate} {buffer.store(form.dtype)}"
    if buffer.in_quads:
        load4, store4 = load, store
    else:
        loaded = lanes[:1] if form.repeats_in_quads else lanes
        load4 = f"return {quad}({', '.join(f'load_{name}({lane})' for lane in loaded)});"
        store4 = " ".join(f"store_{name}({lane}, value[{i}]);" for i, lane in enumerate(lanes))
    functions = {
        "load4": f"({signature}) -> {quad} {{ {load4} }}",
        "store4": f"({signature}, value: {quad}) {{ {store4} }}",
    }
    if not buffer.in_quads:
        functions["load"] = f"({signature}) -> {scalar} {{ {load} }}"
        functions["store"] = f"({signature}, value: {scalar}) {{ {store} }}"
    if buffer.is_summed:
        functions["add"] = (
            f"({signature}, value: {scalar}) -> {scalar} {{ {locate} {buffer.add()} }}"
        )
    is_ready = buffer.in_quads and CODECS[form.dtype].feeds_tensor_cores
    raw = f"{locate} {buffer.load_packed()}" if is_ready else load4
    halves = "raw" if is_ready else _AS_HALVES
    functions["load_raw"] = f"({signature}) -> Raw_{name} {{ {raw} }}"
    functions["halves_of"] = f"(raw: Raw_{name}) -> vec2u {{ return {halves}; }}"
    declared = {f"{verb}_{name}": f"fn {verb}_{name}{rest}" for verb, rest in functions.items()}
    return declared | {f"Raw_{name}": f"alias Raw_{name} = {'vec2u' if is_ready else quad};"}


def computed_factor(name: str, function: str) -> dict[str, str]:
    """Return what a product needs of a factor whose quads are `function(batch, i1, i2)`."""
    load = f"(i0: u32, i1: u32, i2: u32) -> vec4f {{ return {function}(i0, i1, i2); }}"
    halves = f"(raw: vec4f) -> vec2u {{ return {_AS_HALVES}; }}"
    functions = {"load4": load, "load_raw": load, "halves_of": halves}
    declared = {f"{verb}_{name}": f"fn {verb}_{name}{rest}" for verb, rest in functions.items()}
    return declared | {f"Raw_{name}": f"alias Raw_{name} = vec4f;"}


def bounded_store(name: str, view: View, are_whole: bool) -> str:
    """Return `put4_NAME`, which leaves out what lies past `p.NAME_length` on the last axis."""
    indices = [f"i{index}" for index in range(len(view.axes))]
    signature = ", ".join(f"{index}: u32" for index in indices)
    at, last = ", ".join(indices), indices[-1]
    if are_whole:
        body = f"if ({last} < p.{name}_length) {{ store4_{name}({at}, value); }}"
    else:
        body = " ".join(
            f"if ({last} + {i}u < p.{name}_length) {{ store_{name}({at} + {i}u, value[{i}]); }}"
            for i in range(4)
        )
    return f"fn put4_{name}({signature}, value: vec4f) {{ {body} }}"
