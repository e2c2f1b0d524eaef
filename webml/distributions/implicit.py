"""Gamma and Dirichlet draws with gradients, though they are no formula of their parameters.

When a parameter moves, a draw moves so as to keep its quantile. That slope is an integral over the
tail beyond the draw, of the density's own slope. Here it is a weighted sum, on a logarithmic axis.
"""

from __future__ import annotations

from collections.abc import Callable

import webml
from webml import Tensor
from webml.nn.functional import logsigmoid
from webml.ops.base import Gradients, Needs, record_once
from webml.ops.rare.gamma import digamma
from webml.ops.rare.sampling import log_standard_gamma
from webml.ops.rows import widened


def _tail_integral(
    integrand: Callable[[Tensor], Tensor], decline: Tensor, bend: Tensor, limit: Tensor
) -> Tensor:
    """Integrate over steps from a draw to the end that lies away from the mode.

    The log-density falls by `decline` at the draw, and at most by `limit` far from it. `bend` is
    its curvature at the mode. They decide how far the nodes reach.
    """
    spacing = 0.18
    grid = webml.arange(-17, 23, dtype=decline.dtype, device=decline.device) * spacing
    reach = 1 / (decline.abs() + limit.minimum(bend.sqrt() + 1))
    # The nodes crowd together near the draw, so that the sum converges quickly.
    steps = (grid - (-grid).exp()).exp() * webml.where(decline > 0, reach, -reach)
    return (integrand(steps) * steps * (1 + (-grid).exp())).sum(-1) * spacing


def _gamma_backward(needs: Needs, gradient: Tensor, shape: Tensor, draws: Tensor) -> Gradients:
    a, x = widened(shape).unsqueeze(-1), widened(draws).unsqueeze(-1)
    score = x.log() - digamma(a)

    def integrand(step: Tensor) -> Tensor:
        return (score + step) * (a * step - x * step.clamp(max=80).expm1()).exp()

    slope = _tail_integral(integrand, x - a, a, webml.where(x > a, a + 2, a))
    return (gradient * draws * slope,)


def standard_gamma(shape: Tensor) -> Tensor:
    """Draw positive gamma numbers of rate 1."""
    draws = log_standard_gamma(shape).exp().to(shape.dtype).clamp(min=webml.finfo(shape.dtype).tiny)
    record_once("standard_gamma", draws, (shape,), _gamma_backward, shape, draws)
    return draws


def _dirichlet_backward(
    needs: Needs, gradient: Tensor, concentration: Tensor, draws: Tensor
) -> Gradients:
    # Each share by itself has a beta distribution. The others make room in proportion.
    a, x = widened(concentration).unsqueeze(-1), widened(draws).unsqueeze(-1)
    total = a.sum(-2, keepdim=True)
    b = total - a
    log_share, log_rest = x.log(), (-x).log1p()
    offset = digamma(total) - digamma(a)

    def integrand(step: Tensor) -> Tensor:
        odds = log_share - log_rest + step
        share, rest = logsigmoid(odds), logsigmoid(-odds)
        return (share + offset) * (a * (share - log_share) + b * (rest - log_rest)).exp()

    decline = total * x - a
    slope = _tail_integral(integrand, decline, a * b / total, webml.where(decline > 0, b, a))
    return (draws * slope * (gradient - (draws * gradient).sum(-1, keepdim=True)),)


def dirichlet(concentration: Tensor) -> Tensor:
    """Draw shares that add up to 1 along the last dimension, none of which is 0 or 1."""
    limits = webml.finfo(concentration.dtype)
    draws = log_standard_gamma(concentration).softmax(-1).to(concentration.dtype)
    draws = draws.clamp(limits.tiny, 1 - limits.eps / 2)
    record_once("dirichlet", draws, (concentration,), _dirichlet_backward, concentration, draws)
    return draws
