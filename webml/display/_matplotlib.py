"""A matplotlib backend that puts figures into a cell's output. A terminal is told of them."""

import sys
import uuid
from typing import Any

import matplotlib
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from webml.display import _rich

_NAME = f"module://{__name__}"


class FigureManager(FigureManagerBase):
    """A figure has one place in the output for as long as it is open, as it would one window."""

    def __init__(self, canvas: Any, num: int | str) -> None:
        super().__init__(canvas, num)
        self._handle = _rich.DisplayHandle(uuid.uuid4().hex)

    def show(self) -> None:
        figure = self.canvas.figure
        if len(figure.get_children()) > 1:  # An empty figure has only its background.
            self._handle.update(_rich.figure_bundle(figure), raw=True)

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        """Show the open figures, and close them unless the program goes on drawing in them."""
        from matplotlib import pyplot

        current = pyplot.gcf() if pyplot.get_fignums() else None
        try:
            for figure in map(pyplot.figure, pyplot.get_fignums()):
                figure.show()
        finally:
            if block is False and current:
                pyplot.figure(current)
            else:
                pyplot.close("all")


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def show_open_figures() -> None:
    """Show what a cell has drawn and not shown."""
    from matplotlib import pyplot

    if pyplot.get_fignums() and matplotlib.get_backend() == _NAME:
        for figure in list(_rich.displayed_figures):
            pyplot.close(figure)
        FigureManager.pyplot_show()


def reset() -> None:
    """Undo what a program has done to matplotlib."""
    matplotlib.rc_file_defaults()
    matplotlib.interactive(False)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    matplotlib.use(_NAME)
