"""Rows for creation, views, joining, indexing and writes through views."""

from op_table import VARIANTS, Row, bools, given, integers, normal

INPUTS = {
    "x": normal(5, 6, 11),
    "y": normal(5, 6, 11),
    "m": normal(7, 41),
    "v": normal(11),
    "scalar": normal(),
    "mask": bools(5, 6, 11),
    "i": integers(0, 5, 9),
    "j": integers(-6, 6, 9),
    "grid": integers(0, 5, 4, 6, 9),
    "order": given([3, 0, 4], "int64"),
}
# Writes to one element by several indices have no defined winner.
NO_REPEATS = ("plain", "strided", "empty", "half", "second order")


def row(name, *snippets, **options):
    return Row(name, *snippets, **{"variants": VARIANTS, **INPUTS, **options})


ROWS = [
    row(
        "factories",
        "torch.zeros(2, 3), torch.ones((4,), dtype=torch.int32), torch.ones(size=(1, 0))",
        "torch.full((2,), 7), torch.full((), 1.5), torch.full([3], True), torch.empty(2, 0)",
        "torch.zeros_like(x), torch.ones_like(i), torch.full_like(v, 2), torch.empty_like(x).shape",
        "x.new_zeros(2), i.new_ones(2, 1), x.new_full((2,), -inf), x.new_empty((3,)).dtype",
        "x.new_tensor([1, 2]), i.new([1.5]), x.new(2, 3).shape, torch.full((1,), 10**12, dtype=torch.float32)",
        "torch.arange(301), torch.arange(5, -4, -2), torch.arange(2, 2), torch.arange(3.0)",
        "torch.arange(0, 1, 0.1), torch.arange(1, 9, 3, dtype=torch.float32), torch.arange(end=2)",
        "torch.linspace(-1, 2, 7), torch.linspace(3, 4, 1), torch.logspace(0, 2, 5)",
        "torch.eye(3), torch.eye(2, 5, dtype=torch.bool), torch.ones(2, requires_grad=True)",
        errors=[
            "torch.zeros(-1)",
            "torch.zeros(2.5)",
            "torch.zeros(2, colour=1)",
            "torch.arange(0, 5, -1)",
            "torch.arange(0, 5, 0)",
            "torch.full((1,), 300, dtype=torch.uint8)",
            "torch.ones(2, dtype=torch.int64, requires_grad=True)",
        ],
        variants=("plain",),
    ),
    row(
        "from data",
        "torch.tensor(1), torch.tensor([1.5, 2]), torch.tensor([[True], [False]]), torch.tensor([])",
        "torch.tensor([16777217]), torch.tensor([1.9], dtype=torch.int32), torch.tensor(range(3))",
        "torch.tensor(np.ones(2, np.int32)), torch.tensor([np.float32(1), 2.0]), torch.tensor(x)",
        "torch.tensor([scalar.detach(), 2]), torch.tensor([i[0], i[1]]), torch.tensor([[], []])",
        "torch.as_tensor([1, 2]), torch.as_tensor(x), torch.as_tensor(np.ones(2, np.float16))",
        "torch.from_numpy(np.arange(6.0).reshape(2, 3).T[1:]), torch.as_tensor(i, dtype=x.dtype)",
        "torch.Tensor([1, 2]), torch.Tensor(), torch.LongTensor([[3]]), torch.Tensor(2, 3).shape",
        errors=[
            "torch.tensor([[1], [2, 3]])",
            ("torch.tensor(['a'])", "TypeError"),
            "torch.tensor([300], dtype=torch.uint8)",
            "torch.from_numpy(np.arange(3)[::-1])",
        ],
        variants=("plain",),
    ),
    row(
        "reshape",
        "x.reshape(-1, 11), x.reshape((3, 110)), x.flatten(1), x.ravel(), scalar.flatten()",
        "x.view(5, 2, 3, -1), x.view_as(y), x.reshape_as(y.mT), x.unflatten(1, (-1, 2))",
        "x.unsqueeze(-1), x[:, :1, None].squeeze(), x[:1].squeeze((0, 1)), scalar.squeeze(0)",
        "x.contiguous(), x.is_contiguous(), x.mT.is_contiguous(), x.mT.contiguous().stride()",
        "(x.transpose(0, 1) * 2).transpose(0, 1).view(-1), x.mT.clone().mT.view(-1)",
        "v.expand(2, 3, 4, 11).contiguous(memory_format=torch.channels_last).stride()",
        "torch.atleast_1d(scalar), torch.atleast_2d(v), torch.atleast_3d(v), torch.atleast_3d(m)",
        errors=[
            "x.view(7, -1)",
            "x.view(-1, -1)",
            "x.mT.view(-1)",
            "x.unsqueeze(4)",
            "x.flatten(2, 1)",
        ],
    ),
    row(
        "permute and expand",
        "x.permute(2, 0, 1), x.transpose(0, -1), m.t(), m.T, x.mT, v.t(), scalar.t()",
        "x.movedim(0, -1), x.movedim((0, 1), (2, 0))",
        "v.expand(3, -1), x[:, :1].expand_as(y), scalar.expand(2, 2), v.broadcast_to((1, 11))",
        "torch.broadcast_tensors(v, x[..., :1]), torch.broadcast_shapes((2, 1), (3,))",
        "torch.meshgrid(v, m[0], indexing='ij'), torch.meshgrid([v, v[:3]], indexing='xy')",
        "torch.cartesian_prod(v, v[:3])",
        errors=[
            "x.permute(0, 1)",
            "x.permute(0, 1, 1)",
            "x.t()",
            "v.expand(3)",
            "v.expand(-1, 11)",
        ],
    ),
    row(
        "parts",
        "x.narrow(1, 2, 3), x.narrow(-1, -4, 2), x.select(1, -1)",
        "x.diagonal(), x.diagonal(2, 2, 1), m.diagonal(-9), m.trace()",
        "m.unfold(1, 5, 2), v.unfold(0, 2, 3)",
        "m.contiguous().clone().as_strided((4, 3), (2, 5), 1), m.clone().as_strided((2,), (0,), 3)",
        errors=[
            "x.narrow(1, 4, 3)",
            "x.select(0, 5)",
            "v.unfold(0, 12, 1)",
            "v.as_strided((9,), (2,))",
        ],
    ),
    row(
        "split",
        "x.split(4, 2), x.split([1, 0, 4]), x.split(2, dim=1)[1]",
        "x.chunk(4, -1), x.chunk(4, 1), x.tensor_split(4, 1), v.tensor_split([2, 7])",
        "x.unbind(1), list(m)[2], len(m)",
        errors=["x.split([1, 2])", "x.split(0)", "x.chunk(0)", "list(scalar)"],
    ),
    row(
        "cat",
        "torch.cat([x, y[:, :2], x], 1), torch.cat((v, i)), torch.cat([x, x.new_zeros(0)], axis=-1)",
        "torch.cat([v * n for n in range(20)])",
        "torch.stack([x, y], -1), torch.stack([scalar, scalar]), torch.vstack([v, x[0]])",
        "torch.hstack([v, v]), torch.hstack([m, m]), torch.dstack([m, m]), torch.column_stack([v, v])",
        errors=[
            "torch.cat([x, m])",
            "torch.cat([])",
            "torch.cat([scalar])",
            "torch.stack([x, y[1:]])",
        ],
    ),
    row(
        "rearranging",
        "x.flip(0, 2), x.flip([1]), m.fliplr(), m.flipud(), reversed(v), m.rot90(), m.rot90(-2), m.rot90(3)",
        "x.roll(2, 1), x.roll((-1, 13), (0, 2)), m.roll(5)",
        "m.repeat(2, 1), v.repeat(2, 1, 3), x.tile((2,)), scalar.repeat(3), v.repeat(0)",
        "m.repeat_interleave(2, 0), m.repeat_interleave(2), x.repeat_interleave(i[:5], dim=0)",
        "torch.repeat_interleave(i), v[:3].repeat_interleave(order, output_size=order.sum().item())",
        "torch.block_diag(scalar, m, v), torch.tril_indices(3, 4), torch.triu_indices(4, 3, 1)",
        "x.tril(), x.triu(2), mask.tril(-1), m.clone().tril_(3).triu_()",
        "v.diag(), v.diag(-2), m.diag(1), x[0].diag_embed(1, 0, 2), m.clone().fill_diagonal_(2)",
        errors=["x.flip(0, 0)", "m.repeat(2)", "v.tril()", "x.diag()", "x.roll((1, 2), 0)"],
    ),
    row(
        "padding op",
        "F.pad(x, (1, 2)), F.pad(x, (0, -3, -1, 2), value=1.5), F.pad(mask, (1, 0))",
        "F.pad(x, (3, 1), 'reflect'), F.pad(x, (2, -1, 0, 9), 'replicate'), F.pad(x, (4, 2), 'circular')",
        errors=["F.pad(x, (1,))", "F.pad(x, (11, 0), 'reflect')"],
    ),
    row(
        "basic indexing",
        "x[1], x[-1, 2], x[1:4, ::2, -3:], x[..., 0], x[None, :, None], x[()], scalar[None]",
        "x[4:2], x[:, 9:], x[-99:99], x[np.int64(2)], x[i[0]], x[0, 0, 0], x[: order[0]]",
        errors=["x[5]", "x[0, -7]", "x[0, 0, 0, 0]", "x[::-1]", "x[1.5]", "scalar[0]", "x[v]"],
    ),
    row(
        "index tensors",
        "x[i], x[:, j], x[..., grid], x[[0, -1]], x[np.array([[1], [2]])], x[i.cpu()], x[[]]",
        "x[i, j], x[:, j, i], x[i, :, j], x[i[:, None], j], x[1, :, j], x[i, 2, j.int()]",
        "x[None, i, ..., [1]], m[range(3), order]",
        errors=["x[i + 1]", "x[:, j - 7]", "x[i, j + 1]", "x[i, j[1:]]", "x[:0][i]"],
    ),
    row(
        "masks",
        "x[mask], x[mask[:, :, 0]], x[:, mask[0]], x[mask[:, 0, 0], 1:], x[True], x[False]",
        "x.masked_select(mask[0]), x[mask[:, 0, 0], :, 2], v[[True, False] * 5 + [True]]",
        "mask.nonzero(), i.nonzero(as_tuple=True), torch.where(mask), i.argwhere(), scalar.nonzero()",
        "x.masked_scatter(mask, y), x.clone().masked_scatter_(mask[0], y)",
        errors=["x[mask[1:]]", "x.masked_select(grid)"],
    ),
    row(
        "assignment",
        "z = x.clone(); z[1] = v; z[:, 2, ::3] = 7; z[3:, None, 0] = y[:2, :1]; z[0, 0] = v[None]; z",
        "z = x.clone(); z[order] = y[:3]; z[:, [0, -1]] = scalar; z[0, order, order] = 2; z",
        "z = x.clone(); z[order, :, order] = y[:3, :, 0]; z[order] += v; z[order, 1] = v; z",
        "z = x.clone(); z[mask] = -inf; z[:, mask[0]] = scalar; z[mask[:, :, 1]] = 3; z",
        "z = x.clone(); z[mask] = y[mask] * 2; z[mask[:, 0, 0]] = v; z[z > 1] *= 2; z",
        "z = i.clone(); z[:2] = 2.7; z[3] = scalar * 9; z[4:6] = torch.tensor([8, 9]); z",
        "x.index_put((order, order), v), x.clone().index_put_((i, j), v, accumulate=True)",
        errors=["z = x.clone(); z[0] = m; z", "z = x.clone(); z[i + 1] = 0; z", "x[0] = 1; x"],
        variants=NO_REPEATS,
    ),
    row(
        "writes through views",
        "z = x * 1; part = z[1:3]; part.mul_(y[:2]); z, part",
        "z = x * 1; before = z.mT[0]; z.mul_(y); before",
        "z = m.new_zeros(4, 11); line = z[1]; z[1:3].add_(v); z.t()[0].copy_(v[:4]); z, line",
        "z = x.clone(); z[2].zero_(); z.diagonal().fill_(1); z[3][1:].sin_(); z[0].relu_(); z",
        "z = x * 1; turned = z.view(30, 11).t(); turned.mul_(v[:, None]).relu_(); z, turned",
        "z = m * 2; line = z[0]; z.t_().unsqueeze_(0).transpose_(0, 2).squeeze_().sin_(); z, line",
        "z = v.clone(); z[:5] += z[5:10]; z[1:] = z[:-1].clone(); z",
        "z = m.t().clone(); wide = z[:, :1].expand(41, 3); z[2:] *= 3; wide",
        "z = v.clone(); windows = z.unfold(0, 3, 1); z.mul_(2); windows",
        "z = v.new_zeros(3, 11); z[0] = v; z[1] = z[0].clone().sin(); z[2] = z[1].clone() ** 2; z",
    ),
    row(
        "gather",
        "x.gather(0, grid), x.gather(2, grid[:2, :3]), v.gather(0, i), v.gather(0, i[0])",
        "x.take(j), x.take_along_dim(grid[:1, :1], 2), m.take_along_dim(i), mask.gather(1, grid)",
        "x.index_select(0, i), x.index_select(-1, i.int()), v.index_select(0, i[0])",
        "F.embedding(grid, m), F.embedding(i, m, padding_idx=int(i[0])), F.embedding(i[0], m)",
        "F.one_hot(grid, 7), F.one_hot(i)",
        errors=[
            ("x.gather(0, grid + 1)", "IndexError"),
            ("x.gather(0, grid - 1)", "IndexError"),
            "x.gather(0, i)",
            "x.gather(0, y)",
            "x.index_select(0, grid)",
            "F.embedding(i + 3, m)",
            "F.embedding(i - 1, m)",
            ("F.one_hot(i, 2)", "IndexError"),
        ],
    ),
    row(
        "scatter",
        "k = order.expand(5, 6, 3); x.scatter(2, k, y[..., :3]), x.clone().scatter_(2, k[:2], 1.5)",
        "x.scatter_add(0, grid, y[:4, :, :9]), v.clone().scatter_add_(0, i, v[:9])",
        "i.scatter_add(0, i, j), v.detach().scatter(0, i, v.detach(), reduce='add')",
        "x.index_copy(1, order, y[:, :3]), x.clone().index_copy_(0, order, y[:3])",
        "m.index_add(1, i, m[:, :9], alpha=2), v.clone().index_add_(0, i, v[2:])",
        "x.index_fill(2, j, 4), x.clone().index_fill_(0, order, scalar)",
        errors=[
            ("x.scatter(0, grid + 1, y)", "IndexError"),
            "x.scatter(0, grid, y[:2])",
            "x.scatter(0, grid, grid)",
            "x.index_add(0, order, y)",
        ],
        variants=NO_REPEATS,
    ),
]

ELSEWHERE = {
    **{
        f"torch.{name}": "test_random.py"
        for name in (
            *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
            *("normal", "bernoulli", "multinomial", "manual_seed", "seed", "initial_seed"),
            *("get_rng_state", "set_rng_state"),
        )
    },
    **{
        f"Tensor.{name}": "test_random.py"
        for name in ("uniform_", "normal_", "exponential_", "random_", "bernoulli_")
    },
    **{f"Tensor.{name}": "test_tensor.py" for name in ("read", "cuda", "pin_memory")},
    "torch.set_printoptions": "test_tensor.py",
    "torch.is_autocast_enabled": "test_autocast.py",
    "Tensor.bfloat16": "test_autocast.py",
}
