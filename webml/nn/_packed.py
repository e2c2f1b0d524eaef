"""The form in which recurrent layers take sequences that differ in length."""

from __future__ import annotations

from typing import Any, NamedTuple

from webml import Tensor


class PackedSequence(NamedTuple):
    """Sequences without padding, a time step after another, the longest sequence first."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Convert the data as `Tensor.to` does. The batch sizes stay on the CPU."""
        data = self.data.to(*args, **kwargs)
        orders = (self.sorted_indices, self.unsorted_indices)
        moved = (None if order is None else order.to(data.device) for order in orders)
        return PackedSequence(data, self.batch_sizes, *moved)


# Files name it by its public place.
PackedSequence.__module__ = "webml.nn.utils.rnn"
