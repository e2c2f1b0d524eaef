"""Runs one call as it would run eagerly, and records it if a replay could equal it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from webml._capture import signatures
from webml._capture.arguments import Arguments, copy_of
from webml._capture.gradients import Gradients, are_unshared, is_whole
from webml._capture.guards import Guards, Place
from webml._capture.reach import UnwatchableError, Walk
from webml._capture.replay import Call
from webml._capture.tracing import Trace
from webml._device import defaults
from webml.autograd.engine import autocast_region
from webml.autograd.grad_mode import is_grad_enabled
from webml.autograd.graph import Leaf
from webml.backends.cpu import backend as cpu
from webml.backends.webgpu import backend
from webml.core import recording
from webml.core.backend import Backend
from webml.core.instructions import Instruction
from webml.core.recording import Guard, user_line
from webml.ops.autocast import own_casts
from webml.tensor import Tensor

NO_GPU_WORK = "it does no work on the GPU"


class Request(NamedTuple):
    """A call of the user's function. `tensors` are the arguments that a replay may exchange."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    structure: signatures.Structure
    tensors: list[Tensor]


class _Watch(NamedTuple):
    guard: Guard
    value: object
    is_live: bool
    place: Place


def modes() -> Hashable:
    """Return the settings outside any object that decide what ops do."""
    region = autocast_region.get()
    mixed = tuple(region.dtypes.items()) if region else ()
    return is_grad_enabled(), mixed, defaults.dtype, defaults.device.type


class Recorder:
    """After `run`, there is either a `call` or a `refusal`, which says why there is none."""

    def __init__(self, request: Request, is_traced: bool) -> None:
        self.call: Call | None = None
        self.refusal: str | None = None
        self.has_used_gpu = False
        # The arguments that the call writes to, or also reaches by another way.
        self.shared: set[int] = set()
        self._request = request
        self._trace = Trace() if is_traced else None
        self._line = user_line()
        self._arguments = Arguments(request.tensors)
        self._gradients = Gradients()
        self._watches: dict[Hashable, _Watch] = {}
        self._written: set[int] = set()
        self._lines: list[str] = []
        self._first_ids: dict[Backend, int] = {each: each.new_id() for each in (cpu, backend)}
        self._is_passing_on = False

    def watch(self, key: Hashable, guard: Guard, is_live: bool) -> None:
        if key not in self._watches:
            assert isinstance(key, tuple)
            self._watches[key] = _Watch(guard, guard(), is_live, Place(key[0], user_line()))
        elif is_live and guard() != self._watches[key].value:
            self.interrupt(f"changes {self._watches[key].place.name} within the call")

    def interrupt(self, action: str) -> None:
        self._refuse(f"{user_line()} {action}")

    def note_instruction(self, source: Backend, instruction: Instruction) -> None:
        if source is backend:
            self.has_used_gpu = True
            if self.refusal is None:
                self._lines.append(user_line())
        for storage, _ in instruction.outputs:
            if storage < self._first_ids.get(source, 0) and not self._is_passing_on:
                self._note_write(source, storage)

    def note_gradient(self, leaf: Leaf) -> None:
        self._gradients.note(leaf)

    def _note_write(self, source: Backend, storage: int) -> None:
        if source is cpu:
            self.interrupt("writes to a tensor on the CPU")
            return
        self._written.add(storage)
        self._is_passing_on = True
        try:
            hit = self._arguments.pass_on_write(storage)
        finally:
            self._is_passing_on = False
        if hit:
            self.shared.update(hit)
            self.interrupt("writes to an argument")

    def _refuse(self, reason: str) -> None:
        """Keep the first reason, and let the rest of the call run at full speed."""
        self.refusal = self.refusal or reason
        backend.abandon_recording()
        if self._trace:
            self._trace.stop()

    def run(self) -> Any:
        """Call the function, and return its result."""
        # No `finally`: Ctrl-C may come during the first `_end`, and the second then completes it.
        try:
            result = self._record()
            self._end()
        except BaseException:
            self._end()
            raise
        return result

    def _end(self) -> None:
        recording.active = None
        backend.abandon_recording()
        if self._trace:
            self._trace.stop()
        self._arguments.take_back()

    def _record(self) -> Any:
        request = self._request
        before = self._surroundings()
        backend.begin_recording()
        self._arguments.lend()
        recording.active = self
        with own_casts():
            if self._trace:
                self._trace.start()
            returned = request.function(*request.args, **request.kwargs)
            if self._trace:
                self._trace.stop()
        if self._surroundings() != before:
            self._refuse(
                f"the call at {self._line} changes its arguments, or a mode such as no_grad"
            )
        self._check_watches()
        if not self.has_used_gpu:
            self._refuse(NO_GPU_WORK)
        if self.refusal is not None:
            return returned

        needs = [tensor.requires_grad for tensor in request.tensors]
        structure, tensors = signatures.flatten_result(
            (returned, [tensor._leaf and tensor._leaf.grad for tensor in request.tensors]),
            self._first_ids[backend],
        )
        histories = [tensor.requires_grad for tensor in tensors]
        results = [tensor.detach() for tensor in tensors]
        del returned, tensors
        for tensor in request.tensors:
            if tensor._leaf is not None:
                tensor._leaf.grad = None
        results = [self._owned(result) for result in results]
        recording.active = None
        self._arguments.take_back()

        self._account_for_survivors(results)
        guards, state = self._find_guards()
        call = Call(structure, histories, needs, guards, self._gradients)
        if self.refusal is None:
            call.adopt(backend.end_recording(self._lines), self._arguments.copies, results, state)
            self.call = call
        return call.deliver(results, request.tensors)

    def _surroundings(self) -> object:
        request = self._request
        passed = set(map(id, request.tensors))
        structure, tensors = signatures.flatten_arguments(
            (request.args, request.kwargs), lambda tensor: id(tensor) in passed
        )
        extras = [(id(tensor), len(vars(tensor))) for tensor in tensors]
        return modes(), signatures.describe(structure, tensors), extras

    def _check_watches(self) -> None:
        if self._trace and self._trace.was_displaced:
            self._refuse(f"a debugger is in control of the call at {self._line}")
        for guard, value, _, place in self._watches.values():
            if guard() != value:
                self._refuse(f"{place.name}, which {place.line} uses, changes within the call")

    def _owned(self, result: Tensor) -> Tensor:
        """Return a result in a storage that nothing else sees, as each replay will make it."""
        is_new = result._storage.id >= self._first_ids[backend]
        return result if is_new and is_whole(result) and are_unshared([result]) else copy_of(result)

    def _account_for_survivors(self, results: Sequence[Tensor]) -> None:
        """Only results and gradients may outlive the call. A replay would write over the rest."""
        first = self._first_ids[backend]
        others = backend.alive_since(first) - {result._storage.id for result in results}
        ignored = [tensor._leaf for tensor in self._request.tensors]
        if problem := self._gradients.settle(ignored, others):
            self._refuse(f"the call at {self._line} {problem}")
        elif others:
            gc.collect()  # They may be held only by a cycle of temporary objects.
            if others := others & backend.alive_since(first):
                line = backend.line_of(min(others), self._lines) or f"the call at {self._line}"
                self._refuse(f"{line} makes a tensor that is kept after the call, but not returned")

    def _find_guards(self) -> tuple[Guards, list[Tensor]]:
        """Return the guards, and the older tensors that the call writes to."""
        guards = Guards()
        if self._trace is None or self.refusal is not None:
            return guards, []
        request = self._request
        roots = [request.function, *signatures.objects_in(request.structure)]
        walk = Walk(self._trace, guards)
        try:
            for leaf in self._gradients.leaves:
                walk.hooks_of(leaf, Place("a gradient", self._line))
            for record in signatures.records_in(request.structure):
                walk.class_of(record, Place(_name_of(record), self._line))
            walk.run((root, Place(_name_of(root), self._line)) for root in roots)
        except UnwatchableError as error:
            self._refuse(str(error))
            return guards, []
        reached = set(map(id, [*walk.tensors, *(leaf.grad for leaf in self._gradients.leaves)]))
        self.shared = {index for index, each in enumerate(request.tensors) if id(each) in reached}
        if self.shared:
            self._refuse(f"the call at {self._line} keeps an argument, or also has it as state")
        for key, (guard, _, is_live, place) in self._watches.items():
            if not is_live:
                guards.add_function(key, guard, place)
        guards.seal(walk.weakly_held)
        on_gpu = [tensor for tensor in walk.tensors if not tensor.is_cpu]
        return guards, [tensor for tensor in on_gpu if tensor._storage.id in self._written]


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))
