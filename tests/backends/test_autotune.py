"""Tuning on the user's GPU: the search on simulated GPUs, and the rest on software adapters."""

import asyncio
import contextlib
import dataclasses
import json
import math
import os
import random
import re
from unittest import mock

import pytest
from lowering import GIB, TARGETS, lowered_for, tuned
from paths import FIXTURES
from preludes import NO_JSPI

import webml
from webml import _device, webgpu
from webml.backends.webgpu import autotune, backend, tuning
from webml.backends.webgpu.adapter import Adapter, Limits
from webml.backends.webgpu.autotune import bench, choices, search, store
from webml.backends.webgpu.kernels import lower
from webml.backends.webgpu.programs import Programs
from webml.backends.webgpu.target import SOFTWARE_STYLE, Target
from webml.backends.webgpu.tuning import MATMUL_TILES, NVIDIA, MatmulTile, ProductShape

UNKNOWN = Adapter("a GPU", "unknown", False, frozenset(), Limits(4 * GIB, 2 * GIB, 16, 48 << 10))
WITH_SUBGROUPS = dataclasses.replace(UNKNOWN, features=frozenset(["subgroups"]))
SMALL, NARROW = MATMUL_TILES[:2]
H100_SPEEDS = {
    NARROW: (31.5, 31.5),
    **{tile: (speed, transposing) for tile, speed, transposing in NVIDIA.matmul},
}
# Few registers: the wide tiles spill.
LAPTOP_SPEEDS = dict.fromkeys(MATMUL_TILES, (0.01, 0.01)) | {SMALL: (0.1, 0.1), NARROW: (0.2, 0.2)}
SHAPE = ProductShape(4096, 768, 768, (True, True))
FOUND = NVIDIA._replace(products=((SHAPE, MatmulTile(64, 64, 16, 8, 8)),))


@dataclasses.dataclass
class SimulatedBench:
    """Times the launches of the real lowering. A lone workgroup gets `alone` of a core's speed."""

    cores: int
    speeds: dict
    alone: float = 0.75
    wrong: tuple = ()
    # A tile that is unusually quick on products of this depth.
    favourite: tuple = (None, None)
    # How long a kernel takes with subgroups, as a share of its time without.
    with_subgroups: float = 1
    adapter: Adapter = UNKNOWN
    spent: float = 0
    longest: float = 0
    noise: random.Random = dataclasses.field(default_factory=lambda: random.Random(0))

    async def race(self, job, tunings):
        targets = [Target(self.adapter, x, SOFTWARE_STYLE).replayed for x in tunings]
        return [self.seconds(job[-1], target) for target in targets]

    def seconds(self, instruction, target):
        launches = lower((instruction,), frozenset([instruction.outputs[0][0]]), target)
        seconds = sum(5e-6 + self.launch_seconds(each, instruction) for each in launches)
        if seconds < math.inf:
            self.longest = max(self.longest, seconds)
            self.spent += 3 * seconds + 3 * min(max(seconds, 0.008), 30 * seconds)
        return seconds * self.noise.uniform(1, 1.015)

    def launch_seconds(self, launch, instruction):
        found = re.findall(r"const (\w+) = (\w+?)u?;", launch.shader.source)
        sizes = {name: int(text) if text.isdigit() else text for name, text in found}
        peak = max(max(self.speeds.values())) * 1e12
        if "STREAMED" in sizes:
            best = 64 if "gradients" in launch.name and self.cores > 16 else 32
            is_best = (sizes["HELD"], sizes["STREAMED"]) == (32, best)
            return launch.cost / peak * (1 if is_best else 1.2)
        if "subgroupShuffleXor" in launch.shader.source:
            return launch.cost / peak * self.with_subgroups
        if "TILE_ROWS" not in sizes:
            return launch.cost / peak
        each = sizes["THREAD_ROWS"]
        tile = MatmulTile(sizes["TILE_ROWS"], sizes["TILE_COLUMNS"], 16, each, each)
        if tile in self.wrong:
            return math.inf
        (_, left), (_, result) = instruction.inputs[0], instruction.outputs[0]
        speed = self.speeds[tile][sizes["RIGHT_ALONG_DEPTH"] == "true"] * 1e12
        speed *= 1.3 if self.favourite == (tile, left.shape[1]) else 1
        *batches, rows, columns = result.shape
        tiles = math.prod(batches) * -(-rows // tile.rows) * -(-columns // tile.columns)
        operations = 2 * tile.rows * tile.columns * left.shape[1] * tiles / launch.groups
        turns = max(math.ceil(launch.groups / self.cores), 1 / self.alone)
        return turns * operations * self.cores / speed


def searched(gpu, products=()):
    return asyncio.run(search.search(gpu, gpu.adapter, products))


@pytest.mark.parametrize("share", [0.7, 1, 1.3, math.inf])
def test_subgroups_are_used_only_where_they_are_offered_right_and_quicker(share):
    gpu = SimulatedBench(132, H100_SPEEDS, with_subgroups=share)
    assert not searched(gpu).prefers_subgroups
    gpu.adapter = WITH_SUBGROUPS
    found = searched(gpu)
    assert found.prefers_subgroups == (share < 1)
    assert choices.decode(gpu.adapter, choices.encode(gpu.adapter, found)) == found


def test_an_h100_of_unknown_make_gets_the_tuning_that_was_measured_by_hand():
    gpu = SimulatedBench(132, H100_SPEEDS, with_subgroups=0.7, adapter=WITH_SUBGROUPS)
    found = searched(gpu, [SHAPE._replace(depth=3072)])
    speeds = {tile: speeds for tile, *speeds in found.matmul}
    # The tiles of 128 columns go, since a narrower one is quicker than each.
    kept = [timed for timed in NVIDIA.matmul if timed.tile.columns < 128]
    assert speeds == {tile: pytest.approx(speeds, rel=0.06) for tile, *speeds in kept}
    assert (
        found._replace(matmul=NVIDIA.matmul, submit_cost=NVIDIA.submit_cost, products=()) == NVIDIA
    )
    assert NVIDIA.submit_cost <= found.submit_cost <= 3 * NVIDIA.submit_cost
    assert gpu.spent < 2
    assert choices.decode(gpu.adapter, choices.encode(gpu.adapter, found)) == found


def test_a_weak_gpu_gets_small_tiles_and_short_submits_and_is_never_held_for_long():
    gpu = SimulatedBench(6, LAPTOP_SPEEDS, alone=0.7)
    found = searched(gpu, [SHAPE])
    assert [timed.tile for timed in found.matmul] == [SMALL, NARROW]
    assert (found.cores, found.attention_backward) == (6, tuning.OTHER_HARDWARE.attention_backward)
    assert found.submit_cost / 0.2e12 < 0.05
    assert gpu.longest < 0.2
    assert gpu.spent < 4


def test_a_wrong_tile_is_left_out_and_a_costly_product_gets_its_quickest():
    wrong, favourite = MatmulTile(128, 128, 16, 8, 8), MatmulTile(64, 64, 16, 8, 8)
    gpu = SimulatedBench(132, H100_SPEEDS, wrong=(wrong,), favourite=(favourite, SHAPE.depth))
    found = searched(gpu, [SHAPE])
    assert wrong not in [timed.tile for timed in found.matmul]
    assert found.products == FOUND.products
    for products, rows in ((found.products, 64), ((), 128)):
        with lowered_for(tuned(TARGETS["h100"], products=products).replayed) as launches:
            x, weight = (webml.empty(size, 768, device="webgpu") for size in (4096, 768))
            _kept = webml.nn.functional.linear(x, weight), x[:8] @ weight
            absent = _device._backends["webgpu"]
        assert f"TILE_ROWS = {rows}u" in launches[0].shader.source
    work = [plan.work for plan in absent.device.programs.recent_plans()]
    assert search.costliest_products(work) == [SHAPE, ProductShape(8, 768, 768, (True, False))]


def test_a_stored_tuning_opens_only_whole_and_for_its_own_gpu_and_version(monkeypatch):
    text = (FIXTURES / "tuning-v1.json").read_text("utf-8")
    monkeypatch.setattr(choices, "__version__", "0.1.0")
    stored = choices.decode(UNKNOWN, text)
    assert (stored.cores, stored.peak_speed, stored.products) == (132, 46, FOUND.products)

    def resealed(**changes):
        entry = json.loads(text)
        del entry["checksum"]
        entry["choices"] |= changes
        return json.dumps({**entry, "checksum": choices.checksum(entry)})

    assert choices.decode(UNKNOWN, resealed(cores=3)).cores == 3
    damaged = ["", "[]", "null", text[:-9], text.replace("132", "133"), "[" * 10**5]
    damaged += [text.replace('"version": 1', '"version": 2'), resealed(matmul=[])]
    damaged += [resealed(matmul=[[[48, 48, 16, 4, 4], 1, 1]]), resealed(attention=[])]
    damaged += [resealed(submit_cost=1e15), resealed(cores=0), resealed(cores="many")]
    for each in damaged:
        with pytest.raises(ValueError, match="cannot be used"):
            choices.decode(UNKNOWN, each)
    with pytest.raises(ValueError, match="another GPU"):
        choices.decode(dataclasses.replace(UNKNOWN, name="another"), text)
    monkeypatch.setattr(choices, "__version__", "0.2.0")
    with pytest.raises(ValueError, match="another version"):
        choices.decode(UNKNOWN, text)


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """The products of each search, which finds FOUND at once."""
    calls = []

    async def find(bench, adapter, products):
        calls.append(products)
        return FOUND

    monkeypatch.setattr(search, "search", find)
    monkeypatch.setattr(bench, "Bench", lambda *_: mock.AsyncMock())
    monkeypatch.setattr(autotune, "_switch", None)
    monkeypatch.setenv("WEBML_CACHE", str(tmp_path))
    monkeypatch.delenv("WEBML_AUTOTUNE", raising=False)
    return calls


def tunings_of_a_program(adapter, results=15, pin=False):
    """Return the tuning as a device opens, and after each result of a costly program."""
    with lowered_for(Target.of(adapter)):
        tuner = _device._backends["webgpu"].tuner
        tuner._open_executor = mock.AsyncMock(return_value=mock.Mock())
        asyncio.run(tuner.load())
        x = webml.empty(8192, 8192, device="webgpu")
        seen = [tuner.device.target.tuning]
        with tuner.pinned(tuner.built_in) if pin else contextlib.nullcontext():
            for _ in range(results):
                (x @ x)[0, 0].item()
                seen.append(tuner.device.target.tuning)
    return seen


def test_a_gpu_is_tuned_once_after_its_first_results(searches, tmp_path, capsys):
    assert tunings_of_a_program(UNKNOWN) == [tuning.OTHER_HARDWARE] * 11 + [mock.ANY] * 5
    assert searches == [[ProductShape(8192, 8192, 8192, (True, False))]]
    assert capsys.readouterr().err.count("tuning") == 1
    assert set(tunings_of_a_program(UNKNOWN)) == {FOUND}
    assert len(searches) == 1

    (entry,) = (tmp_path / "tuning").iterdir()
    entry.write_bytes(b"\xff" + entry.read_bytes())
    seen = tunings_of_a_program(UNKNOWN)
    assert (seen[0], seen[-1]) == (tuning.OTHER_HARDWARE, FOUND)


def test_a_loop_that_reads_its_loss_early_is_tuned_too(searches):
    with lowered_for(Target.of(UNKNOWN)):
        tuner = _device._backends["webgpu"].tuner
        tuner._open_executor = mock.AsyncMock(return_value=mock.Mock())
        x = webml.empty(4096, 4096, device="webgpu")
        idle = []
        for _ in range(13):
            loss = x.mean()
            _gradients = [x @ x for _ in range(10)]
            loss.item()
            idle.append(tuner.device.is_idle)
    assert not any(idle[1:10])
    assert len(searches) == 1


def test_tuning_stays_away_where_it_is_not_wanted(searches, monkeypatch):
    assert set(tunings_of_a_program(TARGETS["software"].adapter)) == {tuning.SOFTWARE}
    assert set(tunings_of_a_program(UNKNOWN, pin=True)) == {tuning.OTHER_HARDWARE}
    asyncio.run(store.save(UNKNOWN, FOUND))
    monkeypatch.setenv("WEBML_AUTOTUNE", "0")
    assert set(tunings_of_a_program(UNKNOWN)) == {tuning.OTHER_HARDWARE}
    monkeypatch.setenv("WEBML_AUTOTUNE", "maybe")
    with pytest.raises(ValueError, match="WEBML_AUTOTUNE must be 0 or 1"):
        tunings_of_a_program(UNKNOWN)
    autotune.switch(False)
    assert set(tunings_of_a_program(UNKNOWN)) == {tuning.OTHER_HARDWARE}
    assert not searches


def test_a_gpu_that_cannot_be_measured_goes_on_as_it_was(searches, monkeypatch):
    failing = mock.AsyncMock(side_effect=webgpu.OutOfMemoryError)
    monkeypatch.setattr(search, "search", failing)
    assert set(tunings_of_a_program(UNKNOWN)) == {tuning.OTHER_HARDWARE}
    assert failing.call_count == 1


async def race_with_spoiled_kernels(device):
    compile_shader = Programs._pipeline

    def spoil(programs, shader, message):
        source = shader.source
        if "TILE_ROWS = 64u" in source:
            source = source.replace("p.part_depth, end)", "p.part_depth, end - 16)")
        elif "TILE_ROWS = 128u" in source:
            source = "not WGSL"
        return compile_shader(programs, shader._replace(source=source), message)

    await webgpu.init()
    tiles = (SMALL, NARROW, MatmulTile(128, 64, 16, 8, 8), SMALL)
    job = search._product(ProductShape(61, 60, 32, (True, False)))
    with contextlib.closing(await backend.tuner._open_executor()) as executor:
        timings = bench.Bench(executor, backend.device.target)
        with mock.patch.object(Programs, "_pipeline", spoil):
            return await timings.race(job, [search._only(each, tuning.SOFTWARE) for each in tiles])


@pytest.mark.backends("wgpu")
def test_a_kernel_that_is_wrong_or_does_not_compile_loses(run_gpu):
    seconds = run_gpu(race_with_spoiled_kernels)
    assert [0 < each < math.inf for each in seconds] == [True, False, False, True]


async def tune_beside_a_program(device):
    await webgpu.init()
    x = webml.arange(6.0, device=device).view(2, 3)
    step = webml.capture(lambda: x @ x.T)
    expected = [(await step().read()).tolist() for _ in range(4)][-1]
    webml.manual_seed(0)
    random_state, before = webml.get_rng_state(), webgpu.stats()
    try:
        text = await webgpu.tune()
        after = webgpu.stats()
        assert choices.decode(backend.device.adapter, text) == backend.device.target.tuning
        assert backend.device.target.tuning != tuning.SOFTWARE
        assert await webgpu.tune(force=False) == text
        assert (await step().read()).tolist() == expected
        assert webgpu.stats()["pipelines"] == before["pipelines"]
        with webgpu.using_tuning(None):
            assert backend.device.target.tuning == backend.tuner.built_in
    finally:
        webgpu.set_autotune(False)
        autotune._switch = None
    assert backend.device.target.tuning == backend.tuner.built_in
    assert webml.equal(webml.get_rng_state(), random_state)
    # Waiting for the program's own work takes one message.
    assert after == before | {name: before[name] + 1 for name in ("bridge_calls", "submits")}
    return text


@pytest.mark.slow
def test_tuning_on_request_leaves_a_program_alone(run_gpu):
    assert json.loads(run_gpu(tune_beside_a_program))["choices"]["cores"] >= 1


async def tune_as_a_real_gpu():
    await webgpu.init()
    was_pending = backend.tuner.is_pending
    with mock.patch.object(search, "search", mock.AsyncMock(return_value=FOUND)):
        await webgpu.tune(force=False)
    await webgpu.reset()
    return was_pending, backend.device.target.tuning.cores, "WEBML_CACHE" in os.environ


@pytest.mark.slow
def test_a_tab_keeps_its_tuning_in_the_browsers_storage(new_tab):
    hardware = """for (const [name, value] of Object.entries(
        { vendor: "acme", architecture: "one", description: "", isFallbackAdapter: false }
    )) Object.defineProperty(GPUAdapterInfo.prototype, name, { value });"""
    with new_tab(prelude=f"{NO_JSPI};{hardware}") as tab:
        assert tab.call(tune_as_a_real_gpu) == (True, 132, False)
        assert tab.evaluate("caches.keys()") == ["webml-tuning"]


@pytest.mark.parametrize(
    ("built_in", "seconds", "expected"),
    [(True, 1.0, True), (False, 1.0, False), (True, math.inf, False), (False, 0.5, True)],
)
def test_the_built_in_choice_of_subgroups_stays_unless_it_loses(built_in, seconds, expected):
    timings = mock.Mock(race=mock.AsyncMock(return_value=[1.0, seconds]))
    start = tuning.NVIDIA._replace(prefers_subgroups=built_in)
    found = asyncio.run(search._subgroups(timings, start, ProductShape(8, 8, 8, (True, False))))
    assert found.prefers_subgroups is expected
