"""Fixtures that run a function on each backend, and that open the site in Chromium."""

import asyncio
import contextlib
import functools
import inspect
import os
import re
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from lowering import reopen
from paths import ROOT

import webml
from webml.cli import browser as browsers
from webml.cli import cache, site
from webml.cli.main import main
from webml.cli.server import Server
from webml.cli.tab import Tab

CONFIG = SimpleNamespace(**runpy.run_path(str(ROOT / "playwright.config.py")))
# The costly thing that a fixture or a parameter stands for.
SHARED = {
    "aliased_tab": "aliased",
    "measured_tab": "measured",
    "tab": "tab",
    "chromium": "tab",
    "chromium through the local server": "tab",
    "wgpu": "wgpu",
    "built_site": "built site",
}
# What `make test` runs a test on, unless its `backends` mark says otherwise. wgpu gets the same
# kernels as Chromium, which is the stricter of the two. `make test-slow` has the others.
QUICK_BACKENDS = ("cpu", "chromium")
PYTEST_FOR_THE_TAB = {
    "iniconfig==2.3.1": "9121e2c1fdb355232495be3194c8dfe87ccc2d5dee45947b78e68f499790d7a7",
    "packaging==26.4": "81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2",
    "pluggy==1.7.0": "7dd7b0d8832ba3cb632c306926ded123429211b83641b35dc5c41ad2d34f9bec",
    "pygments==2.21.1": "25abec17e464ad42ce80606a0f2f9d9097c59868e168ec41f28620c1d74f15e6",
    "pytest==9.2.0": "07acdcf88ec174f907dc01af70bf52d49b014bbab03faeeade31c96b18c2e588",
}


# Most of the tests' time is spent compiling kernels, which lavapipe does sooner like this.
os.environ.setdefault("GALLIVM_PERF", "nopt")
os.environ.setdefault("LP_NATIVE_VECTOR_WIDTH", "128")
# There is a worker for each core, so PyTorch's idle threads would spin on another worker's.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the slow repeats, and keep tests that share a device or a site on one worker."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {*item.fixturenames, *(each for each in parameters if isinstance(each, str))}
        mark = item.get_closest_marker("backends")
        if names & {"cpu", "wgpu", "chromium"} - set(mark.args if mark else QUICK_BACKENDS):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow"):
            continue
        item.add_marker(pytest.mark.timeout(CONFIG.TEST_TIMEOUT))
        groups = [group for name, group in SHARED.items() if name in names]
        if groups:
            item.add_marker(pytest.mark.xdist_group(groups[0]))


@pytest.fixture(scope="session")
def new_tab(tmp_path_factory):
    """``with new_tab(prelude="...") as tab``: a tab of one's own, for tests that spoil it.

    It can read tests/, examples/ and benchmarks/, and write to every ``tmp_path``.
    """

    def make(read=(), flags=(), whole_browser=False, **options):
        launch = CONFIG.WHOLE_BROWSER if whole_browser else CONFIG.LAUNCH
        return Tab(
            read=[ROOT / "tests", ROOT / "examples", ROOT / "benchmarks", *read],
            write=[tmp_path_factory.getbasetemp()],
            wheels=cache.wheels(PYTEST_FOR_THE_TAB),
            launch_options={**launch, "args": [*CONFIG.LAUNCH["args"], *flags]},
            timeout=CONFIG.CALL_TIMEOUT,
            **options,
        )

    return make


@pytest.fixture(scope="session")
def session_tab(new_tab):
    with new_tab() as tab:
        yield tab


@pytest.fixture
def tab(session_tab, request):
    """The tab that tests share: ``tab.call(function, *args)``. It restarts if Python dies."""
    is_slow = request.node.get_closest_marker("slow")
    session_tab.timeout = CONFIG.SLOW_CALL_TIMEOUT if is_slow else CONFIG.CALL_TIMEOUT
    return session_tab


@pytest.fixture(scope="session")
def aliased_tab(new_tab):
    """A tab in which ``import torch`` gives webml, for whole programs that change global state."""
    with new_tab() as tab:
        tab.call(webml.alias_torch)
        yield tab


class Runner:
    """``run(function, *args)`` returns ``function(device, *args)``, called on one backend."""

    def __init__(self, request):
        self.backend = request.param
        self.device = "cpu" if self.backend == "cpu" else "webgpu"
        self._tab = request.getfixturevalue("tab") if self.backend == "chromium" else None

    def __call__(self, function, /, *arguments, **keywords):
        __tracebackhide__ = True
        if self._tab is not None:
            return self._tab.call(function, self.device, *arguments, **keywords)
        result = function(self.device, *arguments, **keywords)
        if not inspect.iscoroutine(result):
            return result
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # A page test earlier in the module left Playwright's loop running in this thread.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, result).result()
        return asyncio.run(result)


@pytest.fixture(params=["cpu", "wgpu", "chromium"])
def run(request):
    return Runner(request)


@pytest.fixture(params=["wgpu", "chromium"])
def run_gpu(request):
    return Runner(request)


@pytest.fixture
def default_limits(run_gpu):
    """Has `run_gpu` use a device that refuses what the smallest GPUs cannot do."""
    run_gpu(reopen, True)
    yield
    run_gpu(reopen, False)


@pytest.fixture(scope="session")
def site_url():
    """The address of the whole site, served as ``webml serve`` does."""
    live = site.LiveSite()
    with Server(live.refresh(), refresh=live.refresh) as server:
        yield server.url


class PlainHandler(SimpleHTTPRequestHandler):
    """Like GitHub Pages: open to other origins, with no isolation headers and no model files."""

    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def plain_host():
    """``with plain_host(folder) as url`` serves a folder as a static host would."""

    @contextlib.contextmanager
    def serve(folder):
        handler = functools.partial(PlainHandler, directory=folder)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/"
            finally:
                server.shutdown()

    return serve


@pytest.fixture(scope="session")
def built_site(tmp_path_factory):
    """The folder that ``webml build`` wrote, two levels below the root of its host."""
    folder = tmp_path_factory.mktemp("host") / "some" / "path"
    assert main(["build", str(folder)]) == 0
    return folder


@pytest.fixture(scope="session")
def static_url(built_site, plain_host):
    """The address of the built site, on a static host and under a sub-path."""
    with plain_host(built_site.parents[1]) as url:
        yield url + "some/path/"


@pytest.fixture(scope="module")
def browser():
    """Chromium under Playwright. Its event loop holds this thread, hence the narrow scope."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=CONFIG.PAGE_TIMEOUT * 1000)
    with sync_playwright() as playwright:
        yield browsers.launch(playwright, CONFIG.LAUNCH)


@pytest.fixture
def new_page(browser, request):
    """``new_page(**context_options)`` gives a page with empty storage.

    An uncaught JavaScript error in it fails the test.
    """
    contexts, errors = [], []

    def make(**options):
        context = browser.new_context(**{**CONFIG.CONTEXT, **options})
        context.set_default_timeout(CONFIG.PAGE_TIMEOUT * 1000)
        context.on("weberror", lambda event: errors.append(event.error))
        contexts.append(context)
        return context.new_page()

    request.node.browser_contexts = contexts
    yield make
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        pages = [page for each in getattr(item, "browser_contexts", []) for page in each.pages]
        for index, page in enumerate(pages):
            name = re.sub(r"\W+", "-", item.name)
            with contextlib.suppress(Exception):
                page.screenshot(path=CONFIG.OUTPUT / f"{name}-{index}.png", timeout=5000)
    return report
