"""The commands run, info and the one-line errors, as a user meets them."""

import hashlib
import os
import signal
import subprocess
import sys
import textwrap
import threading

import pytest
from systems import posix_only

from webml.cli import cache
from webml.cli.main import main

WEBML = [sys.executable, "-m", "webml"]
PLACES = pytest.mark.parametrize("place", [[], ["--browser"]], ids=["desktop", "browser"])


def webml(*words, **options):
    command = [*WEBML, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def write_script(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "main.py").write_text(textwrap.dedent(source))
    return folder / "main.py"


@PLACES
def test_run_gives_a_script_its_folder_arguments_and_status(tmp_path, place):
    folder = tmp_path / "my wörk #1"
    script = write_script(
        folder,
        """
        import asyncio, hashlib, os, pathlib, sys
        import helper, torch, webml

        await asyncio.sleep(0)
        print(__name__, sys.argv[1:], helper.VALUE, torch.Tensor is webml.Tensor, "é😀")
        data = pathlib.Path("input.bin").read_bytes()
        os.makedirs("out/deep")
        pathlib.Path("out/partial").write_bytes(data[::-1])
        os.replace("out/partial", "out/deep/reversed.bin")
        os.remove("input.bin")
        log = open("log.txt", "a")
        log.write("never closed")
        print(sys.platform, end="", file=sys.stderr)
        sys.exit(3)
        """,
    )
    (folder / "helper.py").write_text("VALUE = 42")
    (folder / "log.txt").write_text("old, ")
    data = hashlib.shake_128().digest(17 << 20)  # More than one request carries.
    (folder / "input.bin").write_bytes(data)

    directory = tmp_path if place else folder
    result = webml("run", *place, "--torch", script, "--browser", "a b", cwd=directory)

    assert result.stdout == "__main__ ['--browser', 'a b'] 42 True é😀\n", result.stderr
    assert result.stderr.endswith("emscripten" if place else sys.platform)
    assert result.returncode == 3
    assert (folder / "out/deep/reversed.bin").read_bytes() == data[::-1]
    assert (folder / "log.txt").read_text() == "old, never closed"
    assert not (folder / "input.bin").exists()


def test_run_shows_a_traceback_that_starts_in_the_script(tmp_path):
    result = webml("run", write_script(tmp_path, "x = 1\nx / 0"))
    assert result.returncode == 1
    assert result.stderr.splitlines()[1].endswith('main.py", line 2, in <module>')


@posix_only
@pytest.mark.parametrize(
    ("last_line", "status", "message"),
    [
        ("os.abort()", 1, "webml: Python died in the browser"),
        pytest.param("raise", 130, "KeyboardInterrupt", marks=pytest.mark.slow),
    ],
)
def test_run_streams_output_passes_ctrl_c_on_and_says_how_the_tab_ended(
    tmp_path, last_line, status, message
):
    source = f"""
        import os
        try:
            print("looping")
            while True:
                pass
        except KeyboardInterrupt:
            open("saved", "w").close()
            print("last words")
            {last_line}
    """
    command = [*WEBML, "run", "--browser", write_script(tmp_path, source)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            os.killpg(process.pid, signal.SIGINT)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, output) == (status, "last words\n")
    assert message in errors
    assert (tmp_path / "saved").exists()


@PLACES
def test_info_names_the_adapter_and_its_limits(place, capsys, tab, monkeypatch):
    # The tests of `run` cover the start of a browser.
    monkeypatch.setattr("webml.cli.tab.run_in_browser", tab.call)
    assert main(["info", *place]) == 0
    output = capsys.readouterr().out
    assert ("emscripten" in output) == bool(place)
    assert "\nadapter " in output
    assert "storagebufferbindingsize" in output.lower().replace("-", "").replace("_", "")


@pytest.mark.parametrize(
    ("words", "variables", "advice"),
    [
        (["run", "absent.py"], {}, "absent.py does not exist"),
        (["info", "--browser"], {"WEBML_BROWSER": "absent"}, "WEBML_BROWSER names absent"),
        (["build", "out"], {"WEBML_CACHE": "cache", "PATH": ""}, "install Node.js"),
        (["build", "out"], {"WEBML_CACHE": "file/cache"}, "set WEBML_CACHE"),
        (["build", "."], {}, "holds other files"),
        (["build", "file"], {}, "is a file"),
    ],
)
def test_a_missing_thing_gets_one_line(words, variables, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert main(words) == 1
    assert advice in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / "file").read_text() == "mine"
    assert not list(tmp_path.glob("cache/*"))


def test_help_lists_every_command(capsys):
    with pytest.raises(SystemExit):
        main([])
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert {"serve", "build", "run", "train", "sample", "info"} <= set(listed)


def test_racing_fills_publish_one_whole_cache_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("WEBML_CACHE", str(tmp_path))
    both_are_filling = threading.Barrier(2, timeout=30)
    seen = []

    def fill(target):
        (target / "first").touch()
        both_are_filling.wait()
        (target / "second").touch()

    def fetch():
        seen.append(sorted(os.listdir(cache._entry("part", ["pin"], "a part", fill))))

    threads = [threading.Thread(target=fetch) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [["first", "second"]] * 2
    assert len(os.listdir(tmp_path)) == 1
