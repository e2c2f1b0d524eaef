"""Rows for solvers and decompositions. Of factors that have free signs, sizes are compared."""

from op_table import Row, normal

SLOW_ON_A_GPU = True
INPUTS = {
    "a": normal(2, 3, 3),
    "b": normal(2, 3, 2),
    "v": normal(3),
    "tall": normal(4, 3),
    "wide": normal(2, 3),
}
OPTIONS = {"variants": ("plain", "second order"), "tolerance": 3e-4, **INPUTS}
# A well conditioned matrix, a positive definite one, and a singular one.
GOOD = "m = a + 4 * torch.eye(3)\n"
DEFINITE = "m = a @ a.mT + torch.eye(3)\n"
SINGULAR = "m = a * torch.tensor([1.0, 0, 1])\n"

ROWS = [
    Row(
        "triangular systems",
        GOOD + "torch.linalg.solve_triangular(m, b, upper=True), "
        "torch.linalg.solve_triangular(m, wide, upper=False, left=False, unitriangular=True), "
        "torch.triangular_solve(b, m, transpose=True)[0]",
        DEFINITE + "f = torch.linalg.cholesky(m)\n"
        "f, torch.cholesky(m, True), torch.cholesky_solve(b, f), torch.cholesky_inverse(f)",
        "torch.linalg.cholesky_ex(a).info",
        errors=[
            ("torch.linalg.cholesky(-a @ a.mT)", "LinAlgError"),
            "torch.linalg.cholesky(tall)",
            "torch.linalg.solve_triangular(a, wide, upper=True)",
        ],
        **OPTIONS,
    ),
    Row(
        "solutions and determinants",
        GOOD + "torch.linalg.solve(m, b), torch.linalg.solve_ex(m, v), torch.inverse(m), "
        "torch.linalg.solve(m, wide.expand(2, 2, 3), left=False), torch.linalg.inv(m)",
        GOOD + "torch.det(m), torch.linalg.slogdet(a), torch.slogdet(m), torch.logdet(m)",
        GOOD + "torch.linalg.tensorinv(m[0], 1), torch.linalg.tensorsolve(m[0], v)",
        SINGULAR + "torch.linalg.inv_ex(m).info, torch.linalg.matrix_rank(m)",
        errors=[
            (SINGULAR + "torch.linalg.inv(m)", "LinAlgError"),
            (SINGULAR + "torch.linalg.solve(m, b)", "LinAlgError"),
            "torch.linalg.det(tall)",
            "torch.linalg.inv(a.half())",
            "torch.linalg.solve(a, tall)",
        ],
        **OPTIONS,
    ),
    Row(
        "LU",
        "torch.linalg.lu(tall), torch.lu(wide), torch.lu_unpack(*torch.linalg.lu_factor_ex(a)[:2])",
        GOOD + "f = torch.linalg.lu_factor(m)\n"
        "torch.lu_solve(b, *f), torch.linalg.lu_solve(*f, b, adjoint=True)",
        errors=[SINGULAR + "torch.linalg.lu_factor(m)"],
        **OPTIONS,
    ),
    Row(
        "QR and least squares",
        "[x.abs() for x in (*torch.linalg.qr(tall), *torch.qr(wide))]",
        "[x.detach().abs() for x in torch.geqrf(tall)]",
        "torch.linalg.householder_product(tall, v), torch.orgqr(tall, v[:2]), "
        "torch.ormqr(tall, v, tall, transpose=True)",
        "torch.linalg.lstsq(tall, tall[:, 0].cos(), driver='gelsd')",
        errors=["torch.linalg.qr(tall, 'full')", "torch.linalg.lstsq(tall, wide)"],
        **OPTIONS,
    ),
    Row(
        "singular values",
        "[x.abs() for x in (*torch.linalg.svd(tall, False), *torch.svd(wide))]",
        "torch.linalg.svdvals(a), tall.norm('nuc'), torch.linalg.matrix_norm(b, -2, (2, 0), True)",
        "torch.linalg.pinv(tall), torch.pinverse(wide)",
        GOOD + "torch.linalg.cond(m), torch.linalg.cond(m.detach(), 1)",
        "torch.svd_lowrank(tall.detach(), 3)[1], torch.pca_lowrank(tall.detach())[1]",
        errors=[("torch.linalg.svd(a * nan)", "LinAlgError"), "torch.linalg.matrix_norm(a, 3)"],
        **OPTIONS,
    ),
    Row(
        "symmetric eigenvalues",
        "m = a + a.mT\n[x.abs() for x in torch.linalg.eigh(m)], torch.linalg.eigvalsh(a, 'U')",
        errors=["torch.linalg.eigh(a, 'X')"],
        **OPTIONS,
    ),
    Row(
        "general eigenvalues",
        "values, vectors = torch.linalg.eig(a)\n"
        "(vectors.abs() * values.abs()[:, None]).sum(-1), "
        "torch.linalg.eigvals(a).exp().real.sum(-1)",
        "values, vectors = torch.linalg.eig(a)\n"
        "((vectors * values[:, None].exp()) @ torch.linalg.inv(vectors)).real",
        **OPTIONS | {"variants": ("plain",)},
    ),
    Row(
        "more products",
        "torch.addmv(v[:2], wide, v, beta=2), torch.addmv_(v[:2] * 1, wide, v), torch.vdot(v, v), "
        "torch.addbmm(v[:2], a, b, alpha=0.5), torch.addr(v, v, v), torch.linalg.vecdot(a, v)",
        "torch.linalg.multi_dot([v, tall.T, tall, wide.T]), torch.chain_matmul(tall, wide.T, wide)",
        GOOD + "torch.matrix_power(a, 5), torch.linalg.matrix_power(m, -2), torch.matrix_exp(a)",
        "torch.linalg.vander(wide), torch.vander(v.detach(), 2), torch.linalg.diagonal(a)",
        errors=["torch.linalg.multi_dot([tall])", "torch.addbmm(v, a, b.mT)", "tall.matrix_exp()"],
        **OPTIONS,
    ),
]
