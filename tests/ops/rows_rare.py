"""Rows for the tensor ops that few programs use."""

from math import inf, nan

from op_table import Row, bools, given, integers, normal, uniform

SLOW_ON_A_GPU = True
INPUTS = {
    "x": normal(4, 5),
    "y": normal(4, 5),
    "p": uniform(0.1, 0.9, 4, 5),
    "v": normal(5),
    "index": integers(0, 3, 4, 5),
    "i": integers(-40, 40, 4, 5),
    "mask": bools(4, 5),
}
PLAIN = {"variants": ("plain",), **INPUTS}
IN_PLACE = (
    "abs acos arccos arcsin arcsinh arctan arctanh asin asinh atan atanh ceil cos cosh deg2rad erf "
    "exp exp2 expm1 fix floor frac log log10 log1p log2 logit nan_to_num neg negative rad2deg "
    "reciprocal round rsqrt sigmoid sin sinh sqrt square tan tanh trunc"
)


def calls(template, names):
    return ", ".join(template.format(name) for name in names.split())


ROWS = [
    Row(
        "memory that grows or is swapped",
        "(a := i + 1, b := a[1], a.resize_(6, 5)[4:].zero_(), a.mul_(2), b)[3:]",
        "(a := i[0] + 1, b := a[:2], torch.add(i, 1, out=a.resize_(0)), b)[2:]",
        "(i + 1).resize_(2, 3), (i + 1).T.resize_(3), (i + 1)[1].resize_(2, 5)",
        "(a := i + 1, b := i.new_empty(0).set_(a.T), a.neg_(), b, b.is_set_to(a.T))[3:]",
        "i.new_empty(0).set_((i + 1).untyped_storage(), 2, (2, 2), (5, 1)), (i + 1).set_()",
        "torch.is_nonzero(i[0, 0]), torch.is_signed(mask), torch.is_same_size(x, v)",
        errors=["(i + 1).set_(mask)", "i.is_nonzero()", "(i + 1).resize_(-1)"],
        **PLAIN,
    ),
    Row(
        "scatters that reduce",
        calls("torch.scatter_reduce(x, 0, index, y, '{}')", "sum prod amax"),
        calls("(x * 1).scatter_reduce_(1, index, y, '{}', include_self=False)", "mean amin"),
        "torch.index_reduce(x, 0, index[:, 0], y, 'amax', include_self=False)",
        errors=[
            "x.scatter_reduce(0, index, y, 'median')",
            "x.index_reduce(0, index[0], y, 'prod')",
        ],
        variants=("plain", "strided", "second order"),
        **INPUTS,
    ),
    Row(
        "writes to a copy",
        "torch.put(x, torch.tensor([3, -1, 3, 0, 7]), v, True), torch.fill(x, 2), "
        "torch.select_scatter(x, v, 0, 1), torch.slice_scatter(x, y[:, :3], 1, step=2), "
        "torch.diagonal_scatter(x, v[:4], 1), "
        "torch.as_strided_scatter(x.detach(), v, (5,), (3,), 2)",
        errors=["x.select_scatter(v, 1, 0)", "x.put(index, v)"],
        **PLAIN,
    ),
    Row(
        "signs and bits of floats",
        "torch.signbit(s), torch.copysign(s[:, None], s).signbit()[:-1], torch.frexp(s), "
        "torch.nextafter(s[2:, None], s).view(torch.int32)[:-1, :-1], torch.fmax(s[:, None], s)",
        "torch.copysign(x, y), torch.ldexp(x, y), torch.ldexp_(i * 0.1, i), torch.frexp(x), "
        "torch.fmin(x, y), torch.heaviside(i // 20, index), torch.logaddexp2(x, y)",
        "torch.float_power(p.cpu(), 2.5)",
        s=given([0.0, -0.0, 1, -0.75, 8, 3e38, -inf, nan], constant=True),
        **PLAIN,
    ),
    Row(
        "divisors",
        "torch.gcd(i, i.flip(0)), torch.lcm(i, index), torch.gcd_(i + 1, i), torch.lcm_(i + 1, i)",
        errors=[("torch.gcd(x, y)", "RuntimeError")],
        **PLAIN,
    ),
    Row(
        "integrals and slopes",
        "torch.trapezoid(x, v), torch.trapz(x, dx=2, dim=0), torch.cumulative_trapezoid(x, y)",
        "torch.gradient(x), torch.gradient(x, spacing=[p[0].cumsum(0)], dim=[1], edge_order=2)",
        "torch.logcumsumexp(x * 3, 1), torch.renorm(x, 2, 0, 2.0)",
        errors=["torch.trapezoid(x, v, dim=0)", "torch.gradient(x[:1])"],
        variants=("plain", "second order"),
        tolerance=1e-4,
        **INPUTS,
    ),
    Row(
        "order without NaN",
        "z = x.masked_fill(mask, nan)\ntorch.nanmedian(z), z.nanmedian(1).values, torch.msort(x), "
        "torch.nanquantile(z, p[0, :2].detach(), 1), z.nanquantile(0.3, interpolation='higher')",
        errors=["x.nanquantile(1.5).item()"],
        **PLAIN,
    ),
    Row(
        "histograms and runs",
        "z = x.detach()\ntorch.histogram(z, 4), torch.histogramdd(z.view(10, 2), [2, 3]), "
        "torch.histogram(z, 3, range=(-1, 1), weight=p.detach(), density=True)",
        "torch.unique_consecutive(index, True, True), torch.unravel_index(i.abs(), (5, 2, 4)), "
        "torch.nonzero_static(mask, size=17)",
        errors=["x.detach().histogram(0)", "torch.unravel_index(x, 3)"],
        **PLAIN,
    ),
    Row(
        "more shapes",
        "torch.hsplit(x, [1, 3]), torch.vsplit(x, 2), torch.dsplit(x[None], 5), torch.diagflat(v), "
        "torch.split_with_sizes(x, [1, 3]), torch.combinations(v, 3), torch.row_stack([x, v]), "
        "torch.constant_pad_nd(x, (1, -1), 2), torch.scalar_tensor(3)",
        calls("torch.{}_copy(x)", "alias diagonal squeeze t unbind")
        + ", torch.as_strided_copy(x, (2,), (3,)), torch.expand_copy(v, (2, 5)), "
        "torch.narrow_copy(x, 1, 1, 2), torch.permute_copy(x, (1, 0)), torch.select_copy(x, 0, 1), "
        "torch.split_copy(x, 3), torch.split_with_sizes_copy(x, [1, 3]), "
        "torch.view_copy(x, (20,)), "
        "torch.transpose_copy(x, 0, 1), torch.unfold_copy(x, 1, 2, 2), torch.unsqueeze_copy(x, 1)",
        "torch.empty_strided((2, 3), (1, 4)).stride(), x.new_empty_strided((2,), (3,)).stride(), "
        "torch.empty_permuted((2, 3, 4), (1, 2, 0)).stride(), torch.resize_as_(i + 1, i.T)",
        errors=["x.hsplit(2)", "x.dsplit(1)", "torch.combinations(x)"],
        **PLAIN,
    ),
    Row(
        "other spellings",
        "z = p.detach()\n" + calls("torch.{}_(z.clone())", IN_PLACE),
        "z = p.detach()\n"
        + calls("torch.{}_(z + 1, 1.5)", "clamp clamp_max clamp_min clip fill xlogy")
        + ", "
        + calls("torch.{}(z + 1)", "acosh_ arccosh arccosh_ detach_ zero_"),
        "torch.arcsinh(x), torch.arctanh(p), torch.fix(x), torch.ger(v, v), torch.sin_(x * 1)",
        **PLAIN,
    ),
    Row(
        "masked reductions",
        calls("torch.masked.{}(x, 1, mask=mask)", "sum prod amax amin argmax argmin mean median"),
        calls("torch.masked.{}(x, 1, mask=mask)", "var std logsumexp cumsum cumprod"),
        calls("torch.masked.{}(x, 1, mask=mask)", "softmax log_softmax softmin"),
        "torch.masked.norm(x, 1, 1, mask=mask), torch.masked.normalize(x, 2, 1, mask=mask), "
        "torch.masked.logaddexp(x, y, input_mask=mask)",
        **PLAIN,
    ),
]
