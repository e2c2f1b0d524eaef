"""Sparse tensors."""

from op_table import Row, given, normal

MADE = "s = torch.sparse_coo_tensor(i, v, (3, 4))\n"
UNSUPPORTED = ("s.exp()", "s[0]", "s + 1", "F.gelu(s)", "torch.cat([s, s])", "torch.zeros_like(s)")

ROWS = [
    Row(
        "sparse",
        *(
            MADE + snippet
            for snippet in (
                "c = s.coalesce()\nc.indices(), c.values(), s.to_dense(), s.is_sparse, s._nnz()",
                "torch.spmm(s, m), s @ m, d.T @ s, s @ m[:, 0], torch.mm(s.t(), d), F.linear(s, d)",
                "torch.sparse.mm(s, s.t()).to_dense(), torch.sparse.addmm(d[:, :2], s, m, beta=2)",
                "d + s, d - 2 * s, (s + s.abs() / 3).to_dense(), (s * d).to_dense()",
                "(s * s.t().t()).to_dense(), (s ** 2).to_dense(), s.long().to_dense()",
                "torch.sparse.sum(s), torch.sparse.sum(s, 0).to_dense()",
                "torch.sparse.softmax(s * 50, 1).to_dense()",
                "torch.sparse.log_softmax(s, 0).values()",
                "torch.sparse.mm(d.relu().to_sparse(), m), d.to_sparse(1).to_dense(), d.to_dense()",
                "torch.eye(3) + torch.sparse_coo_tensor(i % 3, [1] * 5, (3, 3))",
                "a = s.detach().requires_grad_()\ntorch.sparse.mm(a, m.detach()).sum().backward()\n"
                "a.grad.to_dense(), a.is_leaf, str(a.layout)[-10:]",
                "h = torch.sparse_coo_tensor(i[:1, :3], d)\nh.to_dense(), torch.sparse.sum(h, 0)",
                "e = torch.sparse_coo_tensor(i[:, :0], v[:0], (3, 4))\ne @ m, e.to_dense()",
                "torch.ones_like(d, layout=d.layout), d.is_sparse",
            )
        ),
        i=given([[0, 2, 2, 0, 2], [3, 0, 1, 3, 3]], "int64"),
        v=normal(5),
        d=normal(3, 4),
        m=normal(4, 2),
        errors=[
            MADE + "s.values()",
            MADE + "s @ d",
            ("torch.sparse_coo_tensor(i, v, (2, 4), check_invariants=True)", "RuntimeError"),
            "torch.sparse_coo_tensor(i, v[:2])",
            *((MADE + each, "NotImplementedError") for each in UNSUPPORTED),
            ("d.to_sparse() @ m", "NotImplementedError"),
        ],
        variants=("plain",),
        tolerance=1e-4,
    ),
]
