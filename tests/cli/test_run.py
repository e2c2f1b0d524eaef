"""`webml run` gives a script, a module or a notebook the same surroundings in both places."""

import contextlib
import json
import subprocess
import sys

import pytest

from webml._host import notebook, script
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
    program = root / "projects/a/train.py"
    for path in (program, root / "library/__init__.py", tmp_path / "elsewhere/outside.py"):
        path.parent.mkdir(parents=True)
        path.write_text(REPORT if path == program else "")
    (root / "settings.py").write_text("rate = 5")
    for entry in (".", tmp_path / "elsewhere"):
        monkeypatch.setenv("PYTHONPATH", str(entry), prepend=":")

    result = run(root, *place, *target, "-m", "x")

    files = f"{root} {program} projects/a/train.py {tmp_path}/elsewhere/outside.py"
    assert result.stdout == f"__main__ ['-m', 'x'] {files}\n", result.stderr
    assert (root / "tokens.bin").read_bytes() == b"\5\5"


@PLACES
def test_a_notebook_runs_in_its_folder_until_a_cell_fails(tmp_path, place):
    (tmp_path / ".git").mkdir()
    (tmp_path / "helper.py").write_text("value = 4")
    (tmp_path / "lesson").mkdir()
    write_notebook(
        tmp_path / "lesson/first.ipynb",
        "!nvidia-smi\nimport asyncio, sys\nsys.path.append('..')\nfrom helper import value",
        "%%writefile note.txt\nkept",
        "await asyncio.sleep(0, value)",
        "x = 1\nx / 0",
        "print('too far')",
    )
    result = run(tmp_path / "lesson", *place, "../lesson/first.ipynb")
    assert (result.returncode, result.stdout) == (1, "4\n"), result.stderr
    assert "cell 1: skipped `!nvidia-smi`" in result.stderr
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
        ("pip install a\n1", "1\n", "skipped `pip install a`"),
        ("pip = 1\npip", "1\n", ""),
        ("gpus = !nvidia-smi\ngpus", "[]\n", "skipped `gpus = !nvidia-smi`"),
        ("x = %time 7 % 4\nx", "3\n", "without %time"),
        ("%time x = 1 + \\\n  2\nx", "3\n", "without %time"),
        ("%%timeit -n 5 x = 2\nx + 1", "3\n", "without %%timeit"),
        ("#@title Set up\n%%capture\n%%time\n1", "1\n", "without %%time"),
        ("%%HTML\n<b>", "\n<b>\n", ""),
        ("  x = 1\n  x", "1\n", ""),
        ("  # a\nif True:\n  print(1)", "1\n", ""),
        ("\ufeff1", "1\n", ""),
    ],
)
def test_magics_are_run_or_explained(tmp_path, capsys, source, printed, noted):
    (code,) = notebook.compile_cells(write_notebook(tmp_path / "a.ipynb", source))
    exec(code, dict(notebook.NAMES))
    output, errors = capsys.readouterr()
    assert output == printed
    assert noted in errors if noted else not errors


def test_a_written_file_has_its_name_and_its_text_and_asks_for_no_package(tmp_path):
    text = "pip install a\n!pip install b"
    cells = [f'%%writefile "my notes.sh"\n{text}', "%%file my notes.sh -a\nend", "import os"]
    path = write_notebook(tmp_path / "a.ipynb", *cells)
    with contextlib.chdir(tmp_path):
        for code in notebook.compile_cells(path):
            exec(code, dict(notebook.NAMES))
    assert (tmp_path / "my notes.sh").read_text() == f"{text}\nend\n"
    assert script.Program(str(path), [], False, False).source() == "import os"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_as_other_tools_save_it(tmp_path, encoding):
    source = (
        "import matplotlib_inline\r\nfrom IPython.display import set_matplotlib_formats\r\n"
        "matplotlib_inline.backend_inline.set_matplotlib_formats('svg')\r\nimport mine"
    )
    empty = {"cell_type": "code", "metadata": None, "outputs": None, "source": None}
    cells = [empty, empty | {"source": source}]
    text = json.dumps({"cells": cells, "metadata": {"kernelspec": None}})
    (tmp_path / "a.ipynb").write_text(text, encoding)
    (tmp_path / "mine.py").write_text("print('ran')")
    result = run(tmp_path, "a.ipynb")
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
    assert "shown as plain PNG" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"worksheets": [], "nbformat": 3}, "has an old format"),
        ({"cells": [], "metadata": {"language_info": {"name": "julia"}}}, "in julia"),
    ],
)
def test_a_notebook_that_cannot_be_run_says_why(tmp_path, capsys, content, message):
    (tmp_path / "a.ipynb").write_text(json.dumps(content))
    assert main(["run", str(tmp_path / "a.ipynb")]) == 1
    assert message in capsys.readouterr().err


def test_a_missing_torch_names_the_alias():
    error = ModuleNotFoundError("No module named 'torch'", name="torch")
    assert "webml run --torch" in script.user_traceback(error)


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


@pytest.mark.slow
def test_a_link_that_a_tab_cannot_follow_spoils_nothing_beside_it(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (tmp_path / "outside").write_text("private")
    for name, target in {"out": tmp_path, "gone": tmp_path / "gone", "loop": "loop"}.items():
        (project / name).symlink_to(target)
    (project / "beside.py").write_text("import os\nprint(*sorted(os.listdir()))")
    (project / "main.py").write_text("import beside\nprint(open('out/outside').read())")
    result = run(project, "--browser", "main.py")
    assert result.stdout == "beside.py gone loop main.py out\n", result.stderr
    assert "PermissionError" in result.stderr
