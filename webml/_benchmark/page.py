"""What the site's benchmark page calls. Sizes are chosen by name, and results are plain data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from webml import webgpu
from webml._benchmark.everyday import CORE, OTHERS, ChangingLength, Everyday
from webml._benchmark.framework import Figures
from webml._benchmark.inputs import BABY, GPT2, TINY, TOY
from webml._benchmark.workloads import (
    Decoding,
    Matmul,
    Training,
    Tuned,
    Workload,
    describe_webml,
    finish_webml,
    start_webml,
)

_EVERYDAY = "Everyday models"
_TUNING = "Tuning to this GPU"
# Their weights and optimizer alone take more than a laptop's share.
_LARGE = ("llama", "embeddings")


def _everyday(names: Iterable[str], **options: Any) -> dict[str, Workload]:
    titles = CORE | OTHERS
    return {titles[name]: Everyday(name, captured=False, **options) for name in names}


_TINY: dict[str, Workload] = {
    "tiny step, eager": Training(TINY, 12, captured=False),
    "tiny step, captured": Training(TINY, 12),
}
# By size, then by section, then by name.
_SIZES: dict[str, dict[str, dict[str, Workload]]] = {
    "toy": {
        "Products and GPTs": {
            "Matmul 64³": Matmul(64, 64, 64, brief=True),
            "Toy step, captured": Training(TOY, 2, brief=True),
            "Toy decoding": Decoding(TOY, 8, brief=True),
        },
        _EVERYDAY: _everyday(["mlp", "small_cnn"], toy=True, brief=True),
        _TUNING: {"Toy step, tuned": Tuned(TOY, 2, brief=True)},
    },
    "laptop": {
        "Products and GPTs": {
            "Matmul 2048³": Matmul(2048, 2048, 2048, repeats=4),
            **_TINY,
            "baby step, batch 8": Training(BABY, 8),
            "GPT-2 decoding": Decoding(GPT2, 128),
        },
        f"{_EVERYDAY}, with an eighth of the batch": {
            **_everyday([name for name in CORE | OTHERS if name not in _LARGE], share=1 / 8),
            "A new length on each step": ChangingLength(captured=False, share=1 / 8),
        },
        _TUNING: {"baby step, batch 8, tuned": Tuned(BABY, 8)},
    },
    "full": {
        "Products and GPTs": {
            "Matmul 4096³": Matmul(4096, 4096, 4096, repeats=8),
            **_TINY,
            "baby step": Training(BABY, 64),
            "gpt2 step": Training(GPT2, 4),
            "GPT-2 decoding": Decoding(GPT2, 128),
        },
        _EVERYDAY: {
            **_everyday(CORE | OTHERS),
            "A new length on each step": ChangingLength(captured=False),
        },
        _TUNING: {"gpt2 step, tuned": Tuned(GPT2, 4)},
    },
}


async def describe() -> dict[str, Any]:
    """Return the adapter, the size that suits it, and each size's sections and workloads."""
    return {
        "setup": await describe_webml(),
        "suggested": "toy" if webgpu.info()["is_software"] else "laptop",
        "sizes": {
            size: [
                {"section": section, "name": name}
                for section, workloads in sections.items()
                for name in workloads
            ]
            for size, sections in _SIZES.items()
        },
    }


async def _figures(workload: Workload) -> Figures:
    await start_webml(workload)
    figures = await finish_webml()
    return {**figures, "check": workload.check(figures)}


async def measure(size: str, section: str, name: str) -> dict[str, Any]:
    """Measure one workload, and raise if its result is wrong. Some have a `second` figure."""
    workload = _SIZES[size][section][name]
    figures = await _figures(workload)
    result = {
        "check": figures["check"],
        "value": workload.value(figures["seconds"]),
        "unit": workload.unit,
        "peakBytes": figures["peak_bytes"],
    }
    if isinstance(workload, Tuned):
        before = figures["untuned_seconds"]
        result["second"] = {"label": "before", "value": workload.value(before)}
        gain = f"{before / figures['seconds']:.2f} times as fast"
        result["check"] = (
            f"{gain}, after {figures['tuning_seconds']:.1f} s of tuning; {figures['check']}"
        )
    elif type(workload) is Everyday:
        captured = await _figures(replace(workload, captured=True))
        result["second"] = {"label": "captured", "value": workload.value(captured["seconds"])}
    return result
