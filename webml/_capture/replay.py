"""A recorded call, and how it is replayed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from webml._capture import signatures
from webml._capture.arguments import stand_in
from webml._capture.gradients import Gradients
from webml._capture.guards import Guards
from webml.backends.webgpu import backend
from webml.backends.webgpu.recording import Recording
from webml.ops.base import allocate, record, written
from webml.tensor import Tensor


class CaptureError(RuntimeError):
    """A captured function has given, or would give, another result than the function itself."""


def _refuse_backward(*_: object) -> Sequence[Tensor]:
    raise CaptureError(
        "capture: a result has no history outside the captured function; call backward() inside it"
    )


class Call:
    """All that a call did, with its arguments and results as slots of a recording.

    `structure` is a pair: what the function returned, and the gradient of each argument.
    `histories` tells which results required gradients, and `needs` which arguments came to.
    """

    def __init__(
        self,
        structure: signatures.Structure,
        histories: list[bool],
        needs: list[bool],
        guards: Guards,
        gradients: Gradients,
    ) -> None:
        self.guards = guards
        self._structure = structure
        self._histories = histories
        self._needs = needs
        self._gradients = gradients

    def adopt(
        self,
        recording: Recording,
        arguments: list[Tensor],
        results: list[Tensor],
        updated: list[Tensor],
    ) -> None:
        """Take the GPU's work, and the tensors that it had. It writes to `updated` in place."""
        self.recording = recording
        self._arguments = recording.slots([tensor._storage.id for tensor in arguments])
        self._results = recording.slots([tensor._storage.id for tensor in results])
        self._layouts = [tensor._layout for tensor in results]
        self._updated = updated
        self._storages = recording.storages.copy()
        self._gradients.locate(recording)
        residents = set(recording.plan.residents) - set(self._arguments)
        self._state = {recording.storages[slot] for slot in residents}
        self._written = recording.written() & self._state

    def change_of_state(self) -> str | None:
        """Name some Python state that is not as the call left it, if there is any."""
        place = self.guards.first_change()
        return place and f"`{place.name}`, which {place.line} uses, changes between calls"

    def obstacle(self, arguments: Sequence[Tensor]) -> str | None:
        """Say why a replay could differ from an eager call now, if it could."""
        return self.change_of_state() or self.obstacle_among_tensors(arguments)

    def obstacle_among_tensors(self, arguments: Sequence[Tensor]) -> str | None:
        """As `obstacle`, where the Python state is known to be as it was."""
        if not self._gradients.are_as_before():
            return "a gradient is dropped or replaced between calls"
        if not backend.are_alive(self._state):
            return "a tensor that it uses is replaced between calls"
        if any(tensor._storage.id in self._written for tensor in arguments):
            return "it writes to the memory of an argument"
        return None

    def replay(self, arguments: Sequence[Tensor]) -> Any:
        """Do what the call did, for other arguments."""
        copies = [stand_in(tensor) for tensor in arguments]
        results = [allocate(backend, layout) for layout in self._layouts]
        self._gradients.renew(self._storages)
        storages = self._storages.copy()
        for slot, tensor in zip(self._arguments + self._results, copies + results, strict=True):
            if slot is not None:
                storages[slot] = tensor._storage.id
        written(*self._updated)
        backend.replay(self.recording, storages)
        return self.deliver(results, arguments)

    def deliver(self, results: list[Tensor], arguments: Sequence[Tensor]) -> Any:
        """Return the function's result, and give the arguments the gradients that it left them."""
        for result, had_history in zip(results, self._histories, strict=True):
            if had_history:
                record("capture", result, (result.detach().requires_grad_(),), _refuse_backward)
        returned, gradients = signatures.rebuild(self._structure, results)
        for argument, is_needed, gradient in zip(arguments, self._needs, gradients, strict=True):
            if is_needed or gradient is not None:
                argument.requires_grad_(is_needed).grad = gradient
        return returned

    def difference(self, earlier: Call) -> str | None:
        """Say where this call's work first differs from an earlier one's, if it does."""
        if difference := self.recording.difference(earlier.recording, self._arguments):
            return difference
        if (self._arguments, self._results) != (earlier._arguments, earlier._results):
            return "the calls use their arguments or results in another order"
        if not signatures.is_repeatable(earlier._structure, self._structure):
            return "the results that are not GPU tensors differ from call to call"
        return None
