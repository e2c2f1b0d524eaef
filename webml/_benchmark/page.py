"""What the site's benchmark page calls. Sizes are chosen by name, and results are plain data."""

from __future__ import annotations

from typing import Any

from webml import webgpu
from webml._benchmark.inputs import BABY, GPT2, TINY, TOY
from webml._benchmark.workloads import (
    Decoding,
    Matmul,
    Training,
    Workload,
    describe_webml,
    measure_webml,
)

_TINY: dict[str, Workload] = {
    "tiny step, eager": Training(TINY, 12, captured=False),
    "tiny step, captured": Training(TINY, 12),
}
_SIZES: dict[str, dict[str, Workload]] = {
    "toy": {
        "Matmul 64³": Matmul(64, 64, 64, brief=True),
        "Toy step, captured": Training(TOY, 2, brief=True),
        "Toy decoding": Decoding(TOY, 8, brief=True),
    },
    "laptop": {
        "Matmul 2048³": Matmul(2048, 2048, 2048, repeats=4),
        **_TINY,
        "baby step, batch 8": Training(BABY, 8),
        "GPT-2 decoding": Decoding(GPT2, 128),
    },
    "full": {
        "Matmul 4096³": Matmul(4096, 4096, 4096, repeats=8),
        **_TINY,
        "baby step": Training(BABY, 64),
        "gpt2 step": Training(GPT2, 4),
        "GPT-2 decoding": Decoding(GPT2, 128),
    },
}


async def describe() -> dict[str, Any]:
    """Return the adapter, the size that suits it, and the names of each size's workloads."""
    return {
        "setup": await describe_webml(),
        "suggested": "toy" if webgpu.info()["is_software"] else "laptop",
        "sizes": {size: list(workloads) for size, workloads in _SIZES.items()},
    }


async def measure(size: str, name: str) -> dict[str, Any]:
    """Measure one workload, and raise if its result is wrong."""
    workload = _SIZES[size][name]
    figures = await measure_webml(workload)
    return {
        "check": workload.check(figures),
        "value": workload.value(figures["seconds"]),
        "unit": workload.unit,
        "peakBytes": figures["peak_bytes"],
    }
