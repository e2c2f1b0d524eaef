"""What real matplotlib, pandas, Pillow and tqdm send to a page, and print in a terminal."""

import base64
import importlib
import io
import json
import sys

import pytest

from webml._host import MATPLOTLIB_BACKEND, notebook, script
from webml.display import _screens, _tqdm
from webml.display._rich import display


@pytest.fixture
def messages(monkeypatch):
    sent = []
    monkeypatch.setattr(_screens, "_current", _screens.Page(sent.append))
    return sent


@pytest.fixture
def plt():
    from matplotlib import pyplot

    from webml.display import _matplotlib

    _matplotlib.reset()
    pyplot.rcParams["figure.figsize"] = (2, 1)
    yield pyplot
    _matplotlib.reset()


def run_cell(source, **variables):
    exec(notebook.compile_cell(source, "<cell>"), {**notebook.NAMES, **variables})
    notebook.show_open_figures()


def picture(message):
    from PIL import Image

    return Image.open(io.BytesIO(base64.b64decode(message["data"]["image/png"]))).convert("RGB")


@pytest.mark.parametrize(
    "ending", ["plt.show()", "plt.gcf()", "plt.gcf().show()", "plt.gca();  # ;"]
)
def test_a_figure_is_shown_once(messages, plt, ending):
    run_cell(f"plt.imshow([[[1.0, 0, 0]]])\n{ending}", plt=plt)
    assert len({message.get("id") for message in messages}) == 1
    shown = picture(messages[-1])
    assert shown.getpixel((shown.width * 2 // 3, shown.height // 3)) == (255, 0, 0)
    assert not plt.get_fignums()


def test_show_starts_a_new_figure_and_pause_redraws_the_old(messages, plt):
    run_cell("for y in (1, 2):\n plt.plot([0, y])\n plt.show()\nplt.figure();", plt=plt)
    assert len({message["id"] for message in messages}) == len(messages) == 2
    messages.clear()
    run_cell("for y in (1, 2):\n plt.plot([0, y])\n plt.pause(0.001)", plt=plt)
    assert len({message["id"] for message in messages}) == 1
    assert messages[0]["data"] != messages[1]["data"]


def test_frames_and_images_offer_their_forms(messages):
    import pandas
    from PIL import Image

    frame = pandas.DataFrame({"text": ["<b>x</b>"]})
    run_cell("display(image, type(frame))\nframe", frame=frame, image=Image.new("L", (3, 2), 9))
    image, kind, table = messages
    assert (picture(image).size, set(image["data"])) == ((3, 2), {"image/png", "text/plain"})
    assert set(kind["data"]) == {"text/plain"}
    assert "<td>&lt;b&gt;x&lt;/b&gt;</td>" in table["data"]["text/html"]
    assert table["isResult"]


def test_a_failing_form_leaves_the_others(messages, capsys):
    class Value:
        def _repr_html_(self):
            raise KeyError("gone")

        def _repr_svg_(self):
            return "<svg/>", {"width": 5}

    display(Value(), exclude=["text/plain"])
    assert messages[0]["data"] == {"image/svg+xml": "<svg/>"}
    assert messages[0]["metadata"] == {"image/svg+xml": {"width": 5}}
    assert "Value._repr_html_ failed: KeyError('gone')" in capsys.readouterr().err


def test_ipythons_names(messages, tmp_path):
    names = importlib.import_module("webml._host.jupyter.IPython.core.display")
    (tmp_path / "a.gif").write_bytes(b"GIF89a")
    handle = names.display(names.Math("x"), display_id=True)
    handle.update(names.Image(str(tmp_path / "a.gif"), width=7))
    names.clear_output(wait=True)
    formula, image, clearing = messages
    assert formula["data"]["text/latex"] == "$$ x $$"
    assert (image["id"], image["isUpdate"]) == (formula["id"], True)
    assert image["metadata"] == {"image/gif": {"width": 7}}
    assert clearing == {"kind": "clear", "wait": True}
    with pytest.raises(NotImplementedError, match="IPython.display.Javascript is not supported"):
        names.Javascript("alert(1)")


def test_bars_go_to_the_page_and_not_into_the_text(messages, monkeypatch, capsys):
    from tqdm import std

    for name in ("display", "monitor_interval"):
        monkeypatch.setattr(std.tqdm, name, getattr(std.tqdm, name))
    _tqdm.adapt(std)
    for _ in std.tqdm(range(2), "outer", mininterval=0):
        for _ in std.tqdm(range(2), leave=False):
            std.tqdm.write("said")
    assert tuple(capsys.readouterr()) == ("said\n" * 4, "")
    outer, *inner = {message["id"]: message for message in messages}.values()
    assert (outer["text"][:16], outer["fraction"]) == ("outer: 100% 2/2 ", 1)
    assert [each["text"] for each in inner] == ["", ""]

    list(std.tqdm(range(2), file=(file := io.StringIO())))
    assert "2/2" in file.getvalue()


def test_a_terminal_gets_text_from_a_notebook(tmp_path, monkeypatch, capsys, plt):
    source = """
from IPython.display import Markdown, display
from tqdm.notebook import trange
import matplotlib.pyplot as plt
plt.plot(list(trange(3)))
display(Markdown("**bold**"))
"""
    path = tmp_path / "a.ipynb"
    cells = [{"cell_type": "code", "source": source.replace("\n", "\r\n")}]
    path.write_text(json.dumps({"cells": cells}), "utf-8-sig")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", MATPLOTLIB_BACKEND)
    monkeypatch.setattr(_screens, "_current", None)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("path", "argv"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    status = script.run_on_desktop(script.Program(str(path), [], False, False))
    for name in [name for name in sys.modules if name.startswith("IPython")]:
        del sys.modules[name]
    output, errors = capsys.readouterr()
    assert (status, output) == (0, "**bold**\n<Figure size 200x100 with 1 Axes>\n"), errors
    assert "3/3" in errors and "keep them with savefig" in errors
