"""The SIMD kernels of a tab give what NumPy does, and NumPy takes over where they are absent."""

import contextlib
import itertools
import math
import sys
from collections import Counter
from types import SimpleNamespace as Namespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from preludes import NO_JSPI, NO_WEBGPU

import webml
from webml.backends.cpu import simd
from webml.backends.cpu.kernels import KERNELS
from webml.core.maps import ARITY
from webml.ops.twister import Twister

EXACT_MAPS = """add sub mul div copy neg abs where sqrt rsqrt relu relu_backward leaky_relu
leaky_relu_backward sigmoid_backward tanh_backward"""
# The error that is allowed, in units of float32's epsilon: relative, and absolute.
ROUNDED_MAPS = {
    "exp": (1.5, 0),
    "log": (1.5, 0),
    "tanh": (2.5, 0),
    "sigmoid": (2.5, 1e-31),
    "erf": (3, 0),
    "gelu": (3, 1),
    "gelu_tanh": (3, 1),
    "gelu_backward": (3, 2),
    "gelu_tanh_backward": (3, 1),
}
AWKWARD = [0, 1e-45, 1e-39, 1e-20, 0.5, 1, 20, 87.4, 88.72, 88.73, 103.9, 1e19, 3e38, math.inf]


@contextlib.contextmanager
def only_numpy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simd, "module", lambda: None)
        yield


@contextlib.contextmanager
def counting():
    """Count the runs of each kernel, so that NumPy cannot pass a test in its place."""
    counts, ran = Counter(), simd.ran

    def counted(kernel, *arguments):
        has_run = ran(kernel, *arguments)
        counts[kernel] += has_run
        return has_run

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(simd, "ran", counted)
        yield counts


def both(kernel, compute):
    """Return what a function gives with the kernel, and with NumPy alone."""
    with counting() as counts:
        result = compute()
        assert counts[kernel]
        with only_numpy():
            return result, compute()


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def layouts(values):
    """Yield an array's values in row-major order, in column-major order, and with gaps."""
    yield values.copy()
    yield np.array(values, order="F")
    gapped = np.full([2 * size + 1 for size in values.shape], np.nan, values.dtype)
    inner = gapped[(slice(1, None, 2),) * values.ndim]
    inner[...] = values
    yield inner


def mapped(function, inputs, output):
    dtype = webml.float64 if output.dtype == np.float64 else webml.float32
    KERNELS["map"](function, dtype, *inputs, output)
    return output


def check_products():
    sizes = [(1, 1, 1), (3, 1, 5), (7, 13, 9), (67, 259, 5), (5, 6, 267), (1, 2053, 7), (9, 5, 1)]
    for rows, depth, columns in [*sizes, (1, 3, 2051)]:
        # Sums of small integers are exact in any order.
        a, b, addend = (
            np.rint(3 * noise(*shape))
            for shape in ((rows, depth), (depth, columns), (rows, columns))
        )
        for left, right in itertools.product(layouts(a), layouts(b)):
            for output in layouts(addend):
                assert simd.ran("matmul", left, right, output, output)
                assert_array_equal(output, a @ b + addend)
                assert simd.ran("matmul", left, right, None, output)
                assert_array_equal(output, a @ b)
                assert output.base is None or np.isnan(output.base).sum() > 3 * output.size

    a, b, bias = map(webml.from_numpy, (noise(2, 1, 5, 7), noise(3, 7, 9), noise(9)))
    a[0, 0, 1, 2], b[1, 6, 8] = math.nan, math.inf
    for compute in (
        lambda: a @ b,
        lambda: a[:, :, :1].expand(2, 3, 5, 7) @ b[:, :1].expand(3, 7, 9),
        lambda: webml.baddbmm(bias, a[1].expand(3, 5, 7), b),
        lambda: webml.addmm(bias.half(), a[1, 0].half().round(), b[0].half().round()),
        lambda: a.bfloat16().round() @ b.bfloat16().round(),
    ):
        result, expected = both("matmul", compute)
        webml.testing.assert_close(result, expected, equal_nan=True)
    assert webml.addmm(bias, webml.ones(2, 0), webml.ones(0, 9)).equal(bias.expand(2, 9))


def check_exact_maps():
    special = np.array([*AWKWARD, *np.negative(AWKWARD), math.nan], np.float32)
    for function in EXACT_MAPS.split():
        inputs = np.meshgrid(*[special] * ARITY[function], sparse=True)
        shape = np.broadcast(*inputs, 0).shape
        run = lambda: mapped(function, inputs, np.empty(shape, np.float32))  # noqa: B023, E731
        assert_array_equal(*both("map", run), function)
    for shape in [(1,), (3, 259), (2, 5, 3), (516,)]:
        mask, values = noise(*shape)[::-1] > 0, noise(*shape)
        for x, output in itertools.product(layouts(values), layouts(values)):
            with counting() as counts:
                assert_array_equal(mapped("where", (mask, x, 2), output), np.where(mask, values, 2))
                assert_array_equal(mapped("mul", (output, x), output), np.where(mask, x, 2) * x)
            assert counts["map"] == 2


def check_rounded_maps():
    sizes = [*AWKWARD, *np.geomspace(1e-6, 110, 4001), *np.linspace(0, 6, 4001)]
    x = np.array([*sizes, *np.negative(sizes), math.nan], np.float32)
    for function, errors in ROUNDED_MAPS.items():
        inputs = (1, x)[-ARITY[function] :]
        with counting() as counts:
            result = mapped(function, inputs, np.empty_like(x))
            expected = mapped(function, inputs, np.empty(x.shape)).astype(np.float32)
        assert counts["map"] == 1
        relative, absolute = np.multiply(errors, 2**-23)
        assert_allclose(result, expected, relative, absolute + 2e-45, err_msg=function)


def check_overlaps_go_to_numpy():
    values = np.arange(600, dtype=np.float32)
    webml.from_numpy(values[1:]).copy_(webml.from_numpy(values[:-1]))
    assert values.tolist() == [0, *range(599)]
    square = noise(5, 5)
    assert not simd.ran("matmul", square, square, None, square)


def check_reductions():
    values = noise(3, 7, 261)
    values[0, 1, 2], values[1, 2, 260], values[2, 3] = math.nan, math.inf, -math.inf
    all_dims = [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)]
    for x, dims in itertools.product(layouts(values), all_dims):
        for name, reference in (("sum", np.sum), ("mean", np.mean), ("amax", np.max)):
            with counting() as counts:
                result = getattr(webml.from_numpy(x), name)(dims).numpy()
                assert_allclose(result, reference(x.astype(float), dims), 2**-23)
            assert counts["accumulate"] == 1


def check_adam():
    def train(optimizer):
        weights = [webml.tensor(noise(size), requires_grad=True) for size in (1, 7, 130)]
        stepper = optimizer(weights, 0.1, weight_decay=0.3)
        for step in range(3):
            for weight in weights:
                weight.grad = webml.tensor(noise(3, len(weight))[step])
            stepper.step()
        return webml.cat(weights).detach().numpy()

    assert_array_equal(*both("adam", lambda: train(webml.optim.Adam)))
    assert_array_equal(*both("adam", lambda: train(webml.optim.AdamW)))


def check_random_numbers():
    def keyed(function):
        return function(3, 333, generator=webml.Generator().manual_seed(1)).numpy()

    def uniform(spent):
        twister = Twister(5)
        twister.units(spent, webml.float32)
        # The last range is so narrow that some numbers round to its end.
        ranges = [(624 * 14, -0.3, 0.7), (8195, 0, 1), (9000, 1, 1.000001), (5, 0, 1)]
        drawn = [twister.uniform(count, webml.float32, *ends) for count, *ends in ranges]
        return np.concatenate([*drawn, twister.state()])

    def normal():
        twister = Twister(5)
        return np.append(twister.normal(20_003, webml.float32, 1, 2, True), twister.state())

    assert_array_equal(*both("keyed", lambda: keyed(webml.rand)))
    assert_allclose(*both("keyed", lambda: keyed(webml.randn)), 0, 1e-6)
    for spent in (0, 3, 623):
        assert_array_equal(*both("twist", lambda: uniform(spent)))  # noqa: B023
    for kernel in ("twist", "box_muller"):
        assert_allclose(*both(kernel, normal), 0, 2e-6)


def losses():
    from webml.models import GPT2Config
    from webml.models.families import build_model

    webml.manual_seed(0)
    model = build_model(GPT2Config(11, 9, 18, 1, 2, dropout=0.1), "cpu")
    optimizer, ids = webml.optim.AdamW(model.parameters(), 0.01), webml.randint(11, (3, 9))
    results = []
    for _ in range(3):
        loss = model.loss(ids, ids)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        results.append(loss.item())
    return results


def check_training():
    result, expected = both("matmul", losses)
    assert result == losses()
    assert_allclose(result, expected, 1e-5)


CHECKS = [value for name, value in list(globals().items()) if name.startswith("check_")]


@pytest.mark.parametrize("check", CHECKS)
def test_kernels_agree_with_numpy(tab, check):
    tab.call(check)


def train_without_the_binary():
    def absent(path):
        raise FileNotFoundError(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simd, "__spec__", Namespace(loader=Namespace(get_data=absent)))
        patch.setattr(simd, "module", simd.module.__wrapped__)
        return simd.describe(), losses()


def test_a_tab_without_the_binary_uses_numpy(tab):
    name, result = tab.call(train_without_the_binary)
    assert (name, tab.call(simd.describe)) == ("NumPy", "WebAssembly SIMD")
    assert_allclose(result, losses(), 1e-5)


def test_the_site_is_built_without_a_compiler(tmp_path, monkeypatch, capsys):
    from webml.cli import cache

    monkeypatch.setenv("WEBML_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_pip", lambda: [sys.executable, "-c", "exit('error: offline')"])
    assert cache._compiled.__wrapped__(()) is None
    assert "NumPy alone, since pip failed (error: offline)" in capsys.readouterr().err


def check_all_above_two_gibibytes():
    assert not simd.module.cache_info().currsize
    # Untouched pages cost no memory. The smaller blocks fill what gaps are left below.
    ballast = []
    for size in (1 << 28, 1 << 20, 1 << 12, 1 << 6):
        while (block := np.empty(size, np.uint8)).ctypes.data < 1 << 31:
            ballast.append(block)
        ballast.append(block)
    assert noise(67, 259).ctypes.data >= 1 << 31
    for check in CHECKS:
        check()


@pytest.mark.slow
def test_kernels_load_late_and_need_no_jspi_no_gpu_and_no_low_addresses(new_tab):
    with new_tab(prelude=NO_JSPI + NO_WEBGPU) as tab:
        tab.call(check_all_above_two_gibibytes)
