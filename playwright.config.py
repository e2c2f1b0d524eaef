"""How the tests drive the browser. ``tests/conftest.py`` loads this file by its path."""

import os
import shutil
from pathlib import Path

from webml.cli.browser import launch_options

# Chromium without its windows. Each worker inherits the choice of it from the process above.
SHELL = shutil.which("chromium-headless-shell")
if SHELL and os.environ.get("WEBML_BROWSER") == SHELL:
    del os.environ["WEBML_BROWSER"]

#: How to launch the whole browser, for tests that need what the shell lacks.
WHOLE_BROWSER = launch_options()

# The tests start Python about forty times. These variables make each start a third cheaper, also in
# the commands that the tests run.
if SHELL and not os.environ.get("WEBML_HEADED"):
    os.environ.setdefault("WEBML_BROWSER", SHELL)
# V8 would optimize most of Pyodide in the background, for a tab that lives a few seconds.
os.environ.setdefault("WEBML_BROWSER_ARGS", "--js-flags=--wasm-tiering-budget=500000000")

#: Arguments of ``chromium.launch``: the browser and flags that ``webml run --browser`` uses.
#: Set WEBML_HEADED=1 to watch the tests.
LAUNCH = {**launch_options(), "headless": not os.environ.get("WEBML_HEADED")}

#: Arguments of ``browser.new_context``. Tests of offline use let the service worker in.
CONTEXT = {"viewport": {"width": 1280, "height": 900}, "service_workers": "block"}

#: Seconds to wait for an element or an assertion. Software adapters compile kernels slowly.
PAGE_TIMEOUT = 120

#: Seconds that one function may run in the tab.
CALL_TIMEOUT = 300

#: Seconds for the same in a test that is marked slow.
SLOW_CALL_TIMEOUT = 3600

#: Seconds for a whole test that is not marked slow. Playwright's ``evaluate`` has no limit.
TEST_TIMEOUT = 600

#: Where a failing test leaves a screenshot of each of its pages.
OUTPUT = Path(__file__).parent / "test-results"
