"""Layers that normalize each channel, and can keep running statistics."""

from __future__ import annotations

from typing import Any

import webml
from webml import Tensor
from webml.nn import functional as F
from webml.nn.modules.normalization import _Affine
from webml.ops.optimizer import commit_


class _ChannelNorm(_Affine):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    _ranks: tuple[int, ...]
    _version = 2
    _shown = ("*num_features", "eps", "momentum", "affine", "bias", "track_running_stats")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        buffers = {
            "running_mean": webml.zeros(num_features, device=device, dtype=dtype),
            "running_var": webml.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": webml.zeros((), device=device, dtype=webml.int64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Forget the running statistics, and make the scale one and the shift zero."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            name = type(self).__name__
            raise ValueError(f"{name}: expected {ranks} input, got shape {tuple(input.shape)}")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Many published checkpoints are older than this counter.
        if self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean: Tensor | None = self.running_mean
        variance: Tensor | None = self.running_var
        momentum: Tensor | float = self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            commit_(self.num_batches_tracked, self.num_batches_tracked + 1)
            if self.momentum is None:
                # A tensor, so that the count stays on the device and a captured step follows it.
                momentum = 1 / self.num_batches_tracked.to(self.running_mean.dtype)
        from_batch = self.training or mean is None
        return F.batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of (N, C) or (N, C, L).

    Training uses the batch's mean and variance, and moves the running statistics towards them by
    `momentum` (None keeps a plain average). The running variance is unbiased. Evaluation uses the
    running statistics.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalizes each channel of (N, C, H, W), as `BatchNorm1d` does."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalizes each channel of (N, C, D, H, W), as `BatchNorm1d` does."""

    _ranks = (5,)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batched = input.ndim == self._ranks[1]
        result = F.instance_norm(
            input if batched else input.unsqueeze(0),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return result if batched else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sample in (N, C, L) or (C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalizes each channel of each sample in (N, C, H, W) or (C, H, W)."""

    _ranks = (3, 4)
