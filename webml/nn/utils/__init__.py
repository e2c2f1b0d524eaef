"""Helpers for gradients, parameters and sequences."""

from typing import TYPE_CHECKING

from webml._lazy import export_lazily
from webml.nn.utils import rnn
from webml.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from webml.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
    "parameters_to_vector",
    "rnn",
    "vector_to_parameters",
]

if TYPE_CHECKING:
    from webml.nn.utils._spectral_norm import *  # noqa: F403
    from webml.nn.utils._weight_norm import *  # noqa: F403
    from webml.nn.utils.fusion import *  # noqa: F403
    from webml.nn.utils.init import *  # noqa: F403

export_lazily(
    __name__,
    {
        ".fusion": (
            "fuse_conv_bn_eval fuse_conv_bn_weights fuse_linear_bn_eval fuse_linear_bn_weights"
        ),
        ".init": "skip_init",
        "._spectral_norm": "remove_spectral_norm spectral_norm",
        "._weight_norm": "remove_weight_norm weight_norm",
    },
    submodules="fusion parametrizations parametrize prune",
)
