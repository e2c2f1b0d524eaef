"""tasks.py and the Makefile, in a copy of the files that they read. Nothing is installed."""

import ast
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from paths import ROOT
from systems import posix_only


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "my clone"
    folder.mkdir()
    for name in ("tasks.py", "Makefile", "pyproject.toml", "package-lock.json"):
        shutil.copy(ROOT / name, folder)
    (folder / "tests/libraries").mkdir(parents=True)
    (folder / "tests/libraries/requirements.txt").write_text("# Pinned.\neinops==0.8.2\n")
    return folder


def commands_of(clone, words, platform="linux", is_installed=False, failing=None):
    """Return what a task would run, with paths relative to the clone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        main = runpy.run_path(str(clone / "tasks.py"))["main"]
    commands = []

    def call(command, variables, output=None):
        if "--dry-run" in command:
            return 0 if is_installed else 1
        line = " ".join(map(str, command)).replace(sys.executable, "python")
        commands.append(line.replace(f"{clone}{os.sep}", "").replace(os.sep, "/"))
        if "venv" in command:
            main.__globals__["PYTHON"].parent.mkdir(parents=True)
            main.__globals__["PYTHON"].touch()
        return 3 if failing in command else 0

    main.__globals__["call"] = call
    main(words)
    return commands


@pytest.mark.parametrize(
    ("platform", "python"), [("win32", ".venv/Scripts/python.exe"), ("darwin", ".venv/bin/python")]
)
def test_two_commands_set_up_serve_and_test(clone, platform, python):
    assert commands_of(clone, ["serve", "--port", "0"], platform) == [
        "python -m venv .venv",
        f"{python} -m pip install --quiet --editable .",
        f"{python} -m webml serve --port 0",
    ]
    package, libraries, *system, tests = commands_of(clone, ["test", "-k", "a"], platform)
    assert package == f"{python} -m pip install --quiet --editable .[dev]"
    assert "--target .venv/libraries" in libraries
    assert system == ([] if platform == "win32" else ["sh .ci/install-system-packages"])
    assert tests.startswith(f"{python} -m pytest") and tests.endswith("-k a")

    for version, installs in (("0.8.2", []), ("0.8.1", [libraries])):
        record = clone / ".venv/libraries/einops.dist-info/METADATA"
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(f"Name: einops\nVersion: {version}\n")
        again = commands_of(clone, ["test", "-k", "a"], platform, is_installed=True)
        assert again == [*installs, *system, tests]


def test_only_the_slow_tests_install_webkit(clone):
    assert "sh .ci/install-system-packages webkit" in commands_of(clone, ["test-slow"])
    assert "sh .ci/install-system-packages" in commands_of(clone, ["test"])


def test_a_failure_ends_the_task_and_leaves_no_broken_environment(clone):
    with pytest.raises(SystemExit, match="3"):
        commands_of(clone, ["serve"], failing="venv")
    assert not (clone / ".venv").exists()
    with pytest.raises(SystemExit, match="3"):
        commands_of(clone, ["lint"], failing="mypy")


def test_a_mistake_gets_one_line_before_anything_is_installed(clone, capsys):
    for words, message in ((["serv"], "invalid choice"), (["lint", "-x"], "takes no arguments")):
        with pytest.raises(SystemExit, match="2"):
            commands_of(clone, words)
        assert message in capsys.readouterr().err
    assert not (clone / ".venv").exists()
    ast.parse((clone / "tasks.py").read_text(), feature_version=(3, 9))


@pytest.mark.slow
def test_pip_tells_what_is_installed():
    tasks = runpy.run_path(str(ROOT / "tasks.py"))["is_installed"].__globals__
    tasks["PIP_INSTALL"] = (Path(sys.executable), *tasks["PIP_INSTALL"][1:])
    assert tasks["is_installed"]("numpy>=2", "absent; sys_platform == 'emscripten'")
    assert not tasks["is_installed"]("numpy<2")


@posix_only
def test_each_target_of_make_is_a_task(clone):
    tasks = runpy.run_path(str(clone / "tasks.py"))["TASKS"]
    assert {"serve", "site", "test", "test-slow", "soak", "lint", "format", "system"} <= {*tasks}
    command = ["make", "--silent", "PYTHON=echo", "ARGS=-k a", *tasks]
    lines = subprocess.check_output(command, cwd=clone, text=True).splitlines()
    assert [line.split()[:2] for line in lines] == [["tasks.py", name] for name in tasks]
    assert {"tasks.py test -k a", "tasks.py lint"} <= {*lines}
