"""Sets up what a task needs, in .venv/ and node_modules/, and then carries it out.

    python3 tasks.py serve
    python3 tasks.py test -k matmul

Only Python and Node.js must be there. The Makefile's targets call this file.
"""

# macOS's Python 3.9 has to get as far as this message, so the file uses no newer syntax.
import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("webml needs Python 3.11 or later: try python3.12 tasks.py, or make PYTHON=python3.12")

import argparse
import os
import re
import shutil
import signal
import subprocess
import tomllib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).absolute().parent
ENVIRONMENT = ROOT / ".venv"
IS_WINDOWS = sys.platform == "win32"
SUFFIX = ".exe" if IS_WINDOWS else ""
PROGRAMS = ENVIRONMENT / ("Scripts" if IS_WINDOWS else "bin")
PYTHON = PROGRAMS / f"python{SUFFIX}"
PIP_INSTALL = (PYTHON, "-m", "pip", "install", "--quiet")


def serve(*arguments: str) -> None:
    """serve the site; arguments go to `webml serve`"""
    install_package()
    run(PYTHON, "-m", "webml", "serve", *arguments)


def site() -> None:
    """write the site to build/site"""
    install_package()
    run(PYTHON, "-m", "webml", "build", "build/site")


def test(*arguments: str, extras: Sequence[str] = ()) -> None:
    """run the tests; arguments go to pytest"""
    system(*extras)
    # Each worker runs a browser and a software GPU of its own.
    workers = ["--numprocesses", os.environ.get("WORKERS", "2"), "--dist", "loadgroup"]
    # The tests' own files are UTF-8, which is not what Windows assumes.
    run(PYTHON, "-m", "pytest", *workers, *arguments, PYTHONUTF8="1")


def test_slow(*arguments: str) -> None:
    """run the tests that need pretrained weights or minutes"""
    test("-m", "slow and not soak", *arguments, extras=["webkit"])


def soak(*arguments: str) -> None:
    """watch memory over long runs"""
    test("-m", "soak", "-rP", *arguments)


def lint() -> None:
    """check style, types and imports"""
    install_checkers()
    run(PYTHON, "-m", "ruff", "check", ".")
    run(PYTHON, "-m", "ruff", "format", "--check", ".")
    run(PYTHON, "-m", "mypy")
    run(PROGRAMS / f"lint-imports{SUFFIX}", "--no-cache")
    run("npm", "run", "--silent", "lint")


def reformat() -> None:
    """fix what can be fixed"""
    install_checkers()
    run(PYTHON, "-m", "ruff", "check", "--fix-only", ".")
    run(PYTHON, "-m", "ruff", "format", ".")
    run("npm", "run", "--silent", "format")


def system(*extras: str) -> None:
    """install all that the tests need, or say how to"""
    install_package("dev")
    install_libraries()
    if not IS_WINDOWS:  # It comes with Edge and Direct3D, and without a shell for this script.
        run("sh", ".ci/install-system-packages", *extras)


TASKS = {
    "serve": serve,
    "site": site,
    "test": test,
    "test-slow": test_slow,
    "soak": soak,
    "lint": lint,
    "format": reformat,
    "system": system,
}
TAKE_ARGUMENTS = ("serve", "test", "test-slow", "soak")


def make_environment() -> None:
    try:
        run(sys.executable, "-m", "venv", ENVIRONMENT)
    except SystemExit:  # Without Debian's python3-venv, it is left with Python and no pip.
        shutil.rmtree(ENVIRONMENT, ignore_errors=True)
        raise


def install_package(extra: str = "") -> None:
    if not PYTHON.exists():
        make_environment()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    more = project["optional-dependencies"][extra] if extra else []
    if not is_installed("webml", *project["dependencies"], *more):
        run(*PIP_INSTALL, "--editable", f".[{extra}]" if extra else ".")


def install_libraries() -> None:
    folder = ENVIRONMENT / "libraries"
    pins = ROOT / "tests" / "libraries" / "requirements.txt"
    wanted = set(re.findall(r"(?m)^[\w.-]+==[\w.]+", pins.read_text("utf-8")))
    present = metadata.distributions(path=[str(folder)])
    if wanted != {f"{each.name}=={each.version}" for each in present}:
        shutil.rmtree(folder, ignore_errors=True)
        run(*PIP_INSTALL, "--no-deps", "--target", folder, "--requirement", pins)


def install_checkers() -> None:
    install_package("dev")
    installed = ROOT / "node_modules" / ".package-lock.json"
    changed = (ROOT / "package-lock.json").stat().st_mtime
    if not installed.exists() or installed.stat().st_mtime < changed:
        run("npm", "ci", "--no-audit", "--no-fund")


def is_installed(*requirements: str) -> bool:
    """Whether pip can meet requirements with nowhere to fetch from."""
    command = [*PIP_INSTALL, "--isolated", "--no-index", "--dry-run", *requirements]
    return call(command, {}, subprocess.DEVNULL) == 0


def run(*command: str | Path, **variables: str) -> None:
    """Show a command and run it. If it fails, its status is this program's."""
    print(subprocess.list2cmdline(command).replace(f"{ROOT}{os.sep}", ""), flush=True)
    if status := call(list(command), variables):
        sys.exit(status if status > 0 else 128 - status)


def call(command: list[str | Path], variables: dict[str, str], output: int | None = None) -> int:
    # On Windows this also finds the ending, as in npm.cmd.
    program = shutil.which(str(command[0]))
    if program is None:
        advice = ": install Node.js 20.19 or later" if command[0] == "npm" else ""
        sys.exit(f"{command[0]} is missing{advice}")
    environment = {**os.environ, **variables}
    with subprocess.Popen(
        [program, *command[1:]], cwd=ROOT, env=environment, stdout=output, stderr=output
    ) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            return process.wait()
        except KeyboardInterrupt:  # The command got it too, and may have browsers to close.
            sys.exit(process.wait())


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"  {name:<11}{task.__doc__}" for name, task in TASKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("task", metavar="TASK", choices=TASKS, help="one of those below")
    name = parser.parse_args(words[:1] or ["--help"]).task
    if words[1:] and name not in TAKE_ARGUMENTS:
        parser.error(f"{name} takes no arguments")
    TASKS[name](*words[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
