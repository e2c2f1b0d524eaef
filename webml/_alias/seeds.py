"""Seeding through `torch.random`, and through `torch.cuda`, which leaves the CPU alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import webml
from webml import Tensor, default_generator


def manual_seed(seed: int) -> None:
    """Seed the GPU's stream."""
    default_generator._restart(int(seed), 0)


def seed() -> None:
    """Seed the GPU's stream at random."""
    manual_seed(webml.Generator().seed())


def get_rng_state(device: Any = None) -> Tensor:
    """Return the state of the GPU's stream."""
    return default_generator._own_state()


def set_rng_state(new_state: Tensor, device: Any = None) -> None:
    """Restore the state of the GPU's stream."""
    default_generator._set_own_state(new_state)


def initial_seed() -> int:
    """Return the seed of the GPU's stream."""
    return default_generator._seed


def get_rng_state_all() -> list[Tensor]:
    """Return the state of each GPU, of which there is one."""
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Take the first of the states of several GPUs, which is this one's."""
    for state in list(new_states)[:1]:
        set_rng_state(state)


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str | None = None
) -> Iterator[None]:
    """Put the CPU's generator back after a block, and the GPU's too unless `devices` is empty."""
    on_cpu, on_gpu = webml.get_rng_state(), get_rng_state()
    includes_gpu = device_type != "cpu" and (devices is None or bool(list(devices)))
    try:
        yield
    finally:
        if enabled:
            on_gpu = on_gpu if includes_gpu else get_rng_state()
            webml.set_rng_state(on_cpu)
            set_rng_state(on_gpu)
