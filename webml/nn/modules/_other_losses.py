"""The rarer losses, as layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import webml
from webml import Tensor
from webml.nn import functional as F
from webml.nn.functional._classification import LinearCrossEntropyOptions
from webml.nn.modules.container import ModuleList, Sequential
from webml.nn.modules.linear import Linear
from webml.nn.modules.loss import PairwiseDistance, _Loss, _WeightedLoss
from webml.nn.modules.module import Module


class CTCLoss(_Loss):
    """The loss of sequences whose alignment with their targets is unknown."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        self.blank = blank
        self.zero_infinity = zero_infinity

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any
    ) -> Tensor:
        options = (self.blank, self.reduction, self.zero_infinity)
        return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


class MultiMarginLoss(_WeightedLoss):
    """A hinge loss between the target's score and that of each other class."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.p = p
        self.margin = margin

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multi_margin_loss(
            input, target, self.p, self.margin, self.weight, reduction=self.reduction
        )


class MultiLabelMarginLoss(_Loss):
    """A hinge loss between the score of each right class and that of each wrong one."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multilabel_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(_WeightedLoss):
    """The binary cross-entropy of logits, averaged over the classes."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multilabel_soft_margin_loss(input, target, self.weight, reduction=self.reduction)


class TripletMarginWithDistanceLoss(_Loss):
    """`TripletMarginLoss` with any function for the distance."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.distance_function = (
            PairwiseDistance() if distance_function is None else distance_function
        )
        self.margin = margin
        self.swap = swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )


class LinearCrossEntropyLoss(_WeightedLoss):
    """A last layer, `linear`, joined with its loss as in `functional.linear_cross_entropy`."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: Sequence[int] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.linear = Linear(
            in_features, num_classes * math.prod(out_features), bias, device, dtype
        )
        self.num_classes = num_classes
        self.out_features = out_features
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing
        self.options = options

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, shape),
            target,
            linear_bias=None if bias is None else bias.view(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )

    def extra_repr(self) -> str:
        settings: dict[str, Any] = {
            "in_features": self.linear.in_features,
            "num_classes": self.num_classes,
        }
        settings |= {"out_features": self.out_features, "bias": self.linear.bias is not None}
        for name in ("reduction", "ignore_index", "label_smoothing", "options"):
            settings[name] = getattr(self, name)
        return ", ".join(f"{name}={value}" for name, value in settings.items())


class _Scored(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A last layer for many classes, sorted from common to rare, with its loss.

    The head scores the classes below the first cutoff, and one cluster from each cutoff to the
    next. Each cluster has a tail that is `div_value` times narrower than the one before. A call
    gives each target's log-probability and the loss. It waits for the GPU, to learn which rows
    each tail needs.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs must rise between 0 and {n_classes}, got {cutoffs}")
        self.in_features = in_features
        self.n_classes = n_classes
        self.shortlist_size = cutoffs[0]
        self.head = Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, device, dtype)
        self.tail = ModuleList()
        for number, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            widths = (in_features, int(in_features // div_value**number), high - low)
            layers = [Linear(*sizes, False, device, dtype) for sizes in pairwise(widths)]
            self.tail.append(Sequential(*layers))

    def forward(self, input_: Tensor, target_: Tensor) -> _Scored:
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            shapes = f"{tuple(input_.shape)} and {tuple(target_.shape)}"
            raise RuntimeError(f"expected (N, features) and (N,), or one sample, got {shapes}")
        features, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"a target is none of the {self.n_classes} classes")
        in_head, in_tail = target, features.new_zeros(len(target))
        for number, (low, high) in enumerate(pairwise(self.cutoffs)):
            belongs = (target >= low) & (target < high)
            in_head = in_head.masked_fill(belongs, self.shortlist_size + number)
            if len(rows := belongs.nonzero()[:, 0]):
                logits = self.tail[number](features[rows])
                losses = F.cross_entropy(logits, target[rows] - low, reduction="none")
                in_tail = in_tail.index_add(0, rows, losses.to(in_tail.dtype))
        losses = F.cross_entropy(self.head(features), in_head, reduction="none") + in_tail
        return _Scored(-losses.view(target_.shape), losses.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probability of every class."""
        head = self.head(input).log_softmax(-1)
        tails = [
            tail(input).log_softmax(-1) + head[..., place, None]
            for place, tail in enumerate(self.tail, self.shortlist_size)
        ]
        return webml.cat([head[..., : self.shortlist_size], *tails], -1)

    def predict(self, input: Tensor) -> Tensor:
        """Return the most probable class of each row."""
        return self.log_prob(input).argmax(-1)
