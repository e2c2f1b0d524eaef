"""Names what went wrong on the GPU, and finds the storages that it spoiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from webml.backends.codecs import CODECS
from webml.backends.webgpu.errors import DeviceLostError, GPUError, OutOfMemoryError
from webml.backends.webgpu.planning import Plan, slots_of
from webml.backends.webgpu.protocol import Failure
from webml.core import instructions
from webml.core.instructions import Instruction


class Run(NamedTuple):
    """A plan that was sent in message number `serial`, and each slot's storage id."""

    serial: int
    plan: Plan
    storages: Sequence[int]


class Loss(NamedTuple):
    """An error to raise again. An exception would keep its frames' tensors alive."""

    type: type[Exception]
    text: str

    def error(self) -> Exception:
        """Make the exception."""
        return self.type(self.text)


# In the order of the flags in shaders/common.wgsl.
_FLAGGED = (
    Loss(IndexError, "an index or class target was out of range on the GPU"),
    Loss(OverflowError, "an int64 result does not fit the 32 bits in which WebGPU holds integers"),
    Loss(ZeroDivisionError, "an integer was divided by zero on the GPU"),
    Loss(
        RuntimeError, "the GPU got a probability outside [0, 1], or a negative variance or weight"
    ),
)
_INDEXING = (
    instructions.GATHER,
    instructions.SCATTER,
    instructions.CROSS_ENTROPY,
    instructions.CROSS_ENTROPY_BACKWARD,
)


def diagnose(failure: Failure | None, flags: Sequence[int], reserved_bytes: int) -> Loss:
    """Return the error for an executor's failure, or else for the first flag that is set."""
    if failure is None:
        loss = next(loss for loss, flag in zip(_FLAGGED, flags, strict=False) if flag)
        hint = "; the GPU reports this at the next read, and the CPU at the line that causes it"
        return loss._replace(text=loss.text + hint)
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


def _may_have_flagged(instruction: Instruction, flags: Sequence[int]) -> bool:
    bad_index, overflow, zero_division, bad_value = flags
    dtype = instruction.outputs[0][1].dtype
    is_map = instruction.kind == instructions.MAP
    function, computed = instruction.options if is_map else (None, dtype)
    return bool(
        (bad_index and instruction.kind in _INDEXING)
        or (overflow and (CODECS[dtype].is_checked or CODECS[computed].is_checked))
        or (zero_division and not computed.is_floating_point)
        or (bad_value and function == "require")
    )


def spoiled(runs: Iterable[Run], failure: Failure | None, flags: Sequence[int]) -> set[int]:
    """Return the storages that must never be read.

    These are the new results of skipped work, or of work that depends on a bad value. Older
    storages that such work updates are kept, so that a model survives a bad batch, unless the
    failure is of a kind that leaves it unknown how much of the work was done.
    """
    created: set[int] = set()
    tainted: set[int] = set()
    for serial, plan, storages in runs:
        if failure and serial < failure.serial:
            continue
        created.update(storages[slot] for slot, _ in plan.created)
        for instruction in plan.work.instructions:
            depends = any(storages[slot] in tainted for slot in slots_of(instruction))
            if failure or depends or _may_have_flagged(instruction, flags):
                tainted.update(storages[slot] for slot, _ in instruction.outputs)
    if failure is None:
        return created & tainted
    return created if failure.kind == "memory" else created | tainted
