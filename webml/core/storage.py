"""The memory behind a tensor and its views."""

from __future__ import annotations

from webml.core.backend import Backend
from webml.core.dtype import DType


class Storage:
    """`count` elements on a backend, which are freed when the last view of them goes."""

    __slots__ = ("backend", "count", "dtype", "id", "version")

    def __init__(self, backend: Backend, dtype: DType, count: int) -> None:
        self.id = backend.allocate(dtype, count)
        self.backend = backend
        self.dtype = dtype
        self.count = count
        self.version = 0

    def capacity(self, dtype: DType) -> int:
        """Return how many elements fit, in a view that may have another dtype."""
        return self.count * self.dtype.itemsize // dtype.itemsize

    def __del__(self) -> None:
        try:  # noqa: SIM105 (a context manager is too slow here)
            self.backend.released.append(self.id)
        except AttributeError:
            pass  # The allocation was refused.
