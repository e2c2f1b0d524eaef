"""Matrices in 8 and 4 bits: their format, and the kernels that read them in place."""

import numpy as np
import pytest
from lowering import TARGETS, lowered_for

import webml
import webml.nn.functional as F
from webml.core.packing import pack, unpack
from webml.ops.packed import PackedMatrix


def packed(rows, columns, bits, device):
    """Return a packed matrix, and the float64 weights that it stands for."""
    words = pack(np.random.default_rng(rows).normal(0, 0.3, (rows, columns)), bits)
    matrix = PackedMatrix(*(webml.from_numpy(each).to(device) for each in words), columns)
    return matrix, webml.from_numpy(unpack(*words, columns).astype(np.float64))


def assert_close(actual, expected, tolerance=1e-5):
    expected = expected.detach().numpy()
    bound = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual.detach().float().cpu().numpy(), expected, rtol=0, atol=bound)


@pytest.mark.parametrize("bits", [8, 4])
def test_each_block_is_as_exact_as_its_own_range_allows(bits):
    generator = np.random.default_rng(0)
    sizes = np.repeat(10.0 ** generator.integers(-12, 12, (3000, 3)), 32, 1)[:, :90]
    weights = (generator.uniform(-1, 1, sizes.shape) * sizes).astype(np.float32)
    steps = (unpack(*pack(weights, bits), 90) - weights) / (2 * sizes / (2**bits - 1))
    assert np.abs(steps).max() < 0.51
    assert steps.std() < 12**-0.5


@pytest.mark.parametrize("bits", [8, 4])
def test_constant_blocks_stay_and_bad_ones_show(bits):
    weights = np.repeat(np.float32([[0], [-1.5], [2], [2]]), 32, 1)
    weights[2:, 5] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        found = unpack(*pack(weights, bits), 32)
    np.testing.assert_array_equal(found[:2], weights[:2])
    assert not np.isfinite(found[2:, 5]).any()


def test_the_stored_format_stays():
    scales = np.uint32([[0xBF80_3F00]]).view(np.int32)  # An offset of -1, and a scale of a half.
    word = np.uint32(0xF3_62_51_40).view(np.int32)
    assert unpack(np.full((1, 8), word), scales, 4).tolist() == [[31, 39.5, 48, 120.5]]
    assert unpack(np.full((1, 4), word), scales, 8).tolist() == [[-1, -0.5, 0, 0.5, 1, 1.5, 2, 6.5]]


def check_kernels(device, bits):
    matrix, weights = packed(45, 70, bits, device)
    bias, gain = webml.randn(45), webml.randn(70)

    def layer(x, linear):
        return linear(F.rms_norm(x, (70,), gain.to(x), 1e-5), bias.to(x)).tanh()

    def exact(x, bias):
        return F.linear(x, weights, bias)

    x = webml.randn(2, 19, 70, dtype=webml.float64, requires_grad=True)
    ours = x.detach().float().to(device).requires_grad_()
    found, wanted = layer(ours, matrix.linear), layer(x, exact)
    assert_close(found, wanted)
    assert_close(*webml.autograd.grad(found.sum(), ours), *webml.autograd.grad(wanted.sum(), x))
    with webml.no_grad():
        assert_close(layer(ours[0, :2], matrix.linear), wanted[0, :2])
        assert_close(matrix.linear(ours[0, :2]), exact(x[0, :2], None))

    index = webml.tensor([[44, 0], [7, 7]])
    assert_close(matrix.look_up(index.to(device)), weights[index], 1e-7)
    for bad in (45, -1):
        with pytest.raises(IndexError):
            matrix.look_up(webml.tensor([bad], device=device)).tolist()


@pytest.mark.parametrize("bits", [8, 4])
def test_products_and_look_ups_read_the_packed_weights(run, bits):
    run(check_kernels, bits)


@pytest.mark.parametrize("dtype", [webml.float32, webml.float16, webml.bfloat16])
def test_the_loss_and_its_gradient_match_those_of_the_float_weights(dtype):
    matrix, weights = packed(3000, 70, 8, "cpu")
    x = webml.randn(9, 70, requires_grad=True)
    targets = webml.tensor([5, 2999, -100, 0, 1, 2, 3, 4, 5])
    with webml.autocast("cpu", dtype, dtype is not webml.float32):
        found = matrix.cross_entropy(x, targets)
        assert matrix.linear(x).dtype is dtype
    wanted = F.cross_entropy(F.linear(x.double(), weights), targets)
    tolerance = 20 * webml.finfo(dtype).eps if dtype is webml.float32 else webml.finfo(dtype).eps
    assert_close(found, wanted, tolerance)
    assert_close(*webml.autograd.grad(found, x), *webml.autograd.grad(wanted, x), 2 * tolerance)


@pytest.mark.parametrize("target", ["h100", "default limits"])
def test_a_norm_a_packed_product_and_its_maps_are_one_dispatch(target):
    with lowered_for(TARGETS[target]) as launches, webml.no_grad():
        matrix, _ = packed(64, 64, 4, "webgpu")
        x, gain, shift, bias = (webml.empty(1, 64, device="webgpu")[0] for _ in range(4))
        _kept = F.gelu(matrix.linear(F.layer_norm(x, (64,), gain, shift), bias))
    assert [launch.name.split()[0] for launch in launches] == ["normalized_matvec"]
