"""`python -m benchmarks` at toy sizes, and the checks that keep a wrong result out of its table."""

import asyncio
import json
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from lowering import TARGETS, lowered_for
from paths import ROOT

from benchmarks import catalog, scorecard, turns
from benchmarks.command import _FOR_THE_SCORECARD, _plan
from webml import _device
from webml._benchmark.chat_model import Adapting
from webml._benchmark.everyday import CORE, OTHERS
from webml._benchmark.framework import Framework
from webml._benchmark.inputs import PERIOD, TOY, Noise
from webml._benchmark.workloads import Decoding, Matmul, Training, WrongResultError


def benchmark(folder, command_line, **environment):
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--out", folder]
    return subprocess.run(
        [*command, *command_line.split()],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        encoding="utf-8",
        timeout=1800,
    )


def results(folder):
    document = json.loads((folder / "results.json").read_bytes())
    return {name: row["results"] for name, row in document["workloads"].items()}


@pytest.mark.slow
def test_webml_is_measured_and_compared_with_pytorch(tmp_path):
    process = benchmark(tmp_path, "head-* tiny decode --on wgpu,pytorch --profile")
    assert process.returncode == 0, process.stdout + process.stderr
    rows = results(tmp_path)
    assert len(rows) == 5
    assert all(row[each]["value"] > 0 for row in rows.values() for each in ("wgpu", "pytorch"))
    tiny, decode = rows["tiny"]["wgpu"], rows["decode"]["wgpu"]
    assert tiny["checks"][1].startswith("first 5 losses within")
    assert tiny["pipelines"] == 0
    assert tiny["profile"] in process.stdout
    assert decode["checks"][1] == "same tokens as PyTorch"
    assert len(set(decode["tokens"])) > 4
    table = (tmp_path / "results.md").read_text("utf-8")
    assert table.startswith("**Smoke test")
    assert table in process.stdout


@pytest.mark.slow
def test_chromium_gets_the_float16_flag_only_for_half_precision(tmp_path):
    flag = "--enable-dawn-features=vulkan_enable_f16_on_nvidia"
    flags = f"{os.environ.get('WEBML_BROWSER_ARGS', '')} {flag}"
    process = benchmark(tmp_path, "matmul* --on chromium,wgpu", WEBML_BROWSER_ARGS=flags)
    assert process.returncode == 0, process.stdout + process.stderr
    setups = json.loads((tmp_path / "results.json").read_bytes())["setups"]
    assert flag in setups["webml, Chromium, float16"]
    assert flag not in setups["webml, Chromium"]
    row = results(tmp_path)["matmul"]
    line = next(line for line in process.stdout.splitlines() if line.startswith("| matmul,"))
    ratio = float(line.split("|")[-2].replace(",", ""))
    assert ratio == pytest.approx(row["wgpu"]["seconds"] / row["chromium"]["seconds"], rel=0.01)


def test_a_failure_or_a_timeout_does_not_end_the_run(tmp_path):
    command_line = "tiny baby --on chromium,wgpu --timeout 0.001"
    process = benchmark(tmp_path, command_line, WEBML_BROWSER="no-such-browser")
    assert process.returncode == 1
    for name in ("tiny", "baby"):
        row = results(tmp_path)[name]
        assert "did not start" in row["chromium"]["error"]
        assert "no-such-browser" in row["chromium"]["error"]
        assert row["wgpu"]["error"] == "no result in 0.001 s"
        assert f"| {name}, ms | failed | failed |" in process.stdout


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("gpt3", "no workload or group is called 'gpt3'"),
        ("--on mlx", "no contender is called 'mlx'"),
        ("resnet --on tfjs", "none of these contenders"),
    ],
)
def test_a_bad_selection_is_refused(tmp_path, command_line, message):
    process = benchmark(tmp_path, command_line)
    assert process.returncode == 2
    assert message in process.stderr


@pytest.mark.slow
def test_every_contender_runs_every_kind_of_workload(tmp_path):
    process = benchmark(tmp_path, "main half vision --timeout 900")
    assert process.returncode == 0, process.stdout + process.stderr
    assert len(results(tmp_path)["gpt2"]) == 8


@pytest.mark.slow
def test_the_scorecard_has_every_row_and_every_loss_is_compared(tmp_path):
    process = benchmark(tmp_path, "scorecard --jobs 2 --timeout 900")
    assert process.returncode == 0, process.stdout + process.stderr
    for name in [*CORE, *OTHERS, "changing_length", "mlp-captured", "gpt2-tuned"]:
        assert results(tmp_path)[name]["chromium"]["checks"][1].endswith("of PyTorch")
    # PyTorch on the CPU tells no peak memory.
    assert len(process.stdout.partition("| Scorecard")[2].split("\n\n")[0].splitlines()) >= 2 + 12


@pytest.mark.slow
def test_the_chat_model_is_compared_with_transformers_and_peft(tmp_path):
    process = benchmark(tmp_path, "chat --timeout 900")
    assert process.returncode == 0, process.stdout + process.stderr
    rows = results(tmp_path)
    decode = rows.pop("smollm2-decode")
    for contender in ("chromium", "wgpu", "pytorch-graph", "pytorch-compiled"):
        assert decode[contender]["checks"][1] == "same tokens as PyTorch"
    assert len(set(decode["chromium"]["tokens"])) > 4
    assert len(rows) == 2
    for row in rows.values():
        assert row["chromium"]["checks"][1].startswith("first 5 losses within")
        # Or the comparison would pass without any update.
        assert row["pytorch"]["losses"][0] - row["pytorch"]["losses"][4] > 5 * Adapting.tolerance


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("smollm2-lora", 3.5), ("smollm2-lora-int8", 0.6)])
def test_a_lora_step_of_smollm2_keeps_to_its_memory_and_its_work(name, most):
    with lowered_for(TARGETS["h100"]) as launches:
        step, batch = catalog.select([name])[name].prepare(Framework())
        _losses = [step(*batch) for _ in range(2)]
        pool = _device.backend_of("webgpu").device.pool
    assert pool.peak_bytes < most * 2**30
    sizes = [re.search(r"matmul (\d+)x(\d+)x(\d+)", launch.name) for launch in launches]
    large = {each.groups() for each in sizes if each and min(map(int, each.groups())) > 24}
    # A frozen matrix's gradient would be a product whose rows are not tokens.
    assert {rows for rows, _, _ in large} <= {"512", "1024", "2048"}
    assert {rows for rows, *others in large if "49152" in others} in ({"512"}, {"1024"})


def test_the_scorecard_gives_means_only_of_whole_rows():
    def row(**seconds):
        return {
            contender.replace("_", "-"): {"seconds": each, "value": each, "peak_bytes": 2 * each}
            for contender, each in seconds.items()
        }

    results = {name: row(chromium=2, pytorch=2) for name in CORE}
    results |= {f"{name}-captured": row(chromium=3, pytorch_graph=2) for name in CORE}
    results["mlp-captured"] = row(chromium=30, pytorch_graph=2)
    results["lstm"] = row(chromium=512, pytorch=1)
    results["gpt2"] = row(chromium=100, pytorch=88, pytorch_compiled=84)
    results["gpt2-tuned"] = tuned = row(chromium=101, unknown=102)
    tuned["chromium"]["untuned_seconds"] = 100
    tuned["unknown"] |= {"untuned_seconds": 120, "tuning_seconds": 5, "tuning": {"cores": 132}}
    assert [line[1:] for line in scorecard.rows(results)] == [
        ["2.00", ""],
        ["512", "lstm"],
        ["1.50", ""],
        ["100", "PyTorch 88.0; compiled 84.0"],
        ["1.02", "before tuning 1.20; tuning took 5.00 s, and counted 132 cores"],
    ]
    results["vit"]["chromium"] = {"error": "wrong result", "seconds": 1}
    assert [line[1] for line in scorecard.rows(results)] == ["1.50", "100", "1.02"]


def test_workloads_are_dealt_out_once_each_for_few_rounds():
    plan = _plan(catalog.select(["scorecard"]), list(_FOR_THE_SCORECARD), profile=False)
    lanes = list(turns.deal(plan, jobs=16))
    dealt = [(session, each) for session, workloads in lanes for each in workloads]
    wanted = {(session, each) for session in plan for each in plan[session].values()}
    assert (len(dealt), set(dealt)) == (len(wanted), wanted)
    assert len(lanes) <= 16 + len(plan)
    assert max(len(workloads) for _, workloads in lanes) == math.ceil(len(wanted) / 16)
    assert len(list(turns.deal(plan, jobs=1))) == len(plan)


def test_a_tensor_made_on_the_gpu_has_the_values_that_checks_assume():
    noise = Noise("any", (2, PERIOD // 2 + 9), 0.5)
    values = Framework().make(noise).cpu().numpy().ravel()
    np.testing.assert_array_equal(values, noise.at(np.arange(values.size)))


def test_a_wrong_product_is_caught():
    workload = Matmul(13, 8, 21, left_transposed=True, bias=True, brief=True)
    figures = asyncio.run(workload.measure(Framework()))
    workload.check(figures)
    for error in (1e-3, math.nan):
        figures["samples"][-1][-1] += error
        with pytest.raises(WrongResultError, match="from float64"):
            workload.check(figures)


@pytest.mark.parametrize("losses", [[4.0] * 5, [4, 3, math.nan, 2, 1], [4.0] + [5.0] * 30])
def test_a_step_that_does_not_learn_is_caught(losses):
    with pytest.raises(WrongResultError, match="loss went from"):
        Training(TOY, 2).check({"losses": losses})


def test_a_difference_from_pytorch_is_caught():
    with pytest.raises(WrongResultError, match="PyTorch's losses"):
        Training(TOY, 2).compare({"losses": [5, 4, 3, 2, 1.002]}, {"losses": [5, 4, 3, 2, 1]})
    with pytest.raises(WrongResultError, match="token 1 is 7, but 8"):
        Decoding(TOY, 2).compare({"tokens": [3, 7]}, {"tokens": [3, 8]})
    with pytest.raises(WrongResultError, match="without the cache"):
        Decoding(TOY, 2).check({"tokens": [3, 7], "shortfall": 0.1})
