"""Rows for narrow dtypes and views. NumPy has no bfloat16, so that is compared as float32."""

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
    Row(
        "view as another dtype",
        "x.view(torch.int32), x.view(torch.int32).view(dtype=torch.float32), x.view(torch.cfloat)",
        "x.view(torch.int32)[:, 1:].bitwise_xor_(-(2**31)); x + x.view(torch.int32) % 8",
        "y = x.clone(); y.view(torch.int32)[0].copy_(y[1] * 1e7); y.view(torch.int32)",
        "h = x.half(); b = h.view(torch.bfloat16); b[0, 1] = 2; h, b.float() + h",
        "c = x.cpu().clone(); c.view(torch.uint8)[:, 3] = 64; c, c.view(torch.int64)",
        "c = x.cpu().clone().view(-1); c.view(torch.int16)[1:5] = c[:4].view(torch.int32) >> 16; c",
        "x.cpu().bfloat16().view(torch.int16), x.cpu().view(torch.bfloat16)[:, 1::2].float()",
        "torch.frombuffer(bytearray(range(9)), dtype=torch.int16, offset=1, count=3)",
        "x[1:].untyped_storage().nbytes(), x[1].data_ptr() - x.untyped_storage().data_ptr()",
        x=given([[0.1, -2.7, 1.5, 3.0], [1.25, 100.5, -0.3, 7.0]], constant=True),
        errors=[
            "x.t().view(torch.int16)",
            "x[:, 1:].view(torch.int64)",
            "x[0, 0].view(torch.uint8)",
            "torch.frombuffer(bytearray(5), dtype=torch.int16)",
            "torch.frombuffer(bytearray(4), dtype=torch.int16, count=3)",
            "torch.frombuffer(bytearray(4), dtype=torch.int16, offset=4)",
        ],
        variants=PLAIN,
    ),
]

ELSEWHERE = {"torch.get_autocast_dtype": "test_autocast.py"}
