"""Safari's engine as WebKitGTK has it, under Xvfb.

Playwright cannot drive it, and under WebDriver it keeps no files. So each page of the site gets a
script that asks the test what to evaluate.
"""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from conftest import CONFIG

# Safari has these, and WebKitGTK leaves them off.
FEATURES = "FileSystem,FileSystemWritableStream,StorageAPI,StorageAPIEstimate,AccessHandle"
# Safari's workers have this much stack, and its isolated pages have shared memory.
LIKE_SAFARI = {"JSC_maxPerThreadStackUsage": str(512 << 10), "JSC_useSharedArrayBuffer": "1"}
AGENT = """
addEventListener("load", async () => {
    const $ = (selector) => document.querySelector(selector);
    for (let outcome = {}; ; await new Promise((resolve) => setTimeout(resolve, 100))) {
        const response = await fetch("%s", { method: "POST", body: JSON.stringify(outcome) });
        const { id, expression, values } = await response.json();
        if (id === outcome.id) continue;
        try {
            outcome = { id, value: await eval(`(async () => (${expression}))()`) };
        } catch (error) {
            outcome = { id, error: error.traceback ?? String(error) };
        }
    }
});
"""


class WebKit(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.command, self.outcomes = {"id": "", "expression": "0"}, {}
        self.agent = (AGENT % f"http://127.0.0.1:{self.server_port}/").encode()

    def evaluate(self, expression, *values):
        """``$`` finds an element, ``values`` has the arguments, and ``await`` may be used."""
        name = uuid.uuid4().hex
        self.command = {"id": name, "expression": expression, "values": values}
        outcome = _wait_until(lambda: self.outcomes.get(name), expression)
        self.command = {"id": "", "expression": "0"}
        assert "error" not in outcome, outcome["error"]
        return outcome.get("value")

    def wait_for(self, expression, *values):
        return _wait_until(lambda: self.evaluate(expression, *values), expression)

    def reload(self):
        self.evaluate("window.isOld = true")
        self.evaluate("window.isOld && location.reload()")
        self.wait_for("!window.isOld")

    def handle_error(self, request, client_address):
        """A page that is left drops its connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        outcome = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.outcomes[outcome.get("id")] = outcome
        self.send_response(200)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.command).encode())

    def log_message(self, *arguments):
        pass


def _wait_until(condition, description):
    deadline = time.monotonic() + CONFIG.CALL_TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {description}"
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def visit(host, path, home, prelude="", settings=LIKE_SAFARI):
    """Open a page of the site that a ``StaticHost`` serves. ``prelude`` runs first in each page."""
    program = next(Path("/usr/lib").glob("*/webkit*gtk-*/MiniBrowser"), None)
    assert program, "WebKitGTK is missing: `make test-slow` installs it"
    options = [f"--features={FEATURES}", "--enable-write-console-messages-to-stdout=true"]
    command = ["xvfb-run", "--auto-servernum", program, *options, host.url + path]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    environment = {**inherited, "HOME": str(home), **settings}
    with WebKit() as browser:
        host.edits["shared/site.js"] = lambda script: prelude.encode() + script + browser.agent
        threading.Thread(target=browser.serve_forever, args=(0.05,), daemon=True).start()
        with subprocess.Popen(command, env=environment, start_new_session=True) as process:
            try:
                yield browser
            except AssertionError as error:
                error.add_note(f"The page shows:\n{browser.evaluate('document.body.innerText')}")
                raise
            finally:
                os.killpg(process.pid, signal.SIGTERM)
                browser.shutdown()
