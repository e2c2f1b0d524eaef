"""Each fast path against its plain composition, which runs on the CPU in float64."""

import itertools

import numpy as np
import pytest
from side_by_side import agree, assert_same, normal, plain

import webml
import webml.nn.functional as F
from webml import nn
from webml.backends.webgpu import backend
from webml.ops import windows


def awkward(leaf):
    """Return the same values at an odd offset, with a gap after each row."""
    return F.pad(leaf, (1, 2))[..., 1:-2]


def results(device, dtype, function, shapes, strided):
    webml.manual_seed(0)
    values = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    leaves = [webml.tensor(each, dtype=dtype, device=device, requires_grad=True) for each in values]
    y = function(*(awkward(leaf) if strided else leaf for leaf in leaves))
    y.backward(webml.tensor(normal(*y.shape, seed=9), dtype=y.dtype, device=device))
    return plain([y, *(leaf.grad for leaf in leaves)])


def compare(device, function, *shapes, strided=False, tolerance=2e-5):
    found = results(device, webml.float32, function, shapes, strided)
    expected = results("cpu", webml.float64, function, shapes, strided)
    for place, (one, other) in enumerate(zip(found, expected, strict=True)):
        scale = max(other.std(), 1)
        assert_same(one / scale, other / scale, tolerance, f"{shapes}, result {place}")


def classes(like, count):
    """Return a target for each row. Some are -1."""
    return webml.arange(len(like), device=like.device) * 7 % (count + 1) - 1


ROW_KERNELS = {
    "softmax": lambda x, w, b: (x * w + b).softmax(1) + x.softmax(1),
    "log_softmax": lambda x, w, b: x.log_softmax(1) * w + b,
    "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    "cross_entropy": lambda x, w, b: (
        F.cross_entropy(x, classes(x, len(w)), ignore_index=-1, reduction="none") + w[0] + b[0]
    ),
}


def row_kernel(device, name):
    for rows, columns, strided in (
        (1, 1, False),
        (301, 33, True),
        (5, 768, False),
        (3, 5003, True),
    ):
        compare(device, ROW_KERNELS[name], (rows, columns), (columns,), (columns,), strided=strided)


@pytest.mark.parametrize("name", ROW_KERNELS)
def test_row_kernels(run_gpu, name):
    run_gpu(row_kernel, name)


def batch_norm(device, shape, strided):
    def normalize(x, weight, bias):
        mean, variance = x.new_zeros(len(weight)), x.new_ones(len(weight))
        y = F.batch_norm(x + 10, mean, variance, weight, bias, training=True)
        return y + F.batch_norm(x, mean, variance, weight, bias)

    compare(device, normalize, shape, shape[1:2], shape[1:2], strided=strided, tolerance=1e-4)


@pytest.mark.parametrize(
    ("shape", "strided"), [((5, 2, 40_001), False), ((1031, 67), False), ((3, 5, 7, 9), True)]
)
def test_batch_norm(run_gpu, shape, strided):
    run_gpu(batch_norm, shape, strided)


def attention(device, size, mask, p, causal, strided, lengths):
    def attend(q, k, v):
        bias = webml.tensor(normal(2, 1, q.shape[1], k.shape[1]), device=q.device)
        allowed = bias > -0.5
        allowed[0, :, -1] = False
        allowed[1, :, :, : k.shape[1] // 2] = False
        masks = {None: None, "bool": allowed, "float": bias.masked_fill(~allowed, -np.inf)}
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, masks[mask], p, causal)

    for queries, keys in lengths:
        shapes = [(2, length, 2, size) for length in (queries, keys, keys)]
        compare(device, attend, *shapes, strided=strided)


@pytest.mark.parametrize(
    ("size", "mask", "p", "causal", "strided"),
    [
        (8, None, 0.0, True, False),
        (20, "float", 0.3, False, True),
        pytest.param(8, "bool", 0.0, False, False, marks=pytest.mark.slow),
        pytest.param(32, None, 0.2, True, False, marks=pytest.mark.slow),
        pytest.param(64, None, 0.0, True, False, marks=pytest.mark.slow),
        pytest.param(128, None, 0.0, False, False, marks=pytest.mark.slow),
    ],
)
def test_attention(run_gpu, size, mask, p, causal, strided):
    run_gpu(attention, size, mask, p, causal, strided, [(1, 1), (1, 301), (67, 131), (131, 67)])


def kept_score_gradients(device, causal, queries, keys):
    def attend(q, k, v):
        mask = None if causal else webml.tensor(normal(queries, keys), device=q.device)
        return F.scaled_dot_product_attention(q, k, v, mask, 0.2, causal, enable_gqa=True)

    # What the keys' kernel leaves unwritten must not count.
    backend.poison_released = True
    try:
        with webml.profile() as profile:
            compare(device, attend, (1, 2, queries, 38), *[(1, 1, keys, 38)] * 2)
    finally:
        backend.poison_released = False
    assert any("fn kept_quad" in kernel.source for kernel in profile.kernels)


@pytest.mark.parametrize(
    ("causal", "queries", "keys"),
    [
        (True, 299, 259),
        pytest.param(True, 61, 290, marks=pytest.mark.slow),
        (False, 61, 257),
    ],
)
def test_attention_that_keeps_the_gradients_of_its_scores(run_gpu, causal, queries, keys):
    run_gpu(kept_score_gradients, causal, queries, keys)


CUTS = {
    "chunk": lambda x: [part.unflatten(2, (2, 4)).transpose(1, 2) for part in x.chunk(3, 2)],
    "unbind": lambda x: x.unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind(),
    "by head": lambda x: x.unflatten(2, (2, 12)).transpose(1, 2).chunk(3, 3)[::-1],
}


def joined_gradients(device):
    for name, cut in CUTS.items():
        with webml.profile() as profile:
            compare(device, lambda x, cut=cut: F.scaled_dot_product_attention(*cut(x)), (3, 7, 24))
        (keys,) = (kernel for kernel in profile.kernels if kernel.name == "attention_key_gradients")
        assert "dv_data" not in keys.source, f"{name}: the values' gradient has its own storage"


def test_attention_writes_its_gradients_where_they_are_joined(run_gpu):
    run_gpu(joined_gradients)


def copied_gradients(device, starts, keeps):
    leaves = [webml.tensor(normal(1, 2, 7, 4, seed=seed), device=device) for seed in range(3)]
    y = F.scaled_dot_product_attention(*[leaf.requires_grad_() for leaf in leaves])
    room = webml.zeros(1, 2, 7, 12, device=device)
    gradients = list(webml.autograd.grad(y, leaves, y.detach()))
    kept = gradients[:keeps]
    for start in starts:
        room[..., start : start + 4] = gradients.pop(0)
    return plain([room, *kept])


@pytest.mark.parametrize(("starts", "keeps"), [((8, 0, 4), 0), ((0, 2, 4), 0), ((0, 4, 8), 1)])
def test_gradients_that_overlap_or_are_needed_are_still_copied(run_gpu, starts, keeps):
    expected = copied_gradients("cpu", starts, keeps)
    for one, other in zip(run_gpu(copied_gradients, starts, keeps), expected, strict=True):
        assert_same(one, other, 1e-5, "")


def attention_memory(device):
    peaks = []
    for length in (128, 512):
        webml.webgpu.synchronize()
        webml.webgpu.empty_cache()
        webml.webgpu.reset_peak_stats()
        before = webml.webgpu.stats()["peak_bytes"]
        q, k, v = (webml.ones(1, 1, length, 8, device=device, requires_grad=True) for _ in range(3))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y.backward(webml.ones_like(y))
        webml.webgpu.synchronize()
        peaks.append(webml.webgpu.stats()["peak_bytes"] - before)
        del q, k, v, y
    return peaks


def test_attention_memory_grows_linearly(run_gpu):
    short, long = run_gpu(attention_memory)
    assert 0 < long <= 4 * short
    assert long < 512 * 512 * 4


def chunked_loss(device):
    for chunk, reduction in ((7, "mean"), (16, "sum")):

        def loss(x, weight, bias, chunk=chunk, reduction=reduction):
            targets, settings = (
                classes(x, len(weight)),
                {"ignore_index": -1, "reduction": reduction},
            )
            if x.dtype is webml.float64:
                return F.cross_entropy(F.linear(x, weight, bias), targets, **settings)
            options = nn.LinearCrossEntropyOptions(batch_chunk_size=chunk)
            return F.linear_cross_entropy(
                x, weight, targets, linear_bias=bias, options=options, **settings
            )

        compare(device, loss, (19, 12), (37, 12), (37,))


@pytest.mark.backends("cpu")
def test_the_loss_in_chunks(run):
    run(chunked_loss)


def mixed_precision(device):
    """A mean over many rows has gradients that float16 alone would flush to zero."""

    def loss(x, filters, table):
        with webml.autocast(x.device.type, enabled=x.dtype is webml.float32):
            features = F.layer_norm(F.conv1d(x, filters / 4).flatten(0, 1), (12,))
            return F.linear_cross_entropy(features, table / 4, classes(features, 36) + 1) * 1024

    compare(device, loss, (3, 4, 14), (6, 4, 3), (37, 12), tolerance=1e-2)


@pytest.mark.backends("cpu")
def test_losses_and_convolution_under_autocast(run):
    run(mixed_precision)


def in_pieces(torch, device, budget):
    F = torch.nn.functional
    x, w = (
        torch.tensor(normal(*shape), device=device, requires_grad=True)
        for shape in ((5, 4, 9, 11), (4, 4, 3, 3))
    )
    usual, windows.PATCH_ELEMENTS = windows.PATCH_ELEMENTS, budget
    try:
        y = F.conv2d(x, w / 6, stride=(2, 1), padding=(5, 1), dilation=(2, 1))
        y = F.conv_transpose2d(F.conv2d(y, w[..., :1, :1]), w / 6, stride=2)
        y = F.max_pool2d(y, 3, 2, 1)
        y.backward(torch.tensor(normal(*y.shape), device=device))
    finally:
        windows.PATCH_ELEMENTS = usual
    return y, x.grad, w.grad


@pytest.mark.parametrize("budget", [7000, 800], ids=["batches", "bands"])
@pytest.mark.backends("cpu")
def test_convolution_and_pooling_in_pieces(run, budget):
    agree(run, in_pieces, budget, tolerance=1e-4)


def window_sizes(torch, device):
    F = torch.nn.functional
    x, w = torch.tensor(normal(2, 2, 7, 10)), torch.tensor(normal(2, 2, 4, 4))
    found = []
    for kernel, stride, padding, flag in itertools.product(
        (1, 2, 3, 4), (1, 2, 3), (0, 1, 2), (0, 1)
    ):
        filters, is_set = w[..., :kernel, :kernel], bool(flag)
        found.append(F.conv2d(x, filters, None, stride, padding, 1 + flag))
        found.append(
            F.conv_transpose2d(x, filters, None, stride, padding, 2 * flag, 1, 1 + 2 * flag)
        )
        if 2 * padding <= kernel:
            found.append(F.max_pool2d(x, kernel, stride, padding, 1, is_set, return_indices=True))
            found.append(F.avg_pool2d(x, kernel, stride, padding, is_set))
            found.append(F.avg_pool2d(x, kernel, stride, padding, True, is_set))
    for size, mode in itertools.product(range(1, 24), ("nearest", "area", "bilinear", "bicubic")):
        corners = size % 2 == 0 if mode.startswith("bi") else None
        found.append(F.interpolate(x, size, mode=mode, align_corners=corners))
    found.append(F.interpolate(x[None], (3, 4, 5), mode="trilinear"))
    return found


def test_window_arithmetic_agrees_with_pytorch():
    agree(None, window_sizes)


def dropouts(device):
    webml.manual_seed(0)
    x = webml.ones(40, 50, 2, 2, device=device, requires_grad=True)
    for module, function, input, is_by_channel in (
        (nn.Dropout, F.dropout, x, False),
        (nn.Dropout1d, F.dropout1d, x.flatten(2), True),
        (nn.Dropout2d, F.dropout2d, x, True),
    ):
        y = module(0.75)(input)
        values = plain(y).reshape(2000, 4)
        assert set(values.ravel()) == {0, 4}
        assert values.mean() == pytest.approx(1, abs=0.15)
        assert (values.std(1).max() == 0) == is_by_channel
        assert_same(plain(webml.autograd.grad(y.sum(), x)[0]).reshape(2000, 4), values)
        assert module(0.75).eval()(input) is function(input, 0.75, training=False) is input

    noise = webml.tensor(normal(8000), device=device)
    values = plain(nn.AlphaDropout(0.3)(noise))
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.05)
    assert (values == np.median(values[values < -0.5])).mean() == pytest.approx(0.3, abs=0.03)
    assert F.alpha_dropout(noise) is noise

    logits = webml.tensor([0.25, 0.75], device=device).log().expand(2000, 2)
    choices = plain(F.gumbel_softmax(logits, hard=True))
    assert set(choices.ravel()) == {0, 1}
    assert choices.mean(0) == pytest.approx([0.25, 0.75], abs=0.04)


@pytest.mark.backends("cpu")
def test_dropouts_drop_what_they_should(run):
    run(dropouts)
