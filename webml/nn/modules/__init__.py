"""Layers, by topic. `webml.nn` exports them all, and adds the common ones to this package."""

from webml._lazy import export_lazily

__all__: list[str] = []

export_lazily(
    __name__,
    {
        "._other_losses": (
            "AdaptiveLogSoftmaxWithLoss CTCLoss LinearCrossEntropyLoss MultiLabelMarginLoss "
            "MultiLabelSoftMarginLoss MultiMarginLoss TripletMarginWithDistanceLoss"
        ),
        "._other_pooling": (
            "FractionalMaxPool2d FractionalMaxPool3d LPPool1d LPPool2d LPPool3d MaxUnpool1d "
            "MaxUnpool2d MaxUnpool3d"
        ),
        "._variants": (
            "ChannelShuffle CircularPad1d CircularPad2d CircularPad3d EmbeddingBag "
            "FeatureAlphaDropout LocalResponseNorm RReLU Softmax2d SyncBatchNorm"
        ),
        "._volumes": (
            "AdaptiveAvgPool3d AdaptiveMaxPool3d AvgPool3d ConstantPad3d Conv3d "
            "ConvTranspose3d Dropout3d InstanceNorm3d MaxPool3d ReflectionPad3d "
            "ReplicationPad3d ZeroPad3d"
        ),
        ".lazy": (
            "LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d LazyConv1d LazyConv2d "
            "LazyConv3d LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d "
            "LazyInstanceNorm1d LazyInstanceNorm2d LazyInstanceNorm3d LazyLinear"
        ),
    },
    submodules="lazy utils",
)
