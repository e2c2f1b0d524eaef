"""One function for each kind of summary. The numbers are those of the fields of its message."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from webml import Tensor
from webml.core.backend import Array
from webml.display._pixels import Pixels, to_png
from webml.utils.tensorboard._events import field

_FLOAT, _DOUBLE, _STRING = 1, 2, 7
_GRID_COLUMNS = 8


def as_array(value: Any) -> Array:
    array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"SummaryWriter: expected real numbers, not {type(value).__name__}")
    return array


def as_number(tag: str, value: Any) -> float:
    array = as_array(value)
    if array.size != 1:
        raise ValueError(f"SummaryWriter: {tag} should be one number, but has shape {array.shape}")
    return float(array.item())


def _metadata(plugin: str, content: bytes = b"") -> bytes:
    return field(9, field(1, field(1, plugin) + (field(2, content) if content else b"")))


def _tensor(dtype: int, shape: Sequence[int], values: bytes) -> bytes:
    sizes = b"".join(field(2, field(1, size)) for size in shape)
    return field(8, field(1, dtype) + (field(2, sizes) if shape else b"") + values)


def scalar(tag: str, value: float, as_tensor: bool = False, is_double: bool = False) -> bytes:
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if not as_tensor:
        return field(1, tag) + field(2, single)
    values = field(6, np.float64(value).tobytes()) if is_double else field(5, single.tobytes())
    dtype = _DOUBLE if is_double else _FLOAT
    return field(1, tag) + _tensor(dtype, (), values) + _metadata("scalars")


def text(tag: str, content: str) -> bytes:
    tensor = _tensor(_STRING, (1,), field(8, content))
    return field(1, f"{tag}/text_summary") + tensor + _metadata("text")


def histogram(tag: str, values: Array, bins: Any, max_bins: int | None) -> bytes:
    if not values.size:
        raise ValueError(f"add_histogram: {tag} has no values")
    values = values.astype(np.float64).ravel()
    if isinstance(bins, str) and bins == "tensorflow":
        # Each is a tenth wider than the last, from 1e-12 up to 1e20 on both sides of zero.
        positive = 1e-12 * 1.1 ** np.arange(math.ceil(math.log(1e32, 1.1)))
        bins = np.concatenate([-positive[::-1], [0], positive])
    counts, edges = np.histogram(values, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    (filled,) = counts.nonzero()
    if not filled.size:
        raise ValueError(f"add_histogram: no value of {tag} lies within the bins")
    # A bucket has only its upper limit, so an empty one before the first gives that its lower one.
    buckets, limits = [0, *counts[filled[0] : filled[-1] + 1]], edges[filled[0] : filled[-1] + 2]
    totals = (values.min(), values.max(), values.size, values.sum(), values @ values)
    fields = [field(number, float(total)) for number, total in enumerate(totals, 1)]
    fields += [field(6, np.asarray(limits, "<f8").tobytes())]
    fields += [field(7, np.asarray(buckets, "<f8").tobytes())]
    return field(1, tag) + field(5, b"".join(fields))


def pixels(array: Array, layout: str, columns: int = _GRID_COLUMNS) -> Pixels:
    """Return images as one in colour, with a batch in rows. Floats run from 0 to 1."""
    layout = layout.upper()
    if len(layout) != array.ndim or sorted(layout) not in map(sorted, ("HW", "CHW", "NCHW")):
        raise ValueError(f"SummaryWriter: dataformats={layout!r} does not fit shape {array.shape}")
    absent = "".join(axis for axis in "NC" if axis not in layout)
    array = array.reshape((1,) * len(absent) + array.shape)
    array = array.transpose([(absent + layout).index(axis) for axis in "NHWC"])
    count, height, width, channels = array.shape
    if channels not in (1, 3, 4) or not array.size:
        raise ValueError(f"SummaryWriter: an image needs 1, 3 or 4 channels, not {channels}")
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    array = array.repeat(3 if channels == 1 else 1, 3)
    columns = min(count, columns)
    array = np.pad(array, ((0, -count % columns), (0, 0), (0, 0), (0, 0)))
    grid = array.reshape(-1, columns, height, width, array.shape[3]).swapaxes(1, 2)
    return grid.reshape(-1, columns * width, array.shape[3])


def image(tag: str, content: Pixels) -> bytes:
    sizes = b"".join(field(number, size) for number, size in enumerate(content.shape, 1))
    return field(1, tag) + field(4, sizes + field(4, to_png(content)))


def precision_recall(tag: str, labels: Array, scores: Array, count: int, weights: Any) -> bytes:
    buckets = np.floor(scores * (count - 1)).astype(np.int64)
    shares = (labels.astype(np.float64), 1 - labels.astype(np.float64))
    sums = [np.histogram(buckets, count, (0, count - 1), weights=s * weights)[0] for s in shares]
    true, false = (each[::-1].cumsum()[::-1] for each in sums)
    missed = true[0] - true
    ratios = [true / np.maximum(1e-7, true + rest) for rest in (false, missed)]
    table = np.array([true, false, false[0] - false, missed, *ratios], "<f4")
    tensor = _tensor(_FLOAT, table.shape, field(5, table.tobytes()))
    return field(1, tag) + tensor + _metadata("pr_curves", field(2, count))


def _setting(name: str, value: Any) -> tuple[int, bytes]:
    """Return the number of a hyperparameter's type, and its value as a message."""
    if isinstance(value, str):
        return 1, field(3, value)
    if isinstance(value, bool):
        return 2, field(4, value)
    if isinstance(value, int | float | np.number | Tensor):
        return 3, field(2, as_number(name, value))
    raise ValueError(f"add_hparams: {name} should be a number, a string, a bool or a tensor")


def hyperparameters(
    settings: Mapping[str, Any], metrics: Mapping[str, Any], domains: Mapping[str, Sequence[Any]]
) -> list[bytes]:
    experiment = start = b""
    for name, value in settings.items():
        if value is not None:
            kind, encoded = _setting(name, value)
            start += field(1, field(1, name) + field(2, encoded))
            choices = b"".join(field(1, _setting(name, each)[1]) for each in domains.get(name, ()))
            domain = field(5, choices) if choices else b""
            experiment += field(4, field(1, name) + field(4, kind) + domain)
    experiment += b"".join(field(5, field(1, field(2, name))) for name in metrics)
    parts = {"experiment": experiment, "session_start_info": start, "session_end_info": field(1, 1)}
    return [
        field(1, f"_hparams_/{name}") + _metadata("hparams", field(number, content))
        for number, (name, content) in enumerate(parts.items(), 2)
    ]
