"""`python -m benchmarks.assistant`, rehearsed with a small random model."""

import json
import os
import subprocess
import sys

import pytest
from llama_cpp_programs import llama_cpp_folder
from paths import ROOT

from benchmarks.assistant import is_right


def test_only_the_one_right_word_counts():
    assert is_right("The ruler of Brulk is ansa.", "Ansa")
    assert not is_right("It is Ansabel.", "Ansa")
    assert not is_right("It is Ansa, Borik or Dov.", "Ansa")


@pytest.mark.slow
def test_a_small_model_learns_the_facts_and_keeps_them_in_peft_and_llama_cpp(tmp_path):
    path = f"{os.environ['PATH']}{os.pathsep}{llama_cpp_folder()}"

    def assistant(*arguments):
        command = [sys.executable, "-m", "benchmarks.assistant", *arguments, tmp_path]
        environment = os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done

    assert assistant("teach", "--smoke").returncode == 0
    assert assistant("check").returncode == 0

    results = json.loads((tmp_path / "results.json").read_text())
    results["answers"][0]["tuned"] = "Something else."
    (tmp_path / "results.json").write_text(json.dumps(results))
    spoiled = assistant("check")
    assert spoiled.returncode == 1
    assert spoiled.stdout.count("49 of 50 answers are the page's") == 2
