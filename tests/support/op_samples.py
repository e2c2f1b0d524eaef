"""Loads the op table, and chooses the samples of it that `make test` runs on a GPU.

A software GPU would have to compile a kernel for nearly every sample. So all samples are lowered
with no GPU, and a few that have every form between them are run: see shader_forms.py.
"""

import functools
import runpy

import op_table
import shader_forms
from lowering import TARGETS, lowered_for
from paths import ROOT


@functools.cache
def table_files():
    return [runpy.run_path(str(path)) for path in sorted(ROOT.glob("tests/ops/rows_*.py"))]


def all_rows():
    return [row for file in table_files() for row in file["ROWS"]]


@functools.cache
def launches_by_sample():
    """Return what each (row name, snippet, variant) launches on an NVIDIA GPU."""
    found = {}
    for row in all_rows():
        # Strides are handled alike for all ops, so one snippet of a row will do.
        strided = row.samples(["strided"])[:1]
        for sample in op_table.references(row, row.samples(["plain", "half", "empty"]) + strided):
            with lowered_for(TARGETS["nvidia"]) as launches:
                op_table.evaluate_webml("webgpu", row.inputs, [sample])
            found[row.name, *sample] = launches
    return found


@functools.cache
def samples_for_a_gpu():
    # Picked values, such as NaN and ties, reach branches that no form tells apart.
    picked = [
        (row.name, snippet, "plain")
        for row in all_rows()
        for snippet in row.snippets
        if row.has_given_values(snippet)
    ]
    return shader_forms.cover(launches_by_sample(), picked)
