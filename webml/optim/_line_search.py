"""Finds a step along a direction that meets the strong Wolfe conditions.

It follows Nocedal and Wright's Numerical Optimization, section 3.5, with PyTorch's constants.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from webml import Tensor

# The share of the predicted decrease that a step must achieve, and of the slope that may remain.
_DECREASE, _CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """A step that was tried. The slope is that of the loss along the direction."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(first: Point, second: Point, least: float, most: float) -> float:
    """Return where the cubic through two points is lowest, within bounds, or else their middle."""
    left, right = (first, second) if first.step <= second.step else (second, first)
    width = right.step - left.step
    try:
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        root = math.sqrt(bend * bend - left.slope * right.slope)
        step = right.step - width * (
            (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
        )
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (least + most) / 2 if math.isnan(step) else min(max(step, least), most)


def search(
    evaluate: Callable[[float], Point], start: Point, step: float, resolution: float, retries: int
) -> Point:
    """Return the best point found, from a first try at `step` and at most `retries` more.

    Steps that differ by less than `resolution` count as equal.
    """

    def is_too_high(point: Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go further until a minimum lies between two points.
    previous, point, used = start, evaluate(step), 0
    while used < retries:
        if is_too_high(point) or (used > 1 and point.loss >= previous.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        least = point.step + 0.01 * (point.step - previous.step)
        step = _cubic_minimum(previous, point, least, 10 * point.step)
        previous, point, used = point, evaluate(step), used + 1
    else:
        previous = start

    # Then close in on it.
    low, high = (previous, point) if previous.loss <= point.loss else (point, previous)
    was_near_an_end = False
    while used < retries and abs(high.step - low.step) >= resolution:
        least, most = sorted((low.step, high.step))
        step, margin = _cubic_minimum(low, high, least, most), 0.1 * (most - least)
        is_near_an_end = min(most - step, step - least) < margin
        if is_near_an_end and (was_near_an_end or not least < step < most):
            step = most - margin if most - step < step - least else least + margin
            is_near_an_end = False
        was_near_an_end = is_near_an_end
        point, used = evaluate(step), used + 1
        if is_too_high(point) or point.loss >= low.loss:
            low, high = (low, point) if low.loss <= point.loss else (point, low)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low
