"""The site on a host that sets no headers, in a browser that has WebGPU and no JSPI."""

import re

import pytest
from playground_driver import Playground
from playwright.sync_api import expect
from preludes import LIKE_SAFARI_26
from static_host import ISOLATION, StaticHost

BLOCKS = """\
import torch
x = torch.ones(2, device="cuda")
print(x.device, (x + x).sum().item())"""
AWAITS = BLOCKS.replace("(x + x).sum().item()", "await (x + x).sum().read()")
WITH_LITTLE_MEMORY = b"""
self.ArrayBuffer = new Proxy(ArrayBuffer, {
    construct(type, [size]) {
        if (size > 1e6) throw new RangeError("no room");
        return new type(size);
    },
});"""
CORS = {"Access-Control-Allow-Origin": "*"}


@pytest.fixture
def host(built_site):
    with StaticHost(built_site, CORS) as host:
        host.edits["js_bridge/worker.js"] = lambda script: LIKE_SAFARI_26.encode() + script
        yield host


@pytest.fixture
def page(new_page):
    page = new_page(service_workers="allow")
    page.context.add_init_script(LIKE_SAFARI_26)
    return page


def test_the_site_isolates_itself_and_blocking_reads_use_the_gpu(page, host, tmp_path):
    playground = Playground(page, host.url + "playground/")
    page.wait_for_function("crossOriginIsolated")
    (tmp_path / "word.txt").write_text("fetched")
    with StaticHost(tmp_path, CORS) as other:
        download = f"import js\nprint(await (await js.fetch('{other.url}word.txt')).text())"
        playground.start(f"{BLOCKS}\n{download}")
        expect(playground.output).to_have_text("cuda:0 4.0 fetched")
    expect(page.locator("#lack")).to_be_hidden()

    # Stop reaches a program that is blocked on the GPU most of the time.
    playground.start(f"{BLOCKS}\nwhile True: (x + x).tolist()")
    expect(playground.output).to_have_text("cuda:0 4.0")
    playground.button.click()
    expect(playground.output).to_contain_text("Stopped.")


@pytest.mark.slow
def test_a_page_in_use_is_not_reloaded_and_runs_on_the_cpu_until_it_is(page, host):
    host.edits["service-worker.js"] = lambda script: None
    playground = Playground(page, host.url + "playground/")
    playground.start(BLOCKS)
    expect(playground.output).to_have_text("cpu 4.0")
    expect(page.locator("#lack")).to_contain_text("runs on the CPU")
    expect(page.locator("#lack")).not_to_contain_text("Reload")
    playground.start(AWAITS)
    expect(playground.output).to_have_text("cuda:0 4.0")
    expect(page.locator("#lack")).to_be_hidden()

    del host.edits["service-worker.js"]
    page.evaluate("navigator.serviceWorker.register('../service-worker.js?isolate')")
    page.wait_for_function("navigator.serviceWorker.controller")
    playground.start(BLOCKS)
    expect(playground.output).to_have_text("cpu 4.0")
    expect(page.locator("#lack")).to_contain_text("Reload the page")
    page.reload()
    playground.start(BLOCKS)
    expect(playground.output).to_have_text("cuda:0 4.0")


@pytest.mark.slow
@pytest.mark.parametrize("script", [None, b"navigator.gpu.requestAdapter = null;"])
def test_a_second_worker_that_does_not_start_leaves_the_cpu(new_page, host, script):
    host.headers |= ISOLATION
    host.edits["js_bridge/relay-worker.js"] = lambda original: script and script + original
    playground = Playground(new_page(), host.url + "playground/")
    playground.start(f"'These words await nothing.'\n{BLOCKS}")
    expect(playground.output).to_have_text("cpu 4.0")
    expect(playground.page.locator("#lack")).to_contain_text("did not start")
    playground.start(f"{BLOCKS.rpartition('print')[0]}print(f'{{await x.sum().read()}}', x.device)")
    expect(playground.output).to_have_text("2.0 cuda:0")


@pytest.mark.slow
def test_a_message_that_the_second_worker_drops_costs_only_that_run(new_page, host):
    host.headers |= ISOLATION
    host.edits["js_bridge/relay-worker.js"] = lambda script: WITH_LITTLE_MEMORY + script
    playground = Playground(new_page(), host.url + "playground/")
    playground.run("import torch\ntorch.arange(1e6).cuda().sum().item()")
    expect(playground.output).to_contain_text(re.compile("DeviceLostError.*no room"))
    playground.start(BLOCKS)
    expect(playground.output).to_have_text("cuda:0 4.0")


@pytest.mark.slow
def test_a_cell_on_a_foreign_page_runs_on_the_cpu_and_says_why(page, host, tmp_path):
    script = f'<script type="module" src="{host.url}webml.js"></script>'
    (tmp_path / "index.html").write_text(f"{script}<webml-cell><pre>{BLOCKS}</pre></webml-cell>")
    with StaticHost(tmp_path) as foreign:
        page.goto(foreign.url)
        page.get_by_role("button", name="Run").click()
        expect(page.get_by_role("log")).to_have_text("cpu 4.0")
        expect(page.locator(".lack")).to_contain_text("cross-origin isolated")


@pytest.mark.slow
def test_a_browser_with_jspi_gets_no_headers_and_no_second_load(new_page, built_site):
    page = new_page(service_workers="allow")
    with StaticHost(built_site) as host:
        page.goto(host.url + "docs/")
        page.evaluate("window.isFirstLoad = true")
        page.wait_for_function("navigator.serviceWorker.controller")
        assert page.evaluate("window.isFirstLoad")
        assert "cross-origin-embedder-policy" not in page.reload().headers
