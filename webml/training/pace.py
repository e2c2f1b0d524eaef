"""How long a step takes, and so how many steps may wait on the GPU."""

from __future__ import annotations

import math

# About this much work is queued ahead of the last loss read: enough to keep the GPU busy while a
# loss travels back, and little enough for Stop to be quick.
_AHEAD_SECONDS = 0.2
_MOST_STEPS_AHEAD = 32
_LONG_STEP_SECONDS = 0.5
_PAUSE_SECONDS = 0.02


class Pace:
    """A running estimate of the time of one step."""

    def __init__(self) -> None:
        self.step_seconds = math.inf

    def measure(self, seconds: float, steps: int) -> None:
        """Note that the latest `steps` took `seconds`."""
        latest = max(seconds, 1e-6) / steps
        # Jitter is smoothed, but a real change, as after the first compilations, counts at once.
        is_steady = latest / 2 < self.step_seconds < latest * 2
        self.step_seconds = 0.8 * self.step_seconds + 0.2 * latest if is_steady else latest

    @property
    def steps_ahead(self) -> int:
        """How many steps may be queued whose loss has not been read."""
        return min(round(_AHEAD_SECONDS / self.step_seconds), _MOST_STEPS_AHEAD)

    @property
    def pause_seconds(self) -> float:
        """How long to wait after a step that has kept every other task waiting.

        A page's call takes several turns of the event loop, and each would last a whole step.
        """
        return _PAUSE_SECONDS if _LONG_STEP_SECONDS < self.step_seconds < math.inf else 0
