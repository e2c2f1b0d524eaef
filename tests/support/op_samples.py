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


def quick_rows():
    """Leave out the files of long compositions, which bring many shaders and no new piece."""
    return [row for file in table_files() if not file.get("SLOW_ON_A_GPU") for row in file["ROWS"]]


@functools.cache
def launches_by_sample():
    """Return what each (row name, snippet, variant) launches on an NVIDIA GPU."""
    found = {}
    for row in quick_rows():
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
        for row in quick_rows()
        for snippet in row.snippets
        if row.has_given_values(snippet)
    ]
    launches = launches_by_sample()
    chosen = shader_forms.cover(launches, picked)
    # So may other values, such as an ignored target. Snippets that use more than maps therefore
    # run too, unless they need another of the kernels that are slow to compile.
    compiled = shader_forms.sources_of(x for sample in chosen for x in launches[sample])
    has_run = {(name, snippet) for name, snippet, variant in chosen if variant != "empty"}
    for sample, sources in ((each, shader_forms.sources_of(launches[each])) for each in launches):
        is_new = sample[2] == "plain" and sample[:2] not in has_run
        is_quick = not any(map(shader_forms.is_slow_to_compile, sources - compiled))
        if is_new and is_quick and not all(map(shader_forms.is_a_map, sources)):
            chosen.add(sample)
    return chosen
