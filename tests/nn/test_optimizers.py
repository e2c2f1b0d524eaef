"""Optimizers, clipping and loss scaling: against PyTorch, and under capture."""

import copy
import math

import numpy as np
import pytest
from side_by_side import agree, assert_same, normal, on_webml, plain

import webml
from webml import nn, optim

CASES = {
    "sgd": ("SGD", {}),
    "sgd-dampened": ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    "sgd-nesterov": ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    "adam": ("Adam", {"weight_decay": 0.1, "betas": (0.0, 0.9), "maximize": True}),
    "adamw": ("AdamW", {"weight_decay": 0.2, "eps": 0.01}),
    "amsgrad": ("AdamW", {"amsgrad": True, "betas": (0.9, 0.5)}),
    "adamax": ("Adamax", {"weight_decay": 0.1}),
    "rmsprop": ("RMSprop", {"weight_decay": 0.1}),
    "rmsprop-centered": ("RMSprop", {"centered": True, "momentum": 0.5, "alpha": 0.8}),
    "adagrad": ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    "adadelta": ("Adadelta", {"weight_decay": 0.1}),
    "nadam": ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.5}),
    "radam": ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    "asgd": ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.1}),
    "rprop": ("Rprop", {"step_sizes": (0.02, 0.13), "maximize": True}),
    "adafactor": ("Adafactor", {"weight_decay": 0.1}),
    "muon": ("Muon", {"adjust_lr_fn": "match_rms_adamw"}),
}


def cases(names, quick_on_a_gpu):
    """Each optimizer compiles kernels of its own, so `make test` runs only a few on a GPU."""
    on_the_cpu = pytest.mark.backends("cpu")
    return pytest.mark.parametrize(
        "case",
        [pytest.param(name, marks=() if name in quick_on_a_gpu else on_the_cpu) for name in names],
    )


def make(torch, device, case):
    name, options = CASES[case]
    values = [normal(5, 3), normal(5, 3, seed=1), normal(2, 3)]
    parameters = [torch.nn.Parameter(torch.tensor(each, device=device)) for each in values]
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.03}]
    return parameters, getattr(torch.optim, name)(groups, lr=0.1, **options)


def take_steps(torch, parameters, optimizer, steps):
    for step in steps:
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        for number, parameter in enumerate(parameters):
            gradient = torch.tensor(normal(*parameter.shape, seed=9 * step + number))
            # One parameter misses steps, so its count differs.
            parameter.grad = (
                None if number == 1 and step % 3 == 0 else gradient.to(parameter.device)
            )
        optimizer.step()


def optimize(torch, device, case):
    parameters, optimizer = make(torch, device, case)
    take_steps(torch, parameters, optimizer, range(6))
    saved = optimizer.state_dict()
    if CASES[case][0] == "SGD":
        for state in saved["state"].values():
            state.pop("step", None)
    return parameters, saved


@cases(CASES, quick_on_a_gpu=("adam", "adamw"))
def test_steps_and_state_agree_with_pytorch(run, case):
    # PyTorch's Muon iterates in bfloat16.
    agree(run, optimize, case, tolerance=1e-2 if case == "muon" else 1e-5)


def test_muon_steps_along_the_orthogonalized_gradient():
    parameter = nn.Parameter(webml.zeros(5, 3))
    parameter.grad = webml.tensor(normal(5, 3))
    optim.Muon([parameter], lr=1).step()
    left, values, right = np.linalg.svd(normal(5, 3).astype(float), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_same(plain(parameter), -math.sqrt(5 / 3) * (left * values) @ right, 1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case != "muon"])
def test_a_run_continues_from_pytorchs_state(case):
    import torch

    theirs, their_optimizer = make(torch, "cpu", case)
    take_steps(torch, theirs, their_optimizer, range(3))
    saved = their_optimizer.state_dict()
    saved["state"] = {
        number: {name: webml.tensor(value) for name, value in plain(state).items()}
        for number, state in saved["state"].items()
    }
    ours, optimizer = make(webml, "cpu", case)
    for parameter, value in zip(ours, plain(theirs), strict=True):
        parameter.detach().copy_(webml.tensor(value))
    optimizer.load_state_dict(saved)
    ours, optimizer = copy.deepcopy((ours, optimizer))
    take_steps(torch, theirs, their_optimizer, range(3, 6))
    take_steps(webml, ours, optimizer, range(3, 6))
    assert_same(plain(ours), plain(theirs))


def test_bad_arguments_and_state_are_refused():
    parameters, optimizer = make(webml, "cpu", "adam")
    for error, message, build in [
        (ValueError, "empty", lambda: optim.SGD([])),
        (ValueError, "Invalid lr", lambda: optim.SGD(parameters, lr=-1)),
        (ValueError, "Invalid betas", lambda: optim.Adam(parameters, betas=(0.9, 1.0))),
        (ValueError, "non-leaf", lambda: optim.SGD([parameters[0] * 2])),
        (ValueError, "more than once", lambda: optim.SGD(parameters * 2)),
        (ValueError, "matrices", lambda: optim.Muon([nn.Parameter(webml.ones(2))])),
        (TypeError, "not one tensor", lambda: optim.SGD(parameters[0])),
        (NotImplementedError, "differentiable", lambda: optim.SGD(parameters, differentiable=True)),
    ]:
        with pytest.raises(error, match=message):
            build()
    take_steps(webml, parameters, optimizer, [1])
    with pytest.raises(ValueError, match="groups of"):
        optim.Adam(parameters).load_state_dict(optimizer.state_dict())
    swapped = optim.Adam([{"params": parameters[1:]}, {"params": parameters[:1]}])
    with pytest.raises(ValueError, match="exp_avg has shape"):
        swapped.load_state_dict(optimizer.state_dict())
    assert not swapped.state


def known_faults(device):
    strided = nn.Parameter(webml.ones(2, 3, device=device).t())
    late = nn.Parameter(webml.ones(1, device=device))
    optimizer = optim.Adam([strided, late, nn.Parameter(webml.ones(0, device=device))], lr=0.1)
    strided.grad = webml.ones(3, 2, device=device)
    optimizer.step()
    assert_same(plain(strided), np.full((3, 2), 0.9), 1e-6)
    for _ in range(9):
        optimizer.step()
    late.grad = webml.ones(1, device=device)
    optimizer.step()
    assert late.item() == pytest.approx(0.9)

    small = nn.Parameter(webml.ones(2, device=device))
    small.grad = webml.tensor([3e-7, 4e-7], device=device)
    norm = nn.utils.clip_grad_norm_([small], 1e-6)
    assert norm.device.type == device
    assert norm.item() == pytest.approx(5e-7, rel=1e-5, abs=0)
    assert small.grad.tolist() == pytest.approx([2e-7, 2.6666667e-7], rel=1e-5, abs=0)


def test_strided_parameters_late_gradients_and_tiny_norms(run):
    run(known_faults)


def clip(torch, device, limits):
    shapes = [(), (0,), (3, 5), (70_001,), *[(size,) for size in range(1, 20)]]
    parameters = [torch.zeros(shape, device=device, requires_grad=True) for shape in shapes]
    results = []
    for order, limit in limits:
        some = parameters if order == 2 else parameters[2:4]
        for parameter in some:
            parameter.grad = torch.tensor(normal(*parameter.shape), device=device)
        parameters[2].grad = torch.tensor(normal(5, 3), device=device).t()
        norm = torch.nn.utils.clip_grad_norm_(iter(some), limit, order)
        results.append(plain([norm, *(parameter.grad for parameter in some)]))
    torch.nn.utils.clip_grad_value_(parameters[2], 0.1)
    parameters[3].grad[7] = math.inf
    with pytest.raises(RuntimeError, match="non-finite"):
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
    return results, parameters[2].grad


def test_clipping_agrees_with_pytorch(run):
    agree(run, clip, [(2, 1.0), (2, 1e6)])


@pytest.mark.backends("cpu")
def test_clipping_by_norms_without_a_fused_kernel_agrees_with_pytorch(run):
    agree(run, clip, [(1, 500.0), (math.inf, 1.0)])


def scaled_training(torch, device, case, captured):
    """Overflow at steps 0, 3 and 4. The second parameter has no gradient."""
    parameters, optimizer = make(torch, device, case)
    scaler = torch.amp.GradScaler(device, init_scale=1024.0, growth_interval=2)

    def step(factor):
        optimizer.zero_grad()
        scaler.scale((parameters[0].sin().sum() + parameters[2].square().sum()) * factor).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, 3.0)
        scaler.step(optimizer)
        scaler.update()

    if captured and torch is webml:
        step = webml.capture(step)
    factors = [torch.tensor(each, device=device) for each in (1e37, 1.0, 2.0, math.nan, 1e37)]
    reads = webml.webgpu.stats()["readbacks"] if device == "webgpu" else None
    for number in (0, 1, 2, 3, 4, 1, 2, 1, 3, 2):
        optimizer.param_groups[0]["lr"] *= 0.9
        step(factors[number])
    assert reads is None or webml.webgpu.stats()["readbacks"] == reads
    counts = [optimizer.state[parameters[0]]["step"]] if case.startswith("ad") else []
    return parameters, scaler.state_dict(), counts


@pytest.mark.parametrize("captured", [False, True])
@cases(["adamw", "sgd-dampened", "adagrad"], quick_on_a_gpu=("adamw", "sgd-dampened"))
def test_overflow_skips_the_step_and_its_count_without_a_read(run, case, captured):
    agree(run, scaled_training, case, captured)


def test_scaler_misuse_is_refused_and_a_disabled_one_does_nothing():
    parameters, optimizer = make(webml, "cpu", "sgd")
    scaler = webml.amp.GradScaler()
    with pytest.raises(RuntimeError, match="step"):
        scaler.update()
    scaler.scale(parameters[0].sum()).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already"):
        scaler.unscale_(optimizer)
    other = webml.amp.GradScaler(init_scale=4.0)
    other.load_state_dict(scaler.state_dict(keep_vars=True))
    assert other.get_scale() == 65536
    disabled = webml.amp.GradScaler(enabled=False)
    assert disabled.scale(parameters[0]) is parameters[0]
    disabled.step(optimizer)
    assert_same(plain(parameters[0]), normal(5, 3) - 0.1)


def changing_settings(device, case, captured):
    parameters, optimizer = make(webml, device, case)

    def step():
        optimizer.zero_grad()
        sum(parameter.sin().sum() for parameter in parameters).backward()
        optimizer.step()

    step = webml.capture(step) if captured else step
    for number in range(9):
        for group in optimizer.param_groups:
            for name in ("lr", "momentum", "weight_decay", "eps"):
                if isinstance(group.get(name), int | float):
                    group[name] *= 0.8
            if "betas" in group:
                group["betas"] = (group["betas"][0] * 0.9, group["betas"][1] * 0.9)
        if number == 4:
            saved = copy.deepcopy(optimizer.state_dict())
        if number == 7:
            optimizer.load_state_dict(saved)
        webml.webgpu.synchronize()
        before = webml.webgpu.stats()["bridge_calls"]
        step()
    assert not captured or webml.webgpu.stats()["bridge_calls"] == before + 1
    return plain([parameters, optimizer.state_dict()])


@cases(CASES, quick_on_a_gpu=("adam", "adamw", "sgd-dampened", "rmsprop-centered"))
def test_settings_and_counts_stay_live_under_capture(run_gpu, case):
    assert_same(run_gpu(changing_settings, case, True), run_gpu(changing_settings, case, False))


def resume_on_the_gpu(device):
    """As after `load(path, map_location=device)`, which puts the step counts there too."""
    parameters, optimizer = make(webml, device, "adamw")
    take_steps(webml, parameters, optimizer, range(3))
    saved = optimizer.state_dict()
    for state in saved["state"].values():
        state["step"] = state["step"].to(device)
    resumed = optim.AdamW([{"params": group["params"]} for group in optimizer.param_groups])
    resumed.load_state_dict(saved)
    reads = webml.webgpu.stats()["readbacks"]
    take_steps(webml, parameters, resumed, range(3, 6))
    assert webml.webgpu.stats()["readbacks"] == reads
    return plain([parameters, resumed.state_dict()])


def test_counts_loaded_onto_the_gpu_are_never_read_back(run_gpu):
    assert_same(run_gpu(resume_on_the_gpu), on_webml("cpu", optimize, "adamw"))


class SignDescent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @webml.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.add_(parameter.grad.sign(), alpha=-group["lr"])


class Scale(nn.Module):
    """A layer with a weight but no matrix product, whose kernels are slow to compile."""

    def __init__(self, seed):
        super().__init__()
        self.weight = nn.Parameter(webml.tensor(normal(8, 4, seed=seed)))

    def forward(self, x):
        return x * self.weight


def changing_model(torch, device, captured, make_optimizer):
    """Every few steps, change something that a recording has baked in."""
    webml.manual_seed(0)
    model = nn.Sequential(Scale(1), nn.BatchNorm1d(4, momentum=None), nn.Dropout(0.2))
    model.append(Scale(2)).to(device)
    optimizer = make_optimizer(model.parameters(), lr=0.01)
    x = webml.tensor(normal(8, 4), device=device)

    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def swap_memory():
        model[0].weight.data = webml.tensor(normal(8, 4, seed=3), device=device)

    changes = [
        lambda: None,
        lambda: setattr(model[2], "p", 0.5),
        model.eval,
        model.train,
        lambda: model[3].register_forward_hook(lambda module, args, result: result * 2),
        lambda: model.__setitem__(2, nn.Tanh()),
        swap_memory,
        lambda: optimizer.param_groups[0].update(lr=0.02, momentum=0.5),
    ]
    if make_optimizer is optim.SGD:
        changes += [lambda: model[0].requires_grad_(False), optimizer.state.clear]
    step = webml.capture(step) if captured else step
    losses = []
    for change in changes:
        change()
        losses += [step() for _ in range(5)]
    return losses, model.state_dict()


@pytest.mark.parametrize("make_optimizer", [optim.SGD, SignDescent])
def test_capture_notices_changes_to_modules_and_optimizers(run_gpu, make_optimizer):
    captured = run_gpu(on_webml, changing_model, True, make_optimizer)
    assert_same(captured, run_gpu(on_webml, changing_model, False, make_optimizer), 1e-4)


def schedule_inside(device):
    parameters, optimizer = make(webml, device, "sgd")
    schedule = optim.lr_scheduler.StepLR(optimizer, 1)
    step = webml.capture(lambda x: (x + 1, schedule.step()))
    with pytest.warns(webml.CaptureWarning, match="runs eagerly"):
        for _ in range(8):
            step(parameters[0].detach())
    assert schedule.last_epoch == 8


def test_a_schedule_stepped_inside_a_captured_step_goes_on(run_gpu):
    run_gpu(schedule_inside)
