"""What the built-in optimizers share: steps that `capture` can replay and the GPU can skip."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import webml
from webml import Tensor
from webml.core import recording
from webml.core.backend import Array, Mark
from webml.ops.base import feed
from webml.ops.optimizer import commit_
from webml.ops.rows import widened
from webml.optim._counts import StepCounts
from webml.optim.optimizer import Group, Optimizer, Parameters

State = dict[str, Tensor]


class Entry(NamedTuple):
    """A parameter that has a gradient, its number and its group's."""

    slot: int
    group: int
    parameter: Tensor
    gradient: Tensor
    state: State


def feed_floats(
    like: Tensor, shape: tuple[int, ...], produce: Callable[[], Array], mark: Mark | None = None
) -> Tensor:
    """Return live host values in the widest float that the device of `like` has."""
    dtype = webml.float64 if like.is_cpu else webml.float32
    return feed(like, dtype, shape, lambda: produce().astype(dtype.numpy), mark)


def _storages_of(entries: list[Entry]) -> Iterator[int]:
    for entry in entries:
        for value in (entry.parameter, entry.gradient, *entry.state.values()):
            if isinstance(value, Tensor) and not value.is_cpu:
                yield value._storage.id


def _in_parts(entry: Entry) -> Entry:
    """See a complex parameter and its state as pairs of real numbers, which are updated alone."""

    def pairs(value: Any) -> Any:
        return value._as_pairs() if isinstance(value, Tensor) and value.is_complex() else value

    state = {name: pairs(value) for name, value in entry.state.items()}
    return entry._replace(
        parameter=pairs(entry.parameter), gradient=pairs(entry.gradient), state=state
    )


class LiveOptimizer(Optimizer):
    """An optimizer whose numbers reach the device as tensors, read anew for every replay.

    A subclass says what state it keeps, which numbers it needs, and how they update a parameter.
    """

    # Settings of which only the truth matters to `_update`. A change records the step again.
    _switches: tuple[str, ...] = ()
    # Settings that may be negative.
    _signed: tuple[str, ...] = ()

    def __init__(self, params: Parameters, **defaults: Any) -> None:
        if defaults.get("differentiable"):
            raise NotImplementedError("differentiable=True is not supported in optimizers")
        for name, value in defaults.items():
            if isinstance(value, int | float) and not value >= 0 and name not in self._signed:
                raise ValueError(f"Invalid {name}: {value}")
        if not all(0 <= beta < 1 for beta in defaults.get("betas", ())):
            raise ValueError(f"Invalid betas: {defaults['betas']}; each must be in [0, 1)")
        super().__init__(params, defaults)
        self._counts = StepCounts(0, "cpu")

    def __getstate__(self) -> dict[str, Any]:
        # A copy takes its counts over from its own state.
        return {**vars(self), "_counts": StepCounts(0, "cpu")}

    def _buffers(self, group: Group) -> dict[str, float]:
        """Return the names of a parameter's state tensors, with their initial values."""
        raise NotImplementedError

    def _shape_of(self, name: str, parameter: Tensor) -> tuple[int, ...] | None:
        """Return the shape of one of `_buffers`, or None if this parameter does without it."""
        return parameter.shape

    def _counts_steps(self, group: Group) -> bool:
        return True

    def _settings(self, group: Group) -> Sequence[Any]:
        """Return the numbers that `_update` gets as 0-d tensors."""
        raise NotImplementedError

    def _update(
        self, x: Tensor, gradient: Tensor, state: State, group: Group, settings: Sequence[Tensor]
    ) -> Tensor:
        """Return the new parameter, and put the new state tensors in `state`, which is a copy."""
        raise NotImplementedError

    def _check_state(self, parameter: Tensor, state: State) -> None:
        for name, value in state.items():
            needed = self._shape_of(name, parameter)
            if isinstance(value, Tensor) and name != "step" and value.shape != needed:
                shapes = f"{tuple(value.shape)}, but its parameter has {tuple(parameter.shape)}"
                raise ValueError(f"the optimizer's {name} has shape {shapes}")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        steps = [state.get("step") for state in self.state.values()]
        # Counts that were loaded onto the GPU stay there, so that the next step reads nothing.
        if self._counts.values.is_cpu and any(getattr(step, "is_cuda", False) for step in steps):
            self._counts = StepCounts(0, "webgpu")

    def _switches_now(self) -> object:
        return [[bool(group[name]) for name in self._switches] for group in self.param_groups]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient, after calling `closure` if there is one."""
        loss = None
        if closure is not None:
            with webml.enable_grad():
                loss = closure()
        self._step_if(None)
        return loss

    def _step_if(self, proceed: Tensor | None) -> None:
        """Take a step, which changes nothing if the 0-d bool `proceed` is false."""
        if recording.active is not None:
            self._watch_tensors()
            recording.watch("an optimizer's switch", self, self._switches_now)
            recording.watch("a setting", self, lambda: self._table().tobytes(), is_live=True)
        with webml.no_grad():
            entries = self._entries(on_device=proceed is not None and not proceed.is_cpu)
            on_gpu = [entry for entry in entries if not entry.parameter.is_cpu]
            on_cpu = [entry for entry in entries if entry.parameter.is_cpu]
            if on_cpu:
                recording.interrupt("updates parameters on the CPU")
            if on_gpu:
                # A step that raised halfway would leave some parameters ahead of the others.
                on_gpu[0].parameter._storage.backend.refuse_spoiled(_storages_of(on_gpu))
            for part in filter(None, (on_gpu, on_cpu)):
                self._update_all(part, proceed)

    def _entries(self, on_device: bool) -> list[Entry]:
        """List the parameters that have a gradient, and complete their state."""
        size = sum(len(group["params"]) for group in self.param_groups)
        if size != len(self._counts.views) or (on_device and self._counts.values.is_cpu):
            self._counts = StepCounts(size, "webgpu" if on_device else self._counts.values.device)
        entries = []
        slot = -1
        for number, group in enumerate(self.param_groups):
            buffers, counted = self._buffers(group), self._counts_steps(group)
            for parameter in group["params"]:
                slot += 1
                gradient = parameter.grad
                if gradient is None or 0 in parameter._layout.shape:
                    continue
                state = self.state[parameter]
                if counted and state.get("step") is not self._counts.views[slot]:
                    self._counts.adopt(slot, state)
                for name in buffers:
                    if state.get(name) is None:
                        self._start(state, name, parameter, buffers[name])
                entry = Entry(slot, number, parameter, gradient, state)
                entries.append(_in_parts(entry) if parameter._layout.dtype.is_complex else entry)
        return entries

    def _start(self, state: State, name: str, parameter: Tensor, value: float) -> None:
        shape = self._shape_of(name, parameter)
        if shape == parameter.shape:
            both_parts: Any = complex(value, value) if parameter.is_complex() else value
            state[name] = parameter.new_full(shape, both_parts)
        elif shape is not None:
            dtype = webml.float64 if parameter.dtype is webml.float64 else webml.float32
            state[name] = parameter.new_full(shape, value, dtype=dtype)

    def _table(self) -> Array:
        """Return each group's settings as they are now."""
        return np.array([list(map(float, self._settings(group))) for group in self.param_groups])

    def _mark(self, slots: Array) -> Mark:
        """Return what notes the counts on the host before each step of `slots`."""
        # A step in flight must not keep the optimizer's memory alive.
        counts, reference = self._counts, weakref.ref(self)

        def take_back(before: Array | None) -> None:
            if before is not None and (optimizer := reference()):
                optimizer._uncount(slots, before)

        return lambda: partial(take_back, counts.on_host())

    def _uncount(self, slots: Array, before: Array) -> None:
        """Take back a step that the GPU skipped. A count that was loaded since then stays."""
        parameters = self._all_parameters()
        for slot in slots[slots < len(parameters)]:
            step = self.state.get(parameters[slot], {}).get("step")
            if isinstance(step, Tensor):
                step.masked_fill_(step == float(before[slot] + 1), float(before[slot]))

    def _advance(self, entries: list[Entry], proceed: Tensor | None) -> Tensor:
        """Count this step, and return the entries' counts on their device."""
        counts, like = self._counts, entries[0].parameter
        slots = np.array([entry.slot for entry in entries])
        if counts.values.is_cpu:
            return feed_floats(like, slots.shape, lambda: counts.advance_on_host(slots))
        return counts.advance_on_device(slots, proceed).to(like.device)

    def _update_all(self, entries: list[Entry], proceed: Tensor | None) -> None:
        """Update the parameters of one device. The backend fuses each one's chain of maps."""
        mark = self._mark(np.array([entry.slot for entry in entries]))
        table = feed_floats(entries[0].parameter, self._table().shape, self._table, mark)
        settings = [row.unbind(0) for row in table.unbind(0)]
        counted = any(map(self._counts_steps, self.param_groups))
        steps = self._advance(entries, proceed) if counted else None
        for place, (_, number, parameter, gradient, state) in enumerate(entries):
            group = self.param_groups[number]
            names = [name for name in self._buffers(group) if name in state]
            new = {name: widened(state[name]) for name in names}
            if steps is not None:
                new["step"] = steps[place]
            gradient = -widened(gradient) if group.get("maximize") else widened(gradient)
            x = self._update(widened(parameter), gradient, new, group, settings[number])
            for target, value in (*((state[name], new[name]) for name in names), (parameter, x)):
                commit_(target, value if proceed is None else webml.where(proceed, value, target))
