"""Checks each measurement, and writes them all as JSON and as Markdown."""

import datetime
import json
import os
import platform
from pathlib import Path
from typing import Any

from benchmarks import scorecard
from benchmarks.catalog import Workloads
from benchmarks.contenders import COMPILED, GRAPH, PEERS, REFERENCE, TITLES
from benchmarks.scorecard import number
from webml._benchmark.framework import Figures
from webml._benchmark.workloads import Step, Workload, WrongResultError

_FORMAT_VERSION = 1
_GIB = 1 << 30
_SMOKE_NOTICE = "**Smoke test at toy sizes: these figures say nothing about speed.**"
# A column's title, whether Chromium is the numerator, and the others, of which the best counts.
_RATIOS = (
    ("Chromium ÷ PyTorch", True, (REFERENCE,)),
    ("Chromium ÷ graph or compiled", True, (GRAPH, COMPILED)),
    ("Best peer ÷ Chromium", False, PEERS),
    ("wgpu ÷ Chromium", False, ("wgpu",)),
)


class Report:
    """Results by workload and contender. One that is not right has an `error` and no `value`."""

    def __init__(self, workloads: Workloads, contenders: list[str], *, smoke: bool) -> None:
        self._workloads = workloads
        self._contenders = contenders
        self._smoke = smoke
        self._date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self.setups = {"Host": _describe_host()}
        self.results: dict[str, dict[str, Figures]] = {name: {} for name in workloads}

    @property
    def has_failures(self) -> bool:
        return any("error" in result for row in self.results.values() for result in row.values())

    def add(self, name: str, contender: str, workload: Workload, figures: Figures) -> str:
        """Check and keep a measurement, and return the text that tells of it."""
        result = self.results[name][contender] = dict(figures)
        reference = self.results[name].get(REFERENCE, {})
        if "error" not in result:
            try:
                checks = [workload.check(result)]
                if contender != REFERENCE and "value" in reference:
                    checks += filter(None, [workload.compare(result, reference)])
                result.update(checks=checks, value=workload.value(result["seconds"]))
            except WrongResultError as error:
                result["error"] = f"wrong result: {error}"
        result.pop("samples", None)
        label = f"{contender:<17}{name:<27}"
        if "error" in result:
            return f"{label}FAILED: {result['error'].rstrip()}"
        notes = list(result["checks"])
        if isinstance(workload, Step):
            if "dispatches" in result:
                notes.insert(0, f"{result['dispatches']:.0f} dispatches")
            if result["peak_bytes"]:
                notes.insert(0, f"{number(result['peak_bytes'] / _GIB)} GiB")
        line = f"{label}{number(result['value']):>9} {workload.unit:<9}{'; '.join(notes)}"
        return f"{line}\n{result['profile']}\n" if "profile" in result else line

    def write(self, folder: Path) -> None:
        workloads = {
            name: {"workload": repr(workload), "unit": workload.unit, "results": self.results[name]}
            for name, workload in self._workloads.items()
        }
        document = {
            "version": _FORMAT_VERSION,
            "date": self._date,
            "smoke": self._smoke,
            "setups": self.setups,
            "workloads": _without_non_finite(workloads),
        }
        (folder / "results.json").write_text(json.dumps(document, indent=1) + "\n", "utf-8")
        (folder / "results.md").write_text(self.markdown(), "utf-8")

    def markdown(self) -> str:
        ratios = [
            (title, is_numerator, others)
            for title, is_numerator, others in _RATIOS
            if "chromium" in self._contenders and set(others) & set(self._contenders)
        ]
        header = ["", *(TITLES[each] for each in self._contenders), *(each[0] for each in ratios)]
        rows = [header, ["---", *["---:"] * (len(header) - 1)]]

        def add_row(label: str, row: dict[str, Figures], shown: str, cost: str, by: int) -> None:
            cells = [_cell(row.get(contender), shown, by) for contender in self._contenders]
            costs = {
                contender: result[cost]
                for contender, result in row.items()
                if "value" in result and result[cost]
            }
            rows.append([label, *cells, *(_ratio(costs, *each[1:]) for each in ratios)])

        for name, workload in self._workloads.items():
            row = self.results[name]
            add_row(f"{name}, {workload.unit}", row, "value", "seconds", 1)
            if isinstance(workload, Step):
                add_row(f"{name}, peak GiB", row, "peak_bytes", "peak_bytes", _GIB)

        parts = [_SMOKE_NOTICE] if self._smoke else []
        parts.append(_table(rows))
        if ratios:
            parts.append("Ratios are of time or of memory, and against PyTorch in float32.")
        if lines := scorecard.rows(self.results):
            summary = [
                ["Scorecard, in Chromium", "Figure", "Beside"],
                ["---", "---:", "---"],
                *lines,
            ]
            parts.append(_table(summary))
        if REFERENCE not in self._contenders:
            parts.append("PyTorch did not run, so losses and tokens were not compared with its.")
        parts.append("\n".join(f"- {title}: {text}" for title, text in self.setups.items()))
        failures = [
            f"- {name} failed on {TITLES[contender]}: {result['error'].splitlines()[0]}"
            for name, row in self.results.items()
            for contender, result in row.items()
            if "error" in result
        ]
        if failures:
            parts.append("Failures:\n\n" + "\n".join(failures))
        return "\n\n".join(parts) + "\n"


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(result: Figures | None, key: str, divisor: int) -> str:
    if result is None:
        return ""
    if "error" in result:
        return "failed"
    return number(result[key] / divisor) if result[key] else ""


def _ratio(costs: dict[str, float], is_numerator: bool, others: tuple[str, ...]) -> str:
    known = [costs[contender] for contender in others if contender in costs]
    if not known or "chromium" not in costs:
        return ""
    ratio = costs["chromium"] / min(known)
    return number(ratio if is_numerator else 1 / ratio)


def _without_non_finite(value: Any) -> Any:
    """Return the value with null for NaN and infinities, which JSON lacks."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _describe_host() -> str:
    system = f"{platform.system()} {platform.machine()}"
    return f"{system}, {os.cpu_count()} CPU cores, Python {platform.python_version()}"
