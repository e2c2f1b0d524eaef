"""The device "meta": its tensors have shapes and dtypes, and neither memory nor values."""

from __future__ import annotations

from collections.abc import Callable

from webml.core.backend import Array, Backend, Mark, PendingRead
from webml.core.dtype import DType
from webml.core.instructions import Instruction, Operand


class MetaBackend(Backend):
    """Drops every instruction."""

    name = "meta"

    def allocate(self, dtype: DType, count: int) -> int:
        self.released.clear()
        return self.new_id()

    def submit(self, instruction: Instruction) -> None:
        pass

    def upload(self, storage: int, dtype: DType, values: Array) -> None:
        pass

    def feed(
        self, storage: int, dtype: DType, produce: Callable[[], Array], mark: Mark | None = None
    ) -> None:
        """Leave `produce` uncalled, so that no generator advances."""

    def read(self, operand: Operand) -> PendingRead:
        raise NotImplementedError(
            "Cannot copy out of meta tensor; no data! To give a module memory, use "
            "to_empty(device=...) or load_state_dict(..., assign=True)"
        )


backend = MetaBackend()
