"""Runs the kernels for subgroups as if those had another width, through workgroup memory."""

import re

# Unless a test sets this, a GPU that has subgroups uses its own.
WIDTH = None

_FUNCTIONS = """
var<workgroup> exchanged: array<vec2f, THREADS>;
var<private> own_thread: u32;

fn subgroupShuffleXor(value: vec2f, mask: u32) -> vec2f {
  workgroupBarrier();
  exchanged[own_thread] = value;
  workgroupBarrier();
  return select(vec2f(nan()), exchanged[own_thread ^ mask], mask < subgroup_width);
}

fn subgroupBroadcastFirst(thread: u32) -> u32 { return thread / subgroup_width * subgroup_width; }

fn subgroupAll(condition: bool) -> bool { return condition; }
"""


def emulate(source, has_subgroups):
    if has_subgroups and WIDTH is None:
        return source
    source = re.sub(r"enable subgroups;\n.*\n|, @builtin\(subgroup_\w+\) \w+: u32", "", source)
    constant = f"const subgroup_width = {WIDTH or 16}u;"
    source = source.replace("var<private> subgroup_width: u32;", constant)
    source = source.replace("subgroup_width = width;", "own_thread = thread;")
    source = source.replace("subgroup_lane = lane;", "subgroup_lane = thread % subgroup_width;")
    return source + _FUNCTIONS
