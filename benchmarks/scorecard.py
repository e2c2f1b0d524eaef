"""The few figures that sum up many workloads: means, worst cases, and PyTorch at its best."""

import math
import statistics
from collections.abc import Iterable

from benchmarks.contenders import COMPILED, GRAPH, REFERENCE
from webml._benchmark.everyday import CORE, OTHERS
from webml._benchmark.framework import Figures

Results = dict[str, dict[str, Figures]]

# The two smallest only measure the wait for the loss.
_LARGER = [name for name in CORE if name not in ("mlp", "small_cnn")]
_BESIDE = {REFERENCE: "PyTorch", GRAPH: "under a CUDA graph", COMPILED: "compiled"}
_PLAIN_ROWS = {
    "gpt2": "gpt2 step, ms",
    "tiny": "tiny step captured, ms",
    "item": "one op and `.item()`, ms",
    "decode": "GPT-2 decoding, tokens/s",
    "build": "building a 163M-parameter model on the CPU and moving it, s",
    "loader": "a loader's epoch, s",
}


def number(value: float) -> str:
    """Return three significant digits, or all those before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def rows(results: Results) -> list[list[str]]:
    """Return a title, a figure and a remark for each row whose workloads were all measured."""
    lines = [
        _mean(results, "eager step ÷ PyTorch eager, geometric mean of the nine", CORE),
        _worst(results, "the worst of the nine", CORE),
        _worst(results, "the worst of the other three", OTHERS),
        _mean(results, "their peak memory, geometric mean of all", CORE | OTHERS, key="peak_bytes"),
        _mean(results, "a new length on each step ÷ PyTorch, time", ["changing_length"]),
        _mean(results, "the same, peak memory", ["changing_length"], key="peak_bytes"),
        _mean(
            results,
            "captured ÷ PyTorch under CUDA graphs, geometric mean of the seven larger",
            [f"{name}-captured" for name in _LARGER],
            against=GRAPH,
        ),
        *(_plain(results.get(name, {}), title) for name, title in _PLAIN_ROWS.items()),
        _after_tuning(results),
    ]
    # One figure of a GPT is in the table already, and is no summary.
    is_summary = any(name in results for name in (*CORE, "changing_length", "gpt2-tuned"))
    return [line for line in lines if line and is_summary]


def _figure(row: dict[str, Figures], contender: str, key: str) -> float | None:
    result = row.get(contender, {})
    return result[key] if "value" in result else None


def _ratios(results: Results, names: Iterable[str], against: str, key: str) -> dict[str, float]:
    """Return Chromium's ratios, or none if one is missing, since the rest would flatter it."""
    ratios = {}
    for name in names:
        ours, theirs = (_figure(results.get(name, {}), who, key) for who in ("chromium", against))
        if not (ours and theirs):
            return {}
        ratios[name] = ours / theirs
    return ratios


def _mean(
    results: Results,
    title: str,
    names: Iterable[str],
    against: str = REFERENCE,
    key: str = "seconds",
) -> list[str]:
    ratios = _ratios(results, names, against, key)
    return [title, number(statistics.geometric_mean(ratios.values())), ""] if ratios else []


def _worst(results: Results, title: str, names: Iterable[str]) -> list[str]:
    ratios = _ratios(results, names, REFERENCE, "seconds")
    return (
        [title, number(max(ratios.values())), max(ratios, key=ratios.__getitem__)] if ratios else []
    )


def _plain(row: dict[str, Figures], title: str) -> list[str]:
    ours = _figure(row, "chromium", "value")
    others = {label: _figure(row, contender, "value") for contender, label in _BESIDE.items()}
    beside = "; ".join(f"{label} {number(value)}" for label, value in others.items() if value)
    return [title, number(ours), beside] if ours else []


def _after_tuning(results: Results) -> list[str]:
    row = results.get("gpt2-tuned", {})
    after, known = (_figure(row, who, "seconds") for who in ("unknown", "chromium"))
    if not (after and known):
        return []
    best = min(known, row["chromium"]["untuned_seconds"])
    unknown = row["unknown"]
    remark = (
        f"before tuning {number(unknown['untuned_seconds'] / best)}; tuning took "
        f"{number(unknown['tuning_seconds'])} s, and counted {unknown['tuning']['cores']} cores"
    )
    title = "gpt2 step on an adapter of unknown make, after tuning itself, ÷ the best"
    return [title, number(after / best), remark]
