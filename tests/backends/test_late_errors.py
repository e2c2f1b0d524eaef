"""After a bad value on the GPU, what depends on it raises, and training goes on without it."""

import math

import pytest
from side_by_side import assert_same, normal, plain

import webml
import webml.nn.functional as F
from webml import nn, optim, webgpu
from webml.backends.webgpu import backend, faults

pytestmark = pytest.mark.backends("wgpu", "chromium")


def assert_spoiled(tensor, error):
    for use in (tensor.tolist, tensor.clone, tensor.tolist):
        with pytest.raises(error, match="depends on work that failed.*overwrite all of it"):
            use()


def check_overflow_in_place(device):
    x, before, after = (webml.tensor([n], device=device) for n in (2_000_000_000, 1, 2))
    assert x.tolist() == [2_000_000_000]
    # One kernel does all three.
    before += 1
    x += 500_000_000
    after += 1
    with pytest.raises(OverflowError):
        x.tolist()
    assert_spoiled(x, OverflowError)
    assert (before.item(), after.item()) == (2, 3)


def check_copy_of_a_bad_index(device):
    table = webml.tensor([1.0, 2.0, 3.0], device=device)
    out, wiped = webml.zeros(2, device=device), webml.zeros(2, device=device)
    good, bad = (webml.tensor([1, last], device=device) for last in (2, 99))
    webgpu.synchronize()
    earlier = table[good]
    out.copy_(table[bad])
    wiped.copy_(out).zero_()
    later = table[good]
    with pytest.raises(IndexError):
        out.tolist()
    assert_spoiled(out, IndexError)
    assert [earlier.tolist(), later.tolist(), wiped.tolist()] == [[2, 3], [2, 3], [0, 0]]
    for partly in (lambda: out[:1].zero_(), lambda: out.add_(1)):
        with pytest.raises(IndexError):
            partly()
    assert out.copy_(later).tolist() == [2, 3]


async def check_work_queued_behind_the_read(device):
    table = webml.tensor([1.0, 2.0, 3.0], device=device)
    bad = table[webml.tensor([1, 99], device=device)]
    read = bad.read()
    total, unrelated = webml.zeros(2, device=device).add_(bad), table + 1
    with pytest.raises(IndexError):
        await read
    assert unrelated.tolist() == [2, 3, 4]
    assert_spoiled(total, IndexError)


def check_the_clock_wraps(device):
    webgpu.synchronize()
    backend.device._clock = faults.CLOCK_PERIOD - 4
    table = webml.tensor([1.0, 2.0, 3.0], device=device)
    results = []
    for last in (2, 99, 99, 2):
        results.append(table[webml.tensor([1, last], device=device)])
        webgpu.stats()
    with pytest.raises(IndexError):
        webgpu.synchronize()
    assert results[0].tolist() == results[3].tolist() == [2, 3]
    assert_spoiled(results[1], IndexError)
    assert_spoiled(results[2], IndexError)


def check_work_that_is_never_sent(device):
    x, small = webml.zeros(2, device=device), webml.zeros(2, dtype=webml.uint8, device=device)
    webgpu.synchronize()
    x += 1
    small.scatter_add_(0, webml.tensor([0, 1], device=device), small.clone())
    with pytest.raises(NotImplementedError):
        x.tolist()
    assert_spoiled(x, webgpu.GPUError)


def check_arguments(device):
    bad = webml.tensor([0.5, -1.0], device=device)
    counts = webml.tensor([3, -1], device=device)
    for make in (
        bad.bernoulli,
        lambda: bad.multinomial(1),
        lambda: bad.repeat_interleave(counts, output_size=2),
        lambda: bad.repeat_interleave(counts.abs(), output_size=2),
    ):
        result = make()
        with pytest.raises(RuntimeError, match="next read"):
            result.tolist()
        assert_spoiled(result, RuntimeError)
    webml.distributions.Laplace(bad, bad)
    with pytest.raises(RuntimeError, match="distribution"):
        webgpu.synchronize()
    webml.distributions.Laplace(bad, bad, validate_args=False)
    webgpu.synchronize()


@pytest.mark.parametrize(
    "check",
    [
        check_overflow_in_place,
        check_copy_of_a_bad_index,
        check_work_queued_behind_the_read,
        check_the_clock_wraps,
        check_work_that_is_never_sent,
        pytest.param(check_arguments, marks=pytest.mark.backends("wgpu")),
    ],
)
def test_exactly_what_depends_on_failed_work_raises(run_gpu, check):
    run_gpu(check)


class Training:
    """A table of logits, with no matrix product, since those are slow to compile."""

    def __init__(self, device, name="AdamW", options=None, **features):
        self.device, self.features = device, features
        self.model = nn.Sequential(nn.Embedding.from_pretrained(webml.tensor(normal(4, 3)), False))
        if features.get("norm"):
            self.model.append(nn.BatchNorm1d(3, affine=False))
        self.model.to(device)
        self.optimizer = getattr(optim, name)(self.model.parameters(), lr=0.1, **options or {})
        enabled = features.get("scaled", False)
        self.scaler = webml.amp.GradScaler(device, 8.0, growth_interval=2, enabled=enabled)
        self.step = webml.capture(self._step) if features.get("captured") else self._step

    def _step(self, ids, labels):
        self.optimizer.zero_grad(set_to_none=not self.features.get("keeps_gradients"))
        loss = F.cross_entropy(self.model(ids), labels)
        self.scaler.scale(loss).backward()
        if self.features.get("clipped"):
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def batch(self, number, label=2, index=3):
        batch = [0, 1, number % 3, index], [number % 3, 1, 0, label]
        return self.step(*(webml.tensor(each, device=self.device) for each in batch))

    def state(self):
        return plain([each.state_dict() for each in (self.model, self.optimizer, self.scaler)])


def check_training(device, name, options, features):
    expected, training = (Training(device, name, options, **features) for _ in range(2))
    for number in range(8):
        expected.batch(number)
    # BatchNorm has seen the batch by the time that a label is looked at, on the CPU too.
    fault = {"index": 9} if features.get("norm") else {"label": 7}
    for number in range(8):
        # The very first batch, one that is recorded, and two that are replayed.
        if number in (0, 1, 6, 7):
            losses = [training.batch(number, **fault)]
            losses += [training.batch(later) for later in range(number % 3)]
            with pytest.raises(IndexError, match="training can go on"):
                losses[-1].item()
            assert_spoiled(losses[0], IndexError)
        training.batch(number)
    assert_same(training.state(), expected.state(), 1e-6)


EVERYTHING = dict.fromkeys(("clipped", "scaled", "norm", "keeps_gradients"), True)
OPTIMIZERS = [
    ("AdamW", {}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    *(
        pytest.param(name, options, marks=pytest.mark.slow)
        for name, options in {
            "SGD": {},
            "Adam": {"amsgrad": True},
            "Adamax": {},
            "RMSprop": {"centered": True, "momentum": 0.5},
            "Adagrad": {"lr_decay": 0.1},
            "Adadelta": {},
            "Muon": {},
        }.items()
    ),
]


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
@pytest.mark.parametrize(
    "features",
    [{}, pytest.param(EVERYTHING, marks=pytest.mark.backends("wgpu"))],
    ids=["plain", "everything"],
)
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_training_goes_on_as_if_it_never_saw_a_bad_batch(
    run_gpu, name, options, features, captured
):
    run_gpu(check_training, name, options, {**features, "captured": captured})


def check_an_iteration_that_is_cut_short(device, method):
    features = {"scaled": True, "clipped": True}
    expected, training = (Training(device, **features) for _ in range(2))
    training.batch(0, label=7)
    call = getattr(training.scaler, method)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(training.scaler, method, lambda each: (call(each), webgpu.synchronize()))
        training.batch(1)
    for each in (expected, training):
        each.batch(2)
    assert_same(training.state(), expected.state(), 0)


@pytest.mark.backends("wgpu")
@pytest.mark.parametrize("method", ["unscale_", "step"])
def test_a_scaler_goes_on_after_an_error_before_its_update(run_gpu, method):
    run_gpu(check_an_iteration_that_is_cut_short, method)


def check_a_loop_that_never_reads(device):
    expected, training = Training(device), Training(device)
    expected.batch(0)
    training.batch(0)
    training.batch(1, label=7)
    with pytest.raises(IndexError):
        for number in range(1000):
            training.batch(number)
    assert_same(training.state(), expected.state(), 0)


@pytest.mark.backends("wgpu")
def test_steps_are_taken_back_when_a_wait_reports_the_error(run_gpu):
    run_gpu(check_a_loop_that_never_reads)


def check_updates_by_hand(device):
    training = Training(device)
    weight = training.model[0].weight
    saved = {"0.weight": weight.detach().cpu()}
    ids, labels = (webml.tensor(each, device=device) for each in ([0, 1, 2, 3], [0, 1, 2, 7]))
    F.cross_entropy(training.model(ids), labels).backward()
    with webml.no_grad():
        weight -= 0.1 * weight.grad
    with pytest.raises(IndexError):
        webgpu.synchronize()
    assert_spoiled(weight, IndexError)
    training.model.load_state_dict(saved)
    with pytest.raises(IndexError, match="zero_grad"):
        training.optimizer.step()
    expected = Training(device)
    assert math.isfinite(training.batch(0).item() + expected.batch(0).item())
    assert_same(training.state(), expected.state(), 0)


def test_weights_updated_by_hand_raise_until_they_are_loaded(run_gpu):
    run_gpu(check_updates_by_hand)


def cost_of_a_step(device, name):
    training = Training(device, name, captured=True)
    for number in range(5):
        before = webgpu.stats()
        training.batch(number)
    after = webgpu.stats()
    return [after[counter] - before[counter] for counter in ("dispatches", "bridge_calls")]


@pytest.mark.backends("wgpu")
@pytest.mark.parametrize(("name", "dispatches"), [("AdamW", 11), ("SGD", 11)])
def test_a_good_step_pays_no_dispatch_and_no_bridge_call(run_gpu, name, dispatches):
    assert run_gpu(cost_of_a_step, name) == [dispatches, 1]
