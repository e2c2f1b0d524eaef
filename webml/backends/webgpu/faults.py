"""Names what went wrong on the GPU: a kernel flagged a value, or the executor failed."""

from __future__ import annotations

import struct
from typing import NamedTuple

from webml.backends.webgpu.errors import DeviceLostError, GPUError, OutOfMemoryError
from webml.backends.webgpu.protocol import Failure

CLOCK_OFFSET = 12
"""Where the fault buffer holds the clock, which is the number of a run's first instruction."""
CLOCK_PERIOD = 1 << 32
_KINDS = 8


class Loss(NamedTuple):
    """An error to raise again. An exception would keep its frames' tensors alive."""

    type: type[Exception]
    text: str

    def error(self) -> Exception:
        """Make the exception."""
        return self.type(self.text)

    def of_a_tensor(self) -> Loss:
        """Return the error for the use of a tensor that this one spoiled."""
        return self._replace(
            text=f"this tensor has no value, since it depends on work that failed ({self.text}). "
            "Compute it again or overwrite all of it: for a gradient call zero_grad(), and for "
            "weights load a checkpoint or make the model anew"
        )


class ProbabilityError(RuntimeError, IndexError):
    """The CPU raises RuntimeError for this, and programs for the GPU catch IndexError."""


# In the order of the flags in shaders/common.wgsl.
_FLAGGED = (
    Loss(IndexError, "an index or class target was out of range on the GPU"),
    Loss(OverflowError, "an int64 result does not fit the 32 bits in which WebGPU holds integers"),
    Loss(ZeroDivisionError, "an integer was divided by zero on the GPU"),
    Loss(
        RuntimeError,
        "an argument on the GPU had a value that is not allowed, such as a probability outside "
        "[0, 1], a negative variance, weight or count, or a distribution's scale of zero",
    ),
    Loss(
        ProbabilityError,
        "bernoulli or multinomial got probabilities on the GPU that are out of range, "
        "not finite, or all zero",
    ),
)


class Flags(NamedTuple):
    """Which instructions flagged first and last, counted from the run whose clock is `clock`."""

    clock: int
    first: int
    last: int
    loss: Loss


def read_flags(data: memoryview) -> Flags | None:
    """Decode the fault buffer, as `report_flags` in shaders/common.wgsl fills it."""
    clock, complement, latest = struct.unpack_from("<3I", data)
    if not clock:
        return None
    first, kind = divmod(complement ^ 0xFFFFFFFF, _KINDS)
    return Flags(clock, first, latest // _KINDS, _FLAGGED[kind])


def diagnose(failure: Failure, reserved_bytes: int) -> Loss:
    """Return the error for an executor's failure."""
    if failure.kind == "lost":
        return Loss(
            DeviceLostError,
            f"the GPU device was lost ({failure.text}), and its tensors with it; "
            "`await webml.webgpu.reset()` opens a new one",
        )
    if failure.kind == "memory":
        return Loss(
            OutOfMemoryError,
            f"out of GPU memory: {failure.text}, of {reserved_bytes:,} bytes wanted in all. "
            "The operations since then were not run; use a smaller batch or model",
        )
    return Loss(GPUError, f"the GPU refused its work: {failure.text}")
