"""PyTorch's module paths, for the names that webml itself exports."""

from __future__ import annotations

import re

# Beside the modules that a package lists in `__all__`, these are the same in `torch` and `webml`.
_MIRRORED = """amp display distributions fft func linalg masked models nn optim overrides profiler
    training safetensors serialization signal sparse special testing utils autograd.forward_ad
    autograd.function autograd.profiler distributions.constraints distributions.transforms
    distributions.utils nn.utils.fusion nn.utils.parametrizations nn.utils.parametrize
    nn.utils.prune nn.utils.stateless optim.swa_utils signal.windows utils.tensorboard"""
MIRRORED = frozenset(_MIRRORED.split())

# For each package, PyTorch's files and a pattern for the names in each. The first match counts.
FILES: dict[str, dict[str, str]] = {
    "amp": {"autocast_mode": "autocast", "grad_scaler": "GradScaler"},
    "autograd": {
        "anomaly_mode": ".*detect_anomaly",
        "grad_mode": ".*_grad|.*_grad_enabled|inference_mode",
        "gradcheck": ".*[gG]radcheck.*",
        "variable": "Variable",
    },
    "distributions": {
        "constraint_registry": "biject_to|transform_to",
        "exp_family": "ExponentialFamily",
        "fishersnedecor": "FisherSnedecor",
        "kl": "kl_divergence|register_kl",
        "lkj_cholesky": "LKJCholesky",
        "lowrank_multivariate_normal": "LowRankMultivariateNormal",
        "one_hot_categorical": "OneHotCategorical.*",
        "relaxed_categorical": ".*Relaxed.*Categorical",
        "studentT": "StudentT",
        "transforms": ".*Transform|identity_transform",
    },
    "nn": {
        "parameter": "(Uninitialized)?(Parameter|Buffer)",
        "modules.adaptive": "AdaptiveLogSoftmaxWithLoss",
        "modules.batchnorm": ".*BatchNorm.*",
        "modules.channelshuffle": "ChannelShuffle",
        "modules.container": "Sequential|.*(List|Dict)",
        "modules.conv": ".*Conv.*",
        "modules.distance": "CosineSimilarity|PairwiseDistance",
        "modules.dropout": ".*Dropout.*",
        "modules.flatten": "Flatten|Unflatten",
        "modules.fold": "Fold|Unfold",
        "modules.instancenorm": ".*InstanceNorm.*",
        "modules.linear": "Identity|Bilinear|.*Linear",
        "modules.linear_cross_entropy_options": "LinearCrossEntropyOptions",
        "modules.loss": ".*Loss",
        "modules.module": "Module",
        "modules.normalization": ".*Norm|CrossMapLRN2d",
        "modules.padding": r".*Pad\dd",
        "modules.pixelshuffle": "Pixel.*",
        "modules.pooling": r".*[pP]ool\dd",
        "modules.rnn": "(RNN|LSTM|GRU).*",
        "modules.sparse": "Embedding.*",
        "modules.transformer": "Transformer.*",
        "modules.upsampling": "Upsampl.*",
        "modules.activation": "[A-Z].*",
    },
    "nn.utils": {
        "clip_grad": "clip_grad.*|get_total_norm",
        "convert_parameters": "parameters_to_vector|vector_to_parameters",
        "init": "skip_init",
        "spectral_norm": ".*spectral_norm",
        "weight_norm": ".*weight_norm",
    },
    "optim": {
        "adamw": "AdamW",
        "nadam": "NAdam",
        "radam": "RAdam",
        "": "Adafactor|Muon",
    },
    "utils.data": {
        "dataloader": "DataLoader|default_co.*|get_worker_info",
        "dataset": ".*Dataset|Subset|random_split",
        "distributed": "DistributedSampler",
        "sampler": ".*Sampler",
    },
}
# In these, any other class has a file of its own, as `HalfNormal` has `half_normal`.
_FILE_FOR_EACH_CLASS = ("distributions", "optim")


def file_of(package: str, name: str) -> str | None:
    """Return the module within `package` in which PyTorch defines a name, if that is known."""
    for file, pattern in FILES.get(package, {}).items():
        if re.fullmatch(pattern, name):
            return file
    if package in _FILE_FOR_EACH_CLASS and name[0].isupper():
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return None
