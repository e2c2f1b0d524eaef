"""webml on other people's pages: the cell, the JavaScript API and stock Pyodide."""

import hashlib
import json
import re
import shutil

import pytest
from playwright.sync_api import expect
from preludes import NO_JSPI, NO_WEBGPU, before_the_worker

from webml._resources import folder
from webml.cli import cache, wheel

DOCUMENTED_SITE = "https://example.org/webml/"


def documented(label, site_url):
    """Return the snippet of docs/embedding.md that has this label."""
    text = (folder("docs") / "embedding.md").read_text("utf-8")
    return re.search(f"```{label}\n(.*?)```", text, re.DOTALL)[1].replace(DOCUMENTED_SITE, site_url)


@pytest.mark.parametrize("has_webgpu", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_cells_run_on_a_foreign_page(page, plain_host, static_url, tmp_path, has_webgpu):
    if not has_webgpu:
        before_the_worker(page, NO_WEBGPU)
    second = "<webml-cell><pre>webml.ones(1).item() &lt; 2</pre></webml-cell>"
    (tmp_path / "index.html").write_text(
        "<!doctype html>" + documented("html", static_url) + second
    )
    with plain_host(tmp_path) as foreign_url:
        page.goto(foreign_url)
        cells = page.locator("webml-cell")
        cells.first.get_by_role("button", name="Run").click()
        log = cells.first.get_by_role("log")
        if has_webgpu:
            expect(log).to_contain_text("[0., 1., 4., 9.], device='webgpu")
        else:
            expect(log).to_have_text("tensor([0., 1., 4., 9.])")
            expect(cells.first.locator(".lack")).to_contain_text("no WebGPU")
        assert cells.last.evaluate("(cell) => cell.run()")
        expect(cells.last.get_by_role("log")).to_have_text("True")


def run_the_documented_script(page, site_url):
    page.goto(site_url + "default-text.txt")
    snippet = documented("js", site_url) + "export { python, probabilities };"
    page.evaluate(
        """async (source) => {
            const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
            Object.assign(globalThis, await import(url));
        }""",
        snippet,
    )
    assert page.evaluate("probabilities") == pytest.approx([0.09003, 0.24473, 0.66524], abs=1e-5)


def test_the_javascript_api_has_floats_and_the_alias_and_needs_no_webgpu(page, site_url):
    before_the_worker(page, NO_WEBGPU)
    run_the_documented_script(page, site_url)

    def run(source):
        return page.evaluate("(code) => python.run(code).catch(({ type }) => type)", source)

    assert run("webml.ones(1, device='webgpu').item()") == "UnavailableError"
    arguments = """[
        new Float32Array([9, 1, -0, NaN]).subarray(1), new Float64Array([2 ** 60, 0.1]),
        new Int32Array([1]), new BigInt64Array([2n ** 60n + 1n]), [1, 1.5],
        new DataView(new Uint8Array([1, 2]).buffer, 1),
    ]"""
    assert page.evaluate(f"python.call('builtins:repr', {arguments})") == repr(
        [[1.0, -0.0, float("nan")], [2.0**60, 0.1], [1], [2**60 + 1], [1, 1.5], b"\x02"]
    )

    page.evaluate("python.writeFile('net.py', 'import torch\\nones = torch.ones')")
    assert page.evaluate("python.call('net:ones', 2)") == [1, 1]
    model = "model = webml.nn.Linear(2, 1)\nmodel.eval()"
    assert run(model) == "Linear(in_features=2, out_features=1, bias=True)"
    assert run("{'loss': model.bias.sum() * 0 + 0.5}") == {"loss": 0.5}


@pytest.mark.slow
def test_the_modules_of_a_page_have_the_alias(page, site_url):
    page.goto(site_url + "default-text.txt")
    ones = """async () => {
        const { Python } = await import("./webml.js");
        const modules = { net: "data:,from torch import ones" };
        return new Python({ modules }).call("net:ones", 2);
    }"""
    assert page.evaluate(ones) == [1, 1]


def test_the_javascript_api_works_without_jspi(page, site_url):
    before_the_worker(page, NO_JSPI)
    run_the_documented_script(page, site_url)
    on_the_gpu = "import torch\ntorch.ones(2, device='cuda') * 2"
    assert page.evaluate("(code) => python.run(code)", on_the_gpu) == [2, 2]
    environment = page.evaluate("python.ready")
    assert (environment["jspi"], environment["isolated"]) == (False, True)

    outcome = page.evaluate(
        """async () => {
            await python.run("def echo(value, report): report(repr(value)); return value");
            const seen = [];
            const value = { a: [null, -Infinity, "é😀"], b: new Uint8Array([0, 255]) };
            const back = await python.call("__main__:echo", value, (text) => seen.push(text));
            const error = await python.run("1 / 0").catch((error) => error);
            const unsendable = await python.call("builtins:object").catch((error) => error.message);
            return [seen, back.a, [...back.b], error.name, error.type, unsendable.slice(0, 11)];
        }"""
    )
    assert outcome == [
        ["{'a': [None, -inf, 'é😀'], 'b': b'\\x00\\xff'}"],
        [None, float("-inf"), "é😀"],
        [0, 255],
        "PythonError",
        "ZeroDivisionError",
        "cannot send",
    ]

    refused = page.evaluate(
        """async () => {
            await python.run("class Full(bytearray):\\n def __init__(*_): raise MemoryError");
            await python.run("import webml._host.worker as w; w.bytearray = Full");
            const error = await python.call("builtins:len", new Uint8Array(9)).catch((e) => e);
            await python.run("del w.bytearray");
            return error.type;
        }"""
    )
    assert refused == "MemoryError"

    # On an isolated page, Stop reaches a busy loop and the variables survive.
    stopped = page.evaluate(
        """async () => {
            const started = new Promise((resolve) => python.on("stdout", resolve));
            const loop = python.run("kept = 7; print()\\nwhile True: pass").catch((e) => e.type);
            await started;
            return [await python.stop(60_000), await loop, await python.run("kept")];
        }"""
    )
    assert stopped == [False, "KeyboardInterrupt", 7]


@pytest.mark.parametrize("place", ["main thread", pytest.param("worker", marks=pytest.mark.slow)])
def test_stock_pyodide_needs_only_micropip(page, plain_host, static_url, tmp_path, place):
    shutil.copytree(cache.stock_runtime(), tmp_path, dirs_exist_ok=True)
    # Pyodide's own builds of these two are not on npm, so its lock file gets their makers' wheels.
    lock = json.loads((tmp_path / "pyodide-lock.json").read_bytes())
    for path in tmp_path.glob("*.whl"):
        name, version = path.name.split("-")[:2]
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        lock["packages"][name].update(file_name=path.name, version=version, sha256=digest)
    (tmp_path / "pyodide-lock.json").write_text(json.dumps(lock))
    (tmp_path / "index.html").write_text("<!doctype html>")
    (tmp_path / "main.js").write_text(
        f"""import {{ loadPyodide }} from "./pyodide.mjs";
        const pyodide = await loadPyodide({{ packages: ["micropip"] }});
        const source = {json.dumps(documented("python no-run", static_url))};
        export const result = await pyodide.runPythonAsync(source).catch(String);
        if (!globalThis.document) postMessage(result);"""
    )
    expressions = {
        "main thread": "import('./main.js').then(({ result }) => result)",
        "worker": """new Promise((resolve, reject) => Object.assign(
            new Worker("main.js", { type: "module" }),
            { onmessage: ({ data }) => resolve(data), onerror: reject }))""",
    }
    with plain_host(tmp_path) as url:
        page.goto(url)
        assert page.evaluate(expressions[place]) == 3


def test_the_tabs_wheel_is_small_and_repeatable():
    built = wheel.build()
    assert len(built) < 500_000
    assert built == wheel.build()
