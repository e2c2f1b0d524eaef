"""Rows for the special functions. test_special.py checks their accuracy over whole ranges."""

from op_table import Row, integers, normal, uniform

SLOW_ON_A_GPU = True
INPUTS = {"x": normal(3, 5, std=3), "a": uniform(0.2, 12, 3, 5), "p": uniform(0.01, 0.99, 3, 5)}
TWICE = ("plain", "second order")


def calls(template, names):
    return ", ".join(template.format(name) for name in names.split())


ROWS = [
    Row(
        "gamma functions",
        "torch.lgamma(x), torch.digamma(x), a.mvlgamma(1), torch.special.multigammaln(a + 1, 3)",
        "torch.polygamma(1, a), a.polygamma(2), torch.special.zeta(2.5, a)",
        "torch.igamma(a.detach(), a.flip(0)), torch.igammac(a.detach(), p)",
        errors=["torch.polygamma(-1, a)", "a.mvlgamma(0)", "a.igamma(p).sum().backward()"],
        variants=TWICE,
        tolerance=1e-4,
        **INPUTS,
    ),
    Row(
        "tails of the normal distribution",
        "torch.erfc(x), torch.special.erfcx(a), torch.erfc_(x * 1)",
        "torch.special.ndtr(x), torch.special.log_ndtr(x), torch.special.ndtri(p)",
        variants=TWICE,
        tolerance=1e-4,
        **INPUTS,
    ),
    Row(
        "Bessel functions",
        "torch.i0_(x * 1), " + calls("torch.special.{}(x)", "i0 i0e i1 i1e"),
        calls(
            "torch.special.{}(a)",
            "bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 "
            "modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 "
            "scaled_modified_bessel_k1 spherical_bessel_j0 airy_ai",
        ),
        variants=("plain",),
        **INPUTS,
    ),
    Row(
        "orthogonal polynomials",
        calls("torch.special.chebyshev_polynomial_{}(p, 3)", "t u v w"),
        calls("torch.special.shifted_chebyshev_polynomial_{}(p, 2)", "t u v w"),
        calls("torch.special.{}(p, n)", "hermite_polynomial_h hermite_polynomial_he"),
        calls("torch.special.{}(p, 3)", "laguerre_polynomial_l legendre_polynomial_p"),
        variants=("plain",),
        n=integers(-1, 4, 5),
        **INPUTS,
    ),
    Row(
        "entropies and sinc",
        "torch.special.entr(a), torch.special.xlog1py(x, a), torch.sinc(x), torch.sinc_(p * 1)",
        variants=(*TWICE, "half"),
        tolerance=1e-4,
        **INPUTS,
    ),
]
