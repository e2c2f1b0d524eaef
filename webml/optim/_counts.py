"""How many steps each parameter has taken."""

from __future__ import annotations

from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml.core.backend import Array
from webml.ops.optimizer import commit_


class StepCounts:
    """One vector of counts, of which each parameter's `state["step"]` is a view.

    It stays on the host, where one NumPy call advances it, until a step may be skipped by a
    decision that only the GPU knows. From then on it lives there.
    """

    def __init__(self, size: int, device: Any) -> None:
        self.values = webml.zeros(size, dtype=webml.float32, device=device)
        self.views = self.values.unbind(0)
        self._host = self.values.numpy() if self.values.is_cpu else None

    def adopt(self, slot: int, state: dict[str, Any]) -> None:
        """Take over a count that was loaded or assigned, or start one."""
        # PyTorch keeps no count for SGD. There, any state means that the first step is past.
        count = state.get("step", any(value is not None for value in state.values()))
        self.views[slot][...] = count
        state["step"] = self.views[slot]

    def on_host(self) -> Array | None:
        """Return a copy of the counts, unless they are on the GPU."""
        return None if self._host is None else self._host.copy()

    def advance_on_host(self, slots: Array) -> Array:
        """Count a step for `slots` and return their counts. This belongs in a feed's callback."""
        assert self._host is not None
        self._host[slots] += 1
        return self._host[slots].astype(np.float64)

    def advance_on_device(self, slots: Array, proceed: Tensor | None) -> Tensor:
        """Count a step for `slots`, unless `proceed` is false, and return their counts."""
        amount = 1 if proceed is None else proceed
        if len(slots) == len(self.views):
            commit_(self.values, self.values + amount)
            return self.values
        is_counted = self.values.new_tensor(np.bincount(slots, minlength=len(self.views)))
        commit_(self.values, self.values + is_counted * amount)
        return self.values[webml.tensor(slots, dtype=webml.int64, device=self.values.device)]
