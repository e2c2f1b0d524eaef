"""Seeds whose numbers are the same on every device, with and without `alias_torch`."""

from __future__ import annotations

import numpy as np

import webml
from webml import Generator


def seed_portably(seed: int, generator: Generator = webml.default_generator) -> None:
    """Start webml's own stream. Under the alias, `manual_seed` would start PyTorch's on the CPU."""
    generator.set_state(webml.from_numpy(np.array([int(seed) % 2**64, 0], "<u8").view(np.uint8)))
