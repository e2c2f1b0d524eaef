"""`webml.capture`: records a step, and then replays its GPU work without running its Python."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

from webml._capture import signatures
from webml._capture.recorder import NO_GPU_WORK, Recorder, Request, modes
from webml._capture.replay import CaptureError
from webml._capture.variants import Ready, Variants
from webml.autograd.graph import packing
from webml.backends.webgpu import backend
from webml.core import recording
from webml.tensor import Tensor

__all__ = ["CaptureError", "CaptureWarning", "capture"]

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 16
_MOST_STRANGERS = 3


class CaptureWarning(UserWarning):
    """A captured function runs eagerly, because a replay could give another result."""


class Captured(Generic[P, R]):
    """A function that is replayed whenever that is sure to equal calling it."""

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"capture: expected a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._variants: dict[Hashable, Variants] = {}
        # By the place among all tensor arguments: those that count as state, and get no copy.
        self._shared: set[int] = set()
        self._why_shared: str | None = None
        self._stranger: Hashable = None
        self._strangers = 0
        self._calls = 0
        # What the latest call replayed.
        self._replayed: Ready | None = None
        self._reason: str | None = "it has not been called"
        self._has_used_gpu = False
        self._has_warned = False
        self._is_distrusted = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def why_not_replayed(self) -> str | None:
        """Return why the latest call was not a replay, or None if it was one."""
        return self._reason

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        self._replayed = None
        if recording.active is not None or self._is_distrusted:
            return self._function(*args, **kwargs)
        if not backend.is_open or packing.get() is not None:
            is_packed = backend.is_open
            self._reason = "hooks want the tensors that it saves" if is_packed else NO_GPU_WORK
            return self._function(*args, **kwargs)
        self._calls += 1
        request = self._request(args, kwargs)
        variants = self._variants_for(request)
        result: R
        if variants is None:
            result = self._function(*args, **kwargs)
        elif ready := variants.find(request.tensors):
            self._reason = None
            ready.replays += 1
            if ready.replays < ready.interval:
                result = ready.call.replay(request.tensors)
                self._replayed = ready
            else:
                result = self._audit(request, ready)
        elif variants.eager_calls:
            variants.eager_calls -= 1
            self._reason = variants.reason
            result = self._function(*args, **kwargs)
        else:
            result = self._record(request, variants)
        return result

    def _repeat(self: Captured[[], Any], count: int) -> None:
        """Call a function of no arguments `count` times in a row.

        A replay leaves the Python state as it is, so the guards are not read again after one.
        """
        ready = None
        for _ in range(count):
            is_plain = ready is not None and ready.replays + 1 < ready.interval
            if ready and is_plain and ready.call.obstacle_among_tensors(()) is None:
                self._calls += 1
                ready.replays += 1
                ready.call.replay(())
            else:
                self()
                ready = self._replayed

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        structure, tensors = signatures.flatten_arguments(
            (args, kwargs), signatures.is_exchangeable
        )
        if self._shared:
            copied = {id(each) for index, each in enumerate(tensors) if index not in self._shared}
            structure, tensors = signatures.flatten_arguments(
                (args, kwargs), lambda tensor: id(tensor) in copied
            )
        return Request(self._function, args, kwargs, structure, tensors)

    def _variants_for(self, request: Request) -> Variants | None:
        """Once there is no room, arguments of a new kind get some only by coming twice in a row."""
        key = (signatures.describe(request.structure, request.tensors), modes())
        variants = self._variants.pop(key, None)
        stranger, self._stranger = self._stranger, None
        if variants is None and len(self._variants) >= _MOST_SIGNATURES:
            if key != stranger:
                self._stranger = key
                self._note_stranger()
                return None
            del self._variants[next(iter(self._variants))]
            self._strangers = 0
        self._variants[key] = variants or Variants()
        return self._variants[key]

    def _note_stranger(self) -> None:
        if not self._has_used_gpu:
            self._reason = NO_GPU_WORK
            return
        self._reason = (
            f"the call at {recording.user_line()} gets more than {_MOST_SIGNATURES} kinds of "
            "arguments. Keep their shapes the same, and pass numbers and arrays as GPU tensors"
        )
        if self._why_shared:
            self._reason = f"{self._why_shared}, and the arguments are new on each call"
        self._strangers += 1
        if self._strangers >= _MOST_STRANGERS:
            self._warn()

    def _record(self, request: Request, variants: Variants) -> Any:
        variants.before_recording()
        recorder = Recorder(request, is_traced=True)
        result = recorder.run()
        if recorder.shared:
            self._why_shared = recorder.refusal
            _, tensors = signatures.flatten_arguments(
                (request.args, request.kwargs), signatures.is_exchangeable
            )
            self._shared |= _places(tensors, [request.tensors[index] for index in recorder.shared])
        has_given_up = variants.after_recording(recorder, self._calls)
        self._has_used_gpu |= recorder.has_used_gpu
        if not recorder.has_used_gpu:
            variants.reason = NO_GPU_WORK
        self._reason = variants.reason
        if has_given_up and recorder.has_used_gpu:
            self._warn()
        return result

    def _audit(self, request: Request, ready: Ready) -> Any:
        """Run the Python again, in case it depends on something that no guard sees."""
        recorder = Recorder(request, is_traced=False)
        result = recorder.run()
        difference = recorder.call.difference(ready.call) if recorder.call else recorder.refusal
        if difference is None:
            ready.confirm(self._calls)
            return result
        self._is_distrusted = True
        self._variants.clear()
        self._reason = f"it depends on state that capture cannot see: {difference}"
        raise CaptureError(
            f"capture: call {self._calls} of {self._name()} ran its Python again, and did other "
            f"work than its replays: {difference}. The replays since call {ready.confirmed_at} "
            "may have been stale. From now on it runs eagerly"
        )

    def _name(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"capture: {self._name()} runs eagerly, because {self._reason}"
            warnings.warn(message, CaptureWarning, stacklevel=recording.user_depth())


def _places(tensors: list[Tensor], chosen: list[Tensor]) -> set[int]:
    identities = set(map(id, chosen))
    return {index for index, tensor in enumerate(tensors) if id(tensor) in identities}


def capture(function: Callable[P, R]) -> Captured[P, R]:
    """Return a version of `function` that replays its GPU work in one call. Also a decorator.

    The first calls run as usual, and are recorded. Once two in a row match, the function's Python
    no longer runs. Tensor arguments, learning rates, step counts and random numbers stay live.
    If anything else that it read has changed, it is recorded anew. Results of a replay are new
    tensors without history.

    A function that a replay could not equal, such as one that counts its calls or reads a tensor's
    values, runs eagerly, with one `CaptureWarning`. The returned function's `why_not_replayed()`
    gives the reason.
    """
    return Captured(function)
