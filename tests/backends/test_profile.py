"""`webml.profile`, and the kernels that users write with `webml.wgsl_op`."""

import json

import numpy as np
import pytest

import webml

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
