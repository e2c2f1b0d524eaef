"""The training page in a stock Firefox, which Playwright cannot drive."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import CONFIG

PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "marionette.port": 0,
}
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

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None and not Path("/etc/debian_version").exists():
        pytest.skip("Firefox is not installed, and `make test` installs it only on Debian")
    assert program, "install firefox-esr"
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


def test_firefox_trains_in_a_hidden_tab_and_samples(firefox, site_url):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def evaluate(source, *arguments):
        return firefox.execute_script(source, arguments, sandbox=None)

    def wait_for(expression):
        def holds():
            errors = firefox.find_elements("css selector", ".notice.error:not([hidden])")
            assert [error.text for error in errors] == []
            return evaluate(f"const $ = (s) => document.querySelector(s); return {expression}")

        wait_until(holds)

    def fill(selector, value):
        find(selector).clear()
        find(selector).send_keys(value)

    firefox.navigate(site_url)
    wait_for("!$('#train').disabled")
    assert find("#device").text.startswith("WebGPU")

    run = "return import(arguments[0]).then(({ python }) => python.run(arguments[1]))"
    milliseconds = evaluate(run, f"{site_url}train/backend.js", READ_BACKS)
    print(f"a read-back takes {milliseconds[10]:.1f} ms, and at best {milliseconds[0]:.1f} ms")
    # Load on the machine can slow most reads, but without the executor's submits all are slow.
    assert milliseconds[2] < 50

    evaluate("""
        const channel = new BroadcastChannel("test");
        const status = document.querySelector("#run-status");
        const report = () => channel.postMessage([status.textContent, document.visibilityState]);
        new MutationObserver(report).observe(status, { childList: true });
    """)
    training_tab = firefox.current_window_handle
    other_tab = firefox.open(type="tab")["handle"]
    firefox.switch_to_window(other_tab)
    firefox.navigate(f"{site_url}train/training_page.py")
    evaluate("""
        window.channel = new BroadcastChannel("test");
        window.channel.onmessage = ({ data }) => (window.report = data);
    """)
    firefox.switch_to_window(training_tab)
    find("[value=micro]").click()
    fill("[name=steps]", "20")
    find("#train").click()
    firefox.switch_to_window(other_tab)
    wait_for("['Finished', 'Interrupted', ''].includes(window.report?.[0])")
    assert evaluate("return window.report") == ["Finished", "hidden"]

    firefox.switch_to_window(training_tab)
    assert "saved at step 20" in find("#run-detail").text
    assert float(find("#validation-loss").text) < 4  # It starts at 4.6.
    assert find("#sample-after").get_property("textContent")
    fill("#prompt-tokens", "8")
    find("#generate").click()
    wait_for("!$('#attention').hidden")
    assert len(firefox.find_elements("css selector", "#output span")) == 8
