"""What is shown, and the places that can show it."""

import atexit
import base64
import contextlib
import itertools
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from webml.display import _drawing
from webml.display._drawing import Lines
from webml.display._pixels import Pixels, to_png

_identifiers = itertools.count()


@dataclass(eq=False)
class Chart:
    title: str
    x_label: str
    log: bool
    lines: Lines = field(default_factory=dict)
    id: int = field(default_factory=_identifiers.__next__)
    drawn_at: float = -math.inf
    handle: Any = None


@dataclass(eq=False)
class Picture:
    title: str
    pixels: Pixels = field(default_factory=lambda: np.zeros((1, 1, 1), np.uint8))
    id: int = field(default_factory=_identifiers.__next__)
    drawn_at: float = -math.inf
    handle: Any = None


class Screen(Protocol):
    def draw_chart(self, chart: Chart, added: Lines) -> None: ...

    def draw_picture(self, picture: Picture) -> None: ...


class Page:
    """A cell of the docs or the playground, which keeps the points and redraws by itself."""

    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self._send = send

    def send(self, message: dict[str, Any]) -> None:
        """Give the page a message for `Output.show`, after what has been printed."""
        with contextlib.suppress(AttributeError, ValueError):  # It may be closed or replaced.
            sys.stdout.flush()
        self._send(message)

    def draw_chart(self, chart: Chart, added: Lines) -> None:
        labels = {"title": chart.title, "xLabel": chart.x_label, "log": chart.log}
        self.send({"kind": "plot", "id": chart.id, **labels, "added": list(added.items())})

    def draw_picture(self, picture: Picture) -> None:
        png = base64.b64encode(to_png(picture.pixels)).decode()
        self.send({"kind": "image", "id": picture.id, "title": picture.title, "png": png})


class _Throttled(ABC):
    """Draws a figure at once, then at intervals, and in its final state when `flush` is called."""

    _SECONDS: float

    def __init__(self) -> None:
        self._stale: dict[int, Chart | Picture] = {}

    def draw_chart(self, chart: Chart, added: Lines) -> None:
        self._update(chart)

    def draw_picture(self, picture: Picture) -> None:
        self._update(picture)

    def flush(self, *_: object) -> None:
        stale, self._stale = self._stale, {}
        for figure in stale.values():
            self._draw(figure)

    def _update(self, figure: Chart | Picture) -> None:
        self._stale[figure.id] = figure
        if time.monotonic() - figure.drawn_at >= self._SECONDS:
            self._draw(self._stale.pop(figure.id))
            figure.drawn_at = time.monotonic()

    @abstractmethod
    def _draw(self, figure: Chart | Picture) -> None: ...


class _Terminal(_Throttled):
    _SECONDS = 10

    def draw_chart(self, chart: Chart, added: Lines) -> None:
        # One point is no picture yet, and a terminal cannot take it back.
        if chart.drawn_at == -math.inf and all(len(line) < 2 for line in chart.lines.values()):
            chart.drawn_at = time.monotonic()
        self._update(chart)

    def _draw(self, figure: Chart | Picture) -> None:
        if isinstance(figure, Chart):
            text = _drawing.chart_as_text(figure.lines, figure.x_label, figure.log)
        else:
            text = _drawing.pixels_as_text(figure.pixels, colour=sys.stdout.isatty())
        print(f"{figure.title}\n{text}" if figure.title else text, flush=True)


class _Notebook(_Throttled):
    _SECONDS = 0.25

    def _update(self, figure: Chart | Picture) -> None:
        import asyncio

        was_current = not self._stale
        super()._update(figure)
        # JupyterLite does not always announce the end of a cell, but it has an event loop.
        if was_current and self._stale:
            with contextlib.suppress(RuntimeError):
                asyncio.get_running_loop().call_later(self._SECONDS, self.flush)

    def _draw(self, figure: Chart | Picture) -> None:
        from IPython.display import display

        if isinstance(figure, Chart):
            html = _drawing.chart_as_html(figure.title, figure.lines, figure.x_label, figure.log)
        else:
            html = _drawing.pixels_as_html(figure.title, figure.pixels)
        bundle = {"text/html": html, "text/plain": figure.title}
        if figure.handle is None:
            figure.handle = display(bundle, raw=True, display_id=True)
        else:
            figure.handle.update(bundle, raw=True)


_current: Screen | None = None


def use(screen: Screen | None) -> None:
    """Choose where new figures go. None finds out by itself."""
    global _current
    _current = screen


def page() -> Page | None:
    """Return the page in which new figures appear, if they do in one."""
    return _current if isinstance(_current, Page) else None


def current() -> Screen:
    global _current
    if _current is None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        _current = screen = _Notebook() if hasattr(shell, "kernel") else _Terminal()
        if shell is None:
            atexit.register(screen.flush)
        else:
            shell.events.register("post_run_cell", screen.flush)
    return _current
