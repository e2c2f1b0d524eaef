"""Where webml differs on purpose from PyTorch's result for an OpInfo's sample, and why."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Difference(NamedTuple):
    """It covers the samples for which `applies` holds and the four patterns match."""

    reason: str
    ops: str
    detail: str
    dtypes: str = ".*"
    devices: str = ".*"
    applies: Callable = lambda sample: True


DELIBERATE = [
    Difference(
        "A Python number is taken for either operand of a pointwise op, with its plain meaning.",
        ops="atan2|clamp_m..|eq|ne|[gl][et]|fmod|maximum|minimum|rsub|__r.*__",
        detail="raises TypeError",
        dtypes="errors",
    ),
]


def reason_for(op, sample, dtype, device, detail):
    """Return the reason for a difference, or None if it is a fault."""
    for each in DELIBERATE:
        wholes = ((each.ops, op.name), (each.dtypes, dtype), (each.devices, device))
        is_named = all(re.fullmatch(pattern, text) for pattern, text in wholes)
        if is_named and re.search(each.detail, detail) and each.applies(sample):
            return each.reason
    return None
