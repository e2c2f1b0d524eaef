"""What a GPU can do."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

SUBGROUPS = "subgroups"
TENSOR_CORES = "chromium-experimental-subgroup-matrix"

# The protocol counts bytes in 32 bits.
_LARGEST_BUFFER = (1 << 32) - (1 << 20)


class Limits(NamedTuple):
    """The limits that are raised to the adapter's best, with WebGPU's names and defaults.

    Kernels keep to the default of every other limit.
    """

    maxBufferSize: int = 256 << 20
    maxStorageBufferBindingSize: int = 128 << 20
    maxStorageBuffersPerShaderStage: int = 8
    maxComputeWorkgroupStorageSize: int = 16 << 10


@dataclass(frozen=True)
class Adapter:
    """What a GPU says of itself."""

    name: str
    vendor: str
    is_software: bool
    features: frozenset[str]
    limits: Limits
    # That system resets a GPU which spends about two seconds on one submit.
    is_on_windows: bool = False

    @property
    def has_tensor_cores(self) -> bool:
        """Whether float16 products run on subgroup matrices."""
        return TENSOR_CORES in self.features

    @property
    def has_subgroups(self) -> bool:
        """Whether threads can exchange values without going through memory."""
        return SUBGROUPS in self.features

    @cached_property
    def bindings(self) -> int:
        """How many storage buffers a kernel can bind."""
        return self.limits.maxStorageBuffersPerShaderStage

    @cached_property
    def binding_bytes(self) -> int:
        """The size of the windows through which a larger buffer is bound."""
        return min(self.limits.maxStorageBufferBindingSize, _LARGEST_BUFFER) // 256 * 256

    @property
    def workgroup_bytes(self) -> int:
        """How much memory a workgroup's threads can share."""
        return self.limits.maxComputeWorkgroupStorageSize

    @property
    def buffer_bytes(self) -> int:
        """The size of the largest storage, such that a kernel can still bind four of them."""
        bindable = self.binding_bytes * (self.bindings // 4)
        return min(self.limits.maxBufferSize, bindable, _LARGEST_BUFFER) // 256 * 256

    def windows(self, size: int) -> int:
        """Return how many bindings it takes to see `size` bytes."""
        return -(-size // self.binding_bytes) or 1
