"""One checkpoint: a safetensors file with a run's state at one step."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import webml
from webml import Tensor
from webml._files.errors import FormatError, TruncatedError, check_version, is_count, parse_json
from webml._files.folders import Source, Writable
from webml.serialization.tensor_file import Entry, read_header
from webml.training.checksums import SEAL, verify_sealed, write_sealed
from webml.training.step import Optimization

History = dict[str, list[Any]]
"""`train` has each step's loss; `validation` has [step, loss] pairs and `samples` [step, text]."""

_VERSION = 2
_SHORTEST_HEADER = 10
_OPTIMIZER_STATE = ("step", "exp_avg", "exp_avg_sq")
_SCALER_STATE = ("scale", "_growth_tracker")


async def write_checkpoint(
    folder: Writable,
    name: str,
    weights: Mapping[str, Tensor],
    history: History,
    optimization: Optimization | None = None,
) -> None:
    """Write or replace the file `name` atomically."""
    tensors: dict[str, Any] = {f"model.{key}": weight for key, weight in weights.items()}
    if optimization is not None:
        for key, weight in weights.items():
            state = optimization.optimizer.state.get(weight, {})
            tensors |= {f"optimizer.{key}.{part}": state[part] for part in state}
        if state := optimization.scaler.state_dict(keep_vars=True):
            tensors |= {f"scaler.{part}": state[part] for part in _SCALER_STATE}
    tensors["history.train"] = np.array(history["train"], np.float32)
    state = {
        "saved": time.time(),
        "validation": history["validation"],
        "samples": history["samples"],
    }
    if optimization is not None and optimization.tuning is not None:
        state["tuning"] = optimization.tuning
    metadata = {"format": "webml-checkpoint", "version": str(_VERSION), "state": json.dumps(state)}
    async with folder.create(name) as write:
        await write_sealed(write, tensors, metadata)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose header has been read and checked. `verify` checks the rest."""

    source: Source
    entries: dict[str, Entry]
    saved: float
    validation: list[Any]
    samples: list[Any]
    tuning: str | None

    @classmethod
    async def read(cls, source: Source) -> Checkpoint:
        if source.size < _SHORTEST_HEADER:
            raise TruncatedError(f"{source.name} is truncated: it has {source.size} bytes")
        header = await read_header(source)
        if header.metadata.get("format") != "webml-checkpoint":
            raise FormatError(f"{source.name} is not a webml checkpoint")
        check_version(source.name, header.metadata.get("version"), _VERSION)
        if header.metadata["version"] != "1" and SEAL not in header.entries:
            raise FormatError(f"{source.name} is damaged: it has no checksum")
        losses = header.entries.get("history.train")
        match parse_json(f"the state in {source.name}", header.metadata.get("state", "")):
            case {
                "saved": float(saved),
                "validation": list(validation),
                "samples": list(samples),
                **rest,
            } if (
                losses is not None
                and len(losses.shape) == 1
                and _are_pairs(validation, float)
                and _are_pairs(samples, str)
                and isinstance(tuning := rest.get("tuning"), str | None)
            ):
                return cls(source, header.entries, saved, validation, samples, tuning)
        raise FormatError(f"{source.name} is damaged: its history is malformed")

    async def verify(self) -> None:
        """Read all of the file, and raise FormatError if it is not as it was written."""
        if SEAL in self.entries:  # Version 1 has none.
            await verify_sealed(self.source)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def step(self) -> int:
        return self.entries["history.train"].shape[0]

    @property
    def validation_loss(self) -> float | None:
        """The latest validation loss, which in the best checkpoint is that of its own weights."""
        return self.validation[-1][1] if self.validation else None

    async def history(self) -> History:
        losses = await self.entries["history.train"].array()
        return {"train": losses.tolist(), "validation": self.validation, "samples": self.samples}

    def weights(self) -> dict[str, Entry]:
        return {
            key.removeprefix("model."): entry
            for key, entry in self.entries.items()
            if key.startswith("model.")
        }

    async def restore(self, optimization: Optimization) -> None:
        """Load the state of the optimizer and of the loss scale, which a best checkpoint lacks."""
        optimization.tuning = self.tuning
        if self.step == 0 or not any(
            key.startswith(("optimizer.", "scaler.")) for key in self.entries
        ):
            return
        if scaler_state := optimization.scaler.state_dict(keep_vars=True):
            for part in _SCALER_STATE:
                await self._entry(f"scaler.{part}", ()).read_into(scaler_state[part])
            if not any(key.startswith("optimizer.") for key in self.entries):
                return  # Every step so far overflowed and was skipped.
        for key, weight in optimization.weights.items():
            state = {}
            for part in _OPTIMIZER_STATE:
                shape, device = ((), "cpu") if part == "step" else (weight.shape, weight.device)
                state[part] = webml.empty(shape, dtype=webml.float32, device=device)
                await self._entry(f"optimizer.{key}.{part}", shape).read_into(state[part])
            optimization.optimizer.state[weight] = state

    def _entry(self, key: str, shape: tuple[int, ...]) -> Entry:
        if key not in self.entries or self.entries[key].shape != shape:
            raise FormatError(f"{self.name} is damaged: it has no {key} of shape {tuple(shape)}")
        return self.entries[key]


def _are_pairs(items: list[Any], kind: type) -> bool:
    return all(
        isinstance(item, list)
        and len(item) == 2
        and is_count(item[0])
        and isinstance(item[1], kind)
        for item in items
    )
