"""A loop's loss is read without waiting for the rest of its step, and is never stale."""

import contextlib
import copy

import pytest
from lowering import TARGETS, lowered_for
from side_by_side import assert_same, normal, plain

import webml
import webml.nn.functional as F
from webml import _device, nn, optim, webgpu
from webml.backends.webgpu import backend

pytestmark = pytest.mark.backends("wgpu", "chromium")


@contextlib.contextmanager
def noting_reads():
    """Yield a list that tells of each read of a tensor whether it was early."""
    early, read = [], backend.device.read

    def note(*arguments):
        request = read(*arguments)
        early.append(request.is_early)
        return request

    webgpu.synchronize()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend.device, "read", note)
        yield early


class Training:
    """A sum of tables of logits, whose backward pass takes many dispatches."""

    def __init__(self, device, captured=False):
        self.device = device
        self.tables = nn.ModuleList(
            nn.Embedding.from_pretrained(
                webml.tensor(normal(4, 3)) * scale, False, scale_grad_by_freq=scale == 4
            )
            for scale in (1, 2, 3, 4)
        ).to(device)
        self.optimizer = optim.AdamW(self.tables.parameters(), lr=0.1)
        self.step = webml.capture(self._step) if captured else self._step

    def _step(self, ids, labels):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(sum(table(ids) for table in self.tables), labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def batch(self, number, label=2, length=4):
        batch = [0, 1, number % 4, 3, 2, 1][:length], [label, 1, 0, number % 3, 2, 2][:length]
        return self.step(*(webml.tensor(each, device=self.device) for each in batch))

    def state(self):
        return plain([self.tables.state_dict(), self.optimizer.state_dict()])


def check_a_loop(device, captured, lengths):
    expected, training = Training("cpu"), Training(device, captured)
    with noting_reads() as early:
        for number, length in enumerate(lengths):
            loss = training.batch(number, length=length).item()
            assert loss == pytest.approx(expected.batch(number, length=length).item(), rel=1e-5)
    assert early == [False] + [True] * (len(lengths) - 1)


@pytest.mark.parametrize(
    ("captured", "lengths"),
    [(False, [4] * 4), (True, [4] * 7), (False, [3, 4, 5, 6])],
    ids=["eager", "captured", "new lengths"],
)
def test_each_loss_but_the_first_is_read_early(run_gpu, captured, lengths):
    run_gpu(check_a_loop, captured, lengths)


def bridge_calls_of_a_long_loop(device):
    training = Training(device, captured=True)
    for number in range(45):
        if number == 5:
            before = webgpu.stats()["bridge_calls"]
        training.batch(0).item()
    return webgpu.stats()["bridge_calls"] - before


@pytest.mark.backends("wgpu")
def test_early_reads_pace_a_loop_without_fences(run_gpu):
    # A replay and a read for each step, and one audit, which first sends what is queued.
    assert run_gpu(bridge_calls_of_a_long_loop) == 2 * 40 + 1


def costs_of_eager_steps(reads_every):
    """Return each step's bridge calls, and whether it had sent its loss before backward ended."""
    with lowered_for(TARGETS["h100"]):
        model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(6))).to("webgpu")
        x, absent = webml.ones(8, 8, device="webgpu"), _device._backends["webgpu"]
        counters = absent.device.counters
        x.sum().item()
        costs = []
        for number in range(1, 13):
            before = counters["bridge_calls"]
            model.zero_grad()
            loss = model(x).mean()
            loss.backward()
            is_sent = counters["bridge_calls"] > before
            if number % reads_every == 0:
                loss.item()
            else:
                absent.flush()
            costs.append((counters["bridge_calls"] - before, is_sent))
    return costs


def test_an_eager_step_sends_its_loss_ahead_only_if_most_are_read():
    assert costs_of_eager_steps(reads_every=1) == [(1, False)] + [(3, True)] * 11
    assert costs_of_eager_steps(reads_every=4)[6:] == [(1, False)] * 6


def check_products_and_a_lost_device(device):
    webml.manual_seed(0)
    models = [nn.Sequential(*(nn.Linear(4, 4) for _ in range(6)))]
    models.append(copy.deepcopy(models[0]).to(device))

    def step(model):
        model.zero_grad()
        loss = model(webml.ones(8, 4, device=model[0].weight.device)).square().mean()
        loss.backward()
        optim.SGD(model.parameters(), lr=0.1).step()
        return loss

    with noting_reads() as early:
        for number in range(7):
            expected, loss = map(step, models)
            if number % 3 != 2:  # The others leave a copy that is never read.
                assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert early == [False] + [True] * 4
    loss = step(models[1])
    backend.device.executor.close()
    with pytest.raises(webgpu.DeviceLostError):
        loss.item()


async def check_products_then_reset(device):
    try:
        check_products_and_a_lost_device(device)
    finally:
        await webgpu.reset()


def test_a_loss_that_was_sent_ahead_is_right_or_tells_of_a_lost_device(run_gpu):
    run_gpu(check_products_then_reset)


def staging_buffers_of_a_loop_with_two_copies_a_step(device):
    from pyodide.code import run_js

    training = Training(device, captured=True)
    logits, labels = webml.ones(2, 3, device=device), webml.tensor([0, 1], device=device)
    made = run_js(
        """(device) => {
          const made = [];
          device.createBuffer = (options) => {
            if (options.usage & GPUBufferUsage.MAP_READ) made.push(options.size);
            return GPUDevice.prototype.createBuffer.call(device, options);
          };
          return made;
        }"""
    )(backend.device.executor.bridge.device)
    try:
        with noting_reads() as early:
            for _ in range(20):
                _other_loss = F.cross_entropy(logits, labels)
                training.batch(0).item()
    finally:
        del backend.device.executor.bridge.device.createBuffer
    assert all(early[5:])
    return len(made)


def test_the_buffer_of_a_copy_that_is_not_read_is_used_again(tab):
    assert tab.call(staging_buffers_of_a_loop_with_two_copies_a_step, "webgpu") <= 3


def check_reads_that_must_wait(device):
    expected, training = Training("cpu"), Training(device)
    table = webml.zeros(3, device=device)
    bad = webml.tensor([9], device=device)

    def losses():
        for _ in range(2):
            pair = training.batch(0), expected.batch(0)
            assert pair[0].item() == pytest.approx(pair[1].item(), rel=1e-5)
        pair = training.batch(0), expected.batch(0)
        backend.flush()
        return pair

    with noting_reads() as early:
        loss, right = losses()
        for _ in range(2):
            loss.numpy(force=True).fill(0)
        assert loss.item() == pytest.approx(right.item(), rel=1e-5)
        assert early[-3:] == [True] * 3
        loss.data.add_(1)
        assert loss.item() == pytest.approx(right.item() + 1, rel=1e-5)

        loss, right = losses()
        loss.data.div_(2)  # The same kind of instruction as that which made it.
        assert loss.item() == pytest.approx(right.item() / 2, rel=1e-5)

        older, right = losses()
        newer, _ = training.batch(0), expected.batch(0)
        assert older.item() == pytest.approx(right.item(), rel=1e-5)
        assert newer.item() < older.item()

        for fail in (lambda: table[bad], lambda: table.clone().index_add_(0, bad, table[:1])):
            loss, _ = losses()
            _kept = fail()
            with pytest.raises(IndexError):
                loss.item()

        losses()
        webgpu.synchronize()
        training.batch(0).item()
        assert not early[-1]


def test_an_early_copy_hides_no_later_write_error_or_wait(run_gpu):
    run_gpu(check_reads_that_must_wait)


def check_a_bad_batch(device, captured):
    expected, training = Training(device), Training(device, captured)
    for number in [*range(5), 6, 7, 8]:
        expected.batch(number)
    steps = webml.zeros((), dtype=webml.int64, device=device)
    with noting_reads() as early:
        for number in range(9):
            if number == 5:
                with pytest.raises(IndexError, match="training can go on"):
                    training.batch(number, label=7).item()
                assert early[-1]
            else:
                steps += 1
                training.batch(number).item()
    assert steps.item() == 8
    assert_same(training.state(), expected.state(), 1e-6)


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
def test_an_early_read_raises_for_a_bad_batch_and_training_goes_on(run_gpu, captured):
    run_gpu(check_a_bad_batch, captured)
