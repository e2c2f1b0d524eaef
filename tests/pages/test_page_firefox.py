"""The training page in a stock Firefox, which Playwright cannot drive."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import CONFIG

PROGRAMS = (
    "firefox-esr",
    "firefox",
    "/Applications/Firefox.app/Contents/MacOS/firefox",
    r"C:\Program Files\Mozilla Firefox\firefox.exe",
)
PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "marionette.port": 0,
}
GRADIENT = """
import webml
x = webml.tensor([[1.0, 2.0], [3.0, 4.0]], device="webgpu", requires_grad=True)
(x @ x).sum().backward()
x.grad.tolist()
"""
# Firefox looks for finished work every 100 ms, unless a submit makes it look sooner.
READ_BACKS = """
import time, webml
x = webml.ones(4, device="webgpu")
milliseconds = []
for _ in range(21):
    start = time.perf_counter()
    await (x + 1).read()
    milliseconds.append(1000 * (time.perf_counter() - start))
sorted(milliseconds)
"""


def wait_until(condition):
    from marionette_driver import Wait

    return Wait(None, timeout=CONFIG.CALL_TIMEOUT, interval=0.2).until(lambda _: condition())


@pytest.fixture
def firefox(tmp_path):
    from marionette_driver.marionette import Marionette

    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    assert program, "Firefox is missing: install it as docs/contributing.md says"
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items()]
    (tmp_path / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", tmp_path]
    environment = {**os.environ, "HOME": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            port = tmp_path / "MarionetteActivePort"
            wait_until(lambda: process.poll() is not None or (port.exists() and port.read_text()))
            client = Marionette(port=int(port.read_text()))
            client.start_session()
            client.timeout.script = CONFIG.CALL_TIMEOUT
            yield client
            client.delete_session()
        finally:
            process.terminate()


class FirefoxPage:
    def __init__(self, client, site_url):
        self.client = client
        self.site_url = site_url
        client.navigate(site_url)
        self.wait_for("!$('#train').disabled")
        assert self.find("#device").text.startswith("WebGPU")

    def find(self, selector):
        return self.client.find_element("css selector", selector)

    def evaluate(self, source, *arguments):
        return self.client.execute_script(source, arguments, sandbox=None)

    def run_python(self, source):
        run = "return import(arguments[0]).then(({ python }) => python.run(arguments[1]))"
        return self.evaluate(run, f"{self.site_url}train/backend.js", source)

    def wait_for(self, expression):
        def holds():
            errors = self.client.find_elements("css selector", ".notice.error:not([hidden])")
            assert [error.text for error in errors] == []
            return self.evaluate(f"const $ = (s) => document.querySelector(s); return {expression}")

        wait_until(holds)

    def fill(self, selector, value):
        self.find(selector).clear()
        self.find(selector).send_keys(value)


def test_firefox_opens_the_page_and_computes_on_the_gpu(firefox, site_url):
    app = FirefoxPage(firefox, site_url)
    assert app.run_python(GRADIENT) == [[7, 11], [9, 13]]

    milliseconds = app.run_python(READ_BACKS)
    print(f"a read-back takes {milliseconds[10]:.1f} ms, and at best {milliseconds[0]:.1f} ms")
    # Load on the machine can slow most reads, but without the executor's submits all are slow.
    assert milliseconds[2] < 50


@pytest.mark.slow
def test_firefox_trains_in_a_hidden_tab_and_samples(firefox, site_url):
    app = FirefoxPage(firefox, site_url)
    app.evaluate("""
        const channel = new BroadcastChannel("test");
        const status = document.querySelector("#run-status");
        const report = () => channel.postMessage([status.textContent, document.visibilityState]);
        new MutationObserver(report).observe(status, { childList: true });
    """)
    training_tab = firefox.current_window_handle
    other_tab = firefox.open(type="tab")["handle"]
    firefox.switch_to_window(other_tab)
    firefox.navigate(f"{site_url}train/training_page.py")
    app.evaluate("""
        window.channel = new BroadcastChannel("test");
        window.channel.onmessage = ({ data }) => (window.report = data);
    """)
    firefox.switch_to_window(training_tab)
    app.find("[value=micro]").click()
    app.fill("[name=steps]", "20")
    app.find("#train").click()
    firefox.switch_to_window(other_tab)
    app.wait_for("['Finished', 'Interrupted', ''].includes(window.report?.[0])")
    assert app.evaluate("return window.report") == ["Finished", "hidden"]

    firefox.switch_to_window(training_tab)
    assert "saved at step 20" in app.find("#run-detail").text
    assert float(app.find("#validation-loss").text) < 4  # It starts at 4.5.
    assert app.find("#sample-after").get_property("textContent")
    app.fill("#prompt-tokens", "8")
    app.find("#generate").click()
    app.wait_for("!$('#attention').hidden")
    assert len(firefox.find_elements("css selector", "#output span")) == 8
