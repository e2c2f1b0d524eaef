"""`webml.capture`: records a step, and then replays its GPU work without running its Python."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from webml._capture import signatures
from webml.autograd.grad_mode import is_grad_enabled, no_grad
from webml.backends.webgpu import backend
from webml.backends.webgpu.planning import Origin
from webml.backends.webgpu.recording import Recording
from webml.core import recording as watching
from webml.core.layout import Layout, contiguous
from webml.ops.autocast import is_autocast_enabled
from webml.ops.base import allocate, record
from webml.ops.maps import compute_into
from webml.tensor import Tensor

__all__ = ["CaptureError", "capture"]

P = ParamSpec("P")
R = TypeVar("R")

# The first call often creates state, such as an optimizer's moments, so it takes three to match.
_MOST_MISMATCHES = 4
_MOST_SIGNATURES = 16
_MOST_VARIANTS = 4


class CaptureError(RuntimeError):
    """A function does something that a replay would get wrong."""


@dataclass
class _Call:
    """A recorded call. Arguments and results are slots of the recording."""

    recording: Recording
    arguments: list[int | None]
    mutated: list[int]
    results: list[tuple[int | None, Layout, bool]]
    structure: signatures.Structure
    guards: list[watching.Guard]
    expected: list[object]

    def __post_init__(self) -> None:
        plan, storages = self.recording.plan, self.recording.storages
        passed = {*self.arguments, *(slot for slot, _, _ in self.results)}
        survivors = [
            (index, slot.origin)
            for index, slot in enumerate(plan.work.slots)
            if slot.survives and index not in passed
        ]
        self.state = {storages[index] for index, _ in survivors}
        # Created by the call and still referred to, as gradients are. A replay refreshes them.
        self.left_behind = [index for index, origin in survivors if origin is not Origin.RESIDENT]

    def still_holds(self) -> bool:
        return [guard() for guard in self.guards] == self.expected


@dataclass
class _Variants:
    """What is known for one signature."""

    ready: list[_Call]
    last: _Call | None = None
    mismatches: int = 0


def _copy(tensor: Tensor) -> Tensor:
    copy = allocate(backend, contiguous(tensor.dtype, tensor._layout.shape))
    compute_into(copy, "copy", tensor)
    return copy


def _refuse_backward(*_: object) -> Sequence[Tensor]:
    raise CaptureError(
        "capture: a result has no history outside the captured function; call backward() inside it"
    )


class Captured(Generic[P, R]):
    """A function that is replayed once two calls in a row have done the same GPU work."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._variants: dict[Hashable, _Variants] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if watching.guards is not None or not backend.is_open:
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        structure = signatures.flatten((args, kwargs), tensors)
        key = (signatures.describe(structure, tensors), is_grad_enabled(), is_autocast_enabled())
        variants = self._variants.pop(key, None) or _Variants([])
        self._variants[key] = variants
        if len(self._variants) > _MOST_SIGNATURES:
            del self._variants[next(iter(self._variants))]

        # Copies have a known layout, and cannot be mistaken for state that is closed over.
        arguments = [_copy(tensor) for tensor in tensors]
        call = next((call for call in variants.ready if self._is_valid(call)), None)
        if call:
            results = self._replay(call, arguments)
        else:
            call, results = self._record(structure, arguments)
        for index in call.mutated:
            with no_grad():
                tensors[index].copy_(arguments[index])
        if call not in variants.ready:
            self._compare(call, variants)
        for result, (_, _, had_history) in zip(results, call.results, strict=True):
            if had_history:
                record("capture", result, (result.detach().requires_grad_(),), _refuse_backward)
        return signatures.rebuild(call.structure, results)  # type: ignore[no-any-return]

    @staticmethod
    def _is_valid(call: _Call) -> bool:
        return backend.are_alive(call.state) and call.still_holds()

    @staticmethod
    def _replay(call: _Call, arguments: list[Tensor]) -> list[Tensor]:
        results = [allocate(backend, layout) for _, layout, _ in call.results]
        storages = call.recording.storages.copy()
        slots = [*call.arguments, *(slot for slot, _, _ in call.results)]
        for slot, tensor in zip(slots, arguments + results, strict=True):
            if slot is not None:
                storages[slot] = tensor._storage.id
        backend.replay(call.recording, storages)
        return results

    def _record(
        self, structure: signatures.Structure, arguments: list[Tensor]
    ) -> tuple[_Call, list[Tensor]]:
        guards: dict[Hashable, watching.Guard] = {}
        backend.begin_recording()
        watching.guards = guards
        try:
            signatures.watch_variables(self._function)
            signatures.watch_objects(structure)
            args, kwargs = signatures.rebuild(structure, arguments)
            returned: list[Tensor] = []
            result = signatures.flatten(self._function(*args, **kwargs), returned, is_result=True)
            had_history = [tensor.requires_grad for tensor in returned]
            results = [_copy(tensor) for tensor in returned]
            del returned
        except BaseException:
            backend.abandon_recording()
            raise
        finally:
            watching.guards = None
        recording = backend.end_recording()
        slots = recording.slots([tensor._storage.id for tensor in results])
        call = _Call(
            recording,
            arguments=recording.slots([tensor._storage.id for tensor in arguments]),
            mutated=[index for index, tensor in enumerate(arguments) if tensor._version],
            results=list(zip(slots, [t._layout for t in results], had_history, strict=True)),
            structure=result,
            guards=list(guards.values()),
            expected=[guard() for guard in guards.values()],
        )
        return call, results

    def _compare(self, call: _Call, variants: _Variants) -> None:
        """Accept a call that repeats the one before it."""
        last, variants.last = variants.last, call
        if last is None or not call.recording.plan.launches:
            return
        difference = _difference(last, call)
        if difference is None:
            variants.ready = [call, *variants.ready[: _MOST_VARIANTS - 1]]
            variants.last = None
            variants.mismatches = 0
            return
        variants.mismatches += 1
        if variants.mismatches >= _MOST_MISMATCHES:
            variants.mismatches = 0
            raise CaptureError(
                f"capture: no two calls in a row do the same GPU work: {difference}. "
                "Pass what changes as a tensor, and return what you want to keep"
            )


def _difference(last: _Call, call: _Call) -> str | None:
    if difference := call.recording.difference(last.recording, call.arguments):
        return difference
    if last.arguments != call.arguments:
        return "the arguments are used in another order each time"
    if not signatures.is_repeatable(last.structure, call.structure):
        return "the results that are not GPU tensors differ"
    for slot in last.left_behind:
        if backend.are_alive({last.recording.storages[slot]}):
            return f"{last.recording.line_of(slot)} makes a tensor that is kept, as in a list"
    return None


def capture(function: Callable[P, R]) -> Callable[P, R]:
    """Return a version of `function` that replays its GPU work in one call. Also a decorator.

    The first calls run as usual, and are recorded. Once two in a row match, the function's Python
    no longer runs. Tensor arguments, learning rates, step counts and random numbers stay live.
    Another shape, another plain argument, or a switch between train and eval is recorded anew.
    Results are new tensors without history. Reading a tensor back inside raises, and so does a
    function whose calls never match. Work on the CPU is not captured.
    """
    return Captured(function)
