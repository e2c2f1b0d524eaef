"""Calls Python functions in a headless browser tab, as if they were local."""

import base64
import contextlib
import io
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import Any, Self

from webml._host import remote
from webml._resources import cache_root, tuning_folder
from webml.cli import browser, site
from webml.cli.errors import CommandError
from webml.cli.server import Server
from webml.cli.shares import Shares, to_tab

_COMMANDS = Path(__file__).parent
_PAGE = b'<!doctype html><title>webml</title><script type="module" src="driver.js"></script>'
_START_SECONDS = 300


class TabDiedError(CommandError):
    """Python, or the browser around it, is gone."""


class Callback:
    """A desktop function among a call's arguments. The tab calls it without waiting for it."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        self.function(*arguments, **keywords)


class Tab:
    """Pyodide with webml in a headless browser, for the length of a ``with`` block.

    The paths in ``read`` and ``write`` appear in the tab under their own names. ``wheels`` are
    installed there, and ``prelude`` is JavaScript that runs in the worker before Pyodide loads.
    ``environment`` is added to the tab's environment variables.
    """

    def __init__(
        self,
        *,
        read: Iterable[Path] = (),
        write: Iterable[Path] = (),
        wheels: Iterable[Path] = (),
        prelude: str = "",
        launch_options: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._environment = dict(environment or {})
        self._shares = Shares([_COMMANDS, *read], write)
        self._wheels: site.Files = {f"wheels/{path.name}": path for path in wheels}
        self._prelude = prelude
        self._launch_options = dict(launch_options or browser.launch_options())
        self.timeout = timeout
        self._interrupts = 0
        self._is_dead = False

    def __enter__(self) -> Self:
        files: site.Files = {
            **site.runtime_files(),
            **self._wheels,
            "index.html": _PAGE,
            "driver.js": _COMMANDS / "driver.js",
            "prelude.js": self._prelude.encode(),
        }
        with contextlib.ExitStack() as stack:
            self._server = stack.enter_context(Server(files, shares=self._shares))
            # Playwright keeps an event loop running in its thread, which would break the
            # caller's `asyncio.run`, and it does not survive a KeyboardInterrupt.
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self._browser_stack = contextlib.ExitStack()
            stack.callback(lambda: self._thread.submit(self._browser_stack.close).result())
            self._thread.submit(self._launch).result()
            self.restart()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def restart(self) -> None:
        """Replace the page by a new one, with a new interpreter."""
        self._thread.submit(self._open_page).result()
        self._is_dead = False
        options = {
            "desktop": self._server.url + self._server.shares_path,
            "packages": [self._server.url + name for name in self._wheels],
            "prelude": self._server.url + "prelude.js",
        }
        self.evaluate("(options) => driver.start(options)", options)
        roots = [to_tab(root) for root in self._shares.roots]
        arguments: list[Any] = [
            roots,
            to_tab(self._shares.working_directory),
            to_tab(_COMMANDS.parent),
        ]
        arguments.append(self._environment)
        self._request("webml._host.remote:prepare", arguments, [], _START_SECONDS)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Call a module-level function or coroutine function in the tab.

        Arguments and the result are pickled, and what the function raises is raised here.
        """
        if self._is_dead:
            self.restart()
        buffer = io.BytesIO()
        pickler = _Pickler(buffer)
        pickler.dump((function, arguments, keywords))
        request = [self._search_path(), base64.b64encode(buffer.getvalue()).decode()]
        with self._forwarding_interrupts():
            reply = self._request(
                "webml._host.remote:call", request, pickler.callbacks, self.timeout
            )
        return remote.unpack(reply)

    def evaluate(self, expression: str, argument: Any = None) -> Any:
        """Evaluate JavaScript in the page that owns the worker."""
        from playwright.sync_api import Error

        try:
            return self._thread.submit(self._page.evaluate, expression, argument).result()
        except Error as error:
            reason = error.message.partition("\n")[0]
            raise self._died(f"the browser tab failed ({reason})") from None

    def _search_path(self) -> list[str]:
        """Return the shared part of ``sys.path``, less what was installed for this Python."""
        return [
            to_tab(entry)
            for entry in map(Path, filter(None, sys.path))
            if any(entry.is_relative_to(root) for root in self._shares.roots)
            and not entry.name.endswith(("-packages", ".zip"))
            and not entry.is_relative_to(Path(os.__file__).parent)
        ]

    def _launch(self) -> None:
        from playwright.sync_api import sync_playwright

        playwright = self._browser_stack.enter_context(sync_playwright())
        self._browser = browser.launch(playwright, self._launch_options)
        self._browser_stack.callback(self._browser.close)

    def _open_page(self) -> None:
        for context in self._browser.contexts:
            context.close()
        self._page = self._browser.new_page()
        self._page.goto(self._server.url, timeout=_START_SECONDS * 1000)

    def _request(
        self, target: str, arguments: list[Any], callbacks: list[Callback], timeout: float | None
    ) -> Any:
        started = time.monotonic()
        forwarded = self._interrupts
        self.evaluate("(request) => driver.call(...request)", [target, *arguments])
        # Whatever cuts the wait short leaves the tab busy, so the next call needs a new one.
        self._is_dead = True
        while timeout is None or time.monotonic() - started < timeout:
            if forwarded < self._interrupts:
                forwarded = self._interrupts
                self.evaluate("driver.interrupt()")
            for kind, value in self.evaluate("driver.poll()"):
                if kind in ("stdout", "stderr"):
                    print(value, end="", file=getattr(sys, kind), flush=True)
                elif kind == "callback":
                    index, positional, keywords = remote.loads(value)
                    callbacks[index](*positional, **keywords)
                elif kind == "failure":
                    raise self._died(value)
                else:
                    self._is_dead = False
                    return value
        raise self._died(f"the browser tab gave no answer in {timeout:g} s")

    def _died(self, message: str) -> TabDiedError:
        self._is_dead = True
        return TabDiedError(message)

    @contextlib.contextmanager
    def _forwarding_interrupts(self) -> Iterator[None]:
        """Send the first Ctrl-C to the tab, and give up on the tab at the second."""

        def handle(*_: object) -> None:
            self._interrupts += 1
            if self._interrupts > 1:
                raise KeyboardInterrupt

        self._interrupts = 0
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, remote.PROTOCOL)
        self.callbacks: list[Callback] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Callback):
            self.callbacks.append(value)
            return remote.DesktopFunction, (len(self.callbacks) - 1,)
        if isinstance(value, PurePath):
            return remote.make_path, (to_tab(Path(value)),)
        return NotImplemented


def run_in_browser(
    function: Callable[..., Any],
    *arguments: Any,
    read: Iterable[Path | str] = (),
    write: Iterable[Path | str] = (),
) -> Any:
    """Start a tab, call one function in it as ``Tab.call`` does, and close the tab."""
    # The tab's own storage is lost with it, so it keeps the GPU's tuning in the user's cache.
    with contextlib.suppress(OSError):
        tuning_folder().mkdir(parents=True, exist_ok=True)
    environment = {
        "WEBML_CACHE": to_tab(cache_root()),
        "WEBML_AUTOTUNE": os.environ.get("WEBML_AUTOTUNE", ""),
    }
    writable = [*map(Path, write), tuning_folder()]
    with Tab(read=map(Path, read), write=writable, environment=environment) as tab:
        return tab.call(function, *arguments)
