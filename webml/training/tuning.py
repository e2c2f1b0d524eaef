"""Keeps a run on the same choices of kernels, so that a resumed run ends with the same weights."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import Any, Self

from webml import webgpu
from webml.models import LanguageModel
from webml.training.settings import Settings
from webml.training.step import Optimization

# The work after which tuning pays: some seconds on an ordinary GPU.
_OPERATIONS = 1e13


class RunTuning:
    """A context in which a run that is at `step` uses its own choices.

    It has the built-in ones up to the step `due`, and from there those of its GPU. That step
    depends only on the settings. So no first loss waits for tuning, and the run that has to measure
    the GPU ends like one that finds it measured.
    """

    def __init__(
        self, model: LanguageModel, settings: Settings, optimization: Optimization, step: int
    ) -> None:
        self._optimization = optimization
        self._is_on_gpu = model.device.type == "webgpu"
        self._pins = ExitStack()
        self._end = settings.steps
        weights = sum(weight.numel() for weight in model.parameters())
        due = math.ceil(_OPERATIONS / (6 * weights * settings.batch_size * settings.context))
        # A run that is past it without choices comes from another device or an older webml.
        self._due = due if step <= due else step + 1

    def __enter__(self) -> Self:
        if self._is_on_gpu:
            try:
                self._pins.enter_context(webgpu.using_tuning(self._optimization.tuning))
            except ValueError:
                self._optimization.tuning = None
                self._pins.enter_context(webgpu.using_tuning(None))
        return self

    def __exit__(self, *failure: Any) -> None:
        self._pins.__exit__(*failure)

    @property
    def due(self) -> int:
        """The step at which to call `reach`, or the last one."""
        is_waiting = self._is_on_gpu and self._optimization.tuning is None
        return min(self._due, self._end) if is_waiting else self._end

    async def reach(self, step: int) -> None:
        """Take up the GPU's choices, if a run that goes on from `step` is due for them."""
        if step == self.due:
            self._optimization.tuning = await webgpu.tune(force=False)
            self._pins.enter_context(webgpu.using_tuning(self._optimization.tuning))
            self._optimization.recapture()
