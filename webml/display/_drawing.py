"""Figures as text for a terminal, and as HTML for a notebook."""

import base64
import html
import itertools
import math

import numpy as np
from numpy.typing import NDArray

from webml.display._pixels import Pixels, to_png

Lines = dict[str, list[tuple[float, float]]]

_COLUMNS, _ROWS = 64, 14
_MARKS = "*o+x#@"
_SHADES = " .:-=+*#%@"
_COLOURS = ("#5a6aec", "#d9622b", "#12876f", "#b43c97")
_WIDTH, _HEIGHT = 520, 220


def chart_as_text(lines: Lines, x_label: str, log: bool) -> str:
    scaled, (left, bottom, right, top) = _fit(lines, log)
    grid = np.full((_ROWS, _COLUMNS), " ")
    marks = dict(zip(lines, itertools.cycle(_MARKS)))
    for name, points in scaled.items():
        xs, ys = (points * (_COLUMNS - 1, _ROWS - 1)).T
        columns = np.arange(round(xs[0]), round(xs[-1]) + 1)
        grid[_ROWS - 1 - np.interp(columns, xs, ys).round().astype(int), columns] = marks[name]
    labels = [top, *[""] * (_ROWS - 2), bottom]
    rows = [
        f"{label:>10} |{''.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)
    ]
    legend = "   ".join(
        f"{marks[name]} {name} {line[-1][1]:.4g}" for name, line in lines.items() if line
    )
    axis = left + x_label.center(_COLUMNS - len(left) - len(right)) + right
    return "\n".join([*rows, " " * 11 + "+" + "-" * _COLUMNS, " " * 12 + axis, " " * 12 + legend])


def chart_as_html(title: str, lines: Lines, x_label: str, log: bool) -> str:
    scaled, (left, bottom, right, top) = _fit(lines, log)
    colours = dict(zip(lines, itertools.cycle(_COLOURS)))
    shapes = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#8886"/>']
    for name, points in scaled.items():
        path = " ".join(f"{x * _WIDTH:.1f},{(1 - y) * _HEIGHT:.1f}" for x, y in points.tolist())
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colours[name]}"/>')
    for text, x, y, anchor in (
        (top, -6, 10, "end"),
        (bottom, -6, _HEIGHT, "end"),
        (left, 0, _HEIGHT + 16, "start"),
        (x_label, _WIDTH / 2, _HEIGHT + 16, "middle"),
        (right, _WIDTH, _HEIGHT + 16, "end"),
    ):
        shapes.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(text)}</text>')
    legend = "".join(
        f' <span style="color: {colour}">— {html.escape(name)}</span>'
        for name, colour in colours.items()
    )
    box = f'width="{_WIDTH + 80}" viewBox="-70 -5 {_WIDTH + 80} {_HEIGHT + 30}"'
    return (
        f"<div><b>{html.escape(title)}</b>{legend}</div>"
        f'<svg {box} font-size="12" fill="currentColor" stroke-width="1.5">{"".join(shapes)}</svg>'
    )


def pixels_as_text(pixels: Pixels, colour: bool) -> str:
    step = math.ceil(pixels.shape[1] / 80)
    rgb = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))[::step, ::step]
    # A character is about twice as tall as it is wide, so it stands for two rows.
    rgb = np.pad(rgb, ((0, len(rgb) % 2), (0, 0), (0, 0)), "edge")
    upper, lower = rgb[::2], rgb[1::2]
    if not colour:
        shades = (upper.mean(2) + lower.mean(2)) / 512 * len(_SHADES)
        return "\n".join("".join(_SHADES[int(shade)] for shade in row) for row in shades)
    cell = "\x1b[38;2;{};{};{};48;2;{};{};{}m▀"
    rows = np.concatenate([upper, lower], 2).tolist()
    return "\n".join("".join(cell.format(*pair) for pair in row) + "\x1b[0m" for row in rows)


def pixels_as_html(title: str, pixels: Pixels) -> str:
    source = "data:image/png;base64," + base64.b64encode(to_png(pixels)).decode()
    width = pixels.shape[1] * max(1, 320 // max(pixels.shape[:2]))
    return (
        f"<div><b>{html.escape(title)}</b></div>"
        f'<img src="{source}" width="{width}" style="image-rendering: pixelated">'
    )


def _fit(lines: Lines, log: bool) -> tuple[dict[str, NDArray[np.float64]], list[str]]:
    """Scale the drawable points to the unit square, and label its left, bottom, right and top."""
    arrays = {}
    for name, line in lines.items():
        drawable = [(x, y) for x, y in line if math.isfinite(y) and (y > 0 or not log)]
        if drawable:
            arrays[name] = np.array(sorted((x, math.log(y) if log else y) for x, y in drawable))
    if not arrays:
        return {}, [""] * 4
    points = np.concatenate(list(arrays.values()))
    low, high = points.min(0), points.max(0)
    span = np.where(high > low, high - low, 1)
    corners = [value for x, y in (low, high) for value in (x, math.exp(y) if log else y)]
    scaled = {name: (array - low) / span for name, array in arrays.items()}
    return scaled, [f"{value:.5g}" for value in corners]
