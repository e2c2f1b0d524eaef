"""A file that Python needs does not arrive: the page says which, and can try again."""

import pytest
from conftest import CONFIG
from playground_driver import Playground
from playwright.sync_api import expect
from preludes import NO_WEBGPU
from static_host import StaticHost

from webml.cli import cache

WASM = "runtime/pyodide.asm.wasm"
START = """async (packages) => {
    const { Python } = await import("../js_bridge/host.js");
    window.python = new Python({ packages });
    // `evaluate` has no time limit, so a start that hangs would hang the whole test run.
    const late = new Promise((_, reject) => setTimeout(reject, LIMIT, new Error("still starting")));
    const { name, message } = await Promise.race([python.run("1"), late]).catch((error) => error);
    return `${name}: ${message}`;
}""".replace("LIMIT", str(CONFIG.PAGE_TIMEOUT * 1000))
SLOW = pytest.mark.slow


def spoil(host, name, fault):
    if fault == "cut":
        host.cut.add(name)
    else:
        host.edits[name] = {"404": lambda data: None, "short": lambda data: data[:100_000]}[fault]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (WASM, "404"),
        (WASM, "cut"),
        pytest.param(WASM, "short", marks=SLOW),
        pytest.param("runtime/python_stdlib.zip", "404", marks=SLOW),
        pytest.param("runtime/python_stdlib.zip", "cut", marks=SLOW),
        pytest.param("runtime/pyodide-lock.json", "404", marks=SLOW),
        pytest.param("runtime/pyodide.asm.mjs", "404", marks=SLOW),
        pytest.param("runtime/webml-early.bin", "cut", marks=SLOW),
        pytest.param("numpy", "cut", marks=SLOW),
        pytest.param("numpy", "short", marks=SLOW),
    ],
)
def test_a_start_that_cannot_fetch_a_file_says_which(page, built_site, name, fault):
    if name == "numpy":
        name = f"runtime/{next(cache.runtime().glob('numpy*')).name}"
    with StaticHost(built_site) as host:
        spoil(host, name, fault)
        page.goto(host.url + "examples/index.json")
        message = page.evaluate(START, [])
    assert message.startswith("TerminatedError: Python could not start")
    assert name.removeprefix("runtime/") in message


def test_a_missing_package_fails_the_start(page, static_url):
    page.goto(static_url + "examples/index.json")
    message = page.evaluate(START, ["absent-1.0-py3-none-any.whl"])
    assert message.endswith("/examples/absent-1.0-py3-none-any.whl answered 404")


def test_the_playground_and_a_cell_outlast_a_missing_file_of_their_own(page, static_url):
    page.context.route("**/manifest.json", lambda route: None)  # Python need not start.
    page.route("**/examples/_data.py", lambda route: route.fulfill(status=404), times=1)
    playground = Playground(page, static_url + "playground/")
    expect(page.locator("#message")).to_contain_text("_data.py answered 404")
    page.get_by_role("button", name="Try again").click()
    expect(playground.editor).to_contain_text("import webml")
    expect(playground.button).to_be_enabled()

    page.route("**/uplot.css", lambda route: route.abort())
    page.goto(static_url + "docs/")
    expect(page.locator("webml-cell").get_by_role("button", name="Run")).to_be_visible()


@SLOW
def test_each_page_says_why_python_did_not_start_and_tries_again(page, built_site):
    with StaticHost(built_site) as host:
        host.edits["js_bridge/worker.js"] = lambda script: NO_WEBGPU.encode() + script

        host.cut.add(WASM)
        page.goto(host.url)
        expect(page.locator("#notices")).to_contain_text(f"{WASM} could not be loaded")
        host.cut.clear()
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#train")).to_be_enabled()

        host.cut.add(WASM)
        playground = Playground(page, host.url + "playground/")
        expect(page.locator("#status")).to_have_text("Python could not start")
        playground.start("6 * 7")
        expect(playground.output).to_contain_text(f"{WASM} could not be loaded")
        host.cut.clear()
        playground.start("6 * 7")
        expect(playground.output).to_have_text("42")

        host.cut.add(WASM)
        page.goto(host.url + "docs/")
        cell = page.locator("webml-cell")
        cell.get_by_role("button", name="Run").click()
        expect(cell.get_by_role("log")).to_contain_text(f"{WASM} could not be loaded")
        host.cut.clear()
        cell.get_by_role("button", name="Run").click()
        expect(cell.get_by_role("log")).to_have_text("tensor([2., 4., 6.])")
