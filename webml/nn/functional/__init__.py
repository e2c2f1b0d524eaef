"""The functions behind the layers, with PyTorch's names and arguments."""

from typing import TYPE_CHECKING

from webml._lazy import export_lazily
from webml.nn.functional._activations import (
    celu,
    elu,
    glu,
    gumbel_softmax,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    relu_,
    selu,
    sigmoid,
    silu,
    softmax,
    softmin,
    softplus,
    softshrink,
    softsign,
    tanh,
    tanhshrink,
    threshold,
)
from webml.nn.functional._attention import multi_head_attention_forward
from webml.nn.functional._classification import cross_entropy, linear_cross_entropy, nll_loss
from webml.nn.functional._convolution import (
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
    fold,
    unfold,
)
from webml.nn.functional._distances import cosine_similarity, normalize, pairwise_distance
from webml.nn.functional._dropout import alpha_dropout, dropout, dropout1d, dropout2d
from webml.nn.functional._linear import bilinear, embedding
from webml.nn.functional._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    gaussian_nll_loss,
    hinge_embedding_loss,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    soft_margin_loss,
    triplet_margin_loss,
)
from webml.nn.functional._normalization import instance_norm
from webml.nn.functional._pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from webml.nn.functional._resampling import interpolate, pixel_shuffle, pixel_unshuffle
from webml.ops.activations import gelu
from webml.ops.attention import scaled_dot_product_attention
from webml.ops.channel_norms import batch_norm, group_norm
from webml.ops.gather import one_hot
from webml.ops.matmul import linear
from webml.ops.normalization import layer_norm, rms_norm
from webml.ops.padding import pad
from webml.ops.public import publish as _publish

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "alpha_dropout",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "elu",
    "embedding",
    "fold",
    "gaussian_nll_loss",
    "gelu",
    "glu",
    "group_norm",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hinge_embedding_loss",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "log_softmax",
    "logsigmoid",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool2d",
    "mish",
    "mse_loss",
    "multi_head_attention_forward",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "triplet_margin_loss",
    "unfold",
]

if TYPE_CHECKING:
    from webml.nn.functional._bags import *  # noqa: F403
    from webml.nn.functional._ctc import *  # noqa: F403
    from webml.nn.functional._grids import *  # noqa: F403
    from webml.nn.functional._margins import *  # noqa: F403
    from webml.nn.functional._other_pooling import *  # noqa: F403
    from webml.nn.functional._variants import *  # noqa: F403
    from webml.nn.functional._volumes import *  # noqa: F403

export_lazily(
    __name__,
    {
        "._bags": "embedding_bag",
        "._ctc": "ctc_loss",
        "._grids": "affine_grid grid_sample",
        "._margins": (
            "multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss "
            "triplet_margin_with_distance_loss"
        ),
        "._other_pooling": (
            "fractional_max_pool2d fractional_max_pool3d local_response_norm lp_pool1d "
            "lp_pool2d lp_pool3d max_unpool1d max_unpool2d max_unpool3d"
        ),
        "._variants": (
            "celu_ channel_shuffle dropout3d elu_ feature_alpha_dropout hardtanh_ "
            "leaky_relu_ pdist rrelu rrelu_ selu_ threshold_ upsample upsample_bilinear "
            "upsample_nearest"
        ),
        "._volumes": (
            "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d conv3d conv_transpose3d max_pool3d"
        ),
    },
)
_publish(
    globals(), takes_out="avg_pool2d avg_pool3d hardshrink logsigmoid normalize softplus softshrink"
)
