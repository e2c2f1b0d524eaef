"""What the trainer asks of its data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from numpy.typing import NDArray

from webml import Tensor


class Dataset(Protocol):
    """Batches of ids and targets, each of shape (sequences, time). `TextData` is one.

    A target of -100 is ignored. A step's batch must have at least one that is not, and so must the
    validation batches taken together.
    """

    @property
    def tokens(self) -> NDArray[Any]:
        """All the ids, of training and of validation."""

    def batch(self, step: int, size: int, device: Any = None) -> tuple[Tensor, Tensor]:
        """Return the batch of a step. It depends on nothing else, so that a run can resume."""

    def validation_batches(
        self, size: int, max_tokens: int, device: Any = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the same batches every time, with about `max_tokens` tokens in all at most."""

    def weigh(self, targets: Tensor) -> int | Tensor:
        """Return a number in proportion to the targets that are not ignored.

        Mean losses of batches and of micro-batches are joined by it. It is called inside the
        captured step, so if it depends on the targets' values it must be a tensor.
        """
