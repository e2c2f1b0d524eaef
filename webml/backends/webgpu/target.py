"""All that decides which kernels are generated, as one immutable value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.tuning import Tuning, tuning_for


class CodeStyle(NamedTuple):
    """How a kernel is written out."""

    # Marked loops are unrolled, so that the arrays that they index stay in registers.
    unrolls: bool
    # A thread of a map handles four neighbouring elements, with 16-byte loads and stores.
    maps_in_quads: bool
    # Division and roots are already exact, but exp(NaN) is a number. Shaders see IS_SOFTWARE.
    has_software_arithmetic: bool
    # Maps pass an infinity on by its bits, since the compiler may assume that there is none.
    guards_infinities: bool = False


HARDWARE_STYLE = CodeStyle(unrolls=True, maps_in_quads=True, has_software_arithmetic=False)
# Software adapters gain nothing from longer code, and take seconds to compile it.
SOFTWARE_STYLE = CodeStyle(unrolls=False, maps_in_quads=False, has_software_arithmetic=True)
# Metal compiles with fast math. Firefox, and wgpu on Metal, name no vendor.
_FAST_MATH_VENDORS = ("apple", "")


@dataclass(frozen=True)
class Target:
    """A GPU to generate kernels for, which need not be present.

    Lowering is a function of instructions and a target. To try other tiles, make another target.
    """

    adapter: Adapter
    tuning: Tuning
    style: CodeStyle
    # Without Python between its kernels, work gains from even a slightly quicker tile.
    is_replayed: bool = False

    @staticmethod
    def of(adapter: Adapter) -> Target:
        """Return the target that an adapter gets when it opens."""
        style = SOFTWARE_STYLE if adapter.is_software else HARDWARE_STYLE
        if adapter.vendor in _FAST_MATH_VENDORS and not adapter.is_software:
            style = style._replace(guards_infinities=True)
        return Target(adapter, tuning_for(adapter), style)

    @cached_property
    def replayed(self) -> Target:
        """The same GPU, for a captured step."""
        return replace(self, is_replayed=True)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Worked out once, since a target is part of a cache key at every flush."""
        return hash((self.adapter, self.tuning, self.style, self.is_replayed))
