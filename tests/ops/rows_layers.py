"""Activations, losses, and the linear, recurrent and Transformer layers."""

from op_table import Row, bools, given, integers, normal, uniform

PLAIN = ("plain",)
# Each kink of each activation, and values at which a careless formula overflows.
CORNERS = given(
    [[-100, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 21, 100], [x / 3 - 1.9 for x in range(12)]]
)

ACTIVATIONS = {
    "ReLU": ("relu", ""),
    "ReLU6": ("relu6", ""),
    "LeakyReLU": ("leaky_relu", "0.2"),
    "Sigmoid": ("sigmoid", ""),
    "Tanh": ("tanh", ""),
    "SiLU": ("silu", ""),
    "Mish": ("mish", ""),
    "ELU": ("elu", "0.7"),
    "CELU": ("celu", "0.7"),
    "SELU": ("selu", ""),
    "Softplus": ("softplus", "2, 3"),
    "LogSigmoid": ("logsigmoid", ""),
    "Softsign": ("softsign", ""),
    "Tanhshrink": ("tanhshrink", ""),
    "Hardtanh": ("hardtanh", "-0.5, 3"),
    "Hardsigmoid": ("hardsigmoid", ""),
    "Hardswish": ("hardswish", ""),
    "Hardshrink": ("hardshrink", ""),
    "Softshrink": ("softshrink", "1"),
    "Threshold": ("threshold", "0.5, 7"),
    "GLU": ("glu", "-1"),
}

# The function, its settings, and its arguments. p is a probability and s is a sign.
LOSSES = {
    "MSELoss": ("mse_loss", "", "x, y"),
    "L1Loss": ("l1_loss", "reduction='sum'", "x, y"),
    "SmoothL1Loss": ("smooth_l1_loss", "beta=0.5", "x, y"),
    "HuberLoss": ("huber_loss", "delta=2.0, reduction='none'", "x, y"),
    "BCELoss": ("binary_cross_entropy", "size_average=False", "p, y.sigmoid()"),
    "BCEWithLogitsLoss": (
        "binary_cross_entropy_with_logits",
        "weight=w, pos_weight=w",
        "x * 40, p",
    ),
    "KLDivLoss": ("kl_div", "reduction='batchmean'", "x, p"),
    "PoissonNLLLoss": ("poisson_nll_loss", "full=True", "x, p.detach() * 3"),
    "GaussianNLLLoss": ("gaussian_nll_loss", "full=True, eps=0.3", "x, y, p"),
    "SoftMarginLoss": ("soft_margin_loss", "", "x, s"),
    "MarginRankingLoss": ("margin_ranking_loss", "margin=0.3", "x, y, s"),
    "HingeEmbeddingLoss": ("hinge_embedding_loss", "reduce=False", "x, s"),
    "CosineEmbeddingLoss": ("cosine_embedding_loss", "margin=-0.2", "x, y, s[:, 0]"),
    "TripletMarginLoss": ("triplet_margin_loss", "swap=True", "x, y, p"),
    "CosineSimilarity": ("cosine_similarity", "dim=1", "x, y[:1]"),
    "PairwiseDistance": ("pairwise_distance", "keepdim=True", "x, y"),
}

SEQUENCES = {"x": normal(3, 4, 8), "h": normal(4, 4, 8), "memory": normal(5, 4, 8)}

ROWS = [
    *(
        Row(
            module,
            f"nn.{module}({settings})(x), F.{function}(x, {settings})",
            x=CORNERS,
            variants=("plain", "empty"),
        )
        for module, (function, settings) in ACTIVATIONS.items()
    ),
    Row(
        "activations in place",
        "y = x * 1\nF.silu(y[1], True), F.relu_(y[0]), y",
        "y = x * 1\nnn.LeakyReLU(inplace=True)(y), y",
        x=CORNERS,
        variants=PLAIN,
    ),
    Row("GELU", "nn.GELU()(x), nn.GELU('tanh')(x), F.gelu(x)", x=CORNERS, variants=PLAIN),
    Row(
        "PReLU",
        "layer(nn.PReLU(12))(x), F.prelu(x, w)",
        x=CORNERS,
        w=normal(1),
        errors=["F.prelu(x, x[0, :5])"],
        variants=PLAIN,
    ),
    *(
        Row(
            module,
            f"s = signs * 2.0 - 1\nnn.{module}({settings})({arguments}), "
            f"F.{function}({arguments}, {settings})",
            x=normal(5, 7),
            y=normal(5, 7),
            p=uniform(0.01, 0.99, 5, 7),
            w=uniform(0.5, 2, 7, constant=True),
            signs=integers(0, 2, 5, 7),
            variants=PLAIN,
            tolerance=5e-5,
        )
        for module, (function, settings, arguments) in LOSSES.items()
    ),
    Row(
        "losses at the edges",
        "F.binary_cross_entropy(p, y, reduction='none'), F.kl_div(p, y, reduction='none')",
        "F.normalize(p[:, None] * y), F.mse_loss(p, y, weight=y), F.l1_loss(p, y, weight=y)",
        p=given([0, 1, 0, 1, 0.5]),
        y=given([0, 0, 1, 1, 0], constant=True),
        errors=["F.binary_cross_entropy(p, y[:1])", "F.mse_loss(p, y, reduction='most')"],
        variants=PLAIN,
    ),
    Row(
        "Linear",
        "layer(nn.Sequential(nn.Linear(8, 4), nn.Identity(), nn.Flatten()))(x), F.linear(x, x[0])",
        "layer(nn.Bilinear(8, 8, 4))(x, x), F.bilinear(x[0], x[1], h.reshape(2, 8, 8))",
        **SEQUENCES,
        variants=PLAIN,
    ),
    Row(
        "Embedding",
        "layer(nn.Embedding(3, 1))(torch.tensor([1, 1, 1, 2]))",
        "layer(nn.Embedding(9, 4, padding_idx=2, max_norm=0.5))(ids), F.embedding(ids, w)",
        ids=integers(0, 9, 5, 7),
        w=normal(9, 4),
        errors=[
            "layer(nn.Embedding(3, 1))(torch.tensor([3])).tolist()",
            "layer(nn.Embedding(3, 1))(torch.tensor([-1])).tolist()",
            ("F.embedding(ids, w, sparse=True)", "NotImplementedError"),
        ],
        variants=PLAIN,
    ),
    Row(
        "recurrent layers",
        "layer(nn.LSTM(8, 8, 2, bidirectional=True))(x, (h, -h))",
        "layer(nn.LSTM(8, 8, batch_first=True, proj_size=4, bias=False))(x)",
        "layer(nn.GRU(8, 8))(x[:, 0], h[:1, 0]), layer(nn.RNN(8, 8, 2, 'relu'))(x)",
        "layer(nn.LSTMCell(8, 8))(x[0]), layer(nn.GRUCell(8, 8))(x[0], h[0])",
        "layer(nn.RNNCell(8, 8, bias=False))(x[0, 0])",
        "packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3, 1, 2], enforce_sorted=False)\n"
        "y, state = layer(nn.GRU(8, 8, bidirectional=True))(packed, h[:2])\n"
        "nn.utils.rnn.pad_packed_sequence(y, True, -1.0, 4), state",
        **SEQUENCES,
        errors=[
            "layer(nn.GRU(8, 8))(x, h)",
            "layer(nn.LSTM(7, 8))(x)",
            "layer(nn.RNN(8, 8))(x[None])",
        ],
        variants=PLAIN,
    ),
    Row(
        "MultiheadAttention",
        "layer(nn.MultiheadAttention(8, 2))(x, memory, memory, padding, attn_mask=bias)",
        "m = nn.MultiheadAttention(8, 2, kdim=4, add_bias_kv=True, add_zero_attn=True)\n"
        "y = memory[:, 0]\n"
        "layer(m)(x[:, 0], y[:, :4], y, padding[0], average_attn_weights=False)",
        **SEQUENCES,
        padding=given([[0, 0, 0, 1, 1], [0] * 5, [0, 1, 0, 0, 0], [0] * 5], "bool"),
        bias=normal(8, 3, 5),
        errors=["layer(nn.MultiheadAttention(8, 2))(x, x, x, attn_mask=bias)"],
        variants=PLAIN,
    ),
    Row(
        "Transformer",
        "m = layer(nn.Transformer(8, 1, 1, 1, 8, dropout=0))\n"
        "mask = m.generate_square_subsequent_mask(3, device)\n"
        "m(memory, x, tgt_mask=mask, tgt_is_causal=True)",
        "block = nn.TransformerEncoderLayer(8, 1, 8, 0, 'gelu', 1e-3, True, norm_first=True)\n"
        "layer(nn.TransformerEncoder(block, 2))(x, src_key_padding_mask=torch.eye(3, 4) > 0)",
        "block = nn.TransformerDecoderLayer(8, 1, 8, 0, bias=False)\n"
        "layer(nn.TransformerDecoder(block, 1))(x, memory, memory_mask=hidden.tril(-1))",
        **SEQUENCES,
        hidden=bools(3, 5),
        variants=PLAIN,
        tolerance=1e-4,
    ),
]

ELSEWHERE = {
    **{f"nn.{name}": "test_module.py" for name in ("Module", "ModuleDict", "ModuleList")},
    **{f"nn.{name}": "test_module.py" for name in ("ParameterDict", "ParameterList")},
    **{f"nn.{name}": "test_module.py" for name in ("RNNBase", "RNNCellBase")},
    **dict.fromkeys(
        (
            *("nn.Dropout", "nn.Dropout1d", "nn.Dropout2d", "nn.AlphaDropout", "F.gumbel_softmax"),
            *("F.dropout", "F.dropout1d", "F.dropout2d", "F.alpha_dropout"),
        ),
        "test_fused_ops.py",
    ),
}
