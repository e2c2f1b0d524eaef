"""What can go wrong on a GPU raises at the next read, and the program can go on."""

import contextlib
import gc
import itertools
import signal
import sys

import numpy as np
import pytest
from lowering import posing_as, tuned
from preludes import NO_JSPI

import webml
from webml import nn, webgpu
from webml.backends.webgpu import backend
from webml.backends.webgpu import device as devices

# These are about the executors, of which there are two.
pytestmark = pytest.mark.backends("wgpu", "chromium")

MIB = 1 << 20
# Refuses buffers as a full GPU does: with an invalid one, and an error in the open scope.
LIMIT_MEMORY = """(device, budget) => {
    const real = (name, ...values) => GPUDevice.prototype[name].apply(device, values);
    const scopes = [];
    device.pushErrorScope = (filter) => (scopes.push({ filter }), real("pushErrorScope", filter));
    device.popErrorScope = () => {
        const { error } = scopes.pop();
        return real("popErrorScope").then((other) => error ?? other);
    };
    device.createBuffer = ({ size, usage }) => {
        if (size > budget) {
            const scope = scopes.findLast(({ filter }) => filter === "out-of-memory");
            scope.error = new GPUOutOfMemoryError("the GPU is full");
            real("pushErrorScope", "validation");
            const invalid = real("createBuffer", { size, usage: 0 });
            real("popErrorScope");
            return invalid;
        }
        budget -= size;
        const buffer = real("createBuffer", { size, usage });
        buffer.destroy = () => ((budget += size), GPUBuffer.prototype.destroy.call(buffer));
        return buffer;
    };
}"""

COUNT_CALLS = """(device, name) => {
    const calls = [];
    device[name] = (value) => (calls.push(name), GPUDevice.prototype[name].call(device, value));
    return () => calls.splice(0).length;
}"""


@contextlib.asynccontextmanager
async def new_device(**options):
    await webgpu.reset(**options)
    try:
        yield backend.device.executor
    finally:
        await webgpu.reset()


def limit_memory(executor, budget):
    if sys.platform == "emscripten":
        from pyodide.code import run_js

        run_js(LIMIT_MEMORY)(executor.bridge.device, budget)
        return
    import wgpu

    create = executor.device.create_buffer

    def create_within_budget(*, size, usage):
        if size + sum(buffer.size for buffer in executor._buffers.values()) > budget:
            raise wgpu.GPUValidationError("Not enough memory left.")
        return create(size=size, usage=usage)

    executor.device.create_buffer = create_within_budget


def ones(mebibytes, device):
    return webml.ones(mebibytes * MIB // 4, device=device)


async def check_out_of_memory(device):
    async with new_device() as executor:
        limit_memory(executor, 8 * MIB)
        kept = ones(1, device)
        assert ones(2, device)[-1].item() == 1
        # This fits only once the idle buffer of the line above is given up.
        assert ones(6, device)[-1].item() == 1

        too_large = ones(8, device)
        with pytest.raises(webgpu.OutOfMemoryError, match="could not allocate 8,388,608 bytes"):
            too_large[-1].item()
        with pytest.raises(webgpu.OutOfMemoryError):
            too_large + 1
        assert (kept + ones(1, device))[-1].item() == 2


def test_out_of_memory_frees_the_pool_and_retries_before_it_raises(run_gpu):
    run_gpu(check_out_of_memory)


async def check_writes_that_memory_prevented(device):
    async with new_device() as executor:
        limit_memory(executor, 8 * MIB)
        total, weight = webml.zeros(1, device=device), nn.Parameter(webml.ones(1, device=device))
        weight.grad = webml.ones(1, device=device)
        optimizer = webml.optim.Adam([weight], lr=0.25)
        optimizer.step()
        bad = total[webml.tensor([9], device=device)]
        webgpu.stats()
        too_large = ones(8, device)
        total += 1
        optimizer.step()
        with pytest.raises(webgpu.OutOfMemoryError):
            too_large[-1].item()
        for _ in range(2):
            with pytest.raises(webgpu.OutOfMemoryError):
                total.item()
            with pytest.raises(IndexError):
                bad.item()
        assert weight.item() == pytest.approx(0.75)
        assert optimizer.state[weight]["step"].item() == 1


def test_out_of_memory_spoils_writes_spares_the_model_and_hides_no_flag(run_gpu):
    run_gpu(check_writes_that_memory_prevented)


async def check_lost_device(device):
    async with new_device() as executor:
        x = webml.ones(4, device=device)
        assert x.tolist() == [1] * 4
        x.add_(1)
        executor.close()
        for _ in range(2):
            with pytest.raises(webgpu.DeviceLostError, match="webml.webgpu.reset"):
                x.tolist()
    with pytest.raises(webgpu.DeviceLostError, match="has since been reset"):
        x.tolist()
    assert webml.ones(4, device=device).tolist() == [1] * 4


def test_after_a_lost_device_reads_raise_until_a_reset(run_gpu):
    run_gpu(check_lost_device)


async def check_plans_across_devices(device):
    """Equal targets share plans, and a plan prefers the buffers of its last run."""
    for sizes in ((4096, 4), (4, 4096)):
        async with new_device():
            for size in sizes:
                assert webml.ones(size, device=device).tolist() == [1] * size


def test_a_new_device_takes_no_buffer_of_the_old_one_for_its_own(run_gpu):
    run_gpu(check_plans_across_devices)


def check_refused_work(device):
    broken = webml.wgsl_op("broken", ["x"], "return x + nonsense;")
    x = webml.ones(4, device=device)
    with pytest.raises(webgpu.GPUError, match="nonsense"):
        broken(x)

    # Under capture it is not tried out first, so it takes the write beside it down too.
    written = webml.zeros(4, device=device)
    result = webml.capture(lambda: broken(written.add_(1)))()
    for spoiled in (result, written, result):
        with pytest.raises(webgpu.GPUError, match="nonsense"):
            spoiled.tolist()
    assert (x + 1).tolist() == [2] * 4


def test_refused_work_never_gives_stale_data(run_gpu):
    run_gpu(check_refused_work)


def check_bad_index(device):
    table = nn.Embedding(3, 1).to(device)
    weights = table.weight.tolist()
    for index in (3, -1):
        rows = table(webml.tensor([0, index], device=device)) * 2
        for _ in range(2):
            with pytest.raises(IndexError, match="out of range"):
                rows.tolist()
    assert table(webml.tensor([0, 2], device=device)).tolist() == weights[::2]


def test_a_bad_index_spoils_only_what_depends_on_it(run_gpu):
    run_gpu(check_bad_index)


def check_bad_value(device):
    x = webml.ones(2, device=device)
    losses = nn.functional.gaussian_nll_loss(x, x, x - 2, reduction="none")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="negative variance"):
            losses.tolist()
    assert nn.functional.gaussian_nll_loss(x, x, x, reduction="none").tolist() == [0, 0]


def test_a_loss_of_a_value_out_of_range_cannot_be_read(run_gpu):
    run_gpu(check_bad_value)


async def check_default_limits(device):
    async with new_device(default_limits=True):
        assert webgpu.info()["features"] == []
        with pytest.raises(webgpu.OutOfMemoryError, match="314,572,800 bytes.* 268,435,456 bytes"):
            ones(300, device)

        # Two rows more than one binding holds.
        table = webml.empty(32770, 1024, device=device)
        table[::32769] = webml.tensor([[1.0], [2.0]], device=device)
        rows = nn.functional.embedding(webml.tensor([32769, 0], device=device), table)
        assert rows[:, -1].tolist() == [2, 1]

        with webml.profile() as profile:
            (rows + 1).tolist()
        assert [(kernel.count, kernel.milliseconds) for kernel in profile.kernels] == [(1, None)]


def test_within_the_default_limits(run_gpu):
    run_gpu(check_default_limits)


def check_long_work(device):
    with posing_as(tuned(backend.device.target, submit_cost=10**6)):
        left, right = webml.randn(1024, 64), webml.randn(64, 64)
        factors = left.to(device), right.to(device)
        before = webgpu.stats()["submits"]
        webml.testing.assert_close((factors[0] @ factors[1]).cpu(), left @ right)
        assert webgpu.stats()["submits"] - before >= 8


def test_one_long_matmul_is_spread_over_submits(run_gpu):
    run_gpu(check_long_work)


def check_bounded_queue(device):
    x = webml.zeros(4, device=device)
    step = webml.capture(lambda: x.add_(1))
    longest = 0
    for _ in range(500):
        step()
        longest = max(longest, len(backend.device._unconfirmed))
    assert longest <= 2 * 32 + 1
    assert x[0].item() == 500


def test_a_loop_that_never_reads_is_held_back(run_gpu):
    run_gpu(check_bounded_queue)


def check_freed_while_queued(device):
    gc.collect()
    gc.disable()
    try:
        before = webgpu.stats()["live_bytes"]
        x = webml.tensor([1.0, 2.0], device=device, requires_grad=True)
        webgpu.synchronize()
        y = x.exp().log() + 1
        del x
        webgpu.empty_cache()
        assert y.tolist() == pytest.approx([2, 3])
        assert webgpu.stats()["live_bytes"] > before
        del y
        assert webgpu.stats()["live_bytes"] == before
    finally:
        gc.enable()


def test_memory_outlives_queued_work_and_is_freed_without_the_collector(run_gpu):
    run_gpu(check_freed_while_queued)


def interrupt_at(number, function):
    """Call `function` with Ctrl-C at its nth function call. Tell whether it got that far."""
    calls = itertools.count()
    worker = sys.modules.get("webml._host.worker")

    def trace(frame, event, argument):
        # Python ignores an exception while it frees an object, so there Ctrl-C is only lost.
        may_be_freeing = frame.f_code.co_name in ("__del__", "_release", "<genexpr>")
        is_held_back = worker and worker._is_machinery(frame)
        if not (may_be_freeing or is_held_back) and next(calls) == number:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGINT, previous)
    return next(calls) > number


def check_interrupts(device):
    weight = webml.tensor([1.0, 2.0], device=device, requires_grad=True)

    def gradient(x):
        return webml.autograd.grad(weight * x, weight, x)[0]

    def step():
        x = webml.tensor([3.0, 4.0], device=device)
        return gradient(x).tolist(), captured(x).tolist()

    captured = webml.capture(gradient)
    for _ in range(4):
        step()
    number = 0
    while interrupt_at(number, step):
        assert step() == ([9, 16], [9, 16]), number
        number += 1
    assert number > 100


def test_ctrl_c_anywhere_in_a_step_leaves_the_device_usable(run_gpu):
    run_gpu(check_interrupts)


async def check_hurried_reads():
    from pyodide.code import run_js

    async with new_device() as executor:
        count = run_js(COUNT_CALLS)(executor.bridge.device, "pushErrorScope")
        x = webml.zeros(1, device="webgpu")
        counts = []
        for is_software in (True, True, False):
            executor.bridge.isSoftware = is_software
            assert [x.zero_().add_(number).item() for number in range(20)] == list(range(20))
            counts.append(count())
    assert counts[2] >= counts[1] + 15


def test_on_hardware_a_read_keeps_asking_the_browser(tab):
    tab.call(check_hurried_reads)


async def check_bind_groups():
    from pyodide.code import run_js

    async with new_device() as executor:
        count = run_js(COUNT_CALLS)(executor.bridge.device, "createBindGroup")
        weights = [webml.ones(4, device="webgpu", requires_grad=True) for _ in range(12)]
        counts = []
        for _ in range(5):
            x = webml.ones(4, device="webgpu")
            for weight in weights:
                weight.grad = None
            for weight in weights:
                x = (x * weight).square()
                backend.flush()  # So the layers share a plan, as large ones do.
            x.backward(x.detach())
            assert weights[-1].grad.tolist() == [2] * 4
            counts.append(count())
    assert counts[0] > 12
    assert counts[-1] == 0


def test_layers_that_share_a_plan_keep_their_bind_groups_from_step_to_step(tab):
    tab.call(check_bind_groups)


def check_high_addresses():
    ballast = [np.empty(256 * MIB, np.uint8) for _ in range(8)]
    while (values := np.arange(4 * MIB, dtype=np.float32)).ctypes.data % 2**32 < 2**31:
        ballast.append(values)
    np.testing.assert_array_equal(webml.from_numpy(values).to("webgpu").cpu(), values)


def test_data_crosses_the_bridge_from_a_heap_above_2_gib(new_tab):
    with new_tab() as tab:  # A heap never shrinks, so this tab is not shared.
        tab.call(check_high_addresses)


async def check_without_jspi(most_runs):
    if most_runs:
        devices._MOST_RUNS_IN_FLIGHT = most_runs
    with pytest.raises(webgpu.UnavailableError, match=r"await webml.webgpu.init\(\)"):
        webml.ones(1, device="webgpu").item()
    await webgpu.init()
    x = webml.zeros(1, device="webgpu")
    with pytest.raises(webgpu.UnavailableError, match=r"await tensor.read\(\)"):
        x.item()
    assert await (x + 1).read() == 1
    assert webgpu.info()["self_test"] == "passed"

    step = webml.capture(lambda: x.add_(1))
    with pytest.raises(webgpu.UnavailableError, match=r"await webml.webgpu.wait\(\)"):
        for _ in range(10_000):
            step()
    assert await x.read() > (most_runs - 10 if most_runs else 4000)


@pytest.mark.parametrize("most_runs", [100, pytest.param(None, marks=pytest.mark.slow)])
def test_without_jspi_blocking_calls_name_their_awaitable_forms(new_tab, most_runs):
    with new_tab(prelude=NO_JSPI) as tab:
        tab.call(check_without_jspi, most_runs)
