"""The Python that a tab gets: its precompiled archives, and what webml patches in it."""

import ast
import asyncio
import inspect
import io
import json
import re
import subprocess
import sys
import traceback
import zipfile

import numpy as np
import pytest

from webml import _patches


def files_in_tracebacks():
    files = []
    for fail in (lambda: json.loads("{"), lambda: np.linspace(0, 1, -1)):
        with pytest.raises(ValueError) as error:
            fail()
        files.append(traceback.extract_tb(error.tb)[-1].filename)
    return files


def test_tracebacks_name_where_precompiled_files_are_installed(tab):
    assert tab.call(files_in_tracebacks) == [
        "/lib/python314.zip/json/decoder.py",
        "/lib/python3.14/site-packages/numpy/_core/function_base.py",
    ]


def fail_inside_webml():
    import webml

    with pytest.raises(IndexError) as error:
        webml.ones(1).size(3)
    frame = traceback.extract_tb(error.tb)[-1]
    return frame.filename, frame.line, webml.nn.__file__, inspect.getsource(webml.Size)


def test_the_site_imports_webml_as_bytecode_and_can_show_its_source(tab):
    filename, line, imported, source = tab.call(fail_inside_webml)
    assert filename == "/lib/python3.14/site-packages/webml.zip/webml/tensor.py"
    assert imported == "/lib/python3.14/site-packages/webml.zip/webml/nn/__init__.pyc"
    _, desktop_line, _, desktop_source = fail_inside_webml()
    assert (line, source) == (desktop_line, desktop_source)


def public_code(path):
    """Describe each statement of a module with its place, but for private functions' docstrings."""
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        is_private = isinstance(node, ast.FunctionDef) and re.match("_[a-z]", node.name)
        if is_private and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree, include_attributes=True)


def test_the_wheel_unpacks_to_the_same_code_on_the_same_lines(tmp_path):
    from webml.cli import wheel

    zipfile.ZipFile(io.BytesIO(wheel.build())).extractall(tmp_path)
    program = "import webml; print(webml.__file__, webml.__doc__, hasattr(webml, '_unpack'))"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output == f"{tmp_path / 'webml/__init__.py'} {sys.modules['webml'].__doc__} False\n"
    for name in ("webml/__init__.py", "webml/tensor.py"):
        assert public_code(tmp_path / name) == public_code(wheel.sources()[name])


def test_the_runtime_has_only_bytecode_and_no_dates():
    from webml.cli import cache

    wheels = list(cache.runtime().glob("*.whl"))
    assert {path.name.split("-")[2] for path in wheels} == {"cp314"}
    for path in [cache.runtime() / "python_stdlib.zip", *wheels]:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            assert [name for name in names if name.endswith((".py", ".pyi", ".h"))] == []
            assert [name for name in names if "/tests/" in name or name.startswith("/")] == []
            assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
            # The lowest bit of these flags says that a hash stands in place of the source's date.
            header = archive.read(next(name for name in names if name.endswith(".pyc")))
            assert header[4] & 1


def test_a_missing_internal_of_the_event_loop_is_named(tab):
    with pytest.raises(RuntimeError, match=r"Pyodide 3\S+ has no AbstractEventLoop\._keyboard"):
        tab.call(_patches.keep_exits_inside_python, asyncio.AbstractEventLoop())


@pytest.mark.parametrize(
    ("patch", "members", "missing"),
    [
        ("watchForDeath", "", "_api.fatal_error"),
        ("watchForDeath", "_api: { fatal_error() {} }", "_api.on_fatal"),
        ("stackLimiter", "_module: {}", "_module._emscripten_stack_get_current"),
        ("fileForgetter", "FS: { nameTable: [] }", "FS.hashName"),
    ],
)
def test_a_missing_internal_of_pyodide_is_named(tab, patch, members, missing):
    message = tab.evaluate(f"""import("./js_bridge/patches.js")
        .then(({{ {patch} }}) => {patch}({{ version: "999", {members} }}))
        .catch((error) => error.message)""")
    assert message.startswith(f"Pyodide 999 has no {missing}, which webml needs to")


def test_the_early_part_of_the_archive_stays_small():
    from webml.cli import bytecode

    archive = bytecode.build()
    # Version 0.1 took 0.56 MB, and start-up may fetch a tenth more: 1.1 MB where a host compresses.
    assert len(archive.parts[archive.description["early"]]) < 1_660_000


def test_an_import_fetches_the_late_part_without_jspi_and_tries_again(page, site_url):
    page.context.route("**/runtime/webml-late-*", lambda route: route.abort())
    page.goto(site_url + "examples/index.json")
    page.evaluate("""async () => {
        const { Python } = await import("/js_bridge/host.js");
        const prelude = "data:text/javascript,delete WebAssembly.Suspending";
        window.python = new Python({ prelude });
    }""")
    assert not page.evaluate("python.ready")["jspi"]

    def run(source):
        return page.evaluate("(code) => python.run(code).catch((error) => error.traceback)", source)

    run("import webml; webml.alias_torch(); import torch; await webml.webgpu.init()")
    assert run("(await torch.ones(2, device='cuda').sum().read()).item()") == 2
    rare = "webml.linalg.det(webml.eye(2) * 3).item()"
    assert "Network unreachable" in run(rare)
    page.context.unroute("**/runtime/webml-late-*")
    assert run(rare) == 9


def test_looking_for_pip_leaves_setuptools_importable():
    code = "from webml.cli import cache; print(*cache._pip()[1:]); import setuptools"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "-m pip\n"
