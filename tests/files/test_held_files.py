"""Saving where, as on Windows, a file that is open cannot be replaced."""

import asyncio
import os
from pathlib import Path

import psutil
import pytest

import webml
from webml._files import folders, replacing


@pytest.fixture
def saved(tmp_path, monkeypatch):
    replace = os.replace

    def replace_unless_open(source, target):
        if Path(target) in [Path(file.path) for file in psutil.Process().open_files()]:
            raise PermissionError(f"{target} is being used by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    for module in (folders, replacing):
        monkeypatch.setattr(module, "OPEN_FILES_ARE_HELD", True)
    webml.save(webml.arange(3), tmp_path / "saved")
    return tmp_path / "saved"


def test_a_reader_does_not_stop_a_save_and_never_mixes_two_files(saved):
    source = folders.FileSource.open(saved)
    assert asyncio.run(source.read(5, 20)) == saved.read_bytes()[5:25]
    webml.save(webml.arange(3) + 1, saved)
    assert webml.load(saved).tolist() == [1, 2, 3]
    with pytest.raises(OSError, match="saved was replaced while it was being read"):
        asyncio.run(source.read(5, 20))


def test_a_save_waits_for_another_program_but_not_for_ever(saved, monkeypatch):
    with saved.open("rb") as scanner:
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        with pytest.raises(PermissionError):
            webml.save(1, saved)
        assert list(saved.parent.iterdir()) == [saved]
        monkeypatch.setattr("time.sleep", lambda seconds: scanner.close())
        webml.save(2, saved)
    assert webml.load(saved) == 2
