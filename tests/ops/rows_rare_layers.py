"""The layers and functions of `nn` that load on first use, and antialiased resizing."""

from op_table import Row, given, integers, normal, uniform

PLAIN = ("plain",)
VIEWS = ("plain", "strided")
VOLUMES = normal(2, 4, 5, 4, 6)
IMAGES = normal(2, 4, 7, 6)

ROWS = [
    Row(
        "conv3d",
        "F.conv3d(x, w, b, (2, 1, 2), (1, 0, 1), (2, 1, 1), groups=2)",
        "layer(nn.Conv3d(4, 3, 2, padding='same', padding_mode='replicate'))(x[0])",
        "F.conv_transpose3d(x, w, None, (2, 1, 2), (1, 0, 1), (1, 0, 0), 2, (1, 2, 1))",
        "layer(nn.ConvTranspose3d(4, 3, 2, 2))(x[0])",
        x=VOLUMES,
        w=normal(4, 2, 2, 3, 2),
        b=normal(4),
        errors=["F.conv3d(x, w)", "F.conv3d(x, w, dilation=(9, 1, 1), groups=2)"],
        variants=("plain", "strided", "empty"),
        tolerance=1e-4,
    ),
    Row(
        "pooling of volumes",
        "F.max_pool3d(x, 2, (2, 1, 2), 1, (2, 1, 1), True, True), nn.MaxPool3d(2)(x[0])",
        "F.avg_pool3d(x, 3, 2, 1, True, False), nn.AvgPool3d(2, divisor_override=3)(x[0])",
        "F.adaptive_avg_pool3d(x, (2, None, 4)), nn.AdaptiveAvgPool3d(1)(x)",
        "F.adaptive_max_pool3d(x, (2, None, 4), True), nn.AdaptiveMaxPool3d(2)(x[0])",
        x=VOLUMES,
        variants=("plain", "strided", "empty"),
    ),
    Row(
        "padding and normalizing volumes",
        "nn.ZeroPad3d(1)(x), nn.ConstantPad3d((0, 1, 0, -1, 2, 0), 3.0)(x)",
        "nn.ReflectionPad3d(1)(x), nn.ReplicationPad3d(1)(x), nn.CircularPad3d(1)(x)",
        "nn.CircularPad1d((2, 1))(x[0, 0]), nn.CircularPad2d(1)(x[0])",
        "layer(nn.InstanceNorm3d(4, affine=True))(x), layer(nn.SyncBatchNorm(4))(x)",
        "layer(nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm3d(4))))(x)",
        x=VOLUMES,
        variants=PLAIN,
        tolerance=1e-4,
    ),
    Row(
        "unpooling",
        "y = F.max_pool1d(x[0, 0], 2, return_indices=True)\n"
        "F.max_unpool1d(*y, 2), nn.MaxUnpool1d(2)(*y)",
        "y = F.max_pool2d(x[0], 2, return_indices=True)\n"
        "F.max_unpool2d(*y, 2), nn.MaxUnpool2d(2)(*y)",
        "y = F.max_pool3d(x, 2, return_indices=True)\n"
        "F.max_unpool3d(*y, 2), nn.MaxUnpool3d(2)(*y, x.shape)",
        x=VOLUMES,
        errors=[
            "F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=(9, 4, 6))"
        ],
        variants=VIEWS,
    ),
    Row(
        "power and fractional pooling",
        "F.lp_pool1d(x[0, 0], 2, 4, ceil_mode=True), nn.LPPool1d(inf, 2)(x[0, 0])",
        "F.lp_pool2d(x[0], 1, 2), nn.LPPool2d(2, (2, 3), 1)(x[0].relu())",
        "F.lp_pool3d(x, 4, 2), nn.LPPool3d(2, 2, 1)(x)",
        "F.fractional_max_pool2d(x[:, :, 0], 2, (2, 4), None, True, u[..., :2].contiguous())",
        "nn.FractionalMaxPool2d(2, None, 0.5, False, u[..., :2].contiguous())(x[:, :, 0])",
        "F.fractional_max_pool3d(x, 2, (3, 2, 4), None, True, u)",
        "nn.FractionalMaxPool3d(2, 2, _random_samples=u)(x)",
        x=VOLUMES,
        u=uniform(0, 1, 2, 4, 3, constant=True),
        variants=PLAIN,
    ),
    Row(
        "grid_sample",
        "F.grid_sample(x, g, align_corners=False)",
        "F.grid_sample(x, g, 'bicubic', 'reflection', True)",
        "F.grid_sample(x, g, 'nearest', 'border', False)",
        "F.grid_sample(x, F.affine_grid(t[:, :2, :3], (2, 4, 3, 5), True), "
        "'bilinear', 'border', True)",
        "F.grid_sample(v, F.affine_grid(t, (2, 4, 2, 1, 3), False), 'bilinear', "
        "'reflection', False)",
        "F.grid_sample(x[..., :5, :5], exact.expand(2, 1, -1, 2), align_corners=True)",
        x=IMAGES,
        v=VOLUMES,
        g=uniform(-1.7, 1.7, 2, 3, 5, 2),
        t=normal(2, 3, 4),
        exact=given([[0, 0.5], [-1, 1], [1, -0.5]]),
        errors=["F.grid_sample(x, g[:1])", "F.grid_sample(x, g, 'cubic')"],
        variants=VIEWS,
        tolerance=1e-4,
    ),
    Row(
        "antialiased resizing",
        "F.interpolate(x, (3, 11), mode='bilinear', antialias=True)",
        "F.interpolate(x, scale_factor=0.6, mode='bicubic', antialias=True)",
        "F.interpolate(x, (1, 4), mode='bicubic', align_corners=True, antialias=True)",
        "F.interpolate(picture, (7, 40), mode='bilinear', antialias=True)",
        "F.interpolate(picture, (50, 9), mode='bicubic', antialias=True)",
        "F.interpolate(x, (3, 11), mode='lanczos', antialias=True)",
        "F.interpolate(picture, (50, 9), mode='lanczos', antialias=True)",
        x=IMAGES,
        picture=integers(0, 256, 1, 3, 37, 29, dtype="uint8"),
        errors=["F.interpolate(x, 3, antialias=True)", "F.interpolate(x, 3, mode='lanczos')"],
        variants=VIEWS,
    ),
    Row(
        "variants of common layers",
        "F.upsample(x, 3), F.upsample_nearest(x, None, 2), F.upsample_bilinear(x, (3, 9))",
        "F.local_response_norm(x, 2, 0.5), nn.LocalResponseNorm(3, 0.1, k=2.0)(x[0])",
        "F.channel_shuffle(x, 2), nn.ChannelShuffle(2)(x[:, :, 0]), nn.Softmax2d()(x)",
        "F.rrelu(x), F.rrelu_(x.clone(), 0.3, 0.3, True), nn.RReLU(0.1, 0.5).eval()(x)",
        "F.elu_(x * 1, 2.0), F.celu_(x * 1, 2.0), F.selu_(x * 1), F.leaky_relu_(x * 1, 0.2)",
        "F.hardtanh_(x * 1, -0.5, 0.7), F.threshold_(x * 1, 0.1, 2.0)",
        "F.pdist(x[0, 0]), F.pdist(x[0, 0], 1), F.pdist(x[0, 0], inf)",
        x=IMAGES,
        variants=VIEWS,
    ),
    Row(
        "embedding_bag",
        "F.embedding_bag(ids, w, starts, mode='max', padding_idx=2)",
        "F.embedding_bag(ids, w, starts, mode='sum', per_sample_weights=w.flatten()[:8])",
        "F.embedding_bag(ids, w, torch.tensor([0, 3, 8]), include_last_offset=True)",
        "layer(nn.EmbeddingBag(5, 3, padding_idx=-1))(ids.view(2, 4))",
        "nn.EmbeddingBag.from_pretrained(w.detach(), mode='max')(ids, starts)",
        ids=given([1, 4, 4, 2, 0, 2, 3, 1], "int64"),
        starts=given([0, 3, 3, 4], "int64"),
        w=normal(5, 3),
        errors=["F.embedding_bag(ids, w)"],
        variants=PLAIN,
    ),
    Row(
        "ctc_loss",
        "F.ctc_loss(x.log_softmax(2), labels, (6, 4, 5), (3, 0, 2), reduction='none')",
        "nn.CTCLoss(0, zero_infinity=True)(x.log_softmax(2), "
        "labels.flatten()[:6], (3, 6, 2), (3, 2, 1))",
        "F.ctc_loss(x[:, 0].log_softmax(1), labels[0], (6,), (3,), reduction='none')",
        "F.ctc_loss(x.detach().log_softmax(2), labels, (3, 4, 1), (3, 1, 2), reduction='none')",
        x=normal(6, 3, 4),
        labels=given([[1, 1, 2], [3, 2, 1], [2, 3, 3]], "int64"),
        errors=["F.ctc_loss(x, labels, (7, 4, 5), (3, 0, 2))"],
        variants=VIEWS,
        tolerance=1e-4,
    ),
    Row(
        "margin losses",
        "F.multi_margin_loss(x, classes, 2, 0.5, y[0].detach()), nn.MultiMarginLoss()(x, classes)",
        "F.multilabel_margin_loss(x, labels, reduction='none'), "
        "nn.MultiLabelMarginLoss()(x, labels)",
        "F.multilabel_soft_margin_loss(x, y, y[0]), nn.MultiLabelSoftMarginLoss()(x, y)",
        "F.triplet_margin_with_distance_loss(x, y, x * y, swap=True)",
        "nn.TripletMarginWithDistanceLoss(distance_function=F.cosine_similarity)(x, y, x * y)",
        x=normal(3, 4),
        y=uniform(0, 1, 3, 4),
        classes=integers(0, 4, 3),
        labels=given([[3, 0, -1, 1], [-1, 0, 0, 0], [2, 2, 1, -1]], "int64"),
        variants=VIEWS,
    ),
    Row(
        "last layers with their losses",
        "layer(nn.LinearCrossEntropyLoss(8, 9, bias=True, label_smoothing=0.1))(x, classes)",
        "m = layer(nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0))\n"
        "m(x, classes), m.log_prob(x), m.predict(x)",
        x=normal(5, 8),
        classes=given([0, 8, 3, 5, 1], "int64"),
        variants=PLAIN,
        tolerance=1e-4,
    ),
    Row(
        "multi_head_attention_forward",
        "F.multi_head_attention_forward(x, x, x, 4, 2, w, None, None, None, "
        "True, 0.0, w[:4], None, static_k=k, static_v=k)",
        x=normal(3, 2, 4),
        w=normal(12, 4),
        k=normal(4, 5, 2),
        variants=PLAIN,
        tolerance=1e-4,
    ),
]

_KINDS = ("Conv", "ConvTranspose", "BatchNorm", "InstanceNorm")
ELSEWHERE = dict.fromkeys(
    (
        *(f"nn.Lazy{kind}{rank}d" for kind in _KINDS for rank in (1, 2, 3)),
        *("nn.LazyLinear", "nn.Dropout3d", "nn.FeatureAlphaDropout"),
        *("F.dropout3d", "F.feature_alpha_dropout"),
    ),
    "test_rare_layers.py",
)
