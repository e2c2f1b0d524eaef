"""A quasi-Newton method with a limited memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import webml
from webml import Tensor
from webml.core import recording
from webml.ops.optimizer import commit_
from webml.optim._line_search import Point, search
from webml.optim.optimizer import Optimizer, Parameters


def _real(tensor: Tensor) -> Tensor:
    return tensor._as_pairs() if tensor.is_complex() else tensor


def _peak(vector: Tensor) -> float:
    return float(vector.abs().max())


class LBFGS(Optimizer):
    """Estimates the curvature from the last `history_size` moves, for losses without noise.

    One `step(closure)` makes up to `max_iter` moves, and calls the closure for each new loss and
    gradient. `line_search_fn="strong_wolfe"` searches for the length of each move. It decides from
    the values what to do next, so it waits for the GPU and cannot be captured.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"Invalid lr: {lr}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS takes only one group of parameters")

    @property
    def _params(self) -> list[Tensor]:
        return self._all_parameters()

    def _gather_flat_grad(self) -> Tensor:
        gradients = [webml.zeros_like(p) if p.grad is None else p.grad for p in self._params]
        return webml.cat([_real(gradient).flatten() for gradient in gradients])

    def _position(self) -> Tensor:
        return webml.cat([_real(parameter).flatten() for parameter in self._params])

    def _move_to(self, position: Tensor) -> None:
        targets = list(map(_real, self._params))
        parts = position.split([target.numel() for target in targets])
        for target, part in zip(targets, parts, strict=True):
            commit_(target, part.view_as(target))

    def _direction(self, state: dict[str, Any], gradient: Tensor) -> Tensor:
        """Learn from the last move, and return `-gradient` times the inverse of the curvature."""
        if "d" not in state:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            return -gradient
        changes, moves, weights = history = state["old_dirs"], state["old_stps"], state["ro"]
        change, move = gradient - state["prev_flat_grad"], state["d"] * state["t"]
        curvature = change.dot(move)
        if curvature > 1e-10:
            for entries, entry in zip(history, (change, move, 1 / curvature), strict=True):
                entries.append(entry)
                del entries[: -self.param_groups[0]["history_size"]]
            state["H_diag"] = curvature / change.dot(change)
        direction = -gradient
        shares: list[Any] = []
        for change, move, weight in zip(changes[::-1], moves[::-1], weights[::-1], strict=True):
            shares.append(move.dot(direction) * weight)
            direction = direction.sub(shares[-1] * change)
        shares.reverse()
        state["al"] = shares + [None] * (self.param_groups[0]["history_size"] - len(shares))
        direction = direction.mul(state["H_diag"])
        for change, move, weight, share in zip(*history, shares, strict=True):
            direction = direction.add((share - change.dot(direction) * weight) * move)
        return direction

    def _search(
        self,
        evaluate: Callable[[], tuple[float, Tensor]],
        start: Point,
        direction: Tensor,
        step: float,
        retries: int,
    ) -> Point:
        """Return the point to move to. The parameters end where they were, also after an error."""
        origin = self._position()

        def point_at(step: float) -> Point:
            self._move_to(origin + step * direction)
            loss, gradient = evaluate()
            return Point(step, loss, float(gradient.dot(direction)), gradient)

        try:
            return search(point_at, start, step, 1e-9 / _peak(direction), retries)
        finally:
            self._move_to(origin)

    @webml.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Make several moves, and return the first loss that `closure` gave."""
        recording.interrupt("takes a step of LBFGS")
        group, state = self.param_groups[0], self.state[self._params[0]]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: there is no line search {group['line_search_fn']!r}")
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        last_evaluation = state["func_evals"] + group["max_eval"]
        results: list[Any] = []

        def evaluate() -> tuple[float, Tensor]:
            with webml.enable_grad():
                result = closure()
            # The read comes first, so that a bad value on the GPU raises before anything changes.
            loss = float(result.detach() if isinstance(result, Tensor) else result)
            state["func_evals"] += 1
            if not results:
                results.append(result)
            return loss, self._gather_flat_grad()

        loss, gradient = evaluate()
        for remaining in reversed(range(group["max_iter"])):
            if _peak(gradient) <= group["tolerance_grad"]:
                break
            step = float(group["lr"])
            if "d" not in state:
                step *= min(1.0, 1 / float(gradient.abs().sum()))
            direction = self._direction(state, gradient)
            state["n_iter"] += 1
            state.update(d=direction, t=step, prev_flat_grad=gradient, prev_loss=loss)
            slope = float(gradient.dot(direction))
            if slope > -group["tolerance_change"]:
                break
            if group["line_search_fn"]:
                start, retries = (
                    Point(0, loss, slope, gradient),
                    last_evaluation - state["func_evals"],
                )
                step, loss, _, gradient = self._search(evaluate, start, direction, step, retries)
                state["t"] = step
            self._move_to(self._position() + step * direction)
            if remaining and not group["line_search_fn"]:
                loss, gradient = evaluate()
            if not remaining or state["func_evals"] >= last_evaluation:
                break
            has_moved = _peak(direction) * step > group["tolerance_change"]
            if not has_moved or abs(loss - state["prev_loss"]) < group["tolerance_change"]:
                break
        return results[0]
