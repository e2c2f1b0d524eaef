"""Seeding through `torch.random`, and through `torch.cuda`, which leaves the CPU alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import webml
from webml import Tensor, default_generator


def _manual_seed(seed: int) -> None:
    default_generator._restart(int(seed), 0)


def _seed() -> None:
    _manual_seed(webml.Generator().seed())


def _get_state(device: Any = None) -> Tensor:
    return default_generator._own_state()


def _set_state(new_state: Tensor, device: Any = None) -> None:
    default_generator._set_own_state(new_state)


def _set_states(new_states: Iterable[Tensor]) -> None:
    """Take the first of the states of several GPUs, which is this one's."""
    for state in list(new_states)[:1]:
        _set_state(state)


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str | None = None
) -> Iterator[None]:
    """Put the CPU's generator back after a block, and the GPU's too unless `devices` is empty."""
    on_cpu, on_gpu = webml.get_rng_state(), _get_state()
    includes_gpu = device_type != "cpu" and (devices is None or bool(list(devices)))
    try:
        yield
    finally:
        if enabled:
            webml.set_rng_state(on_cpu)
            if includes_gpu:
                _set_state(on_gpu)


GPU: dict[str, Callable[..., Any]] = {
    "manual_seed": _manual_seed,
    "manual_seed_all": _manual_seed,
    "seed": _seed,
    "seed_all": _seed,
    "initial_seed": lambda: default_generator._seed,
    "get_rng_state": _get_state,
    "set_rng_state": _set_state,
    "get_rng_state_all": lambda: [_get_state()],
    "set_rng_state_all": _set_states,
}

_SHARED = "manual_seed seed initial_seed get_rng_state set_rng_state default_generator"
RANDOM = {name: getattr(webml, name) for name in _SHARED.split()} | {"fork_rng": fork_rng}
