"""`webml.profile`, and the kernels that users write with `webml.wgsl_op`."""

import contextlib
import json
import sys
from unittest import mock

import numpy as np
import pytest

import webml
from webml.backends.webgpu import backend

# Each executor times kernels, and reports a shader that does not compile, in its own way.
pytestmark = pytest.mark.backends("wgpu", "chromium")


def check_profile(device, trace):
    x = webml.ones(8, 8, device=device)
    with webml.profile() as profile:
        for _ in range(3):
            y = (x * 2 + 1).tanh()
            y.tolist()
        product = x @ x
    assert product[0, 0].item() == 8

    counts = {kernel.name.split()[0]: kernel.count for kernel in profile.kernels}
    assert counts == {"mul+add+tanh": 3, "matmul": 1}
    assert all(
        kernel.milliseconds >= 0 and "fn main" in kernel.source for kernel in profile.kernels
    )
    assert profile.table().splitlines()[-1].split()[1:] == ["4", "total"]
    profile.export_chrome_trace(trace)
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"].split()[0] for event in events] == ["mul+add+tanh"] * 3 + ["matmul"]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_a_profile_counts_and_times_fused_kernels(run_gpu, tmp_path):
    run_gpu(check_profile, tmp_path / "trace.json")


@contextlib.contextmanager
def counting_query_sets():
    """Yield a function that tells how many the executor has made in the block."""
    executor = backend.device.executor
    if sys.platform != "emscripten":
        device = executor.device
        with mock.patch.object(device, "create_query_set", wraps=device.create_query_set) as spy:
            yield lambda: spy.call_count
        return
    from pyodide.code import run_js

    device = executor.bridge.device
    spy = """(device) => {
      let count = 0;
      const create = device.createQuerySet.bind(device);
      device.createQuerySet = (descriptor) => (count++, create(descriptor));
      return () => count;
    }"""
    try:
        yield run_js(spy)(device)
    finally:
        del device.createQuerySet


def check_many_runs(device):
    x = webml.ones(8, 8, device=device)
    with counting_query_sets() as count, webml.profile() as profile:
        for _ in range(40):
            _kept = (x * 2 + 1).tanh()
            backend.flush()
    starts = [event["ts"] for event in profile.trace_events()]
    assert count() <= 1
    # Each run has times of its own, though all of them were written to one place.
    assert len(starts) == 40 and starts == sorted(starts) and starts[0] < starts[-1]


def test_a_profile_stays_within_the_32_query_sets_of_metal(run_gpu):
    run_gpu(check_many_runs)


def check_custom_op(device):
    scaled_square = webml.wgsl_op(
        "scaled_square",
        inputs=["x", "a"],
        forward="return a * x * x;",
        backward={"x": "return gradient * 2 * a * x;", "a": "return gradient * x * x;"},
    )
    results = []
    for function in (scaled_square, lambda x, a: a * x * x):
        x = webml.arange(6.0, device=device).view(2, 3).requires_grad_()
        a = webml.tensor([0.5, -2], device=device, requires_grad=True)
        y = function(x.T, a)
        results.append([y.detach(), *webml.autograd.grad(y, (x, a), x.detach().T + 1)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual.cpu(), expected.cpu())

    with pytest.raises(NotImplementedError, match="GPU only"):
        scaled_square(webml.ones(2), 1.0)
    with pytest.raises(TypeError, match=r"scaled_square\(x, a\)"):
        scaled_square(x)
    with pytest.raises(NotImplementedError, match="no backward was given for x"):
        webml.wgsl_op("half", ["x"], "return x / 2;")(a).sum().backward()


def test_a_custom_op_broadcasts_and_has_gradients(run_gpu):
    run_gpu(check_custom_op)
