"""The site in Safari's engine. This build of it has neither WebGPU nor JSPI."""

import inspect
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import small_gpt
import webkit
from endless import recurse_endlessly
from static_host import StaticHost

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("apt-get"), reason="the set-up gets WebKitGTK through apt"),
]

FILL = """(field => { field.value = values[1]; for (const name of ["input", "change"])
    field.dispatchEvent(new Event(name, { bubbles: true })) })($(values[0]))"""
STEP = "parseInt($('#step').textContent.replace(',', ''))"
START = "void (window.python = new (await import('/js_bridge/host.js')).Python())"


class HubHandler(BaseHTTPRequestHandler):
    """Redirects to its other name, as the hub does, and may break off downloads there."""

    def do_GET(self):
        hub = self.server
        name = self.path.rpartition("/")[2]
        if hub.is_down:
            return
        if not (hub.folder / name).is_file():
            self.answer(404)
        elif not self.path.startswith("/files/"):
            self.answer(302, {"Location": f"http://localhost:{hub.server_port}/files/{name}"})
        else:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            data = (hub.folder / name).read_bytes()[start:]
            self.answer(206 if start else 200, {"ETag": '"1"', "Content-Length": len(data)})
            if name == "model.safetensors":
                hub.starts.append(start)
                # Only a download that goes on from where it was cut can ever end.
                if hub.is_cutting and not start:
                    self.wfile.write(data[: len(data) // 2])
                    threading.Event().wait(1)  # Else the browser drops what it has not handed on.
                    return
            self.wfile.write(data)

    def do_OPTIONS(self):
        self.answer(204, {"Access-Control-Allow-Headers": "*"})

    def answer(self, status, headers=()):
        self.send_response(status)
        cors = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"}
        for name, value in {**cors, **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.folder = small_gpt.write_model(tmp_path / "model")
        server.is_down, server.is_cutting, server.starts = False, False, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def host(built_site, hub):
    with StaticHost(built_site) as host:
        address = {"hub": f"http://127.0.0.1:{hub.server_port}"}
        host.edits["runtime/manifest.json"] = lambda text: json.dumps(
            json.loads(text) | address
        ).encode()
        yield host


def press(browser, label, within="body"):
    button = """[...document.querySelectorAll(`${values[1]} button:enabled`)]
        .find((button) => button.textContent === values[0] && button.checkVisibility())"""
    browser.wait_for(f"Boolean({button})", label, within)
    browser.evaluate(f"{button}.click()", label, within)


def test_webkit_trains_saves_resumes_and_meets_a_failing_download(host, hub, tmp_path):
    with webkit.visit(host, "", tmp_path) as browser:
        browser.wait_for("!$('#train').disabled")
        browser.evaluate(FILL, "[name=steps]", 100_000)
        press(browser, "Train")
        browser.wait_for(f"{STEP} > 2")
        press(browser, "Stop")
        browser.wait_for("$('#run-status').textContent === 'Stopped'")
        step = browser.evaluate(STEP)
        assert f"saved at step {step:,}" in browser.evaluate("$('#run-detail').textContent")

        browser.reload()
        browser.wait_for("!$('#train').disabled")
        press(browser, "Resume", "li")
        assert browser.wait_for(STEP) >= step
        browser.wait_for(f"{STEP} > {step}")
        press(browser, "Stop")
        browser.wait_for("$('#run-status').textContent === 'Stopped'")

        hub.is_down = True
        browser.evaluate(FILL, "#origin", "hub")
        browser.evaluate(FILL, "#hub-name", "tests/small-gpt")
        press(browser, "Train")
        message = browser.wait_for("$('#run-notices .error')?.textContent")
        assert re.search("(?i)could not download tests/small-gpt.*try again", message)

        hub.is_down = False
        browser.evaluate(FILL, "[name=steps]", 2)
        press(browser, "Train")
        browser.wait_for("$('#run-status').textContent === 'Finished'")
        assert "small-gpt" in browser.evaluate("$('#run-name').textContent")


def test_webkit_resumes_a_download_over_a_redirect(host, hub, tmp_path):
    hub.is_cutting = True
    load = (
        "from webml.models import *\n(await load_model_async('a/b', device='cpu')).config.n_layer"
    )
    # With WebGPU, as in Safari 26, the service worker isolates the page, and it loads again.
    with webkit.visit(host, "docs/", tmp_path, prelude="navigator.gpu = {};") as browser:
        browser.wait_for("crossOriginIsolated")
        browser.evaluate(START)
        assert browser.evaluate("python.ready")["isolated"]
        assert browser.evaluate("python.run(values[0])", load) == small_gpt.CONFIG.n_layer
    assert hub.starts[-1] > 0


def test_webkit_raises_a_failed_fetch_in_python(host, hub, tmp_path):
    """A download has a time limit of its own, which would hide a fetch that hangs."""
    hub.is_down = True
    source = (
        "import asyncio, js\n"
        f"fetch = asyncio.wait_for(js.fetch('http://127.0.0.1:{hub.server_port}/'), 15)\n"
        "type((await asyncio.gather(fetch, return_exceptions=True))[0]).__name__"
    )
    with webkit.visit(host, "docs/", tmp_path) as browser:
        browser.evaluate(START)
        assert browser.evaluate("python.run(values[0])", source) == "JsException"


def test_webkit_raises_on_endless_recursion(host, tmp_path):
    with webkit.visit(host, "docs/", tmp_path) as browser:
        browser.evaluate(START)
        source = inspect.getsource(inspect.getmodule(recurse_endlessly))
        assert browser.evaluate("python.run(values[0])", f"{source}\nrecurse_endlessly()") == 800


def test_webkit_gets_letters_from_a_second_worker_while_it_is_blocked(host, tmp_path):
    """The relay as far as it goes without a GPU: a stand-in takes the executor's place."""
    script = """
        import { startRelay } from "/js_bridge/relay.js";
        const ticket = (await startRelay()).openExecutor("[]", false);
        while (!ticket.wait());
        const executor = ticket.result();
        const data = new Uint8Array(new Uint32Array([9, 0, 0]).buffer);
        const read = () => executor.send(0, { getBuffer: () => ({ data, release() {} }) });
        const [blocked, awaited] = [read(), read()];
        while (!blocked.wait());
        const lengths = [blocked.result().length, (await awaited.promise).length];
        postMessage([executor.description, ...lengths]);
    """
    executor = """
        navigator.gpu = { requestAdapter: async () => ({}) };
        const send = () => ({ promise: Promise.resolve("0".repeat(9e6)) });
        export const openExecutor = async () => ({ description: "stand-in", send });
    """
    host.edits["js_bridge/worker.js"] = lambda _: script.encode()
    host.edits["js_bridge/executor.js"] = lambda _: executor.encode()
    with webkit.visit(host, "docs/", tmp_path, prelude="navigator.gpu = {};") as browser:
        browser.wait_for("crossOriginIsolated")
        outcome = browser.evaluate("""new Promise((resolve, reject) => Object.assign(
            new Worker("/js_bridge/worker.js", { type: "module" }),
            { onmessage: ({ data }) => resolve(data), onerror: reject }))""")
    assert outcome == ["stand-in", 9e6, 9e6]
