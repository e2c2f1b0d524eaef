"""The memory behind a tensor: seen as bytes, as another dtype, or taken from a Python buffer."""

from __future__ import annotations

import operator
import os
from typing import Any, Literal

import numpy as np

from webml._device import device as Device
from webml.core import flavor
from webml.core.dtype import DType, uint8
from webml.core.layout import Layout, contiguous
from webml.ops.base import checked_dtype
from webml.ops.conversion import from_numpy
from webml.tensor import Tensor, wrap


def whole(tensor: Tensor) -> Tensor:
    """Return all of a tensor's memory as a vector."""
    storage = tensor._storage
    return wrap(storage, contiguous(storage.dtype, (storage.count,)))


class UntypedStorage:
    """The whole block of memory that a tensor and its views share. It tells tied weights apart."""

    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise NotImplementedError("an UntypedStorage comes only from a tensor or from a file")
        self._whole = whole(tensor)

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Map the first `nbytes` of a file into memory. If `shared`, writes reach the file."""
        if not 0 <= nbytes <= (size := os.path.getsize(filename)):
            raise RuntimeError(f"from_file: cannot map {nbytes} bytes of a file of {size}")
        mode: Literal["r+", "c"] = "r+" if shared else "c"
        mapped = np.memmap(filename, np.uint8, mode, shape=nbytes) if nbytes else np.empty(0, "u1")
        return cls(from_numpy(mapped))

    def untyped(self) -> UntypedStorage:
        """Return this storage."""
        return self

    def _bytes(self) -> Tensor:
        return _view_dtype(self._whole, uint8)

    def __getitem__(self, key: int | slice) -> int | UntypedStorage:
        """Return one byte, or a storage that shares a range of them."""
        if not isinstance(key, slice):
            return int(self._bytes()[key])
        if key.step not in (None, 1):
            raise RuntimeError(f"a slice of a storage must have a step of 1, not {key.step}")
        return UntypedStorage(from_numpy(self._bytes().numpy()[key]))

    @property
    def device(self) -> Device:
        """Where the memory is."""
        return self._whole.device

    def data_ptr(self) -> int:
        """Return `data_ptr()` of the first element."""
        return self._whole.data_ptr()

    def nbytes(self) -> int:
        """Return the size in bytes."""
        return self._whole.nbytes

    size = __len__ = nbytes

    def element_size(self) -> int:
        """Return 1, since the elements are bytes."""
        return 1


def untyped_storage(input: Tensor) -> UntypedStorage:
    """Return the memory that this tensor is a view of."""
    return UntypedStorage(input)


class TypedStorage(UntypedStorage):
    """The same memory as a sequence of elements, which lessons on strides look at."""

    def __init__(self, tensor: Tensor) -> None:
        self._whole = _view_dtype(whole(tensor), tensor.dtype)
        self.dtype = tensor.dtype

    def size(self) -> int:
        """Return the number of elements."""
        return len(self._whole)

    __len__ = size

    def element_size(self) -> int:
        """Return the bytes of one element."""
        return self.dtype.itemsize

    def tolist(self) -> Any:
        """Return the elements."""
        return self._whole.tolist()

    def __getitem__(self, key: Any) -> Any:
        return self._whole[operator.index(key)].item()

    def __setitem__(self, index: int | slice, value: float) -> None:
        self._whole[index] = value

    def __repr__(self) -> str:
        kind = f"{flavor.package()}.storage.TypedStorage(dtype={self.dtype}, device={self.device})"
        return "".join(f" {each}\n" for each in self.tolist()) + f"[{kind} of size {len(self)}]"


def storage(input: Tensor) -> TypedStorage:
    """Return the memory that this tensor is a view of, as elements of its dtype."""
    return TypedStorage(input)


def share_memory_(input: Tensor) -> Tensor:
    """Return this tensor: there is no other process to share it with."""
    return input


def _resized(layout: Layout, dtype: DType) -> Layout:
    """Return the same bytes as elements of another size. The last dimension makes up for that."""
    old, new = layout.dtype.itemsize, dtype.itemsize
    problem = f"view: cannot see {layout.dtype} as {dtype}"
    if not layout.shape or layout.strides[-1] != 1:
        raise RuntimeError(f"{problem} unless there is a last dimension whose stride is 1")
    counts = (layout.shape[-1], layout.offset, *layout.strides[:-1])
    if any(count * old % new for count in counts):
        raise RuntimeError(
            f"{problem}: the last size, the storage offset and the other strides must be "
            f"divisible by {new // old}, but are {counts}"
        )
    length, offset, *strides = (count * old // new for count in counts)
    return Layout(dtype, (*layout.shape[:-1], length), (*strides, 1), offset)


def _view_dtype(input: Tensor, dtype: DType) -> Tensor:
    """Return the same memory as another dtype, without history."""
    layout, storage = input._layout, input._storage
    if checked_dtype(dtype).itemsize != layout.dtype.itemsize:
        layout = _resized(layout, dtype)
    storage.backend.reinterpret(storage.dtype, dtype)
    return wrap(storage, layout._replace(dtype=dtype))


def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """Return a CPU vector that shares the memory of a buffer. A read-only buffer is copied.

    It has `count` elements, or all that there are, and starts `offset` bytes in.
    """
    size = checked_dtype(dtype).itemsize
    rest = np.frombuffer(buffer, np.uint8)[offset:]
    length = len(rest) if count < 0 else count * size
    if offset < 0 or not 0 < length <= len(rest) or length % size:
        raise ValueError(
            f"frombuffer: cannot take count={count} elements of {size} bytes from the "
            f"{len(rest)} bytes at offset {offset}"
        )
    return _view_dtype(from_numpy(rest[:length]), dtype).requires_grad_(requires_grad)
