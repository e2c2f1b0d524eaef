"""A notebook in the playground: opened, run, edited, stopped, reloaded and saved."""

import copy
import json

import pytest
from paths import ROOT
from playground_driver import Playground
from playwright.sync_api import expect

from webml.display import _rich, _screens

MARKUP = (
    "<script>ran = 1</script><img src='x' onerror='ran = 1'><a href='javascript:ran=1'>link</a>"
    "<style>body { display: none }</style><p id='run' style='position: fixed'>kept</p>"
)
STORE_FIXTURE = """({ database, store, key, value }) => new Promise((resolve) => {
    indexedDB.open(database).onsuccess = ({ target: { result } }) => {
        const request = result.transaction(store, "readwrite").objectStore(store).put(value, key);
        request.transaction.oncomplete = resolve;
    };
})"""
DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def real_bundles(monkeypatch):
    """What a real figure and a real data frame send. Neither package can be had for a tab here."""
    import pandas
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 2.5))
    figure.add_subplot(title="Loss", xlabel="epoch").plot([3, 1.5, 1, 0.8], marker="o")
    messages = []
    monkeypatch.setattr(_screens, "_current", _screens.Page(messages.append))
    _rich.display(figure, pandas.DataFrame({"text": ["<b>bold?</b>", "é"], "score": [0.5, 2]}))
    return [message["data"] for message in messages]


def code(source, **fields):
    empty = {"execution_count": None, "outputs": []}
    return {"cell_type": "code", "metadata": {"id": "x"}, "source": source, **empty, **fields}


def colab_notebook(figure, picture_url):
    text = f"# Lesson\n\n$a_1 + b_1$ costs $5. ![dot](attachment:a%20b.png) ![far]({picture_url})"
    stored = {"output_type": "display_data", "data": {"text/html": [MARKUP]}, "metadata": {}}
    cells = [
        {
            "cell_type": "markdown",
            "metadata": {"tags": ["intro"]},
            "attachments": {"a b.png": {"image/png": figure["image/png"]}},
            "source": f"{text}\n\n{MARKUP}",
        },
        code(
            [
                "%matplotlib inline\r\n",
                "import torch\r\n",
                "torch.set_grad_enabled(False)\r\n",
                "x = 6",
            ],
            outputs=[stored],
            execution_count=9,
        ),
        code(
            "from tqdm.auto import tqdm\nfrom tqdm.notebook import trange\n"
            "for epoch in tqdm(range(2), 'epochs'):\n"
            "    for step in trange(3, leave=False): pass\n"
            "    print('epoch', epoch)\n"
            "x * 7, torch.is_grad_enabled()"
        ),
        code(
            "import json, webml\nfrom IPython.display import HTML, clear_output, display\n"
            "print('cleared')\nclear_output(wait=True)\n"
            "display(*json.load(open('bundles.json')), raw=True)\n"
            "webml.display.plot('Curve').add([1, 2], up=[3, 4])\n"
            f"HTML({MARKUP!r})"
        ),
        code("x / 0"),
        code("never = 1", outputs=[{"output_type": "stream", "name": "stdout", "text": ["old\n"]}]),
    ]
    metadata = {"colab": {"provenance": [], "seed": 2**70, "scale": 1.0}, "accelerator": "GPU"}
    return {"nbformat": 4, "nbformat_minor": 0, "metadata": metadata, "cells": cells}


class Notebook(Playground):
    def __init__(self, page, url):
        super().__init__(page, url)
        self.cells = page.locator(".notebook-cell")
        self.message = page.locator("#message")

    def pick(self, name, data):
        self.page.set_input_files("#open-file", {"name": name, "mimeType": "", "buffer": data})

    def press(self, name, cell=None):
        place = self.page if cell is None else self.cells.nth(cell)
        place.get_by_role("button", name=name, exact=True).click()

    def log(self, cell):
        return self.cells.nth(cell).get_by_role("log")

    def replace(self, cell, source):
        self.cells.nth(cell).get_by_role("textbox").press("ControlOrMeta+a")
        self.page.keyboard.insert_text(source)

    def save(self):
        import nbformat

        saved = json.loads(self.saved_by("Save"))
        nbformat.validate(copy.deepcopy(saved))
        return saved


@pytest.mark.filterwarnings("error:Cell is missing an id", "error:Non-unique cell id")
def test_a_visit_with_a_notebook(page, site_url, real_bundles):
    notebook = Notebook(page, site_url + "playground/")
    original = colab_notebook(real_bundles[0], site_url + "shared/icon.svg")
    open_it_without_running_anything(notebook, original)
    run_it_and_save_it(notebook, original, real_bundles)
    edit_it_and_stop_it(notebook)
    page.context.route("**/worker.js", lambda route: route.abort())  # The rest needs no Python.
    keep_it_through_a_reload_and_a_second_tab(notebook)
    open_other_notebooks(notebook)


def open_it_without_running_anything(notebook, original):
    page, text = notebook.page, notebook.cells.first
    expect(notebook.button).to_be_enabled()
    notebook.pick("broken.ipynb", b'{"cells": [')
    expect(notebook.message).to_have_text("broken.ipynb is not a notebook, or is cut short.")
    data = json.dumps(original, indent=2).replace("\n", "\r\n").encode()
    notebook.pick("lesson.ipynb", b"\xef\xbb\xbf" + data)

    expect(text.get_by_role("heading")).to_have_text("Lesson")
    expect(text.locator("math msub")).to_have_count(2)
    expect(text).to_contain_text("costs $5.")
    expect(text.get_by_alt_text("dot")).not_to_have_js_property("naturalWidth", 0)
    expect(text.get_by_alt_text("far")).to_have_count(0)
    text.get_by_role("button", name="Show pictures from 127.0.0.1").click()
    expect(text.get_by_alt_text("far")).to_be_visible()
    expect(notebook.log(1)).to_contain_text("kept")
    assert_markup_is_inert(page)
    assert notebook.saved_by("Save") == data


def assert_markup_is_inert(page):
    active = "script, style, [onerror], [href^=javascript], p[id], p[style]"
    assert page.locator(".markup").locator(active).count() == 0
    assert page.evaluate("globalThis.ran") is None


def run_it_and_save_it(notebook, original, bundles):
    page = notebook.page
    page.evaluate(DROP, ["bundles.json", json.dumps(bundles)])
    notebook.press("Run all")
    expect(notebook.log(4)).to_contain_text("ZeroDivisionError")
    expect(notebook.button).to_have_text("Run all")
    expect(notebook.log(1)).to_be_hidden()
    expect(notebook.log(2).get_by_role("progressbar")).to_have_js_property("value", 1)
    expect(notebook.log(2).locator("pre")).to_have_text(["epoch 0\nepoch 1", "(42, False)"])
    expect(notebook.log(3).get_by_role("img")).not_to_have_js_property("naturalWidth", 0)
    expect(notebook.log(3).get_by_role("cell", name="<b>bold?</b>")).to_be_visible()
    expect(notebook.log(3)).not_to_contain_text("cleared")
    expect(page.locator(".error-line")).to_have_text("x / 0")
    assert_markup_is_inert(page)

    saved = notebook.save()
    expected = copy.deepcopy(original)
    for count, cell in enumerate(expected["cells"][1:5], 1):
        cell.update(execution_count=count, outputs=saved["cells"][count]["outputs"])
    assert saved == expected
    nothing, (bar, printed, result), (figure, table, plot, _), (error,) = [
        cell["outputs"] for cell in saved["cells"][1:5]
    ]
    assert not nothing
    assert bar["data"]["text/plain"].startswith("epochs: 100% 2/2")
    assert (printed["name"], printed["text"]) == ("stdout", "epoch 0\nepoch 1\n")
    assert (result["execution_count"], result["data"]) == (2, {"text/plain": "(42, False)"})
    assert [figure["data"], table["data"]] == bundles
    assert plot["data"]["image/png"].startswith("iVBOR")
    assert (error["ename"], error["evalue"]) == ("ZeroDivisionError", "division by zero")


def edit_it_and_stop_it(notebook):
    page = notebook.page
    notebook.replace(4, "x += 1\nprint('started')\nwhile True: pass")
    page.keyboard.press("Shift+Enter")
    page.keyboard.press("Shift+Enter")
    expect(notebook.cells.nth(5)).to_contain_text("Waiting")
    expect(notebook.log(4)).to_contain_text("started")
    notebook.press("Stop", 4)
    expect(notebook.log(4).locator(".note")).to_have_text("Stopped.")
    expect(notebook.button).to_have_text("Run all")
    expect(notebook.log(5)).to_have_text("old")

    notebook.press("Add code below", 4)
    page.keyboard.insert_text("x, 'never' in dir()")
    notebook.press("Run", 5)
    expect(notebook.log(5)).to_have_text("(7, False)")
    notebook.press("Remove this cell", 6)
    notebook.press("Undo")
    notebook.press("Remove this cell", 4)
    notebook.press("Add text")
    page.keyboard.insert_text("## Mine")
    page.keyboard.press("Shift+Enter")
    expect(notebook.cells.last.get_by_role("heading")).to_have_text("Mine")


def keep_it_through_a_reload_and_a_second_tab(notebook):
    page = notebook.page
    before = notebook.save()
    sources = ["".join(cell["source"]) for cell in before["cells"][4:]]
    assert sources == ["x, 'never' in dir()", "never = 1", "## Mine"]
    page.reload()
    expect(notebook.log(4)).to_have_text("(7, False)")
    notebook.press("Reset")
    expect(notebook.cells).to_have_count(6)
    notebook.press("Undo")
    assert notebook.save() == before

    other = Notebook(page.context.new_page(), page.url)
    expect(other.cells).to_have_count(7)
    other.replace(5, "from_the_other_tab")
    expect(notebook.cells.nth(5)).to_contain_text("from_the_other_tab")
    # A tab that has missed a change, as a frozen one does, must not write over it.
    other.page.evaluate("BroadcastChannel.prototype.postMessage = () => {}")
    other.replace(5, "unheard")
    other.save()
    notebook.replace(4, "mine")
    expect(notebook.message).to_contain_text("your work goes on as lesson (2).ipynb")
    other.page.reload()
    expect(other.cells.nth(5)).to_contain_text("unheard")
    other.page.close()


def open_other_notebooks(notebook):
    page = notebook.page
    twins = [{"cell_type": "code", "id": "same", "source": "1"}] * 2
    from_an_editor = {"cells": twins, "metadata": {}, "nbformat": 4, "nbformat_minor": 2}
    page.evaluate(DROP, ["lesson.ipynb", json.dumps(from_an_editor)])
    expect(page.locator("#gallery option:checked")).to_have_text("lesson (3).ipynb")
    notebook.press("Add code")
    assert len({cell["id"] for cell in notebook.save()["cells"]}) == 3
    notebook.press("Remove")
    expect(page.locator("#gallery")).not_to_contain_text("lesson (3)")
    notebook.press("Undo")
    expect(notebook.cells).to_have_count(3)

    fixture = json.loads((ROOT / "tests/fixtures/playground-notebook-v1.json").read_bytes())
    page.evaluate(STORE_FIXTURE, fixture)
    page.evaluate("location.hash = 'notebook=old.ipynb'")
    expect(notebook.log(0)).to_have_text("edited")
    notebook.press("Reset")
    expect(notebook.editor).to_have_text("print('original')")
