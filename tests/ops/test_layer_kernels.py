"""The kernels of whole layers, at odd sizes, against their compositions in float64 on the CPU."""

import pytest
from lowering import TARGETS, posing_as
from test_fused_ops import compare

import webml
import webml.nn.functional as F
from webml import nn
from webml.ops.recurrence import Weights, recur

slow = pytest.mark.slow


def convolution(image, weight, **options):
    return lambda x, w, b: F.conv2d(x, w / 3, b, **options).tanh(), image, weight, weight[:1]


def transposed(grid, weight, **options):
    bias = (weight[1] * options.get("groups", 1),)
    return lambda x, w, b: F.conv_transpose2d(x, w / 3, b, **options).tanh(), grid, weight, bias


def recurrence(mode, gates, sizes, units, directions):
    def layer(x, hidden, cell, *parameters):
        weights = [
            Weights(*(each[way] / 3 for each in parameters), None) for way in range(directions)
        ]
        y, last = recur(mode, x, sizes, (hidden, cell) if mode == "LSTM" else (hidden,), weights)
        return webml.cat([each.flatten() for each in (y, cell, *last)])

    state, rows = (directions, sizes[0], units), (directions, gates * units)
    return layer, (sum(sizes), 3), state, state, (*rows, 3), rows, (*rows, units), rows


def resized(shape, **options):
    return lambda x: F.interpolate(x, **options), shape


def group_norm(shape, groups):
    return lambda x, w, b: F.group_norm(x + 5, groups, w, b).tanh(), shape, shape[1:2], shape[1:2]


CASES = {
    "convolution": convolution((2, 3, 9, 11), (6, 3, 3, 3), padding=1),
    "strided": convolution((2, 5, 8, 8), (7, 5, 3, 3), padding=1, stride=2),
    "depthwise": convolution((2, 6, 7, 8), (6, 1, 3, 3), padding=1, groups=6),
    "depthwise, strided": convolution((2, 3, 7, 9), (6, 1, 5, 3), groups=3, stride=2),
    "depthwise, in parts": convolution((9, 2, 40, 40), (2, 1, 3, 3), groups=2),
    "pointwise": convolution((3, 8, 5, 7), (10, 8, 1, 1)),
    "pointwise, strided": convolution((3, 8, 4, 4), (12, 8, 1, 1), stride=2),
    "grouped and dilated": convolution(
        (1, 40, 6, 6), (10, 20, 3, 2), groups=2, dilation=(2, 1), stride=(1, 3), padding=3
    ),
    "strided and dilated": convolution((2, 5, 9, 9), (8, 5, 3, 3), stride=2, dilation=2),
    "one window": convolution((2, 5, 5, 4), (8, 5, 4, 4), stride=3),
    "one long filter": (lambda x, w: F.conv2d(x, w / 99), (1, 210, 7, 9), (1, 210, 7, 7)),
    "transposed": transposed((2, 5, 3, 4), (5, 6, 4, 4), stride=2, padding=1, output_padding=1),
    "transposed, in groups": transposed((2, 4, 1, 3), (4, 3, 4, 2), stride=3, groups=2),
    "lstm": recurrence("LSTM", 4, (5, 5, 3, 1), 7, 2),
    "lstm, wide": recurrence("LSTM", 4, (2, 2), 64, 1),
    "gru": recurrence("GRU", 3, (6, 6, 6), 12, 2),
    "tanh": recurrence("RNN_TANH", 1, (3, 2), 9, 1),
    "relu": recurrence("RNN_RELU", 1, (1,), 5, 2),
    "group norm": group_norm((3, 6, 5, 7), 2),
    "group norm in quads": group_norm((2, 6, 2052), 3),
    "group norm of vectors": group_norm((67, 12), 3),
    "rms norm": (lambda x, w: F.rms_norm(x + 1, w.shape, w), (7, 3, 11), (3, 11)),
    "grouped heads": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        *[(2, heads, 19, 6) for heads in (6, 2, 3)],
    ),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), (2, 3, 7, 10)),
    "average pool": (lambda x: F.avg_pool2d(x, (2, 3), (2, 1), 1), (2, 3, 7, 10)),
    "nearest": resized((2, 3, 5, 7), scale_factor=(3, 1.7)),
    "nearest-exact": resized((2, 3, 9, 7), size=(4, 11), mode="nearest-exact"),
    "linear": resized((2, 3, 7), size=30, mode="linear", align_corners=True),
    "bilinear": resized((2, 3, 9, 4), size=(4, 13), mode="bilinear"),
    "bicubic": resized((1, 2, 5, 9), scale_factor=(2.5, 0.5), mode="bicubic"),
    "bicubic, from one": resized((1, 2, 1, 6), size=(5, 1), mode="bicubic", align_corners=True),
}
QUICK = ["strided", "depthwise, strided", "lstm", "gru", "group norm", "bilinear", "bicubic"]


def check(device, name, strided=False):
    compare(device, *CASES[name], strided=strided, tolerance=1e-4)


def check_as_on_hardware(device, name):
    with posing_as(TARGETS["default limits"]):
        check(device, name, strided=True)


@pytest.mark.parametrize("name", [x if x in QUICK else pytest.param(x, marks=slow) for x in CASES])
def test_a_layer_equals_its_composition(run_gpu, name):
    run_gpu(check, name)


@slow
@pytest.mark.parametrize("name", CASES)
def test_a_layer_does_so_unrolled_and_within_default_limits(run_gpu, default_limits, name):
    run_gpu(check_as_on_hardware, name)


def penalty(device, name):
    function, *shapes = CASES[name]

    def gradient(x, *rest):
        return webml.autograd.grad(function(x, *rest).square().sum(), x, create_graph=True)[0]

    compare(device, gradient, *shapes, tolerance=1e-3)


@slow
@pytest.mark.parametrize("name", [*QUICK, "rms norm", "average pool", "max pool", "grouped heads"])
def test_a_layer_has_second_derivatives(run_gpu, name):
    run_gpu(penalty, name)


def decode(device):
    """Return what a norm, two thin products and a write to a cache give, and their kernels."""
    webml.manual_seed(0)
    layers = nn.ModuleList([nn.LayerNorm(37), nn.RMSNorm(37), nn.Linear(37, 45), nn.Linear(37, 9)])
    for parameter in layers.parameters():
        nn.init.normal_(parameter)
    norm, rms, wide, narrow = layers.to(device)
    x, cache = (webml.randn(1, 37) + 100).to(device), webml.zeros(4, 30, device=device)
    place = webml.tensor([2], device=device)
    cache.tolist()
    with webml.no_grad(), webml.profile() as profile:
        hidden = norm(x)
        projected = wide(hidden)
        cache.index_copy_(0, place, projected[:, 15:])
        results = [projected, cache, narrow(hidden).tanh()]
        results.append(narrow(rms(x)))
        del hidden
        results = [each.cpu() for each in results]
    return results, [kernel.name for kernel in profile.kernels]


def check_decode(device):
    found, names = decode(device)
    webml.testing.assert_close(found, decode("cpu")[0], rtol=1e-4, atol=1e-3)
    return names


def test_thin_products_take_in_the_norm_and_the_write_to_a_cache(run_gpu):
    assert sorted(run_gpu(check_decode)) == [
        "normalized_matvec 1x45x37+scatter",
        "normalized_matvec 1x9x37",
        "normalized_matvec 1x9x37+tanh",
    ]


def gate(device):
    """Return what gated MLPs give for two rows, and their kernels. The last factor is kept."""
    webml.manual_seed(0)
    x, wide, narrow = (webml.randn(*shape).to(device) for shape in ((2, 20), (72, 20), (9, 36)))
    halves = wide.half() / 4, narrow.half() / 4
    halves[1].tolist()
    with webml.no_grad(), webml.profile() as profile:
        first, second = F.linear(F.rms_norm(x, (20,)).half(), halves[0]).chunk(2, -1)
        results = [F.linear(F.silu(first) * second, halves[1]).float() + x[:, :9]]
        factor = first.float().tanh() * 3
        results += [F.linear(factor, narrow), factor]
        results = [each.cpu() for each in results]
    return results, [kernel.name for kernel in profile.kernels]


def check_gate(device):
    found, names = gate(device)
    webml.testing.assert_close(found, gate("cpu")[0], rtol=2e-3, atol=1e-2)
    return names


def test_thin_products_take_in_a_conversion_and_the_maps_of_their_factor(run_gpu):
    assert sorted(run_gpu(check_gate)) == [
        "copy+tanh+mul",
        "matvec 2x9x36",
        "normalized_matvec 2x72x20",
        "sigmoid+mul+mul+matvec 2x9x36+copy+add",
    ]


@slow
@pytest.mark.parametrize("check_fused", [check_decode, check_gate])
def test_thin_products_do_so_within_default_limits(run_gpu, default_limits, check_fused):
    assert any("normalized_matvec" in kernel for kernel in run_gpu(check_fused))
