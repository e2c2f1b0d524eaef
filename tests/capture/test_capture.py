"""`webml.capture`: a replay equals the eager step, and each pitfall works or raises."""

import itertools

import numpy as np
import pytest

import webml
import webml.nn.functional as F
from webml import nn

pytestmark = pytest.mark.backends("wgpu", "chromium")


def make_training(device):
    webml.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.Linear(8, 8)).to(device)
    optimizer = webml.optim.AdamW(model.parameters(), lr=0.05)

    def step(x, classes):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), classes)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return model, optimizer, step


def batch(device, seed):
    random = np.random.default_rng(seed)
    x = webml.tensor(random.normal(size=(8, 8)), dtype=webml.float32, device=device)
    return x, webml.tensor(random.integers(8, size=8).tolist(), device=device)


def thirty_steps(device, wrap):
    model, optimizer, step = make_training(device)
    step = wrap(step)
    schedule = webml.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=30)
    losses = []
    for seed in range(30):
        losses.append(step(*batch(device, seed)))
        schedule.step()
    return [loss.item() for loss in losses], [each.tolist() for each in model.parameters()]


def check_equals_eager(device):
    losses, weights = thirty_steps(device, webml.capture)
    expected_losses, expected_weights = thirty_steps(device, lambda step: step)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-6)
    for actual, expected in zip(weights, expected_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_captured_equals_eager_with_dropout_and_a_schedule(run_gpu):
    run_gpu(check_equals_eager)


def check_counters(device):
    _, _, step = make_training(device)
    calls = []

    @webml.capture
    def counted(*arguments):
        calls.append(None)
        return step(*arguments)

    arguments = batch(device, 0)
    for _ in range(5):
        counted(*arguments).item()
    recorded = len(calls)
    before = webml.webgpu.stats()
    loss = counted(*arguments)
    after = webml.webgpu.stats()
    assert len(calls) == recorded == 3
    assert after["bridge_calls"] - before["bridge_calls"] == 1
    assert 0 < after["dispatches"] - before["dispatches"] <= 24
    for counter in ("pipelines", "readbacks", "reserved_bytes"):
        assert after[counter] == before[counter]
    with pytest.raises(webml.CaptureError, match="call backward"):
        loss.backward()


def test_a_replay_is_one_bridge_call_and_compiles_nothing(run_gpu):
    run_gpu(check_counters)


def check_scalars(device):
    x = webml.ones(2, device=device)
    by_argument = webml.capture(lambda x, factor: x * factor)
    factors = [2, 2, 2, 2, 3, 2, 4.5]
    assert [by_argument(x, factor)[0].item() for factor in factors] == factors

    factor = None
    by_closure = webml.capture(lambda x: x * factor)
    for factor in factors:
        assert by_closure(x)[0].item() == factor

    counter = itertools.count(2)
    hidden = webml.capture(lambda x: x * next(counter))
    with pytest.raises(webml.CaptureError, match=r"test_capture.py, line \d+ ran mul"):
        for expected in range(2, 10):
            assert hidden(x)[0].item() == expected


def test_a_changing_python_scalar_is_followed_or_raises(run_gpu):
    run_gpu(check_scalars)


def check_shapes_and_modes(device):
    dropout = nn.Dropout(0.5)
    step = webml.capture(lambda x: dropout(x) * 2)
    for size, training in [(64, True), (64, False), (72, False), (64, True)]:
        dropout.train(training)
        results = [step(webml.ones(size, device=device)).tolist() for _ in range(4)]
        assert all(len(result) == size for result in results)
        assert set(results[-1]) == ({0, 4} if training else {2})
        assert (results[-1] != results[-2]) == training


def test_a_new_shape_and_a_new_mode_are_recorded_anew(run_gpu):
    run_gpu(check_shapes_and_modes)


def check_read_inside(device):
    x = webml.ones(2, device=device)
    step = webml.capture(lambda x: x * x[0].item())
    with pytest.raises(RuntimeError, match=r"test_capture.py, line \d+ waits for the GPU"):
        step(x)
    assert (x * 3).tolist() == [3, 3]


def test_a_read_inside_raises(run_gpu):
    run_gpu(check_read_inside)


def check_lists(device):
    inputs = [webml.full((2,), float(number), device=device) for number in range(8)]
    double = webml.capture(lambda x: x * 2)
    outside = [double(x) for x in inputs]
    assert [each[0].item() for each in outside] == list(range(0, 16, 2))

    inside = []
    keep = webml.capture(lambda x: inside.append(x * 2))
    with pytest.raises(webml.CaptureError, match="kept, as in a list"):
        for x in inputs:
            keep(x)
    assert [each[0].item() for each in inside] == [0, 2, 4, 6, 8]


def test_results_kept_in_a_list_stay_right_or_raise(run_gpu):
    run_gpu(check_lists)


def check_arguments(device):
    grid = webml.arange(16.0, device=device).view(4, 4)
    step = webml.capture(lambda row, other: row.mul_(2) + other)
    for index in range(4):
        total = step(grid[index], other=webml.ones(4, device=device))
    assert total.tolist() == [25, 27, 29, 31]
    assert step(grid[:, 0], other=grid.new_zeros(4)).tolist() == [0, 16, 32, 48]
    assert grid[1].tolist() == [16, 10, 12, 14]


def test_views_can_be_passed_and_written_to(run_gpu):
    run_gpu(check_arguments)


def check_state(device):
    state = {"total": webml.zeros(2, device=device)}
    add = webml.capture(lambda x: state["total"].add_(x))
    for _ in range(2):
        state["total"] = webml.zeros(2, device=device)
        for _ in range(5):
            add(webml.ones(2, device=device))
        assert state["total"].tolist() == [5, 5]

    rebind = webml.capture(lambda x: state.update(total=state["total"] + x))
    with pytest.raises(webml.CaptureError, match="update it in place"):
        for _ in range(8):
            rebind(webml.ones(2, device=device))


def test_state_is_followed_when_replaced_outside_and_raises_when_replaced_inside(run_gpu):
    run_gpu(check_state)
