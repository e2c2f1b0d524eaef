"""A tuning as text, for the cache and for a training run. docs/checkpoints.md has the format."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

from webml._version import __version__
from webml.backends.webgpu.adapter import Adapter
from webml.backends.webgpu.tuning import (
    ATTENTION_TILES,
    MATMUL_TILES,
    ProductShape,
    TimedTile,
    Tuning,
    tuning_for,
)

_FORMAT = "webml-tuning"
_VERSION = 1
_FIELDS = ("matmul", "attention", "attention_backward", "products", "prefers_subgroups")
# Whatever a text says, no submit gets long enough for a watchdog to end it on a large GPU.
RANGES = {"cores": (1, 1024), "busy_threads": (1, 1 << 20), "submit_cost": (10**9, 10**12)}

_Tile = TypeVar("_Tile", bound=tuple[int, ...])


def checksum(value: object) -> int:
    """Return the CRC-32 of plain data, which spaces and the order of keys do not change."""
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def owner(adapter: Adapter) -> dict[str, Any]:
    """Return all that a tuning is only good for."""
    return {
        "webml": __version__,
        "adapter": adapter.name,
        "vendor": adapter.vendor,
        "workgroup_bytes": adapter.workgroup_bytes,
    }


def encode(adapter: Adapter, tuning: Tuning) -> str:
    """Return the part of a tuning that is measured."""
    entry = {
        "format": _FORMAT,
        "version": _VERSION,
        "for": owner(adapter),
        "choices": {name: getattr(tuning, name) for name in (*_FIELDS, *RANGES)},
    }
    return json.dumps({**entry, "checksum": checksum(entry)})


def decode(adapter: Adapter, text: str) -> Tuning:
    """Return the tuning that was encoded for this adapter, or raise ValueError."""
    try:
        entry = json.loads(text)
        if (entry["format"], entry["version"]) != (_FORMAT, _VERSION):
            raise ValueError("they are in another format")
        if entry.pop("checksum") != checksum(entry):
            raise ValueError("their checksum is wrong")
        if entry["for"] != owner(adapter):
            raise ValueError("they are for another GPU or another version of webml")
        return _tuning(adapter, entry["choices"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"these tuning choices cannot be used: {error}") from None


def _tuning(adapter: Adapter, choices: dict[str, Any]) -> Tuning:
    built_in = tuning_for(adapter)
    matmul = tuple(
        TimedTile(_known(tile, MATMUL_TILES), *(_within(each, 1e-6, 1e4) for each in (one, other)))
        for tile, one, other in choices["matmul"]
    )
    attention, backward = (
        tuple(_known(tile, ATTENTION_TILES) for tile in choices[name])
        for name in ("attention", "attention_backward")
    )
    # These serve where no larger tile fits.
    fitting = any(timed.tile.workgroup_bytes <= adapter.workgroup_bytes for timed in matmul)
    if not fitting or not all(built_in.attention[-1] in each for each in (attention, backward)):
        raise ValueError("they lack a tile that fits")
    products = tuple(
        (_shape(*shape), _known(tile, MATMUL_TILES)) for shape, tile in choices["products"]
    )
    cores, busy_threads, submit_cost = (
        int(_within(choices[name], *bounds)) for name, bounds in RANGES.items()
    )
    return built_in._replace(
        matmul=matmul,
        attention=attention,
        attention_backward=backward,
        products=products,
        prefers_subgroups=choices.get("prefers_subgroups") is True,
        cores=cores,
        busy_threads=busy_threads,
        submit_cost=submit_cost,
    )


def _shape(rows: int, columns: int, depth: int, along_depth: Sequence[bool]) -> ProductShape:
    left, right = along_depth
    return ProductShape(int(rows), int(columns), int(depth), (bool(left), bool(right)))


def _known(sizes: Sequence[int], tiles: Sequence[_Tile]) -> _Tile:
    """Admit only tiles that the tests run, since another could give wrong results."""
    for tile in tiles:
        if tile == tuple(sizes):
            return tile
    raise ValueError(f"there is no tile {sizes}")


def _within(number: float, least: float, most: float) -> float:
    if not least <= number <= most:
        raise ValueError(f"{number} is out of range")
    return number
