"""Mixed precision: `autocast` computes in float16, and `GradScaler` keeps gradients in range."""

from __future__ import annotations

from typing import Any

import webml
from webml import Tensor, autocast
from webml.core import recording
from webml.ops.optimizer import commit_, count_overflows, scale_

__all__ = ["GradScaler", "autocast"]


class GradScaler:
    """Multiplies the loss, so that small float16 gradients do not underflow.

    Call `scale(loss).backward()`, `step(optimizer)` and `update()` in each iteration, and
    `unscale_(optimizer)` before clipping. A step whose gradients overflow is skipped and the scale
    shrinks; after `growth_interval` good steps it grows. With webml's optimizers the GPU decides
    all this, with no read-back, so it works under `capture`.

    The scale lives on the device of the first loss, whatever `device` says.
    """

    def __init__(
        self,
        device: Any = "webgpu",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not 0 < backoff_factor < 1 < growth_factor:
            raise ValueError("GradScaler: expected 0 < backoff_factor < 1 < growth_factor")
        self._enabled = enabled
        self._growth_factor = growth_factor
        self._backoff_factor = backoff_factor
        self._growth_interval = growth_interval
        self._scale = webml.tensor(init_scale, dtype=webml.float32, device="cpu")
        self._good_steps = webml.tensor(0, device="cpu")
        # By optimizer, since the last update: whether its gradients are finite, and who stepped.
        self._finite: dict[int, Tensor] = {}
        self._stepped: set[int] = set()
        # Those that were unscaled before a late error, and so may be unscaled again.
        self._abandoned: set[int] = set()
        self._late_errors = 0

    def _settings(self) -> object:
        factors = (self._growth_factor, self._backoff_factor, self._growth_interval)
        return self._scale.data_ptr(), factors, len(self._finite), len(self._stepped)

    def _watch(self) -> None:
        recording.watch("a GradScaler's state", self, self._settings)

    def scale(self, outputs: Any) -> Any:
        """Return a tensor, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        if not isinstance(outputs, Tensor):
            return type(outputs)(map(self.scale, outputs))
        if self._scale.is_cpu and not outputs.is_cpu:
            self._scale = self._scale.to(outputs.device)
            self._good_steps = self._good_steps.to(outputs.device)
        self._notice_late_errors()
        self._watch()
        return outputs * self._scale

    def _notice_late_errors(self) -> None:
        """An error from the GPU can end an iteration before its `update`. The next starts anew."""
        errors = self._scale._storage.backend.late_errors()
        if errors != self._late_errors:
            self._late_errors = errors
            self._abandoned = set(self._finite) - self._stepped
            self._finite = {key: self._finite[key] for key in self._abandoned}
            self._stepped.clear()

    def unscale_(self, optimizer: Any) -> None:
        """Divide an optimizer's gradients by the scale, and note whether all are finite."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite.keys() - self._abandoned:
            raise RuntimeError("unscale_() or step() has already been called since update()")
        self._abandoned.discard(id(optimizer))
        self._watch()
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [gradient for each in parameters if (gradient := each.grad) is not None]
        if not gradients:
            raise RuntimeError("GradScaler: no parameter has a gradient; call backward() first")
        for dtype in {gradient.dtype for gradient in gradients}:
            # Without float32's exponents, the small gradients would underflow after all.
            if dtype.largest < webml.float32.largest / 2:
                raise ValueError(
                    f"cannot unscale {dtype.name} gradients: keep the weights in float32"
                )
        # Before any arithmetic, which under fast math need not keep an infinity.
        finite = count_overflows(gradients) == 0
        scale_(gradients, 1 / self._scale)
        self._finite[id(optimizer)] = finite

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that is still to do, and step unless they overflowed."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        self._watch()
        if "closure" in kwargs:
            raise RuntimeError("GradScaler does not support a closure")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called since the last update()")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        finite = self._finite[id(optimizer)]
        is_built_in = getattr(optimizer.step, "__module__", "") == "webml.optim._live"
        if is_built_in and not (finite.is_cpu or args or kwargs or optimizer._has_step_hooks()):
            return optimizer._step_if(finite)
        return optimizer.step(*args, **kwargs) if finite.item() else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale for the next iteration, or set it to `new_scale`."""
        if not self._enabled:
            return
        self._watch()
        checks = list(self._finite.values())
        self._finite.clear()
        self._abandoned.clear()
        self._stepped.clear()
        if new_scale is not None:
            self._scale[...] = new_scale
            return
        if not checks:
            raise RuntimeError("GradScaler: call step() before update()")
        finite = checks.pop()
        for other in checks:
            finite = finite & other
        good_steps = webml.where(finite, self._good_steps + 1, 0)
        due = good_steps >= self._growth_interval
        has_room = self._scale <= webml.float32.largest / self._growth_factor
        kept = webml.where(due & has_room, self._scale * self._growth_factor, self._scale)
        commit_(self._scale, webml.where(finite, kept, self._scale * self._backoff_factor))
        commit_(self._good_steps, good_steps.masked_fill(due, 0))

    def get_scale(self) -> float:
        """Return the scale. This reads it back."""
        return float(self._scale) if self._enabled else 1.0

    def is_enabled(self) -> bool:
        """Tell whether it does anything. If not, `step` is the optimizer's own."""
        return self._enabled

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Any]:
        """Return the state as numbers. With `keep_vars`, two stay tensors and nothing is read."""
        if not self._enabled:
            return {}
        return {
            "scale": self._scale if keep_vars else self._scale.item(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._good_steps if keep_vars else self._good_steps.item(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned, in place."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state dict is empty: it comes from a disabled GradScaler")
        self._scale[...] = state_dict["scale"]
        self._good_steps[...] = state_dict["_growth_tracker"]
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
