"""Rows for the narrow dtypes. NumPy has no bfloat16, so its results are compared as float32."""

from op_table import Row, given

PLAIN = ("plain",)

ROWS = [
    Row(
        "bfloat16",
        "b = x.bfloat16(); ((b + b) * b - b).float(), b == 0.1, b.long(), b.half()",
        "b = x.bfloat16(); b.sum(0).float(), b.amax(1).float(), (b @ b.t()).float()",
        "b = x.bfloat16(); b[:, 1:2] = 5; b.float(), b[i].float(), b.sort().values.float()",
        "b = x.bfloat16()[0]; b.scatter_add(0, i, b).float()",
        "b = odd.bfloat16(); (b * 3).float(), b.nan_to_num().float(), b.isnan()",
        x=given([[0.1, -2.7, 1.00390625, 3.0], [1.01171875, 100.5, -0.3, 7.0]], constant=True),
        odd=given([1e30, -1e-30, float("inf"), float("nan"), 3.4e38], constant=True),
        i=given([1, 1, 0], "int64"),
        variants=PLAIN,
        tolerance=0,
    ),
    Row(
        "narrow integers",
        "(a + a) * a - a, -a, a.abs(), a // 3, a << 2, a + a.byte(), a.float()",
        "b * b + b, ~b, b.char(), (b.float() / 300).char(), (b.long() * 101).short()",
        "a.sum(), a.sum(0, dtype=torch.int8), b.amax(1), b.sort().values, a @ a.t()",
        "c.long(), c.float(), b.to(torch.uint16), c[:, 1:].clone(), c == 65535",
        a=given([[100, -128, 7, 3], [-5, 127, 64, 0]], "int8"),
        b=given([[30000, -32768, 7, 3], [-5, 200, 64, 0]], "int16"),
        c=given([[65535, 40000, 7]], "uint16"),
        errors=["torch.tensor([128], dtype=torch.int8)", "b.fill_(40000)"],
        variants=PLAIN,
    ),
]

ELSEWHERE = {"torch.get_autocast_dtype": "test_autocast.py"}
