"""Live line plots and images, drawn in a browser cell, in Jupyter or in a terminal."""

from typing import Any

import numpy as np

from webml.display import _screens
from webml.display._pixels import to_pixels

__all__ = ["Image", "Plot", "image", "plot"]


class Plot:
    """A line plot that is redrawn as points are added. `plot` makes one."""

    def __init__(self, title: str = "", *, x_label: str = "", log: bool = False) -> None:
        self._chart = _screens.Chart(title, x_label, log)
        self._screen = _screens.current()

    def add(self, x: Any, /, **series: Any) -> "Plot":
        """Add a point, or a 1-D array of points, to each named line, and return the plot.

        Values are numbers, lists, arrays or tensors. A GPU tensor is read back, which waits for
        the GPU: in a fast loop, add a point every few steps.
        """
        if not series:
            raise TypeError("Plot.add: name at least one line, as in add(step, loss=value)")
        xs = _numbers("x", x)
        if not np.isfinite(xs).all():
            raise ValueError("Plot.add: x must be finite")
        added = {}
        for name, values in series.items():
            ys = _numbers(name, values)
            if len(ys) != len(xs):
                raise ValueError(f"Plot.add: {name} has {len(ys)} values, but x has {len(xs)}")
            added[name] = list(zip(xs, ys, strict=True))
        for name, points in added.items():
            self._chart.lines.setdefault(name, []).extend(points)
        self._screen.draw_chart(self._chart, added)
        return self

    def _ipython_display_(self) -> None:
        """Show nothing more when the plot is a cell's last value: it is on screen already."""


class Image:
    """An image that can be replaced in place. `image` makes one."""

    def __init__(self, data: Any, title: str = "") -> None:
        self._picture = _screens.Picture(title)
        self._screen = _screens.current()
        self.update(data)

    def update(self, data: Any) -> None:
        """Show new data in place of the old."""
        self._picture.pixels = to_pixels(_array(data))
        self._screen.draw_picture(self._picture)

    def _ipython_display_(self) -> None:
        """Show nothing more when the image is a cell's last value: it is on screen already."""


def plot(title: str = "", *, x_label: str = "", log: bool = False) -> Plot:
    """Start a line plot, which appears with its first points. `log` makes the y axis logarithmic.

    ```python
    curve = display.plot("Loss", x_label="step")
    curve.add(step, train=loss)
    ```
    """
    return Plot(title, x_label=x_label, log=log)


def image(data: Any, title: str = "") -> Image:
    """Show a tensor or an array as an image.

    Shapes are `(H, W)`, `(C, H, W)` or `(H, W, C)` with 1, 3 or 4 channels, and `(N, C, H, W)`,
    which becomes a grid. uint8 runs from 0 to 255. Other values run from 0 to 1 if they all lie
    there, and else from their least to their greatest.
    """
    return Image(data, title)


def _array(value: Any) -> np.ndarray[Any, Any]:
    return np.asarray(value.detach().cpu().numpy() if hasattr(value, "detach") else value)


def _numbers(name: str, value: Any) -> list[float]:
    if isinstance(value, list | tuple | range):
        value = [_array(item) for item in value]
    array = np.atleast_1d(_array(value).astype(np.float64).squeeze())
    if array.ndim > 1:
        raise ValueError(f"Plot.add: {name} has shape {array.shape}: give a number or a 1-D array")
    numbers: list[float] = array.tolist()
    return numbers
