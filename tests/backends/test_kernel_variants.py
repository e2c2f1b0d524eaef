"""The kernels that only real GPUs get: their tiles, unrolled loops, quads and tensor cores."""

import contextlib
import dataclasses

import numpy as np
import pytest
from tensor_core_emulation import emulate

import webml
import webml.nn.functional as F
from webml.backends.webgpu import backend, builder, tuning
from webml.backends.webgpu.adapter import TENSOR_CORES


@contextlib.contextmanager
def posing_as(vendor, **changes):
    """Choose kernels as for another GPU, and yield the profile of those that run."""
    webml.webgpu.synchronize()
    real, row = backend.device.adapter, tuning.TUNINGS[vendor]
    backend.device.adapter = dataclasses.replace(real, vendor=vendor, is_software=False)
    tuning.TUNINGS[vendor] = row._replace(**changes)
    try:
        with webml.profile() as profile:
            yield profile
    finally:
        backend.device.adapter, tuning.TUNINGS[vendor] = real, row


@contextlib.contextmanager
def tensor_cores():
    """Use the real ones where there are any, and else emulate them."""
    webml.webgpu.synchronize()
    real, shader = backend.device.adapter, builder.Shader
    if not real.has_tensor_cores:
        limits = real.limits | {"maxComputeWorkgroupStorageSize": 24 << 10}
        features = real.features | {TENSOR_CORES}
        backend.device.adapter = dataclasses.replace(real, features=features, limits=limits)
        builder.Shader = lambda source, bindings: shader(
            emulate(source) if "subgroupMatrix" in source else source, bindings
        )
    try:
        with webml.profile() as profile:
            yield profile
    finally:
        backend.device.adapter, builder.Shader = real, shader


def random(*shape, dtype=webml.float32):
    return webml.randn(shape).to(dtype)


def assert_same(function, inputs, device, tolerance):
    """Compare a function's value and gradients with those in float64 on the CPU."""
    results = []
    for convert in (lambda x: x.to(device), lambda x: x.double()):
        leaves = [convert(x).requires_grad_() for x in inputs]
        y = function(*leaves)
        weights = webml.randn(y.shape, generator=webml.Generator().manual_seed(1)).to(
            inputs[0].dtype
        )
        results.append([y.detach(), *webml.autograd.grad(y, leaves, convert(weights))])
    for actual, expected in zip(*results, strict=True):
        expected = expected.numpy()
        bound = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=0, atol=bound)


def check_tile(device, vendor, tile):
    with posing_as(vendor, matmul={tile: (1, 1)}, cores=1, busy_threads=1) as profile:
        assert_same(F.linear, [random(140, 37), random(72, 37), random(72)], device, 1e-5)
    assert any(f"TILE_ROWS = {tile.rows}u" in kernel.source for kernel in profile.kernels)


@pytest.mark.parametrize("vendor", ["nvidia", "other"])
def test_the_largest_matmul_tile_agrees_with_the_cpu(run_gpu, vendor):
    run_gpu(check_tile, vendor, next(iter(tuning.TUNINGS[vendor].matmul)))


def check_split(device):
    left, right, bias = random(9, 3001), random(3001, 11), random(11)
    with webml.profile() as profile:
        result = (webml.addmm(bias.to(device), left.to(device), right.to(device))).relu().cpu()
    np.testing.assert_allclose(result, (left.double() @ right.double() + bias).relu(), atol=1e-3)
    assert "matmul_parts+relu" in [kernel.name for kernel in profile.kernels]


def test_a_long_depth_is_split_and_the_parts_take_the_fused_maps(run_gpu):
    run_gpu(check_split)


def check_conditions(device):
    def chain(y):
        for _ in range(5):
            y = (y > 0.3) * y % 3
        return y

    x = webml.arange(64.0).view(8, 8) % 5
    with webml.profile() as profile:
        result = chain(x.to(device) @ x.T.to(device)).tolist()
    assert result == chain(x @ x.T).tolist()
    assert max(kernel.name.count("remainder") for kernel in profile.kernels) == 5


def test_a_long_chain_of_conditions_compiles(run_gpu):
    run_gpu(check_conditions)


def check_quads(device):
    def chain(x, row, column):
        return F.gelu(x * row, approximate="tanh") / column.abs().sqrt()

    with posing_as("other") as profile:
        assert_same(chain, [random(12, 8).T, random(12), random(8, 1)], device, 1e-5)
        whole = webml.arange(1.0, 257, device=device)
        assert (whole * 3 / 3 == whole).all()
        assert (whole.square().sqrt() == whole).all()
    assert any("map4(" in kernel.source for kernel in profile.kernels)


def test_maps_in_quads_agree_with_the_cpu(run_gpu):
    run_gpu(check_quads)


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def check_attention(device):
    with posing_as("nvidia") as profile:
        assert_same(causal_attention, [random(1, 2, 75, 20) for _ in "qkv"], device, 1e-5)
    assert any("STREAMED = 32u" in kernel.source for kernel in profile.kernels)


def test_unrolled_attention_agrees_with_the_cpu(run_gpu):
    run_gpu(check_attention)


def check_tensor_core_matmul(device):
    is_real = has_tensor_cores()
    sizes = [(70, 37, 44), *([(1031, 67, 2053), (1536, 96, 1536), (64, 9000, 64)] * is_real)]
    with tensor_cores() as profile:
        for rows, depth, columns in sizes:
            shapes = [(rows, depth), (columns, depth), (columns,)]
            assert_same(F.linear, [random(*s, dtype=webml.float16) for s in shapes], device, 2e-3)
    products = [kernel.name for kernel in profile.kernels if kernel.name.startswith("matmul ")]
    assert profile.kernels
    assert not products


@pytest.mark.slow
def test_tensor_core_matmul_agrees_with_the_cpu(run_gpu):
    run_gpu(check_tensor_core_matmul)


def check_tensor_core_attention(device):
    is_real = has_tensor_cores()
    with tensor_cores() as profile:
        for shape in [(1, 1, 75, 20), *([(2, 3, 333, 64), (1, 2, 130, 128)] * is_real)]:
            inputs = [random(*shape, dtype=webml.float16) for _ in "qkv"]
            assert_same(causal_attention, inputs, device, 4e-3)
    assert "attention_key_gradients on tensor cores" in [kernel.name for kernel in profile.kernels]


def has_tensor_cores():
    return webml.webgpu.info()["has_tensor_cores"]


@pytest.mark.slow
def test_tensor_core_attention_agrees_with_the_cpu(tab):
    if tab.call(has_tensor_cores):
        tab.call(check_tensor_core_attention, "webgpu")
    else:
        # Emulated halves take twice the workgroup memory, which only wgpu lets pass.
        check_tensor_core_attention("webgpu")
