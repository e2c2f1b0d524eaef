"""Asks a GPU that has just opened for a few known answers, and warns of those it gets wrong."""

from __future__ import annotations

import math
import struct
import warnings

from webml.backends.webgpu.builder import Kernel, Launch
from webml.backends.webgpu.protocol import (
    FAULT_BYTES,
    Executor,
    Message,
    Opcode,
    Reply,
)
from webml.backends.webgpu.target import Target
from webml.backends.webgpu.timing import Timer
from webml.backends.webgpu.views import View
from webml.core.dtype import float32

# In the order of shaders/self_test.wgsl.
QUESTIONS = {
    "a value masked with -inf": -math.inf,
    "the softmax weight of -inf": 0,
    "the attention weight of a masked key": 0,
    "exp(1)": math.e,
    "6 / 3": 2,
    "whether a float32 overflow is noticed": 1,
    "whether an overflow stays one through a sum": 1,
    "whether a float16 overflow is noticed": 1,
    "whether NaN stays NaN through a sum": 1,
}
_ANSWERS = struct.Struct(f"<{len(QUESTIONS)}f")
# Of its pipeline, its program and its buffer. Others count up from 0, and never get here.
_ID = 0xFFFFFFFF
_PARAMETER_BYTES = 256


def launch_for(target: Target) -> Launch:
    """Return the test's one dispatch."""
    kernel = Kernel(target, "self_test", "self_test", threads=1)
    kernel.parameters(one=1.0, three=3.0, huge=3e38)
    kernel.write(answers=View(0, float32, 0, (((len(QUESTIONS), 1),),)))
    return kernel.launch(1, 0)[0]


class SelfTest:
    """Goes straight to the executor, so no counter sees it. A tab does not wait for it to start."""

    def __init__(self, executor: Executor, target: Target, timer: Timer) -> None:
        self.verdict: str | None = None
        self._name = executor.adapter.name
        self._timer = timer
        launch = launch_for(target)
        ((_, _, size),) = launch.bindings
        message = Message()
        message.add(Opcode.ALLOCATE, [1, _ID, size])
        message.add(Opcode.PIPELINE, [_ID, *launch.shader.bindings], launch.shader.source.encode())
        dispatch = [_ID, 1, 1, 0, _PARAMETER_BYTES, False, 1, 0, 0, size]
        parameters = launch.parameters.ljust(_PARAMETER_BYTES, b"\0")
        message.add(Opcode.PROGRAM, [_ID, *dispatch], parameters)
        message.add(Opcode.RUN, [_ID, False, 0, 0, _ID])
        message.add(Opcode.READ, [_ID, 0, _ANSWERS.size])
        ticket = executor.send(0, message.data)
        assert ticket is not None
        self._ticket = ticket
        if not executor.can_leave_tickets:
            self.finish()

    def finish(self) -> None:
        """Wait for the answers, which come before those of any other read."""
        if self.verdict is None:
            self._judge(self._ticket.wait())

    async def finish_async(self) -> None:
        """As `finish`, without blocking."""
        if self.verdict is None:
            self._judge(await self._ticket.wait_async())

    def _judge(self, reply: Reply) -> None:
        if self.verdict is not None:  # Another task waited too.
            return
        # Timestamps come with whichever reply is looked at first.
        self._timer.receive(reply.times)
        if reply.failure:  # The next read raises this.
            self.verdict = f"not run: {reply.failure.text}"
            return
        answers = _ANSWERS.unpack_from(reply.data, FAULT_BYTES)
        mistakes = "; ".join(
            f"{question} gave {answer:g} instead of {right:g}"
            for (question, right), answer in zip(QUESTIONS.items(), answers, strict=True)
            if not math.isclose(answer, right, rel_tol=1e-5)
        )
        self.verdict = f"failed: {mistakes}" if mistakes else "passed"
        if mistakes:
            warnings.warn(
                f"the GPU {self._name!r} failed webml's self-test: {mistakes}. Results on it may "
                "be wrong; update its driver or the browser, or use device='cpu'",
                RuntimeWarning,
                stacklevel=1,
            )
