"""Turns queued work into a plan: fused launches, and a register for each storage.

A plan names no buffer, so it serves every step that does the same work, eager or captured.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from heapq import heappush
from typing import Any, NamedTuple

from webml.backends.webgpu.builder import FAULTS, Launch
from webml.backends.webgpu.early import NUMBER_BYTES, Numbers
from webml.backends.webgpu.folding import FOLDED, fold_norms
from webml.backends.webgpu.fusion import fuse
from webml.backends.webgpu.joining import join_gradients
from webml.backends.webgpu.kernels import lower
from webml.backends.webgpu.kernels.maps import Chain
from webml.backends.webgpu.memory import TIGHT_FIT, FreeLists, size_class
from webml.backends.webgpu.target import Target
from webml.core.instructions import MAP, PRODUCTS, Instruction

# An eager step is a few plans, and a program whose batches differ in length has hundreds of steps.
MOST_PLANS = 1024


class Origin(IntEnum):
    """Where a storage's contents come from."""

    RESIDENT = 0
    UPLOADED = 1
    FRESH = 2


class Slot(NamedTuple):
    """One storage of a piece of work."""

    size: int
    origin: Origin
    survives: bool


class Work(NamedTuple):
    """Instructions whose storages are numbered by first appearance. Equal work runs equally."""

    instructions: tuple[Instruction, ...]
    slots: tuple[Slot, ...]


@dataclass(eq=False)
class Plan:
    """Launches whose bindings are registers. Register 0 is the fault buffer."""

    work: Work
    launches: list[Launch]
    # In operations: all the work, and the most that one submit should hold.
    cost: int
    submit_cost: int
    # The next registers start as these slots' buffers, and the rest as any of these sizes.
    residents: list[int]
    sizes: list[int]
    # By slot.
    registers: dict[int, int]
    # Pairs of slot and register for the storages that the work creates, and that outlive it.
    created: list[tuple[int, int]]
    # The residents that the work is the last to use, and the registers that are empty afterwards.
    consumed: list[int]
    spent: list[int]
    # By the number of each instruction that can flag a value: those that share its kernel.
    flagging: dict[int, range]
    first_product: Instruction | None
    numbers: Numbers


def slots_of(instruction: Instruction) -> Iterator[int]:
    """Yield the storage of each operand."""
    for value in (*instruction.inputs, *instruction.outputs):
        if isinstance(value, tuple):
            yield value[0]


class _Lowered(NamedTuple):
    """A group's launches, and how many bytes of each of its slots they bind."""

    launches: Sequence[Launch]
    extents: dict[int, int]
    can_flag: bool


@lru_cache(maxsize=1024)
def _lowered(members: tuple[Any, ...], live: frozenset[int], target: Target) -> _Lowered:
    launches = lower(tuple(map(Instruction._make, members)), live, target)
    extents: dict[int, int] = {}
    for launch in launches:
        for slot, offset, size in launch.bindings:
            extents[slot] = max(extents.get(slot, 0), offset + size)
    return _Lowered(launches, extents, any(launch.can_flag for launch in launches))


def _lower_group(
    group: Sequence[Instruction], live: set[int], target: Target
) -> tuple[list[int], _Lowered]:
    """Lower with the group's own numbering of slots, so that repeated layers share the result."""
    local: dict[int, int] = {}
    number = local.setdefault
    members = [
        (
            kind,
            options,
            tuple([(number(x[0], len(local)), x[1]) if type(x) is tuple else x for x in inputs]),
            tuple([(number(slot, len(local)), layout) for slot, layout in outputs]),
        )
        for kind, options, inputs, outputs in group
    ]
    return list(local), _lowered(tuple(members), frozenset(map(local.__getitem__, live)), target)


def _checked(group: Sequence[Instruction]) -> set[int]:
    """Return the result of a check in the group, which has to run even if nothing uses it."""
    for kind, options, _, outputs in group:
        if kind == MAP and options[0] in ("require", "require_probability"):
            return {outputs[0][0]}
    return set()


class _Registers:
    """Hands out registers, and takes each back after the last use of what it holds."""

    def __init__(self, largest: int) -> None:
        self.sizes = [0]
        self._largest = largest
        self._free = FreeLists()

    def hold(self, sizes: Iterable[int]) -> range:
        """Return a new register for each size."""
        first = len(self.sizes)
        self.sizes += [min(size, self._largest) for size in map(size_class, sizes)]
        return range(first, len(self.sizes))

    def take(self, size: int, factor: float = TIGHT_FIT) -> int:
        size = min(size_class(size), self._largest)
        register = self._free.take(size, factor)
        if register is None:
            register = len(self.sizes)
            self.sizes.append(size)
        return register

    def give_back(self, register: int) -> None:
        heappush(self._free.of_size(self.sizes[register]), register)


def _last_uses(instructions: Sequence[Instruction], slots: Sequence[Slot]) -> list[int]:
    """Return each slot's last instruction, or their count for one that outlives them."""
    last = {
        value[0]: index
        for index, (_, _, inputs, outputs) in enumerate(instructions)
        for value in inputs + outputs
        if type(value) is tuple
    }
    end = len(instructions)
    return [end if slot.survives else last.get(index, -1) for index, slot in enumerate(slots)]


@lru_cache(maxsize=MOST_PLANS)
def plan(work: Work, target: Target) -> Plan:
    """Fuse, choose kernels, and assign registers by liveness."""
    slots = work.slots
    last_use = _last_uses(work.instructions, slots)
    instructions = fold_norms(work.instructions, last_use, target.adapter)
    instructions = join_gradients(instructions, last_use)
    if instructions is not work.instructions:
        last_use = _last_uses(instructions, slots)

    pool = _Registers(target.adapter.buffer_bytes)
    # Uploads land before any dispatch, so their registers are taken from the start too.
    residents = [index for index, slot in enumerate(slots) if slot.origin is Origin.RESIDENT]
    uploads = [index for index, slot in enumerate(slots) if slot.origin is Origin.UPLOADED]
    held = residents + uploads
    registers = dict(zip(held, pool.hold([slots[slot].size for slot in held]), strict=True))

    launches = []
    flagging: dict[int, range] = {}
    small = {i for i, slot in enumerate(slots) if slot.size <= NUMBER_BYTES and slot.survives}
    numbers = Numbers(small, uploads)
    for members in fuse(instructions, [slot.size for slot in slots], last_use, target.adapter):
        group = instructions[members.start : members.stop]
        if group[0].kind == FOLDED:
            continue
        written = {slot for member in group for slot, _ in member.outputs}
        live = {slot for slot in written if last_use[slot] >= members.stop}
        used, (lowered, extents, can_flag) = _lower_group(group, live or _checked(group), target)
        if can_flag:
            lowered = [each.at_site(members.start) if each.can_flag else each for each in lowered]
            suspects = Chain(group, frozenset(), target.style).flagging if len(group) > 1 else [0]
            flagging |= {members[suspect]: members for suspect in suspects}

        assigned = {}
        for local, extent in extents.items():
            if local < 0:
                # Scratch is given back at once, so a register that is too large is not wasted.
                assigned[local] = 0 if local == FAULTS else pool.take(extent, math.inf)
                continue
            if used[local] not in registers:
                registers[used[local]] = pool.take(slots[used[local]].size)
            assigned[local] = registers[used[local]]
        launches += [launch.with_slots(assigned) for launch in lowered]
        numbers.note_group(group, can_flag, len(launches))

        for local, register in assigned.items():
            if local < FAULTS:
                pool.give_back(register)
        for slot in used:
            if last_use[slot] < members.stop and slot in registers:
                pool.give_back(registers[slot])

    kept = {slot: register for slot, register in registers.items() if slots[slot].survives}
    return Plan(
        work=work,
        launches=launches,
        cost=sum(launch.cost for launch in launches),
        submit_cost=target.tuning.submit_cost,
        residents=residents,
        sizes=pool.sizes[1 + len(residents) :],
        registers=registers,
        created=[pair for pair in kept.items() if slots[pair[0]].origin is not Origin.RESIDENT],
        consumed=[slot for slot in residents if not slots[slot].survives],
        spent=sorted(set(range(1, len(pool.sizes))) - set(kept.values())),
        flagging=flagging,
        first_product=next((each for each in work.instructions if each.kind in PRODUCTS), None),
        numbers=numbers,
    )
