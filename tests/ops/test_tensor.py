"""What the op table cannot compare: memory, devices, printing, and inputs that break frameworks."""

import copy
import functools
import pickle
from math import inf, nan

import numpy as np
import pytest
from checks import close, each_check, emitted

import webml
import webml.nn.functional as F


def check_no_overflow_inside_a_function(device):
    t = functools.partial(webml.tensor, device=device)
    close(t([44.0, 89, -100]).tanh(), [1, 1, -1])
    x = t([14.0, -14, 60], requires_grad=True)
    y = F.gelu(x, approximate="tanh")
    y.sum().backward()
    close(y, [14, 0, 60])
    close(x.grad, [1, 0, 1])
    close(F.gelu(t(1.0)), 0.8413447)
    close(F.gelu(t(1.0), approximate="tanh"), 0.8411920)


def check_negative_bases_and_nan(device):
    t = functools.partial(webml.tensor, device=device)
    close(t([-2.0, -2, 0, -4]) ** t([2, 3, 0, 1.5]), [4, -8, 1, nan])
    close(t([nan, 1]).max(), nan)
    close(t([nan, -1]).relu(), [nan, 0])
    assert t([1, nan, 2]).argmax().item() == 1
    close(t([[-200, -201], [0, -inf]]).softmax(1), [[0.7310586, 0.2689414], [1, 0]])


def check_more_than_one_workgroup_and_than_65535(device):
    assert webml.ones(768, device=device).sum().item() == 768
    assert webml.ones(2**24 + 2, device=device).sum().item() == 16777218
    assert (webml.zeros(16_777_217, device=device) + 1)[-1].item() == 1


def check_long_strided_sums_keep_their_digits(device):
    close(webml.full((200_000, 2), 0.1, device=device).mean(0), [0.1, 0.1], 1e-5)


def check_empty_tensors(device):
    assert webml.empty(0, 3, device=device).sum().item() == 0
    product = webml.empty(2, 0, device=device) @ webml.empty(0, 3, device=device)
    assert product.tolist() == [[0, 0, 0]] * 2


def check_cat_of_more_tensors_than_bindings(device):
    pieces = [webml.tensor([float(n)], device=device) for n in range(20)]
    assert webml.cat(pieces).tolist() == list(range(20))


def check_input_and_output_overlap(device):
    x = webml.arange(4.0, device=device)
    assert x.add_(x).tolist() == [0, 2, 4, 6]
    x = webml.arange(4.0, device=device)
    x[:2] += x[2:]
    assert x.tolist() == [2, 4, 2, 3]
    x[1:] = x[:-1]
    assert x.tolist() == [2, 2, 4, 2]
    square = webml.arange(4.0, device=device).view(2, 2)
    assert square.add_(square.t()).tolist() == [[0, 3], [3, 6]]
    order = webml.tensor([1, 2, 0], device=device)
    assert order.scatter_(0, order, order + 0).tolist() == [0, 1, 2]


def check_repeated_and_bad_indices(device):
    table = webml.zeros(3, 1, device=device, requires_grad=True)
    F.embedding(webml.tensor([1, 1, 1, 2], device=device), table).sum().backward()
    assert table.grad.tolist() == [[0], [3], [1]]
    for index in (3, -1):
        with pytest.raises(IndexError):
            F.embedding(webml.tensor([index], device=device), table).tolist()
    assert table.tolist() == [[0]] * 3


def check_integers(device):
    t = functools.partial(webml.tensor, device=device)
    assert (t([-7, 7]) // 2).tolist() == [-4, 3]
    assert (t([-7, 7]) % 2).tolist() == [1, 1]
    assert (t([1, 2]) * 0.5).tolist() == [0.5, 1]
    assert t([16777217]).tolist() == [16777217]
    large = {
        5000050000: lambda: webml.arange(1, 100001, device=device).sum(),
        2**40: lambda: t(2**40),
        2**40 + 1: lambda: t(1) + 2**40,
        2**41: lambda: webml.full((), 2**41, device=device),
        2**32: lambda: t(2**16) * 2**16,
    }
    for value, make in large.items():
        if device == "cpu":
            assert make().item() == value
        else:
            with pytest.raises(OverflowError):
                make().item()
    close(t(1.0) * 10**12, 1e12)


def check_freed_while_queued(device):
    x = webml.arange(3.0, device=device)
    y = x + 1
    del x
    if device == "webgpu":
        webml.webgpu.empty_cache()
    assert y.tolist() == [1, 2, 3]


async def check_a_read_keeps_the_values_of_its_moment(device):
    x = webml.arange(6, device=device).view(2, 3)
    before = x.t().read()
    x.zero_()
    assert (await before).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (await x[:0].read()).shape == (0, 3)


def check_an_upload_keeps_the_values_of_its_moment(device):
    array = np.ones(3, np.float32)
    x = webml.from_numpy(array).to(device, copy=True)
    array[:] = 5
    assert x.tolist() == [1, 1, 1]


def check_views_emit_nothing(device):
    x = webml.ones(4, 6, device=device)
    with emitted(device) as instructions:
        x.view(2, 2, 6).permute(2, 0, 1)[1:, None].expand(5, 3, 2, 2).split(2)[0].unbind(1)
        assert x.to(device).float().contiguous() is x
    assert instructions == []


def check_copies_and_pickles(device):
    x = webml.arange(6.0, device=device)
    weight = x.view(2, 3).t().requires_grad_()
    weight.grad = weight.detach() * 2
    weight.note = ["kept"]
    same, whole, again, part = copy.deepcopy([weight, x, weight, x[4:]])
    assert same.requires_grad and same is again and same.grad.equal(weight.grad)
    whole.add_(1)
    assert (
        same.tolist() == [[1, 4], [2, 5], [3, 6]] and part.tolist() == [5, 6] and x[0].item() == 0
    )
    loaded = pickle.loads(pickle.dumps(weight))
    assert (loaded.device, loaded.note, loaded.tolist()) == (device, ["kept"], weight.tolist())
    assert copy.copy(weight).data_ptr() == x.data_ptr() != whole.data_ptr()
    with pytest.raises(RuntimeError, match="leaves"):
        copy.deepcopy(weight * 2)


def check_default_device(device):
    with webml.device(device):
        made = [webml.ones(1), webml.tensor([1]), webml.rand(1), webml.arange(2), webml.eye(1)]
        assert webml.ones(3, device="cpu")[[0, 1]].is_cpu
        assert (webml.ones(2, device="cpu") + np.ones(2)).is_cpu
    assert {each.device.type for each in made} == {device}
    assert webml.ones(1).is_cpu


@each_check(globals())
def test_tensors(run, check):
    run(check)


def devices_do_not_mix(device):
    here, there = webml.ones(2, 2), webml.ones(2, 2, device=device)
    index = webml.zeros(2, 2, dtype=webml.long)
    for mix in (
        lambda: here + there,
        lambda: there.mul_(here),
        lambda: here.add_(there[0, 0]),
        lambda: here @ there,
        lambda: webml.cat([here, there]),
        lambda: there.gather(0, index),
        lambda: here[index.to(device)],
    ):
        with pytest.raises(RuntimeError, match="same device"):
            mix()
    for widen in (there.double, lambda: here.double().to(device), lambda: there.sum(dtype=float)):
        with pytest.raises(TypeError, match=r"\.float\(\)"):
            widen()
    assert (there * webml.tensor(2.0, dtype=webml.float64)).dtype is webml.float32
    assert repr(there[0]) == "tensor([1., 1.], device='webgpu')"


def test_devices_do_not_mix(run_gpu):
    run_gpu(devices_do_not_mix)


def changing_cpu_values_under_capture(device):
    array = np.ones(2, np.float32)
    factor = webml.from_numpy(array)
    step = webml.capture(lambda x: x * factor.detach().to(device))
    x = webml.ones(2, device=device)
    assert [step(x).tolist() for _ in range(4)] == [[1, 1]] * 4
    factor.mul_(2)
    assert [step(x).tolist() for _ in range(4)] == [[2, 2]] * 4
    array[0] = 3
    assert step(x).tolist() == [3, 2]


def test_a_captured_step_notices_new_values_of_a_cpu_tensor(run_gpu):
    run_gpu(changing_cpu_values_under_capture)


def test_unknown_devices_are_named():
    with pytest.raises(RuntimeError, match="alias_torch"):
        webml.ones(1).cuda()
    with pytest.raises(RuntimeError, match="'tpu'"):
        webml.ones(1, device="tpu")
    with pytest.raises(RuntimeError, match="webgpu:1"):
        webml.device("webgpu:1")
    with pytest.raises(AttributeError, match="'invented'"):
        webml.invented  # noqa: B018


def test_numpy_shares_memory_both_ways():
    array = np.arange(6.0).reshape(2, 3)
    x = webml.from_numpy(array[:, 1:]).pin_memory()
    x.mul_(2)
    x.numpy()[0, 0] = -1
    assert array.tolist() == [[0, -1, 4], [3, 8, 10]]
    assert isinstance(np.ones(2) * x, webml.Tensor) and isinstance(np.abs(x), webml.Tensor)
    assert np.asarray(x, np.int32).tolist() == [[-1, 4], [8, 10]]
    assert not np.shares_memory(webml.tensor(array).numpy(), array)


def test_python_protocols():
    x = webml.tensor([[1, 2]])
    assert 2 in x and 3 not in x and {x: 1}[x] == 1
    assert f"{webml.tensor(0.5):.2f} {x}" == "0.50 tensor([[1, 2]])"
    assert "abc"[x[0, 1]] == "c" and sum(x[0]).item() == 3
    assert repr(x.shape[1:] + (3,)) == "webml.Size([2, 3])" and x.shape.numel() == 2  # noqa: RUF005
    assert isinstance(None, webml.LongTensor | None)
    assert isinstance(x, webml.LongTensor) and not isinstance(x, webml.FloatTensor)


def test_default_dtype():
    webml.set_default_dtype(webml.float64)
    try:
        made = [webml.ones(1), webml.tensor(0.1), webml.arange(2) / 2, webml.randn(1)]
    finally:
        webml.set_default_dtype(webml.float32)
    assert {each.dtype for each in made} == {webml.float64} and made[1].item() == 0.1
    assert (webml.arange(2) / 2).dtype is webml.float32


def test_float64_has_all_its_digits():
    import torch

    values = np.concatenate([np.linspace(-6, 6, 481), [1e-12, -30]])
    for library_function in (
        lambda library, x: x.erf(),
        lambda library, x: (x / 6.001).erfinv(),
        lambda library, x: library.nn.functional.gelu(x),
        lambda library, x: x.clone().fill_(0.1) + 0.2,
    ):
        ours, theirs = (library_function(each, each.tensor(values)) for each in (webml, torch))
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-12, 1e-15)


def test_limits_of_dtypes_are_pytorchs():
    import torch

    for name in ("float16", "float32", "float64", "uint8", "int32", "int64"):
        kind = "finfo" if "float" in name else "iinfo"
        ours, theirs = (getattr(each, kind)(getattr(each, name)) for each in (webml, torch))
        for field in vars(ours):
            assert getattr(ours, field) == getattr(theirs, field), (name, field)


@pytest.mark.parametrize(
    "options", [{}, {"precision": 2, "linewidth": 40}, {"sci_mode": False}, {"profile": "short"}]
)
def test_printing_is_pytorchs(options):
    import torch

    draw = np.random.default_rng(0).standard_normal
    samples = [
        *(3, 2.5, True, [], [[], []], [1, -20], [True, False], [1.0, 0, -300], [nan, inf, 1.5]),
        *([1e-6, 1.0], [1e9, 2e9], [0.0, 0.0], [nan, 2.0], [1.0, 1e4], np.zeros((0, 2), np.int64)),
        *(draw(30), draw((2, 2, 3)).astype(np.float32), draw((40, 40)), draw(3).astype(np.float16)),
        *(np.arange(2000), np.arange(1200, dtype=np.int32).reshape(2, 100, 6), np.ones(13)),
    ]
    texts = []
    for library in (webml, torch):
        library.set_printoptions(**options)
        try:
            texts.append([repr(library.tensor(sample)) for sample in samples])
            texts[-1].append(repr(library.ones(2, 17, requires_grad=True)))
        finally:
            library.set_printoptions(profile="default")
    assert texts[0] == [text.replace("torch", "webml") for text in texts[1]]


def test_assert_close():
    x = webml.tensor([1.0, 2.0])
    webml.testing.assert_close({"a": [x, 1.0]}, {"a": [x + 1e-6, 1.0]})
    for other, complaint in ((x + 1e-4, "2 of 2"), (x[:1], "shapes"), (x.double(), "dtypes")):
        with pytest.raises(AssertionError, match=complaint):
            webml.testing.assert_close([x], [other])
