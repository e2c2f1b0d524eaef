"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import webml
from webml import Size, Tensor
from webml.ops.maps import compute


def broadcast_all(*values: Tensor | float) -> Sequence[Tensor]:
    """Return tensors of one shape. Numbers take the dtype and device of the first tensor."""
    like = next((value for value in values if isinstance(value, Tensor)), webml.empty(()))
    tensors = (each if isinstance(each, Tensor) else like.new_full((), each) for each in values)
    return webml.broadcast_tensors(*tensors)


class Distribution:
    """A batch of distributions, of shape `batch_shape`, over values of shape `event_shape`.

    A bad argument raises ValueError on the CPU, and RuntimeError at the next read on the GPU.
    `validate_args=True` reads it at once, and `validate_args=False` turns the checks off.
    """

    has_rsample = False

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape = Size(batch_shape)
        self.event_shape = Size(event_shape)
        self._validate_args = validate_args

    def _require(self, value: Tensor, holds: Callable[[Tensor], Tensor], rule: str) -> None:
        if self._validate_args is False:
            return
        is_valid = holds(value.detach())
        if self._validate_args is None and not value.is_cpu:
            compute("require", is_valid, is_valid)
        elif not is_valid.all():
            raise ValueError(f"{type(self).__name__}: {rule}, but got {value}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw values of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with webml.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw values through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the probability, or the density, at `value`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """Return the entropy in nats."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        """Return the exponential of the entropy."""
        return self.entropy().exp()

    def _divergence_from(self, other: Distribution) -> Tensor:
        raise NotImplementedError(f"kl_divergence is not supported for {type(self).__name__}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)})"


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p ‖ q), for two distributions of one family."""
    if not isinstance(p, type(q)) and not isinstance(q, type(p)):
        names = f"{type(p).__name__} and {type(q).__name__}"
        raise NotImplementedError(f"kl_divergence is not supported between {names}")
    return p._divergence_from(q)
