"""Second derivatives through the ops that have a fused backward, as gradient penalties take."""

from op_table import Row, bools, given, normal

SECOND = ("plain", "second order")

ROWS = [
    Row(
        "norms twice differentiated",
        "layer(nn.LayerNorm(4))(x), F.layer_norm(x, (6, 4), x[0], x[1])",
        "layer(nn.BatchNorm1d(6))(x), layer(nn.BatchNorm1d(6).eval())(x)",
        "layer(nn.GroupNorm(2, 6))(x), layer(nn.InstanceNorm1d(6, affine=True))(x)",
        x=normal(3, 6, 4),
        variants=SECOND,
        tolerance=1e-4,
    ),
    Row(
        "attention twice differentiated",
        # PyTorch's own fused kernel for the CPU, which takes four dimensions, cannot do this.
        "F.scaled_dot_product_attention(q, q, q.sin(), is_causal=True)",
        "F.scaled_dot_product_attention(q, k, k.detach(), mask)",
        q=normal(2, 5, 8),
        k=normal(2, 7, 8),
        mask=bools(5, 7),
        variants=SECOND,
        tolerance=1e-4,
    ),
    Row(
        "cross-entropy twice differentiated",
        "F.cross_entropy(x, y), F.cross_entropy(x, y, reduction='none') ** 2",
        x=normal(4, 5),
        y=given([1, 4, -100, 0], "int64"),
        variants=SECOND,
    ),
    Row(
        "pooling twice differentiated",
        "F.max_pool2d(x.sin(), 3, 2, 1) ** 2, F.avg_pool2d(x, 2) ** 2",
        "F.max_pool2d(layer(nn.Conv2d(2, 3, 3))(x), 2).tanh()",
        x=normal(2, 2, 6, 6),
        variants=SECOND,
    ),
]
