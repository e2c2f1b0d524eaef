"""Gives a recorded call copies of its tensor arguments, in a way that it cannot tell."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from webml.backends.webgpu import backend
from webml.core.layout import Layout, contiguous, is_contiguous
from webml.core.storage import Storage
from webml.ops.base import allocate, written
from webml.ops.maps import copy_into
from webml.tensor import Tensor, wrap


def copy_of(tensor: Tensor) -> Tensor:
    """Return the values of a GPU tensor in a storage of their own, without history."""
    copy = allocate(backend, contiguous(tensor.dtype, tensor._layout.shape))
    copy_into(copy, tensor)
    return copy


@lru_cache(maxsize=1024)
def compact(layout: Layout) -> Layout:
    """Return a small layout whose dimensions lie in the same order, with gaps in the same places.

    Those decide whether `reshape` and `contiguous` copy, and so what a write to their result hits.
    """
    if is_contiguous(layout):
        return contiguous(layout.dtype, layout.shape)
    strides = [1] * len(layout.shape)
    step = adjacent = 1
    for dim in sorted(range(len(strides)), key=lambda dim: (layout.strides[dim], -dim)):
        if (size := layout.shape[dim]) > 1:
            strides[dim] = step + (layout.strides[dim] != adjacent)
            step, adjacent = strides[dim] * size, layout.strides[dim] * size
    return Layout(layout.dtype, layout.shape, tuple(strides), 0)


def stand_in(argument: Tensor) -> Tensor:
    """Return an argument's values in a storage of their own, laid out as `compact` says."""
    layout = compact(argument._layout)
    copy = wrap(Storage(backend, layout.dtype, layout.end), layout)
    copy_into(copy, argument)
    return copy


def _point(tensor: Tensor, memory: Tensor) -> None:
    tensor._storage = memory._storage
    tensor._layout = memory._layout
    tensor._operand = memory._operand


class Arguments:
    """A copy has a known layout, and a storage that no other argument and no state shares.

    The arguments stay the very objects that were passed. Only their memory is exchanged.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.copies = [stand_in(tensor) for tensor in tensors]
        self._originals = [tensor.detach() for tensor in tensors]
        self._bases = [tensor._base for tensor in tensors]
        self._storages = {each._storage.id for each in (*self.copies, *self._originals)}

    def lend(self) -> None:
        """Make the arguments see the copies."""
        for tensor, copy in zip(self.tensors, self.copies, strict=True):
            _point(tensor, copy)
            tensor._base = None

    def take_back(self) -> None:
        """Undo `lend`, except where the call has given an argument other memory."""
        for index, (tensor, copy) in enumerate(zip(self.tensors, self.copies, strict=True)):
            if tensor._operand == copy._operand:
                _point(tensor, self._originals[index])
                if tensor._edge is None:
                    tensor._base = self._bases[index]

    def pass_on_write(self, storage: int) -> list[int]:
        """Keep copies and originals equal after a write, and return the arguments that it hit."""
        if storage not in self._storages:
            return []
        pairs = list(enumerate(zip(self.copies, self._originals, strict=True)))
        for _, (copy, original) in pairs:
            if copy._storage.id == storage:
                copy_into(original, copy)
                written(original)
                storage = original._storage.id
                break
        hit = [(index, pair) for index, pair in pairs if pair[1]._storage.id == storage]
        for _, (copy, original) in hit:
            copy_into(copy, original)
        return [index for index, _ in hit]
