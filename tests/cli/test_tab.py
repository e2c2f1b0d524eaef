"""Calls into a headless tab: callbacks, files, and faults of the interpreter."""

import errno
import os
from pathlib import Path

import pytest


def count_to(limit, report):
    for number in range(limit):
        report(number, square=number**2)
    return "done"


def use_files(folder):
    (folder / "a").write_text("old")
    (folder / "b").write_text("new")
    os.replace(folder / "b", folder / "a")
    with (folder / "a").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"t!?")
        file.truncate(4)
        file.flush()
        os.fsync(file.fileno())
    with pytest.raises(FileExistsError):
        (folder / "a").touch(exist_ok=False)
    with pytest.raises(PermissionError):
        Path(__file__).with_name("stray.txt").touch()
    with pytest.raises(OSError) as error:
        (folder / "full").rmdir()
    assert error.value.errno == errno.ENOTEMPTY
    return (folder / "a").read_text(), sorted(os.listdir(folder))


class Echo:
    def __call__(self):
        return self()


class Mirror:
    @property
    def value(self):
        return self.value


def recurse_endlessly():
    import webml

    class Loop(webml.nn.Module):
        def forward(self, x):
            return self(x)

    def plain():
        return plain()

    for endless in (plain, Echo(), lambda: Mirror().value, lambda: Loop()(0)):
        with pytest.raises(RecursionError):
            endless()

    def depth(levels):
        return 0 if levels == 0 else depth(levels - 1) + 1

    return depth(800)


def test_callbacks_arrive_in_order_before_the_result(tab):
    from webml.cli.tab import Callback

    calls = []
    report = Callback(lambda number, square: calls.append((number, square)))
    assert tab.call(count_to, 100, report) == "done"
    assert calls == [(number, number**2) for number in range(100)]


def test_shared_folders_behave_like_a_disk(tab, tmp_path):
    (tmp_path / "full" / "inside").mkdir(parents=True)
    assert tab.call(use_files, tmp_path) == ("net!", ["a", "full"])
    assert (tmp_path / "a").read_text() == "net!"


def test_endless_recursion_raises_as_on_the_desktop(tab):
    assert tab.call(recurse_endlessly) == 800
