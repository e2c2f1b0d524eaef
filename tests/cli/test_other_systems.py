"""What the commands do on Windows and macOS, as far as any system can show it."""

import ast
import errno
import io
import os
import re
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import pytest
from paths import ROOT
from systems import posix_only

from webml.cli import browser, installed, run, shares, tab, wheel
from webml.cli.errors import CommandError
from webml.cli.main import main


@pytest.mark.parametrize(
    ("platform", "program"),
    [
        ("win32", "PROGRAMFILES(X86)/Microsoft/Edge/Application/msedge.exe"),
        ("win32", "PROGRAMFILES/Google/Chrome/Application/chrome.exe"),
        ("win32", "LOCALAPPDATA/Google/Chrome/Application/chrome.exe"),
        ("darwin", "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
        ("darwin", "Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge"),
    ],
)
def test_a_browser_is_found_and_asked_for_the_discrete_gpu(
    platform, program, tmp_path, monkeypatch
):
    monkeypatch.delenv("WEBML_BROWSER", raising=False)
    for name in ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr("shutil.which", lambda name: Path(name) == tmp_path / program and name)
    monkeypatch.setattr(sys, "platform", platform)
    options = browser.launch_options()
    assert options["executable_path"] == str(tmp_path / program)
    assert "--force-high-performance-gpu" in options["args"]


@pytest.mark.parametrize(
    ("platform", "text", "flags"),
    [
        ("win32", r'--a=C:\b#1 --c="D:\e f\"', [r"--a=C:\b#1", "--c=D:\\e f\\"]),
        ("linux", r"--a=b\ c#1 '--d=e f'", ["--a=b c#1", "--d=e f"]),
    ],
)
def test_a_browsers_flags_are_quoted_as_in_the_systems_shell(platform, text, flags, monkeypatch):
    monkeypatch.setattr(browser, "find_program", lambda: None)
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setenv("WEBML_BROWSER_ARGS", text)
    assert browser.launch_options()["args"][-2:] == flags
    monkeypatch.setenv("WEBML_BROWSER_ARGS", '--a="b')
    with pytest.raises(CommandError, match="WEBML_BROWSER_ARGS"):
        browser.launch_options()


@pytest.mark.parametrize("text", [r"C:\my wörk\a.py", "D:\\", r"\\server\share\data\a.txt"])
def test_a_windows_path_comes_back_from_the_tab(text):
    path = PureWindowsPath(text)
    in_tab = "/" + "/".join(filter(None, shares.to_tab(path).split("/")))  # As a tab tidies it.
    assert shares._windows_path(in_tab) == path


def test_a_tab_may_spell_a_path_as_windows_does_but_gets_no_hidden_stream():
    for text in (r"D:\data\a.txt", "D:/data/a.txt", r"\\server\share\a.txt", r"data\a.txt"):
        assert shares._windows_path(f"/C:/work/{text}") == PureWindowsPath("C:/work", text)
    for name in ("log 12:30.txt", "a:b", r"D:\log:1"):
        with pytest.raises(OSError) as error:
            shares._windows_path(f"/C:/work/{name}")
        assert error.value.errno == errno.EINVAL


@posix_only
@pytest.mark.slow
def test_a_script_runs_in_a_tab_whose_desktop_has_drives(tmp_path, monkeypatch, capsys):
    def on_drive(path):
        return PureWindowsPath("C:", path) if path.is_absolute() else path

    for module in (tab, run):
        monkeypatch.setattr(module, "to_tab", lambda path: shares.to_tab(on_drive(path)))
    monkeypatch.setattr(
        shares, "_from_tab", lambda text: Path("/", *shares._windows_path(text).parts[1:])
    )
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/a.txt").write_text("read")
    Path("main.py").write_text(
        "import os, sys\n"
        "print(os.getcwd()[:4], *(open(name).read() for name in sys.argv[1:]))\n"
        "open('out.txt', 'w').write('written')"
    )
    whole = on_drive(tmp_path / "data/a.txt")
    names = [r"data\a.txt", str(whole), whole.as_posix()]
    assert main(["run", "--browser", str(tmp_path / "main.py"), *names]) == 0
    assert capsys.readouterr().out == "/C:/ read read read\n"
    assert Path("out.txt").read_text() == "written"


@pytest.mark.parametrize(("chosen", "expected"), [("", "é中"), ("cp1252", "ï»¿Ã©ä¸\xad")])
def test_pipes_are_utf8_on_windows_unless_the_user_has_chosen(chosen, expected, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    monkeypatch.setattr(run, "main", lambda _: print(ascii(text := input()), text, end=""))
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO("é中".encode("utf-8-sig")), "cp1252")
        )
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "platform", "win32")
        main(["run", "any.py"])
    assert output.buffer.getvalue().decode(chosen or "utf-8") == f"{expected!a} {expected}"


def test_advice_can_be_pasted_into_the_command_prompt(monkeypatch):
    assert installed.lack("numpy<1")  # What it imports has to see the real system.
    monkeypatch.setattr(sys, "platform", "win32")
    assert 'pip install "numpy<1"' in installed.lack("numpy<1")


def test_windows_makes_the_same_archive(monkeypatch):
    here = wheel.zipped({"a": b"b"})
    monkeypatch.setattr(sys, "platform", "linux" if os.name == "nt" else "win32")
    assert wheel.zipped({"a": b"b"}) == here


@pytest.mark.slow
def test_a_clone_is_the_same_on_each_system():
    def git(*words):
        return subprocess.check_output(["git", "-c", "core.autocrlf=true", *words], cwd=ROOT)

    names = git("ls-files", "-z").decode().split("\0")[:-1]
    paths = {path.as_posix() for name in map(Path, names) for path in (name, *name.parents)}
    assert len({path.lower() for path in paths}) == len(paths)
    refused = re.compile(r'[<>:"\\|?*]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)([./]|$)', re.I)
    assert not list(filter(refused.search, names))
    fixture = next(name for name in names if re.fullmatch(r"tests/fixtures/.*\.json", name))
    for name in (".ci/run", "shaders/matmul.wgsl", fixture):
        assert git("cat-file", "--filters", f"HEAD:{name}") == git("show", f"HEAD:{name}")


def test_no_text_file_is_left_to_the_locales_encoding():
    """ruff's rule sees this only where it can tell that the object is a path."""
    place_of_encoding = {"read_text": 0, "write_text": 1}
    found = []
    for path in (ROOT / "webml").rglob("*.py"):
        source = path.read_text("utf-8")
        # The substitutes run only in a tab, whose locale is UTF-8.
        if "substitutes" in path.parts or not re.search(r"\.(read|write)_text\(", source):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                is_short = len(node.args) <= place_of_encoding.get(node.func.attr, -1)
                if is_short and "encoding" not in [keyword.arg for keyword in node.keywords]:
                    found.append(f"{path.name}:{node.lineno}")
    assert not found
