"""The one kind of Python state that a replay does change: the `.grad` of tensors."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from webml.autograd.graph import Leaf
from webml.backends.webgpu import backend
from webml.backends.webgpu.recording import Recording
from webml.core.recording import operands
from webml.ops.base import allocate
from webml.tensor import Tensor

_gradient_of = attrgetter("grad")
_storage_of = attrgetter("_storage")
# With no other owner, a gradient is held by its leaf, a list and the argument of `getrefcount`.
_TENSOR_OWNERS = 3
_STORAGE_OWNERS = 2


def are_unshared(tensors: list[Tensor]) -> bool:
    """Tell whether each tensor is the only one that sees its storage."""
    counts = map(sys.getrefcount, map(_storage_of, tensors))
    return max(counts, default=0) <= _STORAGE_OWNERS


class Gradients:
    """The gradients that a recorded call has used. Each is either kept, or made anew."""

    def __init__(self) -> None:
        self._noted: dict[int, tuple[weakref.ref[Leaf], object]] = {}
        self._kept: list[Leaf] = []
        self._expected: list[object] = []
        self._made: list[Leaf] = []
        self._were_missing: list[bool] = []
        self._slots: list[int | None] = []
        self._operands: list[Any] = []

    def note(self, leaf: Leaf) -> None:
        """Remember what a gradient was before the call first used it."""
        if leaf.sequence not in self._noted:
            self._noted[leaf.sequence] = (weakref.ref(leaf), operands([leaf.grad])[0])

    def settle(self, ignored: Iterable[Leaf | None], created: set[int]) -> str | None:
        """Sort the gradients when the call has ended. Say so if a replay could not leave them so.

        `created` has the storages that the call has made, and loses those of the gradients.
        """
        skipped = {None, *ignored}
        for reference, before in self._noted.values():
            leaf = reference()
            if leaf is None or leaf in skipped:
                continue
            if operands([leaf.grad]) == [before]:
                self._kept.append(leaf)
                self._expected.append(before)
            elif leaf.grad is not None and _is_own(leaf.grad, created):
                created.remove(leaf.grad._storage.id)
                self._made.append(leaf)
                self._were_missing.append(before is None)
            else:
                return "drops or replaces a gradient from an earlier call"
        self._noted.clear()
        return None

    def locate(self, recording: Recording) -> None:
        """Find the slots of the gradients that the call makes."""
        gradients = list(map(_gradient_of, self._made))
        self._slots = recording.slots([gradient._storage.id for gradient in gradients])
        self._operands = operands(gradients)

    @property
    def leaves(self) -> list[Leaf]:
        """Every leaf whose gradient the call has used."""
        return self._kept + self._made

    def are_as_before(self) -> bool:
        """Tell whether the call would find the gradients as it did."""
        if operands(map(_gradient_of, self._kept)) != self._expected:
            return False
        return [leaf.grad is None for leaf in self._made] == self._were_missing

    def renew(self, storages: list[int]) -> None:
        """Give a replay the storages of its gradients.

        An eager call makes new tensors. Writing over the last ones is quicker, and the same if
        nobody else holds them.
        """
        gradients = list(map(_gradient_of, self._made))
        if (
            operands(gradients) == self._operands
            and max(map(sys.getrefcount, gradients), default=0) <= _TENSOR_OWNERS
            and are_unshared(gradients)
        ):
            return
        for index, (leaf, slot) in enumerate(zip(self._made, self._slots, strict=True)):
            _, layout = self._operands[index]
            leaf.grad = allocate(backend, layout)
            self._operands[index] = leaf.grad._operand
            if slot is not None:
                storages[slot] = leaf.grad._storage.id


def is_whole(tensor: Tensor) -> bool:
    """Tell whether a tensor has just the storage that `allocate` would give its layout."""
    layout = tensor._layout
    return layout.offset == 0 and layout.size == layout.end == tensor._storage.count


def _is_own(gradient: Tensor, created: set[int]) -> bool:
    is_new = not gradient.is_cpu and gradient._storage.id in created
    return is_new and is_whole(gradient) and gradient._edge is None
