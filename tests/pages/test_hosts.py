"""The built site and its offline copy on other people's hosts, and from one build to the next."""

import io
import json
import os
import subprocess
import sys
import tarfile
import time

import pytest
import small_gpt
from conftest import CONFIG
from page_driver import TrainingPage
from paths import ROOT
from playground_driver import Playground
from playwright.sync_api import expect
from preludes import NO_WEBGPU
from static_host import ISOLATION, StaticHost

RELEASE = "e5dfbe7"
# Gives the state in which the newest service worker comes to rest.
UPDATE = """async (url) => {
    const registration = await navigator.serviceWorker.register(url);
    await registration.update();
    const worker = registration.installing ?? registration.waiting ?? registration.active;
    while (worker.state === "installing") {
        await new Promise((resolve) => (worker.onstatechange = resolve));
    }
    return worker.state;
}"""


def wait_for_the_copy(page):
    page.wait_for_function("navigator.serviceWorker.controller")


def move_to_the_new_build(page, host):
    """Fetch the host's build, and leave the site until it has taken over."""
    assert page.evaluate(UPDATE, host.url + "service-worker.js") == "installed"
    session = page.context.new_cdp_session(page)
    versions = {}
    session.on(
        "ServiceWorker.workerVersionUpdated",
        lambda event: versions.update(
            {int(v["versionId"]): v["status"] for v in event["versions"]}
        ),
    )
    session.send("ServiceWorker.enable")
    page.goto("about:blank")
    deadline = time.monotonic() + CONFIG.PAGE_TIMEOUT
    while {"installed", "activating"} & {*versions.values()} or not versions:
        assert time.monotonic() < deadline, versions
        page.wait_for_timeout(50)


def test_the_copy_keeps_the_hosts_headers_and_its_redirects(new_page, built_site):
    page = new_page(service_workers="allow")
    with StaticHost(built_site, ISOLATION) as host:
        page.goto(host.url + "docs/")
        wait_for_the_copy(page)
    page.context.set_offline(True)
    # This page came from the host, and its worker comes from the copy.
    start = "import('../webml.js').then(({ Python }) => new Python().ready)"
    assert page.evaluate(start)["isolated"]

    page.goto(host.url + "playground?from=mail#example=cnn.py")
    assert page.url == host.url + "playground/?from=mail#example=cnn.py"
    expect(page.get_by_role("textbox", name="Python code")).to_contain_text("A CNN with BatchNorm")
    assert page.evaluate("crossOriginIsolated")


@pytest.mark.slow
def test_a_new_build_brings_new_headers_and_no_damaged_file(new_page, built_site):
    page = new_page(service_workers="allow")
    with StaticHost(built_site) as host:
        page.goto(host.url + "default-text.txt")
        host.edits["runtime/pyodide.asm.wasm"] = lambda data: data[:1000]
        first_state = """async () => {
            const { installing } = await navigator.serviceWorker.register("service-worker.js");
            await new Promise((resolve) => (installing.onstatechange = resolve));
            return installing.state;
        }"""
        assert page.evaluate(first_state) == "redundant"
        host.edits.clear()
        page.goto(host.url + "docs/")
        wait_for_the_copy(page)

        # In this build, only a text has changed.
        entry = b'"default-text.txt": "'
        host.edits["service-worker.js"] = lambda script: script.replace(entry, entry + b"1")
        host.headers = ISOLATION
        host.requested.clear()
        move_to_the_new_build(page, host)
        assert "default-text.txt" in host.requested
        assert not [name for name in host.requested if name.startswith("runtime/")]
    page.goto(host.url + "docs/")
    start = "import('../webml.js').then(({ Python }) => new Python().ready)"
    assert page.evaluate(start)["isolated"]


def test_github_pages_publishes_all_of_a_build_from_a_branch(built_site):
    assert (built_site / "examples/_data.py").exists()
    assert (built_site / ".nojekyll").exists()
    # Other hosts refuse hidden files, and one refusal would cost the whole offline copy.
    listing = (built_site / "service-worker.js").read_text("utf-8").partition(";")[0]
    copied = json.loads(listing.removeprefix("self.FILES = "))
    assert [name for name in copied if "/." in f"/{name}"] == []


@pytest.fixture
def released_site(tmp_path):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    source = tmp_path / "released"
    tarfile.open(fileobj=io.BytesIO(archive)).extractall(source, filter="data")  # noqa: SIM115
    command = [sys.executable, "-m", "webml", "build", tmp_path / "site"]
    subprocess.run(command, cwd=source, env={**os.environ, "PYTHONPATH": str(source)}, check=True)
    return tmp_path / "site"


@pytest.mark.slow
def test_a_visitor_of_the_release_moves_on_with_runs_and_drafts(
    new_page, released_site, built_site
):
    page = new_page(service_workers="allow")
    with StaticHost(released_site, ISOLATION) as host:
        host.edits["js_bridge/worker.js"] = lambda script: NO_WEBGPU.encode() + script
        page.goto(host.url + "docs/")
        wait_for_the_copy(page)
        Playground(page, host.url + "playground/").write("print('my draft')")
        page.wait_for_function("Object.values(localStorage).includes(`print('my draft')`)")
        page.goto(host.url)
        expect(page.locator("#train")).to_be_enabled()
        text = {"name": "cafe.txt", "mimeType": "text/plain", "buffer": small_gpt.TEXT.encode()}
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose text files").click()
        chooser.value.set_files(text)
        page.locator("[name=steps]").fill("100000")
        page.locator("#train").click()
        page.wait_for_function("parseInt(document.querySelector('#step').textContent) > 1")
        page.get_by_role("button", name="Stop", exact=True).click()
        expect(page.locator("#run-status")).to_have_text("Stopped")
        step = int(page.locator("#step").inner_text().split(" / ")[0].replace(",", ""))
        assert not page.evaluate("crossOriginIsolated")

        host.folder = built_site
        move_to_the_new_build(page, host)
    page.context.set_offline(True)

    playground = Playground(page, host.url + "playground")
    expect(playground.editor).to_have_text("print('my draft')")
    assert page.evaluate("crossOriginIsolated")
    app = TrainingPage(page, host.url)
    expect(app.saved("cafe-micro")).to_contain_text(f"{step:,}")
    app.press("Resume", app.saved("cafe-micro"))
    app.wait_for_step(step + 1)
    app.stop()
