"""`out=`."""

from op_table import Row, integers, normal

ROWS = [
    Row(
        "writing to out",
        "torch.add(x, 1, out=y) is y, torch.matmul(x, x.T, out=torch.empty(0))",
        "torch.mul(x, x, out=x), torch.neg(x[0], out=y[:, 1]), torch.exp(x, out=None)",
        "torch.add(n, n, out=y), torch.gt(x, 0, out=torch.zeros(3, 3))",
        "torch.sum(x, 0, out=torch.empty(0, dtype=torch.int64)), torch.mean(x, 0, out=y[0])",
        "found = torch.max(x, 1, out=(y[0], n[0]))\nfound.values, found.indices",
        "torch.arange(3, out=y[1]), torch.ones(2, out=n[0, :0]), torch.cat([x, x], out=y * 1)",
        "torch.linalg.norm(x, dim=0, out=y[0]), torch.eye(3, out=y, requires_grad=True).is_leaf",
        "torch.argmax(w, 0, out=n[0]), F.normalize(x, out=y)",
        "torch.special.expit(x, out=y), torch.nanmean(x, 0, out=y[0])",
        "with torch.no_grad(): torch.sin(w, out=w)\nw",
        x=normal(3, 3, std=3, constant=True),
        y=normal(3, 3, constant=True),
        w=normal(3, 3),
        n=integers(0, 9, 3, 3),
        errors=[
            "torch.add(w, 1, out=y)",
            "torch.add(x, 1, out=w)",
            "torch.add(x, 1, out=n)",
            "torch.mm(x, x, out=y.half())",
            "torch.zeros(3, 3, out=y, dtype=torch.int64)",
            "torch.add(x, 1, out=y[:1].expand(3, 3))",
            "torch.max(x, 1, out=y)",
            ("torch.add(x, 1, out=3)", "TypeError"),
            "torch.equal(x, x, out=y)",
        ],
        variants=("plain",),
    ),
]
