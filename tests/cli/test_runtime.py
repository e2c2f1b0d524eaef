"""The Python that a tab gets: its precompiled archives, and what webml patches in it."""

import asyncio
import json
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
