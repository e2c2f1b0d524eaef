"""Works out, from the runs that no read has confirmed, what an error on the GPU has spoiled.

A storage is spoiled if failed work wrote to it, or work that used a spoiled storage. A *guarded*
write, such as an optimizer's, does nothing while a flag is set, and so leaves its storage whole.
All of this runs only after an error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from webml.backends.webgpu.faults import CLOCK_PERIOD, Flags
from webml.backends.webgpu.planning import Origin, Plan, Work, slots_of
from webml.backends.webgpu.protocol import Failure
from webml.core.instructions import ADAM, CHANNEL_NORM, MAP, SCALE, SCATTER, Instruction

# These kinds read their outputs too.
_UPDATING = (SCATTER, SCALE, ADAM)


class Step(NamedTuple):
    """An optimizer's step: the slot of its settings, and what takes it back on the host."""

    slot: int
    undo: Callable[[], None]


class Run(NamedTuple):
    """A plan that was sent in message number `serial`, and each slot's storage id."""

    serial: int
    clock: int
    plan: Plan
    storages: Sequence[int]
    steps: list[Step]


@dataclass
class Damage:
    """The storages that must not be used, and the steps that were not taken, oldest first."""

    spoiled: set[int] = field(default_factory=set)
    skipped: list[Step] = field(default_factory=list)


def _first_guarded(instruction: Instruction) -> int:
    """Return the number of the output from which on the writes are guarded."""
    kind = instruction.kind
    if kind == ADAM or (kind == MAP and instruction.options[0] == "unless_flagged"):
        return 0
    return 3 if kind == CHANNEL_NORM else len(instruction.outputs)


def accesses(
    instruction: Instruction, count_of: Callable[[int], int | None]
) -> tuple[list[int], list[int]]:
    """Return the storages whose old contents matter, and those that are written all over."""
    needed = [x[0] for x in instruction.inputs if isinstance(x, tuple)]
    replaced = []
    for storage, layout in instruction.outputs:
        if instruction.kind not in _UPDATING and layout.size == count_of(storage):
            replaced.append(storage)
        else:
            needed.append(storage)
    return needed, replaced


def _fresh(work: Work, storages: Sequence[int]) -> set[int]:
    """Return the storages that begin with the work. Each replay uses the same ids for them."""
    pairs = zip(storages, work.slots, strict=True)
    return {storage for storage, slot in pairs if slot.origin is not Origin.RESIDENT}


def _inputs(instruction: Instruction, storages: Sequence[int]) -> set[int]:
    inputs = instruction.inputs
    if instruction.kind in _UPDATING:
        inputs += instruction.outputs
    return {storages[x[0]] for x in inputs if isinstance(x, tuple)}


def _outputs(instruction: Instruction, storages: Sequence[int]) -> tuple[set[int], set[int]]:
    """Return the storages that an instruction always writes, and those whose writes are guarded."""
    written = [storages[slot] for slot, _ in instruction.outputs]
    first = _first_guarded(instruction)
    return set(written[:first]), set(written[first:])


def _start_of(step: Step, work: Work) -> int:
    uses = (index for index, each in enumerate(work.instructions) if step.slot in slots_of(each))
    return next(uses, len(work.instructions))


def of_flags(runs: Iterable[Run], flags: Flags, serial: int, counts: Mapping[int, int]) -> Damage:
    """Follow the flags that came back with message number `serial`. `counts` is by storage id."""
    damage = Damage()
    for run in runs:
        start = (run.clock - flags.clock) % CLOCK_PERIOD
        if start < CLOCK_PERIOD // 2:
            # Nothing is known of what later messages have flagged.
            last = flags.last if run.serial <= serial else CLOCK_PERIOD
            _follow(run, flags.first - start, last - start, counts, damage)
    return damage


def _follow(run: Run, first: int, last: int, counts: Mapping[int, int], damage: Damage) -> None:
    """Add a run's damage. Its instructions from number `first` to `last` may have flagged."""
    work, storages, flagging = run.plan.work, run.storages, run.plan.flagging
    spoiled = damage.spoiled
    spoiled -= _fresh(work, storages)
    # In the kernel that sets the first flag, some threads see it and some do not.
    racing = flagging.get(first, range(0))
    damage.skipped += [step for step in run.steps if _start_of(step, work) > first]
    for index, instruction in enumerate(work.instructions):
        plain, guarded = _outputs(instruction, storages)
        if index in racing and not plain:
            spoiled |= guarded
        is_suspect = first <= index <= last and index in flagging
        if is_suspect or not spoiled.isdisjoint(_inputs(instruction, storages)):
            spoiled |= plain
        elif spoiled:
            _, replaced = accesses(instruction, lambda slot: counts.get(storages[slot]))
            spoiled -= {storages[slot] for slot in replaced} - guarded


class _Dropped:
    """Collects the damage of work that was not run, or of which an unknown part was."""

    def __init__(self, done: Iterable[Run]) -> None:
        self.damage = Damage()
        # The settings of steps that have begun, and what is computed from them. The rest of such
        # a step cannot be left out, since some of its parameters have moved.
        self._begun: set[int] = set()
        for run in done:
            self._begun -= _fresh(run.plan.work, run.storages)
            self._begun |= {run.storages[step.slot] for step in run.steps}
            for instruction in run.plan.work.instructions:
                self._continues_a_step(instruction, run.storages)

    def _continues_a_step(self, instruction: Instruction, storages: Sequence[int]) -> bool:
        continues = not self._begun.isdisjoint(_inputs(instruction, storages))
        if continues:
            self._begun |= _outputs(instruction, storages)[0]
        return continues

    def add(self, work: Work, storages: Sequence[int], steps: list[Step], none_ran: bool) -> None:
        self._begun -= _fresh(work, storages)
        self.damage.spoiled |= _fresh(work, storages)
        self.damage.skipped += steps
        for instruction in work.instructions:
            continues = self._continues_a_step(instruction, storages)
            plain, guarded = _outputs(instruction, storages)
            self.damage.spoiled |= plain | guarded if continues or not none_ran else plain


def of_failure(runs: Sequence[Run], failure: Failure) -> Damage:
    """Follow an executor's failure."""
    dropped = _Dropped(run for run in runs if run.serial < failure.serial)
    later = [run for run in runs if run.serial >= failure.serial]
    # Memory is asked for before each run, so the failing message's last is sure not to start.
    unsure = sum(run.serial == failure.serial for run in later) - 1
    for number, run in enumerate(later):
        none_ran = failure.kind == "memory" and number >= unsure
        dropped.add(run.plan.work, run.storages, run.steps, none_ran)
    return dropped.damage


def of_refusal(
    runs: Iterable[Run], work: Work, storages: Sequence[int], steps: list[Step]
) -> Damage:
    """Follow work that comes after `runs`, and is never sent."""
    dropped = _Dropped(runs)
    dropped.add(work, storages, steps, none_ran=True)
    return dropped.damage
