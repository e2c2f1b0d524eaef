"""The one table of tile sizes, by adapter. benchmarks/tune.py measures candidates for it."""

from __future__ import annotations

from typing import NamedTuple

from webml.backends.webgpu.adapter import Adapter


class MatmulTile(NamedTuple):
    """A workgroup's share of the output, the depth of each step, and a thread's share."""

    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        """The size of the workgroup."""
        return self.rows // self.thread_rows * (self.columns // self.thread_columns)


class AttentionTile(NamedTuple):
    """The rows that a workgroup holds, those that it streams past them, and its grid of threads."""

    held: int
    streamed: int
    row_threads: int
    column_threads: int


class Tuning(NamedTuple):
    """What suits one kind of GPU."""

    # For large and for small outputs. Both fit the default limits.
    large_matmul: MatmulTile
    small_matmul: MatmulTile
    # The first that fits the workgroup memory is used, and the last always fits.
    attention: tuple[AttentionTile, ...]
    attention_backward: tuple[AttentionTile, ...]
    # Work is split until it has about this many threads.
    busy_threads: int
    # Operations in one submit: well under a second on the slowest GPU of the kind.
    submit_cost: int


_SMALL_MATMUL = MatmulTile(32, 32, 16, 4, 4)
_SMALL_ATTENTION = (
    AttentionTile(32, 32, 8, 8),
    AttentionTile(16, 32, 8, 8),
    AttentionTile(16, 16, 16, 4),
    AttentionTile(4, 16, 4, 4),
)

TUNINGS = {
    # Measured on an H100.
    "nvidia": Tuning(
        large_matmul=MatmulTile(64, 64, 16, 8, 8),
        small_matmul=_SMALL_MATMUL,
        attention=(AttentionTile(64, 32, 8, 8), *_SMALL_ATTENTION),
        attention_backward=(AttentionTile(32, 64, 8, 8), *_SMALL_ATTENTION),
        busy_threads=49152,
        submit_cost=400 * 10**9,
    ),
    # Not measured: few registers a thread, which is safe on integrated GPUs.
    "other": Tuning(
        large_matmul=MatmulTile(64, 64, 16, 4, 4),
        small_matmul=_SMALL_MATMUL,
        attention=_SMALL_ATTENTION,
        attention_backward=_SMALL_ATTENTION,
        busy_threads=16384,
        submit_cost=50 * 10**9,
    ),
    "software": Tuning(
        large_matmul=_SMALL_MATMUL,
        small_matmul=_SMALL_MATMUL,
        attention=_SMALL_ATTENTION[2:],
        attention_backward=_SMALL_ATTENTION[2:],
        busy_threads=512,
        submit_cost=2 * 10**9,
    ),
}


def tuning_for(adapter: Adapter) -> Tuning:
    """Return the adapter's row of the table."""
    kind = "software" if adapter.is_software else adapter.vendor
    return TUNINGS.get(kind, TUNINGS["other"])
