"""Rows for the kernels, or the parts of them, that no everyday op reaches."""

from op_table import Row, bools, given, integers, normal

ROWS = [
    Row(
        "sums that wrap",
        "i.sum(1, dtype=torch.int32), i.prod(1, dtype=torch.int32)",
        i=integers(2**29, 2**30, 3, 41, dtype="int32"),
        variants=("plain",),
    ),
    Row(
        "bytes that wrap",
        # Reading a byte back wraps it too, so each result is used again first.
        "(x + 200) // 7, (x * x).float(), -x > 99, x.cumsum(0, dtype=torch.uint8).long()",
        x=given([0, 55, 56, 128, 255], "uint8"),
        variants=("plain",),
    ),
    Row(
        "scatter_add of bools",
        "mask.scatter_add(1, index, mask.flip(0))",
        mask=bools(5, 7),
        index=integers(0, 7, 5, 7),
        variants=("plain",),
    ),
    Row(
        "the normal distribution",
        "torch.manual_seed(0); z = torch.randn(9999)\n"
        "z.mean().abs() < 0.05, (z.std() - 1).abs() < 0.05",
        variants=("plain",),
    ),
    Row(
        "layers without gradients",
        """
head, rnn = layer(nn.Linear(6, 9)), layer(nn.GRU(6, 4))
with torch.no_grad():
    results = head(F.layer_norm(x, (6,), w, w)), rnn(x)[0]
results""",
        x=normal(2, 6, constant=True),
        w=normal(6, constant=True),
        variants=("plain",),
    ),
    Row(
        "Adam and clipping",
        """
m = layer(nn.Linear(2052, 3))
groups = [{"params": [m.weight], "decoupled_weight_decay": True}, {"params": [m.bias]}]
optimizer = torch.optim.Adam(groups, lr=0.01, betas=(0.8, 0.9), eps=0.001, weight_decay=0.5)
for step in (1, 2):
    m.weight.grad, m.bias.grad = x * step, y - step
    norm = nn.utils.clip_grad_norm_(m.parameters(), 30)
    optimizer.step()
norm""",
        x=normal(3, 2052, constant=True),
        y=normal(3, constant=True),
        variants=("plain",),
    ),
]
