"""Rows for unusual arguments, at which the obvious formula differs from PyTorch."""

from op_table import Row, given, integers, normal

PLAIN = ("plain",)

ROWS = [
    Row(
        "interpolate bytes",
        "F.interpolate(edge, (1, 8), mode='bicubic'), F.interpolate(edge, (1, 8), mode='bilinear')",
        "F.interpolate(image, (13, 7), mode='bicubic')",
        "F.interpolate(image, (20, 11), mode='bicubic', align_corners=True)",
        "F.interpolate(image, scale_factor=1.7, mode='bilinear')",
        "F.interpolate(image, (4, 30), mode='bilinear', align_corners=True)",
        edge=given([[[[0, 0, 255, 255]]]], "uint8"),
        image=integers(0, 256, 2, 3, 9, 11, dtype="uint8"),
        errors=[
            "F.interpolate(image[0], 5, mode='linear')",
            "F.interpolate(image, 5, mode='area')",
            "F.interpolate(image.long(), 5, mode='bilinear')",
        ],
        variants=PLAIN,
    ),
    Row(
        "bincount with narrow weights",
        "i.bincount(i == 0).tolist(), i.bincount(torch.ones(3001).half()).tolist()",
        "i.cpu().bincount(i.cpu() + 1), i.cpu().bincount(i.cpu().float())",
        i=integers(0, 1, 3001),
        errors=["i.bincount(minlength=-1)"],
        variants=PLAIN,
    ),
    Row(
        "losses out of range",
        "F.binary_cross_entropy(p, p.flip(0))",
        p=given([0.0, 0.9, 1.0], constant=True),
        errors=[
            "F.binary_cross_entropy(p, p + 0.5).item()",
            "F.binary_cross_entropy(p - 0.5, p).item()",
            "F.binary_cross_entropy(p * nan, p).item()",
            "F.gaussian_nll_loss(p.cpu(), p.cpu(), p.cpu() - 0.5)",
        ],
        variants=PLAIN,
    ),
    Row(
        "arguments that ask for nothing",
        "x.diff(0, prepend=x), x[None, :, None].squeeze(())",
        x=normal(5),
        errors=["x.diff(-1)"],
        variants=PLAIN,
    ),
    Row(
        "circular padding that cuts",
        "[F.pad(x, each, 'circular') for each in ((-1, 2), (2, -1), (-2, -1), (-2, 3))]",
        x=normal(1, 2, 5),
        variants=PLAIN,
    ),
    Row(
        "gradients of what is usually a number",
        "x.quantile(q, 1), x.quantile(q[0]), x.quantile(q, interpolation='lower')",
        "x.index_fill(1, torch.tensor([1, 3, 1]), q[0])",
        x=normal(3, 5),
        q=given([0.3, 0.9]),
        variants=PLAIN,
    ),
    Row(
        "norms of negative order at zero",
        "torch.linalg.vector_norm(x, -1, 1), torch.linalg.vector_norm(x[:1], -2.5)",
        x=given([[0, 0, 0], [1, 2, -3]]),
        variants=PLAIN,
    ),
    Row(
        "linspace of integers",
        "torch.linspace(4.3, -3, 6, dtype=torch.int64)",
        "torch.linspace(-2.5, 3.9, 5, dtype=torch.int)",
        variants=PLAIN,
    ),
]
