"""`webml run` gives a script, a module or a notebook the same surroundings in both places."""

import contextlib
import json
import subprocess
import sys

import pytest

from webml._host import notebook
from webml.cli.main import main

PLACES = pytest.mark.parametrize(
    "place", [[], pytest.param(["--browser"], marks=pytest.mark.slow)], ids=["desktop", "browser"]
)
REPORT = """
import os, sys
import numpy as np
import library, outside
exec(open("settings.py").read())
tokens = np.memmap("tokens.bin", np.uint8, "w+", shape=(2,))
tokens[:] = rate
print(__name__, sys.argv[1:], os.getcwd(), __file__, os.path.relpath(sys.argv[0]), outside.__file__)
"""


def run(directory, *words):
    command = [sys.executable, "-m", "webml", "run", *words]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)


def write_notebook(path, *sources):
    cells = [{"cell_type": "code", "source": each.splitlines(keepends=True)} for each in sources]
    path.write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": "# A"}, *cells]}))
    return path


@PLACES
@pytest.mark.parametrize("target", [["projects/a/train.py"], ["-m", "projects.a.train"]], ids=str)
def test_a_program_deep_in_a_repository(tmp_path, monkeypatch, place, target):
    root = tmp_path / "repository"
    script = root / "projects/a/train.py"
    for path in (script, root / "library/__init__.py", tmp_path / "elsewhere/outside.py"):
        path.parent.mkdir(parents=True)
        path.write_text(REPORT if path == script else "")
    (root / "settings.py").write_text("rate = 5")
    for entry in (".", tmp_path / "elsewhere"):
        monkeypatch.setenv("PYTHONPATH", str(entry), prepend=":")

    result = run(root, *place, *target, "-m", "x")

    files = f"{root} {script} projects/a/train.py {tmp_path}/elsewhere/outside.py"
    assert result.stdout == f"__main__ ['-m', 'x'] {files}\n", result.stderr
    assert (root / "tokens.bin").read_bytes() == b"\5\5"


@PLACES
def test_a_notebook_runs_in_its_folder_until_a_cell_fails(tmp_path, place):
    (tmp_path / ".git").mkdir()
    (tmp_path / "helper.py").write_text("value = 4")
    (tmp_path / "lesson").mkdir()
    write_notebook(
        tmp_path / "lesson/first.ipynb",
        "!pip install absent\nimport asyncio, sys\nsys.path.append('..')\nfrom helper import value",
        "%%writefile note.txt\nkept",
        "await asyncio.sleep(0, value)",
        "x = 1\nx / 0",
        "print('too far')",
    )
    result = run(tmp_path / "lesson", *place, "../lesson/first.ipynb")
    assert (result.returncode, result.stdout) == (1, "4\n"), result.stderr
    assert "cell 1: skipped `!pip install absent`" in result.stderr
    assert 'first.ipynb, cell 4", line 2, in <module>\n    x / 0' in result.stderr
    assert (tmp_path / "lesson/note.txt").read_text() == "kept\n"


@pytest.mark.parametrize(
    ("source", "printed", "noted"),
    [
        ("%matplotlib inline\n'a'", "'a'\n", ""),
        ("1;", "", ""),
        ("(7\n% 4\n!= 2)", "True\n", ""),
        ("print('''\n!a''')", "\n!a\n", ""),
        ("if True:\n    !ls \\\n  -l\ndisplay(2, None)", "2\nNone\n", "skipped `!ls"),
        ("%timeit -n 5 -r2 x = 3\nx", "3\n", "without %timeit"),
        ("%%time\n1 + 1", "2\n", "without %%time"),
        ("%%bash\necho a", "", "only Jupyter runs %%bash"),
        ("print?", "", "skipped `print?`"),
    ],
)
def test_magics_are_run_or_explained(tmp_path, capsys, source, printed, noted):
    (code,) = notebook.compile_cells(write_notebook(tmp_path / "a.ipynb", source))
    exec(code, dict(notebook.NAMES))
    output, errors = capsys.readouterr()
    assert output == printed
    assert noted in errors if noted else not errors


@pytest.mark.parametrize(
    ("saved", "goes_on"),
    [
        ({"outputs": [{"output_type": "error", "ename": "KeyError"}]}, True),
        ({"metadata": {"tags": ["raises-exception"]}}, True),
        ({"outputs": [{"output_type": "error", "ename": "ValueError"}]}, False),
    ],
)
def test_a_lesson_may_show_an_error_on_purpose(tmp_path, capsys, saved, goes_on):
    path = tmp_path / "a.ipynb"
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": "{}['a']", **saved}]}))
    (code,) = notebook.compile_cells(path)
    with contextlib.nullcontext() if goes_on else pytest.raises(KeyError):
        exec(code, dict(notebook.NAMES))
    assert ("KeyError: 'a'" in capsys.readouterr().err) == goes_on


def test_what_cannot_be_run_gets_one_line(tmp_path, capsys):
    (tmp_path / "a.ipynb").write_text("[]")
    assert main(["run", str(tmp_path / "a.ipynb")]) == main(["run", "-m", "a/b.py"]) == 1
    notebook_line, module_line = capsys.readouterr().err.splitlines()
    assert "is not a notebook" in notebook_line
    assert "is no name of a module" in module_line
    result = run(tmp_path, "-m", "absent")
    assert (result.returncode, result.stderr) == (1, "webml: there is no module named absent\n")


def test_a_tab_may_only_read_the_rest_of_its_repository(tmp_path, monkeypatch):
    from webml.cli import shares, tab

    root = tmp_path / "repository"
    for folder in (".git", "project"):
        (root / folder).mkdir(parents=True)
    for file in (root / "project/a.py", root / "data", tmp_path / "outside"):
        file.write_text("")
    (root / "link").symlink_to(tmp_path / "outside")
    monkeypatch.chdir(root / "project")

    def outcomes():
        given = {}
        monkeypatch.setattr(tab, "run_in_browser", lambda *_, **folders: given.update(folders))
        main(["run", "--browser", "a.py"])
        shared = shares.Shares(**given)
        for step in ("create project/b", "read data", "create .git/hook", "read link"):
            operation, name = step.split()
            with contextlib.suppress(OSError):
                query = {"path": shares.to_tab(root / name), "position": 0, "length": 1}
                shared.perform(operation, query, b"")
                yield step

    assert list(outcomes()) == ["create project/b", "read data"]
    monkeypatch.setattr("pathlib.Path.home", lambda: root)
    assert list(outcomes()) == ["create project/b"]
