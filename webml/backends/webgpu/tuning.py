"""The tile sizes that each kind of adapter starts with, and those that autotune/ chooses among."""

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

    @property
    def workgroup_bytes(self) -> int:
        """The memory that the tiles of both factors take, with their padding."""
        return 4 * self.depth * (self.rows + self.columns + 16)


class TensorCoreTile(MatmulTile):
    """A tile in which the smaller share is that of a subgroup of 32 threads."""

    @property
    def threads(self) -> int:
        """The size of the workgroup."""
        return 32 * super().threads

    @property
    def workgroup_bytes(self) -> int:
        """At most the memory that the factors take, or the results on their way out."""
        return max(2 * (self.depth + 8) * (self.rows + self.columns), 72 * self.threads)


class AttentionTile(NamedTuple):
    """The rows that a workgroup holds, those that it streams past them, and its grid of threads."""

    held: int
    streamed: int
    row_threads: int
    column_threads: int


class TimedTile(NamedTuple):
    """A matmul tile, and its TFLOP/s on a full GPU."""

    tile: MatmulTile
    speed: float
    # Where both factors have to be transposed, as in a linear layer's forward pass.
    transposing_speed: float


class ProductShape(NamedTuple):
    """A product of two matrices, and for each whether its depth is adjacent in memory."""

    rows: int
    columns: int
    depth: int
    along_depth: tuple[bool, bool]

    @property
    def operations(self) -> int:
        """The number of multiplications and additions."""
        return 2 * self.rows * self.columns * self.depth


class Tuning(NamedTuple):
    """What suits one kind of GPU."""

    # The quickest by estimate is used.
    matmul: tuple[TimedTile, ...]
    # The first that fits the workgroup memory is used, and the last always fits.
    attention: tuple[AttentionTile, ...]
    attention_backward: tuple[AttentionTile, ...]
    # The number of multiprocessors, and how many threads keep them all busy.
    cores: int
    busy_threads: int
    # Operations in one submit: well under a second on the slowest GPU of the kind.
    submit_cost: int
    # If so, few threads share a row or a sum.
    has_slow_barriers: bool = False
    # Whether the threads of a row add up through subgroups, on an adapter that has them.
    prefers_subgroups: bool = False
    # The products on which another tile was measured to beat the estimate's.
    products: tuple[tuple[ProductShape, MatmulTile], ...] = ()
    # For float16 on any adapter that has tensor cores. Measured on an H100.
    tensor_core_matmul: tuple[TimedTile, ...] = (
        TimedTile(TensorCoreTile(128, 128, 32, 32, 64), 130, 130),
        TimedTile(TensorCoreTile(128, 128, 32, 64, 64), 142, 120),
        TimedTile(TensorCoreTile(64, 64, 32, 32, 32), 70, 70),
    )
    tensor_core_attention: tuple[AttentionTile, ...] = (AttentionTile(16, 64, 8, 16),)

    @property
    def peak_speed(self) -> float:
        """The TFLOP/s of the best tile without tensor cores."""
        return max(timed.speed for timed in self.matmul)


_SMALL_MATMUL = MatmulTile(32, 32, 16, 4, 4)
_SMALL_ATTENTION = (
    AttentionTile(32, 32, 16, 8),
    AttentionTile(16, 32, 8, 8),
    AttentionTile(16, 16, 16, 4),
    AttentionTile(4, 16, 4, 4),
)

# Measured on an H100.
NVIDIA = Tuning(
    matmul=(
        TimedTile(MatmulTile(128, 64, 16, 8, 8), 45, 44),
        TimedTile(MatmulTile(128, 128, 16, 8, 8), 44, 40),
        TimedTile(MatmulTile(64, 128, 16, 8, 8), 43, 40),
        TimedTile(MatmulTile(64, 64, 16, 8, 8), 43, 42),
        # It does 32 on large matrices, but has the least arithmetic to hide a convolution's loads.
        TimedTile(_SMALL_MATMUL, 25, 25),
    ),
    attention=_SMALL_ATTENTION,
    attention_backward=(AttentionTile(32, 64, 16, 16), *_SMALL_ATTENTION),
    cores=132,
    busy_threads=132 * 384,
    submit_cost=400 * 10**9,
    prefers_subgroups=True,
)

# Not measured: few registers a thread, which is safe on integrated GPUs.
OTHER_HARDWARE = Tuning(
    matmul=(TimedTile(MatmulTile(64, 64, 16, 4, 4), 2, 2), TimedTile(_SMALL_MATMUL, 1.4, 1.4)),
    attention=_SMALL_ATTENTION,
    attention_backward=_SMALL_ATTENTION,
    cores=16,
    busy_threads=16 * 768,
    submit_cost=50 * 10**9,
)

# Small kernels, which compile quickly.
SOFTWARE = Tuning(
    matmul=(TimedTile(_SMALL_MATMUL, 0.001, 0.001),),
    attention=_SMALL_ATTENTION[2:],
    attention_backward=_SMALL_ATTENTION[2:],
    cores=4,
    busy_threads=4 * 64,
    submit_cost=2 * 10**9,
    has_slow_barriers=True,
)

# The tests run each of these. The first matmul tile is that of every table, and so is trusted.
MATMUL_TILES = tuple(
    dict.fromkeys(
        each.tile for table in (SOFTWARE, OTHER_HARDWARE, NVIDIA) for each in table.matmul
    )
)
ATTENTION_TILES = NVIDIA.attention_backward


def tuning_for(adapter: Adapter) -> Tuning:
    """Return what an adapter starts with."""
    if adapter.is_software:
        return SOFTWARE
    if adapter.vendor != "nvidia":
        return OTHER_HARDWARE
    # Until it is measured, it may be a small chip, on which an H100's submit takes a second.
    cautious = NVIDIA._replace(submit_cost=OTHER_HARDWARE.submit_cost)
    return cautious if adapter.is_on_windows else NVIDIA
