"""Rows for the other keywords and forms of call that libraries use."""

from op_table import Row, given, integers, normal

ROWS = [
    Row(
        "other keywords",
        "torch.tensor_split(x, indices=(1, 3), dim=-1), x.tensor_split(sections=2)",
        "torch.hsplit(x, sections=2), x.vsplit(indices=[1])",
        "torch.max(x, other=y), x.min(other=y), x.repeat(repeats=(2, 1))",
        "F.softmax(x, 1, 5), F.log_softmax(x, dim=0, _stacklevel=5)",
        "torch.isin(i, i[0], assume_unique=False), torch.isin(2, i), torch.isin(i, test_element=2)",
        "x.new([1, 2], device=x.device)",
        variants=("plain",),
        x=normal(3, 4),
        y=normal(3, 4),
        i=integers(0, 9, 3, 4),
    ),
    Row(
        "masked_scatter of nothing",
        "x.masked_scatter(x > 99, x[x > 99])",
        variants=("plain",),
        x=normal(3, 4),
    ),
    Row(
        "an infinity that is converted and discarded",
        "torch.where(i < 2, i, 2 + i.float().log().long())",
        variants=("plain",),
        i=given([0, 1, 2, 30]),
    ),
]
