"""GPU bytes, the wasm heap and the JS heap stay flat. `make soak` runs the long form."""

import functools
import gc
import itertools
import sys

import pytest

import webml
from webml.models import GPT2, GPT2Config

# What a run may add once it is warm, however long it is.
PYTHON_BLOCKS = 1000
JAVASCRIPT_BYTES = 400_000


def make_model():
    return GPT2(GPT2Config(32, 32, 32, 1, 2), device="webgpu")


def training():
    model = make_model()
    optimizer = webml.optim.AdamW(model.parameters())

    @webml.capture
    def step(ids):
        optimizer.zero_grad()
        loss = model.loss(ids[:, :-1], ids[:, 1:])
        loss.backward()
        optimizer.step()
        return loss

    for number in itertools.count():
        optimizer.param_groups[0]["lr"] = 1 / (1000 + number)
        yield step(webml.randint(32, (1, 5)).to("webgpu")).item()


def replaying():
    """A training step whose few kernels compile at once."""
    weight = webml.zeros(4, device="webgpu", requires_grad=True)
    optimizer = webml.optim.AdamW([weight])

    @webml.capture
    def step(x):
        optimizer.zero_grad()
        loss = (weight * x).sum()
        loss.backward()
        optimizer.step()
        return loss

    for number in itertools.count():
        optimizer.param_groups[0]["lr"] = 1 / (1000 + number)
        yield step(webml.rand(4).to("webgpu")).item()


def reading():
    x = webml.zeros(1, device="webgpu")
    while True:
        yield x.add_(1).item()


def generating():
    model = make_model().eval()
    for length in itertools.cycle([1, 30, 7, 2, 19, 40, 12, 5]):
        yield model.generate(webml.randint(32, (1, length)), 3, top_k=5).tolist()


@functools.cache
def started(loop):
    return loop()


def advance(loop, count):
    import pyodide_js

    for _ in itertools.islice(started(loop), count):
        pass
    gc.collect()
    stats = webml.webgpu.stats()
    flat = {name: stats[name] for name in ("live_bytes", "reserved_bytes", "pipelines")}
    return flat | {"wasm_bytes": pyodide_js._module.HEAP8.length}, sys.getallocatedblocks()


@pytest.fixture(scope="module")
def measured_tab(new_tab):
    # Without this, a measurement waits for the next collection, which can take 20 s.
    flags = ["--enable-blink-features=ForceEagerMeasureMemory"]
    with new_tab(flags=flags, whole_browser=True) as tab:
        tab.timeout = 3600
        yield tab


def measure(tab, loop, count):
    flat, blocks = tab.call(advance, loop, count)
    memory = tab.evaluate("performance.measureUserAgentSpecificMemory().then((m) => m.bytes)")
    return flat, blocks, memory


def long(*values):
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.soak])


@pytest.mark.parametrize(
    ("loop", "warm_up", "count"),
    [
        (reading, 200, 1200),
        (replaying, 40, 100),
        pytest.param(training, 40, 100, marks=pytest.mark.slow),
        pytest.param(generating, 16, 16, marks=pytest.mark.slow),
        long(reading, 2000, 100_000),
        long(training, 2000, 10_000),
        long(generating, 16, 200),
    ],
)
def test_memory_stays_flat(measured_tab, loop, warm_up, count):
    flat, blocks, javascript = measure(measured_tab, loop, warm_up)
    later, later_blocks, later_javascript = measure(measured_tab, loop, count)
    print(f"{later}: {later_blocks - blocks:+} objects, {later_javascript - javascript:+} JS bytes")
    assert later == flat
    assert later_blocks - blocks < min(PYTHON_BLOCKS, count)
    assert later_javascript - javascript < JAVASCRIPT_BYTES
