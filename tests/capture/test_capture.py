"""`webml.capture`: a replay equals the eager step, or the step runs eagerly and says why."""

import copy
import copyreg
import dataclasses
import gc
import itertools
import sys
import time
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
from checks import collector_off

import webml
import webml.nn.functional as F
from webml import nn
from webml._capture.guards import Guards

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
    counted = webml.capture(step)
    arguments = batch(device, 0)
    reasons = []
    for _ in range(5):
        counted(*arguments).item()
        reasons.append(counted.why_not_replayed())
    before = webml.webgpu.stats()
    loss = counted(*arguments)
    after = webml.webgpu.stats()
    assert [reason is None for reason in reasons] == [False] * 3 + [True] * 2
    assert counted.why_not_replayed() is None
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
    with pytest.warns(webml.CaptureWarning, match=r"test_capture.py, line \d+ uses `counter`"):
        for expected in range(2, 10):
            assert hidden(x)[0].item() == expected


def test_a_changing_python_scalar_is_followed(run_gpu):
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
    with pytest.warns(webml.CaptureWarning, match=r"test_capture.py, line \d+ waits for the GPU"):
        assert [step(x * n)[0].item() for n in range(5)] == [0, 1, 4, 9, 16]
    assert "waits for the GPU" in step.why_not_replayed()


def test_a_step_that_reads_runs_eagerly(run_gpu):
    run_gpu(check_read_inside)


def check_lists(device):
    inputs = [webml.full((2,), float(number), device=device) for number in range(8)]
    double = webml.capture(lambda x: x * 2)
    outside = [double(x) for x in inputs]
    assert [each[0].item() for each in outside] == list(range(0, 16, 2))

    inside = []
    keep = webml.capture(lambda x: inside.append(x * 2))
    with pytest.warns(webml.CaptureWarning, match=r"line \d+ makes a tensor that is kept"):
        for x in inputs:
            keep(x)
    assert [each[0].item() for each in inside] == list(range(0, 16, 2))


def test_results_kept_in_a_list_stay_right(run_gpu):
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
    with pytest.warns(webml.CaptureWarning, match="is kept"):
        for _ in range(8):
            rebind(webml.ones(2, device=device))
    assert state["total"].tolist() == [13, 13]


def test_state_is_followed_when_replaced_outside_or_inside(run_gpu):
    run_gpu(check_state)


def check_accumulation(device):
    weight = webml.zeros(2, device=device, requires_grad=True)
    optimizer = webml.optim.SGD([weight], lr=1.0)
    calls = 0

    @webml.capture
    def step(x):
        nonlocal calls
        calls += 1
        (weight * x).backward(x)
        if calls % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()

    with pytest.warns(webml.CaptureWarning, match=r"test_capture.py, line \d+") as warned:
        for _ in range(40):
            step(webml.ones(2, device=device))
    assert (calls, weight.tolist(), len(warned)) == (40, [-40, -40], 1)
    assert warned[0].filename == __file__


def test_accumulating_gradients_by_a_counter_steps_the_optimizer(run_gpu):
    run_gpu(check_accumulation)


def check_overlap(device):
    def add_twice(first, second):
        first.add_(1)
        return second * 2

    def through_state(x):
        shared.add_(1)
        return x * 2

    def both_ways(x):
        return x + shared

    for wrap in (lambda function: function, webml.capture):
        shared, other = webml.zeros(4, device=device), webml.ones(4, device=device)
        steps = [wrap(each) for each in (add_twice, through_state, both_ways)]
        results = [steps[0](shared[:3], shared[1:]) for _ in range(5)]
        results += [steps[1](x) for x in [other] * 4 + [shared] * 4 + [shared[:]] * 4]
        results += [steps[2](x) for x in [shared] * 5 + [other] * 5]
        yield [each.tolist() for each in results]


def overlapping(device):
    eager, captured = check_overlap(device)
    assert captured == eager


@pytest.mark.filterwarnings("ignore::webml.CaptureWarning")
def test_arguments_that_share_memory_see_each_others_writes(run_gpu):
    run_gpu(overlapping)


def check_argument_effects(device):
    @webml.capture
    def saliency(x):
        (x.requires_grad_() * x).backward(webml.ones_like(x))

    inputs = [webml.full((2,), float(number), device=device) for number in range(5)]
    for x in inputs:
        saliency(x)
    assert saliency.why_not_replayed() is None
    assert [(x.requires_grad, x.grad[0].item()) for x in inputs] == [
        (True, 2 * n) for n in range(5)
    ]

    take = webml.capture(lambda batch: batch.pop("x") * 2)
    batches = [{"x": x.detach()} for x in inputs]
    with pytest.warns(webml.CaptureWarning, match="changes its arguments"):
        assert [take(batch)[0].item() for batch in batches] == [0, 2, 4, 6, 8]
    assert batches == [{}] * 5


def test_what_a_step_does_to_its_arguments_is_kept(run_gpu):
    run_gpu(check_argument_effects)


@dataclasses.dataclass(frozen=True)
class Options:
    factor: float
    device: webml.device


def check_many_kinds(device):
    step = webml.capture(lambda x, options: x * options.factor)

    def call(size):
        options = Options(2.0, webml.device(device))
        assert step(webml.ones(size, device=device), options).tolist() == [2] * size

    with pytest.warns(webml.CaptureWarning, match="more than 16 kinds of arguments") as warned:
        for size in list(range(1, 21)) * 3:
            call(size)
    assert len(warned) == 1
    for size in (1, 30, 30, 30, 30):
        call(size)
    assert step.why_not_replayed() is None


def test_too_many_shapes_are_announced_and_a_steady_one_is_replayed(run_gpu):
    run_gpu(check_many_kinds)


def check_audit(device):
    # No guard sees this attribute, since C code reads it.
    hidden = types.SimpleNamespace(factor=1)
    step = webml.capture(lambda x: x * int("{.factor}".format(hidden)))  # noqa: UP032
    x = webml.ones(2, device=device)
    for _ in range(40):
        step(x)
    hidden.factor = 2
    with pytest.raises(webml.CaptureError, match=r"line \d+ ran mul.* since call 34 may have been"):
        for _ in range(70):
            step(x)
    assert step(x).tolist() == [2, 2]
    assert "cannot see" in step.why_not_replayed()


def test_an_audit_finds_a_change_that_no_guard_sees(run_gpu):
    run_gpu(check_audit)


def check_versions(device):
    weight = webml.ones(2, device=device, requires_grad=True)
    update = webml.capture(lambda: weight.detach().mul_(2))
    for _ in range(3):
        update()
    square = weight * weight
    update()
    assert update.why_not_replayed() is None
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.backward(square)


def test_a_replay_counts_as_a_write_for_a_graph_outside_it(run_gpu):
    run_gpu(check_versions)


def check_tidiness(device):
    def fail(x):
        raise KeyError(getattr(x, "nothing", x + 1).shape)

    grid = webml.zeros(2, 2, device=device)
    row, before = grid[1], (sys.gettrace(), getattr, vars)
    with pytest.raises(KeyError):
        webml.capture(fail)(row)
    row.add_(1)
    assert (grid.tolist(), (sys.gettrace(), getattr, vars)) == ([[0, 0], [1, 1]], before)

    with collector_off():
        owner = nn.Module()
        owner.state = webml.zeros(2, device=device)
        itself, state = weakref.proxy(owner), weakref.ref(owner.state)
        owner.step = webml.capture(lambda: itself.state.add_(1))
        for _ in range(4):
            owner.step()
        assert owner.step.why_not_replayed() is None
        del owner
        assert state() is None


def test_capture_leaves_nothing_behind(run_gpu):
    run_gpu(check_tidiness)


def check_strided_arguments(device):
    def halve(x):
        return x.contiguous().mul_(0.5)

    for wrap in (lambda function: function, webml.capture):
        step, grid = wrap(halve), webml.arange(16.0, device=device).view(4, 4)
        for _ in range(4):
            for x in (grid.T, grid[:, 1:], grid[:, 0], grid[0].expand(2, 4)):
                assert step(x).tolist() == (x * 0.5).tolist()
        assert grid.flatten().tolist() == list(range(16))
    assert step.why_not_replayed() is None


def test_a_strided_argument_is_copied_where_it_would_be_eagerly(run_gpu):
    run_gpu(check_strided_arguments)


@dataclasses.dataclass(frozen=True)
class Scaled:
    factor: float
    extra = 1.0


@dataclasses.dataclass
class Output:
    value: webml.Tensor
    kind = "unset"


def check_records(device):
    @webml.capture
    def step(x, options):
        output = Output(x * options.extra)
        output.kind = "set"
        return output

    x = webml.ones(2, device=device)
    for Scaled.extra in [1.0] * 4 + [2.0] * 4:
        output = step(x, Scaled(1.0))
        assert (output.value[0].item(), output.kind) == (Scaled.extra, "set")
    assert step.why_not_replayed() is None

    @webml.capture
    def label(x):
        y = x * 2
        y.kind = "set"
        return y

    with pytest.warns(webml.CaptureWarning):
        assert [label(x).kind for _ in range(5)] == ["set"] * 5


def test_arguments_and_results_keep_what_is_not_a_field(run_gpu):
    run_gpu(check_records)


def check_debugger(device):
    state = types.SimpleNamespace(factor=1)
    step, x, results = webml.capture(lambda x: x * state.factor), webml.ones(2, device=device), []

    def prompt(*_):
        for state.factor in [1] * 4 + [2]:
            results.append(step(x))

    outer = sys.gettrace()
    with pytest.warns(webml.CaptureWarning, match="a debugger"):
        sys.settrace(prompt)
        (lambda: None)()
        sys.settrace(outer)
    assert [each[0].item() for each in results] == [1] * 4 + [2]


def test_a_step_that_is_called_from_a_debuggers_prompt_runs_eagerly(run_gpu):
    run_gpu(check_debugger)


def check_namesakes(device):
    owner = types.SimpleNamespace(data=np.zeros(2**21), weight=webml.ones(2, device=device))
    owner.weight.grad = webml.ones(2, device=device)
    step = webml.capture(lambda: owner.weight.grad.data * 2)
    assert [step()[0].item() for _ in range(4)] == [2] * 4
    assert step.why_not_replayed() is None


def test_the_data_of_a_gradient_is_not_taken_for_a_data_set(run_gpu):
    run_gpu(check_namesakes)


def check_bystanders(device):
    options, x = types.SimpleNamespace(factor=2), webml.ones(2, device=device)

    def step():
        _garbage = [[] for _ in range(10_000)]
        return x * copy.copy(options).factor

    captured = webml.capture(step)
    gc.callbacks.append(lambda *_: time.perf_counter())
    copyreg.pickle(np.random.MT19937, lambda generator: (np.random.MT19937, ()))
    try:
        assert [captured()[0].item() for _ in range(4)] == [2] * 4
    finally:
        gc.callbacks.pop()
        del copyreg.dispatch_table[np.random.MT19937]
    assert captured.why_not_replayed() is None
    assert gc.isenabled()


def test_what_other_libraries_register_with_python_does_not_stop_a_replay(run_gpu):
    run_gpu(check_bystanders)


def check_cpu_step(device):
    webml.ones(1, device=device).item()
    step = webml.capture(lambda x: x * 2)
    with warnings.catch_warnings(action="error"):
        assert [step(webml.ones(size)).sum() for size in range(40)] == list(range(0, 80, 2))


def test_a_step_on_the_cpu_gets_no_warning_once_a_gpu_is_open(run_gpu):
    run_gpu(check_cpu_step)


def repeated_step(device):
    total, settings = webml.zeros((), device=device), {"step": 1}

    @webml.capture
    def add():
        total.add_(settings["step"])

    add._repeat(70)
    settings["step"] = 100
    add._repeat(5)
    with mock.patch.object(Guards, "first_change", autospec=True, return_value=None) as checks:
        add._repeat(10)
    return total.item(), checks.call_count


def test_calls_in_a_row_read_the_guards_once_and_see_a_change_before_them(run_gpu):
    assert run_gpu(repeated_step) == (1570, 1)
