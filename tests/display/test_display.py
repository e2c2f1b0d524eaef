"""webml.display in a terminal and in a notebook. The playground's tests cover the browser."""

import asyncio
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

import webml
from webml import display
from webml.display import _screens
from webml.display._pixels import to_pixels, to_png


@pytest.fixture(autouse=True)
def fresh_screen(monkeypatch):
    """Give each test a new screen, and the functions that would be called at exit."""
    at_exit = []
    monkeypatch.setattr(_screens, "_current", None)
    monkeypatch.setattr(_screens.atexit, "register", at_exit.append)
    return at_exit


def test_a_terminal_gets_a_whole_plot_at_once(capsys):
    x = webml.linspace(0, 1, 5, requires_grad=True)
    display.plot("Lines").add(x, up=x * 2, down=[2, 1.5, float("nan"), 0.5, 0])
    title, top, *_, bottom, _, _, legend = capsys.readouterr().out.splitlines()
    assert (title, legend.split()) == ("Lines", ["*", "up", "2", "o", "down", "0"])
    assert top.lstrip().startswith("2 |o") and top.endswith("*")
    assert bottom.lstrip().startswith("0 |*") and bottom.endswith("o")


def test_a_terminal_is_not_flooded_and_gets_the_final_state(capsys, fresh_screen):
    curve = display.plot("Loss", log=True)
    for step in range(100):
        curve.add(step, loss=99 - step)
    for function in fresh_screen:
        function()
    output = capsys.readouterr().out
    assert output.count("Loss") == 1
    assert output.endswith("* loss 0\n")


@pytest.mark.parametrize("announces_cell_end", [True, False])
def test_a_notebook_gets_one_figure_that_is_updated(monkeypatch, announces_cell_end):
    shown, after_cell = [], []

    def show(bundle, **options):
        shown.append(("new", bundle["text/html"]))
        return SimpleNamespace(update=lambda bundle, raw: shown.append(("", bundle["text/html"])))

    events = SimpleNamespace(register=lambda name, function: after_cell.append(function))
    shell = SimpleNamespace(kernel=None, events=events)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=show))

    async def cell():
        display.plot("<b>").add([0, 1], y=[0, 1]).add(2, y=0)
        if announces_cell_end:
            after_cell[0](None)
        else:
            await asyncio.sleep(0.3)

    asyncio.run(cell())
    assert [kind for kind, _ in shown] == ["new", ""]
    assert "&lt;b&gt;" in shown[1][1]
    assert 'points="0.0,220.0 260.0,0.0 520.0,220.0"' in shown[1][1]


def test_images_are_scaled_and_arranged():
    assert to_pixels(np.array([[0.0, 0.5]])).tolist() == [[[0], [128]]]
    assert to_pixels(np.array([[-1.0, np.nan, 3.0]])).ravel().tolist() == [0, 0, 255]
    colours = np.arange(60, dtype=np.uint8).reshape(3, 2, 10)
    assert np.array_equal(to_pixels(colours), colours.transpose(1, 2, 0))
    assert np.array_equal(to_pixels(colours.transpose(1, 2, 0)), colours.transpose(1, 2, 0))
    assert to_pixels(np.zeros((9, 1, 4, 5))).shape == (2 * 5 - 1, 8 * 6 - 1, 1)

    png = to_png(to_pixels(np.eye(2)))
    assert zlib.decompress(png[png.index(b"IDAT") + 4 : -16]) == bytes([0, 255, 0, 0, 0, 255])


def test_bad_shapes_are_named():
    with pytest.raises(ValueError, match=r"shape \(5, 5, 5\)"):
        display.image(np.zeros((5, 5, 5)))
    with pytest.raises(ValueError, match="y has 3 values, but x has 2"):
        display.plot().add([1, 2], y=[1, 2, 3])
    with pytest.raises(TypeError, match="name at least one line"):
        display.plot().add(1)
