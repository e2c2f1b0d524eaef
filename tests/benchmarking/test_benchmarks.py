"""`python -m benchmarks` at toy sizes, and the checks that keep a wrong result out of its table."""

import asyncio
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT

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
    assert len(results(tmp_path)["gpt2"]) == 6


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
