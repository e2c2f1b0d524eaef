"""How the tests drive the browser. ``tests/conftest.py`` loads this file by its path."""

import os
from pathlib import Path

from webml.cli.browser import launch_options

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
