"""Learning rate schedules against PyTorch's."""

import copy

import pytest
from side_by_side import agree

from webml.optim import lr_scheduler

SCHEDULES = {
    "LambdaLR": lambda s, o: s.LambdaLR(o, [lambda step: 1 / (1 + step), lambda step: 0.9**step]),
    "MultiplicativeLR": lambda s, o: s.MultiplicativeLR(o, lambda step: 0.5 + step / 40),
    "StepLR": lambda s, o: s.StepLR(o, 3, 0.5),
    "MultiStepLR": lambda s, o: s.MultiStepLR(o, [0, 4, 4, 15]),
    "ExponentialLR": lambda s, o: s.ExponentialLR(o, 0.9),
    "ConstantLR": lambda s, o: s.ConstantLR(o, 0.25, 4),
    "LinearLR": lambda s, o: s.LinearLR(o, 0.1, 0.8, 13),
    "PolynomialLR": lambda s, o: s.PolynomialLR(o, 14, 2.0),
    "CosineAnnealingLR": lambda s, o: s.CosineAnnealingLR(o, 7, 0.01),
    "CosineAnnealingWarmRestarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "OneCycleLR": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], epochs=4, steps_per_epoch=5),
    "OneCycleLR-3": lambda s, o: s.OneCycleLR(
        o, 1.0, 25, None, None, 0.3, "linear", three_phase=True
    ),
    "CyclicLR": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, 4, "triangular2"),
    "CyclicLR-exp": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, mode="exp_range", gamma=0.9),
    "ChainedScheduler": lambda s, o: s.ChainedScheduler([s.LinearLR(o), s.StepLR(o, 4)]),
    "SequentialLR": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 9), s.ConstantLR(o, 0.5)], [5, 14]
    ),
    "ReduceLROnPlateau": lambda s, o: s.ReduceLROnPlateau(o, "min", 0.5, 1, 0.1, "rel", 2, 0.02),
}


def follow(torch, device, name, kind, resume_at):
    def make():
        groups = [{"params": [torch.nn.Parameter(torch.ones(1))], "lr": lr} for lr in (0.1, 0.5)]
        optimizer = getattr(torch.optim, kind)(groups)
        return optimizer, SCHEDULES[name](torch.optim.lr_scheduler, optimizer)

    optimizer, schedule = make()
    history = []
    for step in range(20):
        # Only webml's run is interrupted.
        if step == resume_at and torch.__name__ == "webml":
            saved = copy.deepcopy([optimizer.state_dict(), schedule.state_dict()])
            optimizer, schedule = make()
            optimizer.load_state_dict(saved[0])
            schedule.load_state_dict(saved[1])
        settings = [[g["lr"], g.get("momentum"), g.get("betas")] for g in optimizer.param_groups]
        history.append([settings, list(schedule.get_last_lr())])
        optimizer.step()
        schedule.step(*([1 / (1 + step)] if name == "ReduceLROnPlateau" else []))
    return history


@pytest.mark.parametrize(("kind", "resume_at"), [("SGD", None), ("Adam", 8)])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_and_momentum_agree_with_pytorch(name, kind, resume_at):
    agree(None, follow, name, kind, resume_at, tolerance=1e-10)


def test_every_schedule_is_covered():
    assert set(lr_scheduler.__all__) - set(SCHEDULES) == {"LRScheduler"}


def test_a_milestone_listed_twice_in_pytorchs_state_dict_counts_twice():
    import torch

    import webml

    def make(library):
        optimizer = library.optim.SGD([library.zeros(1, requires_grad=True)], lr=0.05)
        optimizer.step()
        return library.optim.lr_scheduler.MultiStepLR(optimizer, [2, 6, 6], 0.5)

    theirs, ours = make(torch), make(webml)
    for _ in range(4):
        theirs.step()
    ours.load_state_dict(theirs.state_dict())
    ours.optimizer.param_groups[0]["lr"] = theirs.get_last_lr()[0]
    for _ in range(2):
        ours.step()
    assert ours.get_last_lr() == pytest.approx([0.00625])
