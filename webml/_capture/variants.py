"""Decides, for one kind of arguments, whether a call is replayed, recorded or run eagerly."""

from __future__ import annotations

from dataclasses import dataclass, field

from webml._capture.recorder import Recorder
from webml._capture.replay import Call
from webml.tensor import Tensor

_MOST_READY = 4
# The first calls create state, such as an optimizer's moments, also for other captured functions.
_MOST_ATTEMPTS = 6
# A function that is not replayable may become so, as after a warm-up. Recording is slow, though.
_FIRST_PAUSE = 64
_FIRST_AUDIT = 32
_LONGEST_INTERVAL = 1024
_STILL_RECORDING = "it takes two recorded calls in a row that do the same"


@dataclass
class Ready:
    """A recording that may be replayed. Now and then it is audited, at growing intervals."""

    call: Call
    # The number of the last call that ran the function's Python and did this work.
    confirmed_at: int
    interval: int = _FIRST_AUDIT
    replays: int = 0

    def confirm(self, number: int) -> None:
        """Note an audit that found no difference."""
        self.confirmed_at = number
        self.interval = min(2 * self.interval, _LONGEST_INTERVAL)
        self.replays = 0


@dataclass
class Variants:
    """The recordings for one signature, each for another state of the Python around it."""

    ready: list[Ready] = field(default_factory=list)
    # Why the latest call was not a replay.
    reason: str = _STILL_RECORDING
    eager_calls: int = 0
    _last: Call | None = None
    _last_refusal: str | None = None
    _changed_outside: str | None = None
    _attempts: int = 0
    _pause: int = _FIRST_PAUSE

    def find(self, arguments: list[Tensor]) -> Ready | None:
        """Return a recording whose replay would equal the eager call."""
        if not self.eager_calls:
            self.reason = _STILL_RECORDING
        for ready in self.ready:
            obstacle = ready.call.obstacle(arguments)
            if obstacle is None:
                self._attempts, self._last = 0, None
                return ready
            if not self.eager_calls:
                self.reason = obstacle
        return None

    def before_recording(self) -> None:
        """Look at the state, so that the call's own changes can be told from those outside it."""
        self._changed_outside = self._last.change_of_state() if self._last else None

    def after_recording(self, recorder: Recorder, number: int) -> bool:
        """Keep a recording that repeats the last one. Tell whether it is time to stop trying."""
        last, call = self._last, recorder.call
        refusal = recorder.refusal or self._change_inside()
        reason = refusal or self._changed_outside
        if call and last and reason is None:
            reason = call.difference(last)
            if reason is None and not last.guards.covers(call.guards):
                reason = "it uses other Python objects on each call"
            if reason is None:
                self.ready = [Ready(call, number), *self.ready[: _MOST_READY - 1]]
        self.reason = reason or self.reason
        self._attempts += 1
        # The first call may do anything once, but what the next two both do is a habit.
        is_habit = self._attempts > 2 and refusal is not None and refusal == self._last_refusal
        self._last, self._last_refusal = call, refusal
        # A recording that was just kept gets one more call to be replayed in.
        if not is_habit and self._attempts < _MOST_ATTEMPTS + (reason is None):
            return False
        self.eager_calls, self._pause = self._pause, min(2 * self._pause, _LONGEST_INTERVAL)
        self._attempts, self._last = 0, None
        return True

    def _change_inside(self) -> str | None:
        if self._last is None or self._changed_outside:
            return None
        place = self._last.guards.first_change()
        return place and f"{place.line} changes `{place.name}`, which a replay would not do"
