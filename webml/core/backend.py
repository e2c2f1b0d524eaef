"""What the tensor layer asks of a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from itertools import count
from typing import Any

from numpy.typing import NDArray

from webml.core.dtype import DType
from webml.core.instructions import Instruction, Operand

Array = NDArray[Any]
Mark = Callable[[], Callable[[], None]]
"""Called before an optimizer's step, and returns what takes back the host's part of that step."""


class PendingRead(ABC):
    """A read that has started. Work queued later neither changes nor delays it."""

    @abstractmethod
    def result(self) -> Array:
        """Wait for the values. In a browser this needs JSPI; `await` does not."""

    @abstractmethod
    def __await__(self) -> Generator[Any, None, Array]: ...


class Backend(ABC):
    """Owns the memory of one device and runs instructions on it, in order."""

    name: str

    def __init__(self) -> None:
        # A finalizer can run between any two lines, so it only appends here.
        self.released: list[int] = []
        self.new_id = count().__next__
        """Return a number above that of every storage so far."""

    @abstractmethod
    def allocate(self, dtype: DType, count: int) -> int:
        """Return the id of a new storage of `count` unspecified elements. Ids are never reused."""

    @abstractmethod
    def submit(self, instruction: Instruction) -> None:
        """Run an instruction, now or later."""

    @abstractmethod
    def upload(self, storage: int, dtype: DType, values: Array) -> None:
        """Fill a storage that nothing has used yet with a row-major copy of `values`.

        They come as `dtype.numpy`, as do those of a read.
        """

    def feed(
        self, storage: int, dtype: DType, produce: Callable[[], Array], mark: Mark | None = None
    ) -> None:
        """Upload `produce()`, and call it again for each replay of a captured step.

        This is how learning rates, step counts and random keys stay live. An optimizer gives a
        `mark` with its settings, for when the device turns out to have skipped the step.
        """
        self.upload(storage, dtype, produce())

    def reinterpret(self, stored: DType, seen: DType) -> None:  # noqa: B027
        """Prepare for views in the dtype `seen` of a storage of another, or raise."""

    def begin_backward(self) -> None:  # noqa: B027
        """Hear that a backward pass begins, whose loss a program may soon read."""

    def late_errors(self) -> int:
        """Return how many errors were raised at a later line than the one that caused them."""
        return 0

    def refuse_spoiled(self, storages: Iterable[int]) -> None:  # noqa: B027
        """Raise what using these storages would. They are not looked at unless something failed."""

    @abstractmethod
    def read(self, operand: Operand) -> PendingRead:
        """Start to copy a contiguous operand into a new array of its shape and dtype."""
