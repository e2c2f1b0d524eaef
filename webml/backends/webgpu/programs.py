"""Keeps track of the pipelines and programs that an executor holds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, count, islice, pairwise

from webml.backends.webgpu.builder import ceil_divide
from webml.backends.webgpu.planning import MOST_PLANS, Plan
from webml.backends.webgpu.protocol import Message, Opcode
from webml.backends.webgpu.sources import GRID_WIDTH, Shader

_MOST_PIPELINES = 2048
_MOST_PROGRAMS = MOST_PLANS
_RECENT_PLANS = 64
_UNIFORM_ALIGNMENT = 256
# An early submit lets the GPU start while the browser still encodes. Each one costs as much as
# several dispatches, so the later ones are longer.
_SUBMIT_DISPATCHES = 32


class Programs:
    """Sends each plan once, and drops what was used least recently."""

    def __init__(self) -> None:
        self.compiled = 0
        self._ids = count()
        self._pipelines: OrderedDict[Shader, int] = OrderedDict()
        self._programs: OrderedDict[Plan, tuple[int, int]] = OrderedDict()

    def prepare(self, plan: Plan, message: Message) -> tuple[int, int]:
        """Return the id of the plan's program, and the number of submits within it."""
        if plan in self._programs:
            self._programs.move_to_end(plan)
            return self._programs[plan]

        program = next(self._ids)
        words = [program]
        parameters = bytearray()
        submits = 0
        for launch, submit in zip(plan.launches, self._submit_points(plan), strict=True):
            _, shader, values, groups, bindings, _, _ = launch
            submits += submit
            size = len(values) + -len(values) % _UNIFORM_ALIGNMENT
            words.append(self._pipeline(shader, message))
            words += (min(groups, GRID_WIDTH), ceil_divide(groups, GRID_WIDTH))
            words += (len(parameters), size, submit, len(bindings))
            words += chain.from_iterable(bindings)
            parameters += values.ljust(size, b"\0")
        message.add(Opcode.PROGRAM, words, bytes(parameters))
        self._programs[plan] = (program, submits)

        # A program keeps its own pipelines alive in the executor.
        while len(self._pipelines) > _MOST_PIPELINES:
            message.add(Opcode.DROP_PIPELINE, [self._pipelines.popitem(last=False)[1]])
        if len(self._programs) > _MOST_PROGRAMS:
            message.add(Opcode.DROP_PROGRAM, [self._programs.popitem(last=False)[1][0]])
        return program, submits

    def _submit_points(self, plan: Plan) -> Iterator[bool]:
        """Tell for each launch whether a submit follows it. The last is left to the executor."""
        cost, due = 0, _SUBMIT_DISPATCHES
        last_due = len(plan.launches) - 2 * _SUBMIT_DISPATCHES
        for done, (launch, following) in enumerate(pairwise(plan.launches), 1):
            cost += launch.cost
            submit = due <= done <= last_due or cost + following.cost > plan.submit_cost
            if submit:
                cost, due = 0, max(2 * done, done + _SUBMIT_DISPATCHES)
            yield submit
        yield False

    def _pipeline(self, shader: Shader, message: Message) -> int:
        pipeline = self._pipelines.get(shader)
        if pipeline is None:
            pipeline = self._pipelines[shader] = next(self._ids)
            self.compiled += 1
            message.add(Opcode.PIPELINE, [pipeline, *shader.bindings], shader.source.encode())
        self._pipelines.move_to_end(shader)
        return pipeline

    def recent_plans(self) -> list[Plan]:
        """Return the plans that ran last, which are enough to hold a large model's eager step."""
        return list(islice(reversed(self._programs), _RECENT_PLANS))

    def forget(self) -> None:
        """Match the executor, which drops all of them on RESUME after a failure."""
        self._pipelines.clear()
        self._programs.clear()
