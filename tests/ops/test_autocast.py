"""Mixed precision at the level of tensors."""

import numpy as np
import pytest
from checks import close, each_check, emitted

import webml
import webml.nn.functional as F


def inputs(device):
    draw = np.random.RandomState(0).standard_normal
    shapes = ((3, 5, 8), (12, 8), (12,))
    options = {"dtype": webml.float32, "device": device, "requires_grad": True}
    return [webml.tensor(draw(shape), **options) for shape in shapes]


def check_dtypes_of_results(device):
    x, weight, bias = inputs(device)
    with webml.autocast(device):
        assert webml.is_autocast_enabled(device)
        y = F.linear(x, weight, bias)
        halves = [y, y @ weight, y.relu(), y * 2, webml.einsum("bij,jk->bik", y, weight)]
        singles = [
            y.sum(),
            y.mean(),
            y.softmax(-1),
            F.layer_norm(y, (12,)),
            y.exp(),
            y**2,
            y + bias,
        ]
        with webml.autocast(device, enabled=False):
            singles.append(F.linear(x, weight))
        halves.append(F.linear(x, weight))
    assert {each.dtype for each in halves} == {webml.float16}
    assert {each.dtype for each in singles} == {webml.float32}
    assert not webml.is_autocast_enabled(device) and y.sum().dtype is webml.float16
    with pytest.raises(RuntimeError, match="dtype"):
        y @ weight


def check_gradients_stay_float32_and_close(device):
    def loss(x, weight, bias):
        return (F.linear(x, weight, bias).tanh() @ weight).square().mean()

    exact, mixed = inputs("cpu"), inputs(device)
    loss(*exact).backward()
    webml.autocast(device)(loss)(*mixed).backward()
    for ours, reference in zip(mixed, exact, strict=True):
        assert ours.grad.dtype is webml.float32
        close(ours.grad, reference.grad.numpy(), 1e-2)


def check_a_weight_is_cast_once_until_it_changes(device):
    x, weight, _ = inputs(device)
    with webml.autocast(device), emitted(device) as instructions:
        with webml.no_grad():
            first = F.linear(x, weight)
        second = F.linear(x, weight)
        assert instructions == ["copy", "matmul", "matmul"]
        second.sum().backward()
        assert weight.grad is not None
        weight.detach().mul_(2)
        close(F.linear(x, weight), 2 * first.numpy(), 1e-3)


def check_a_captured_step_casts_for_itself(device):
    x, weight, _ = (each.detach() for each in inputs(device))
    weight.requires_grad_()
    step = webml.capture(lambda x: F.linear(x, weight))
    with webml.autocast(device), webml.no_grad():
        first = [step(x) for _ in range(4)][-1]
        weight.mul_(2)
        close(step(x), 2 * first.numpy(), 1e-3)


def check_half_precision_arithmetic_accumulates_in_float32(device):
    ones = webml.ones(4099, dtype=webml.float16, device=device)
    assert (ones.sum().item(), (ones @ ones).item(), (ones * 60000).mean().item()) == (
        4100,
        4100,
        60000,
    )
    assert (ones[:1] * 70000.0).item() == float("inf")
    assert (ones[:1] * 0.1 == 0.1).item()


@each_check(globals())
def test_mixed_precision(run, check):
    run(check)


def test_a_region_is_for_one_device_and_leaves_float64_alone():
    x = webml.ones(2, 2)
    with webml.autocast("webgpu"):
        assert (x @ x).dtype is webml.float32
    with webml.autocast("cpu"):
        assert (x.double() @ x.double()).dtype is webml.float64


def dtypes_under_bfloat16(torch):
    F = torch.nn.functional
    x, weight = torch.ones(3, 8), torch.ones(8, 8)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y = F.linear(x, weight)
        results = [y, y @ weight, y.sum(), y.exp(), y**2, y.softmax(-1), y + x, x.softmax(-1)]
        results += [F.layer_norm(each, (8,), weight[0], weight[0]) for each in (x, y)]
        results += [F.cross_entropy(y, torch.zeros(3, dtype=torch.int64)), F.gelu(y)]
        results += [F.mse_loss(y, y), F.l1_loss(y, y), F.nll_loss(y, torch.tensor([0, 1, 2]))]
        results += [F.binary_cross_entropy_with_logits(y, y), F.kl_div(y, y, reduction="sum")]
        results += [F.scaled_dot_product_attention(x[None], x[None], x[None])]
        names = [each.dtype for each in results] + [torch.get_autocast_dtype("cpu")]
    return [str(name).partition(".")[2] for name in names]


def test_bfloat16_on_the_cpu_follows_pytorchs_rules_for_the_cpu():
    import torch

    assert dtypes_under_bfloat16(webml) == dtypes_under_bfloat16(torch)


def test_an_op_with_out_keeps_its_precision():
    x = webml.full((1, 1), 1.001)
    with webml.autocast("cpu", webml.bfloat16):
        assert webml.mm(x, x, out=webml.empty(1, 1)).item() == (x * x).item()
        assert webml.mm(x, x).item() == 1
