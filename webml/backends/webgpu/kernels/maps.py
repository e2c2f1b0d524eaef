"""Generates `finish` and `finish4`, which run a chain of maps at one position or at four."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from webml.backends.webgpu.accessors import scalar_type
from webml.backends.webgpu.builder import Kernel, Launch
from webml.backends.webgpu.kernels import expressions, indexing
from webml.backends.webgpu.target import CodeStyle, Target
from webml.backends.webgpu.views import View, flat, operand
from webml.core.dtype import DType, bool_, float32
from webml.core.instructions import MAP, PRODUCTS, SCATTER, Input, Instruction
from webml.core.layout import Shape
from webml.core.maps import CustomMap

_Typed = tuple[tuple[str, DType], ...]


def head_of(group: Sequence[Instruction]) -> int:
    """Return the member whose kernel a group runs in. Maps before it compute its left factor."""
    return next((index for index, member in enumerate(group) if member.kind in PRODUCTS), 0)


class Chain:
    """The code of a fused group. Another kind at its head gives the argument `product`."""

    def __init__(
        self, group: Sequence[Instruction], live: frozenset[int], style: CodeStyle, prefix: str = ""
    ) -> None:
        self._style = style
        self._prefix = prefix
        head = head_of(group)
        self.factor = Chain(group[:head], frozenset(), style, "factor_") if head else None
        self.names: list[str] = []
        # The numbers of the members that can flag a value.
        self.flagging: list[int] = []
        self._lines: list[str] = []
        self._loads: dict[str, View] = {}
        self._parameters: dict[str, int | float] = {}
        self._functions: dict[str, str] = {}
        self._values: dict[View, str] = {}
        results: dict[View, str] = {}
        self._scatter = group[-1] if group[-1].kind == SCATTER else None
        for member, instruction in enumerate(group[head : -1 if self._scatter else None], head):
            output = flat(instruction.outputs[0])
            expression, dtype = self._compute(instruction)
            name = f"value{member}"
            # A store rounds a widened dtype by itself, and the compiler drops what is unused.
            exact = output.dtype.computes_in
            expression = expressions.convert(expression, dtype, exact)
            if expressions.can_flag(expression):
                self.flagging.append(member)
                self._lines.append(f"fused_member = {member}u;")
            self._lines.append(f"let {name} = {expression};")
            results[output] = name
            self._last = self._values[output] = expressions.convert(name, exact, output.dtype)
        if self._scatter:
            slot, layout = operand(self._scatter.inputs[1])
            (value,) = (self._values[view] for view in results if view.slot == slot)
            self.flagging.append(len(group) - 1)
            self.names.append(SCATTER)
            self._parameters |= {"scatter_offset": layout.offset, "scatter_size": layout.size}
            self._lines += [
                f"fused_member = {len(group) - 1}u;",
                f"scatter_result(position, {value});",
            ]
        self._stores = {name: view for view, name in results.items() if view.slot in live}

    def _compute(self, instruction: Instruction) -> tuple[str, DType]:
        shape = instruction.outputs[0][1].shape
        if instruction.kind != MAP:
            addend = instruction.inputs[2] if instruction.kind in PRODUCTS else None
            added = "" if addend is None else f" + {self._input(addend, shape, float32)}"
            return f"product{added}", float32
        function, dtype = instruction.options
        if isinstance(function, CustomMap):
            return self._call(
                function, [self._input(x, shape, float32) for x in instruction.inputs]
            )
        self.names.append(function)
        arguments = [
            self._input(value, shape, expressions.input_dtype(function, index, dtype))
            for index, value in enumerate(instruction.inputs)
        ]
        return expressions.apply(function, dtype, arguments, self._style)

    def _call(self, function: CustomMap, arguments: list[str]) -> tuple[str, DType]:
        name = f"custom{len(self._functions)}"
        signature = ", ".join(f"{parameter}: f32" for parameter in function.parameters)
        self._functions[name] = f"fn {name}({signature}) -> f32 {{\n{function.body}\n}}\n"
        self.names.append(function.name)
        return f"{name}({', '.join(arguments)})", float32

    def _input(self, value: Input, shape: Shape, dtype: DType) -> str:
        assert value is not None
        if not isinstance(value, tuple):
            name = f"{self._prefix}number{len(self._parameters)}"
            if dtype.is_floating_point:
                self._parameters[name] = float(value)
                return f"p.{name}"
            self._parameters[name] = int(bool(value) if dtype is bool_ else value)
            return f"i32(p.{name})"
        view = flat(value, shape)
        if view not in self._values:
            self._values[view] = f"{self._prefix}in{len(self._loads)}"
            self._loads[self._values[view]] = view
        return expressions.convert(self._values[view], view.dtype, dtype)

    @property
    def has_results(self) -> bool:
        """Whether anything that it computes is stored."""
        return bool(self._stores or self._scatter)

    @property
    def traffic(self) -> int:
        """How many elements one position moves."""
        return len(self._loads) + len(self._stores)

    def attach(self, kernel: Kernel, quads: bool) -> None:
        """Give a kernel `finish4` if `quads`, and else `finish`. The other does nothing."""
        kernel.include(*expressions.FILES)
        kernel.parameters(**self._parameters)
        kernel.constants(STORES_QUADS=quads)
        kernel.read(quads, **self._loads)
        kernel.write(quads, **self._stores)
        if self._scatter:
            indexing.bind_overwrite(kernel, self._scatter)
        kernel.preamble += "".join(self._functions.values())

        loads, stores = _typed(self._loads), _typed(self._stores)
        for name, code in _finishing(tuple(self._lines), loads, stores, quads).items():
            kernel.define(name, code)

    def attach_as_left(self, kernel: Kernel) -> None:
        """Give a thin product the last result as its left factor, whose rows are whole quads."""
        kernel.name = "+".join([*self.names, kernel.name])
        kernel.parameters(**self._parameters)
        kernel.read(True, **self._loads)
        kernel.compute(left="factor_quad")
        body = _body([*self._lines, f"return {self._last};"])
        inputs = _parameters(_typed(self._loads))
        kernel.define("factor", f"fn factor(position: u32{inputs}) -> f32 {body}")
        lines = ["let position = row * p.depth + depth;"]
        lines += [f"let {name} = load4_{name}(position);" for name in self._loads]
        arguments = ["".join(f", {name}[{lane}]" for name in self._loads) for lane in range(4)]
        lanes = ", ".join(f"factor(position + {lane}u{arguments[lane]})" for lane in range(4))
        body = _body([*lines, f"return vec4f({lanes});"])
        signature = "batch: u32, row: u32, depth: u32"
        kernel.define("factor_quad", f"fn factor_quad({signature}) -> vec4f {body}")


def _typed(views: dict[str, View]) -> _Typed:
    return tuple([(name, view.dtype) for name, view in views.items()])


def _parameters(loads: _Typed) -> str:
    return "".join(f", {name}: {scalar_type(dtype)}" for name, dtype in loads)


@lru_cache(maxsize=1024)
def _finishing(
    lines: tuple[str, ...], loads: _Typed, stores: _Typed, quads: bool
) -> dict[str, str]:
    """Return a chain's declarations by name. They hold no size, so a new shape finds them here."""
    loaded, stored = [name for name, _ in loads], [name for name, _ in stores]
    members = "".join(f"  {name}: {scalar_type(dtype)},\n" for name, dtype in stores)
    body = _body([*lines, f"return Results({', '.join(stored)});"])
    single = _body([] if quads else _one(loaded, stored))
    four = _body(_four(loaded, stored) if quads else [])
    return {
        # A struct cannot be empty.
        "Results": f"struct Results {{\n{members or '  unused: f32,'}}}",
        "compute": f"fn compute(position: u32, product: f32{_parameters(loads)}) -> Results {body}",
        "finish": f"fn finish(position: u32, product: f32) {single}",
        "finish4": f"fn finish4(position: u32, product: vec4f) {four}",
    }


def _one(loaded: list[str], stored: list[str]) -> list[str]:
    arguments = "".join(f", load_{name}(position)" for name in loaded)
    stores = [f"store_{name}(position, results.{name});" for name in stored]
    return [f"let results = compute(position, product{arguments});", *stores]


def _four(loaded: list[str], stored: list[str]) -> list[str]:
    lines = [f"let {name} = load4_{name}(position);" for name in loaded]
    for lane in range(4):
        arguments = "".join(f", {name}[{lane}]" for name in ("product", *loaded))
        lines.append(f"let lane{lane} = compute(position + {lane}u{arguments});")
    for name in stored:
        lanes = ", ".join(f"lane{lane}.{name}" for lane in range(4))
        lines.append(f"store4_{name}(position, vec4({lanes}));")
    return lines


def _body(lines: list[str]) -> str:
    return "{\n" + "".join(f"  {line}\n" for line in lines) + "}"


def launch(group: Sequence[Instruction], chain: Chain, target: Target) -> list[Launch]:
    """Run a group of maps as one kernel."""
    size = group[0].outputs[0][1].size
    width = 4 if size % 4 == 0 and target.style.maps_in_quads else 1
    kernel = Kernel(target, "map4" if width == 4 else "map")
    kernel.name = "+".join(chain.names)
    chain.attach(kernel, quads=width == 4)
    return kernel.launch_each(size // width, cost=width * chain.traffic)
