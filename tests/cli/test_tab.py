"""Calls into a headless tab: callbacks, files, and faults of the interpreter."""

import asyncio
import errno
import os
from pathlib import Path

import numpy as np
import pytest
from endless import recurse_endlessly
from systems import posix_only

import webml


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


def map_files(folder):
    folder.mkdir()
    path = folder / "tokens.bin"
    count = 300_000  # More than one block.
    written = np.memmap(path, np.uint16, "w+", shape=(count,))
    written[:] = np.arange(count) % 1000
    written.flush()
    reader = np.memmap(path, np.uint16, "r", offset=4)
    seen = [reader[[0, -1]].tolist(), reader.flags.writeable]
    written[-1] = 7
    seen.append(np.fromfile(path, np.uint16)[-1].item())
    seen.append(reader[-1].item())
    private = np.memmap(path, np.uint16, "c")
    private[0] = 9
    written[1] = 8
    del private, written
    np.save(folder / "saved.npy", np.arange(3.0))
    seen.append(np.load(folder / "saved.npy", mmap_mode="r").tolist())
    (folder / "empty").touch()
    with pytest.raises(ValueError):
        np.memmap(folder / "empty", mode="r")
    return [*seen, np.fromfile(path, np.uint16)[:3].tolist()]


def map_files_in_memory():
    return map_files(Path("/home/pyodide/mapped"))


def test_memory_maps_read_and_write_as_on_the_desktop(tab, tmp_path):
    expected = map_files(tmp_path / "desktop")
    assert tab.call(map_files, tmp_path / "tab") == expected
    assert tab.call(map_files_in_memory) == expected
    files = [(tmp_path / place / "tokens.bin").read_bytes() for place in ("tab", "desktop")]
    assert files[0] == files[1]


def use_default_integers():
    labels = webml.from_numpy(np.array([2, 0, 1]))
    scores = webml.arange(9.0).view(3, 3)
    functional = webml.nn.functional
    ids = webml.zeros(3, dtype=webml.int64)
    ids[labels] = labels
    loader = webml.utils.data.DataLoader(list(np.arange(3)), batch_size=3)
    return [
        round(functional.cross_entropy(scores, labels).item(), 4),
        functional.nll_loss(scores, next(iter(loader))).item(),
        functional.one_hot(labels).tolist(),
        functional.embedding(labels, scores).tolist(),
        scores.gather(1, labels[:, None]).tolist(),
        ids.scatter(0, labels, labels).tolist(),
    ]


def test_numpys_default_integers_are_labels_and_indices(tab):
    assert tab.call(use_default_integers) == use_default_integers()


@posix_only
@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_saving_keeps_links_and_modes(tab, tmp_path, link):
    real, other = tmp_path / "real", tmp_path / "other"
    real.write_bytes(bytes(2000))
    usual = real.stat().st_mode
    real.chmod(0o640)
    getattr(other, link)(real)
    tab.call(webml.save, [1], other)
    tab.call(webml.save, [2], tmp_path / "new")
    assert other.samefile(real)
    assert webml.load(real) == [1]
    assert (real.stat().st_mode & 0o777, (tmp_path / "new").stat().st_mode) == (0o640, usual)
    assert sorted(os.listdir(tmp_path)) == ["new", "other", "real"]


def fail_from_a_high_address(length):
    import js

    ballast = []
    for size in (1 << 28, 1 << 22, 1 << 16, length):
        while (block := np.empty(size, np.uint8)).ctypes.data % 2**32 < 2**31:
            ballast.append(block)
    text = "long " * length
    assert id(text) > 2**31
    assert js.String(text) == text
    # The traceback keeps the ballast until the error has crossed.
    raise ValueError(text)


def test_text_crosses_from_a_heap_above_2_gib(tab):
    with pytest.raises(ValueError) as error:
        tab.call(fail_from_a_high_address, 4096)
    assert str(error.value) == "long " * 4096


async def loop_while_a_signal_follows_a_check():
    import pyodide_js
    from pyodide.code import run_js

    real = pyodide_js._module.Py_EmscriptenSignalBuffer
    late = run_js("""({
        looks: 0,
        signal: 0,
        get 0() {
            const seen = this.signal;
            if (++this.looks === 100) this.signal = 2;
            return seen;
        },
        set 0(signal) { this.signal = signal; },
    })""")
    pyodide_js.setInterruptBuffer(late)
    try:
        with pytest.raises(KeyboardInterrupt):
            while late.looks < 200:
                pass
    finally:
        pyodide_js.setInterruptBuffer(real)


def test_an_interrupt_that_comes_during_a_check_is_heard(tab):
    tab.call(loop_while_a_signal_follows_a_check)


async def await_an_error_without_a_stack():
    from pyodide.code import run_js
    from pyodide.ffi import JsException

    # Safari's failed `fetch` rejects with such an error.
    reject = run_js("""async () => {
        const error = new TypeError("Load failed");
        delete error.stack;
        throw error;
    }""")
    with pytest.raises(JsException, match="TypeError: Load failed"):
        await asyncio.wait_for(reject(), 30)


def test_an_error_without_a_stack_raises_in_python(tab):
    tab.call(await_an_error_without_a_stack)


def test_a_call_ends_even_if_its_error_cannot_be_described(tab):
    source = "class Mute(Exception): __str__ = None\nraise Mute"
    run = "(source) => driver.call('builtins:exec', source, {})"
    tab.evaluate(run, source)
    while not (events := tab.evaluate("driver.poll()")):
        pass
    assert [kind for kind, _ in events] == ["failure"]
