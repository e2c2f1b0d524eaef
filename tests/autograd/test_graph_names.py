"""What a program sees of the graph, against PyTorch."""

import importlib
import re

import pytest

import webml

# Of these, the whole graph is PyTorch's.
WHOLE = """
2 * x.sin(); x + 1; 1 + x; 1 - x; x - x; x / 2; x * x; x ** 2; x ** 0.5; x ** x; 2 ** x; -x
x.exp().log().sqrt().abs().tanh().sigmoid().relu(); x.clone().double(); x.sum(); x.sum(0); x.mean()
x.mean(-1, keepdim=True); x.var(); x.var(1); x.std(); x.max(); x.min(); x.max(0)[0]; x.amax(0)
x.min(1)[0]; x.topk(2)[0]; x.sort()[0]; x.cumsum(0); x.prod(); x.norm(); x.logsumexp(0)
x.view(-1); x.reshape(2, 8); x.t(); x.T; x.transpose(0, 1); x.t().reshape(-1); b.flatten(1)
x.unsqueeze(0).squeeze(); x.unsqueeze(0).squeeze(0); x.expand(2, 4, 4); x.t().contiguous()
x[0]; x[1:]; x[:, 0]; x[None]; x[:, 1:]; x[n]; x[x > 0]; x.index_select(0, n)
torch.cat([x, x]); torch.stack([x, x]); x.split(2)[1]; x.unbind()[1]; x.repeat(2, 1); x.tril()
x.masked_fill(x > 0, 1); torch.where(x > 0, x, x); x.clamp(0, 1); x.clamp(x, x); x.maximum(x)
x.gather(0, n[None]); x.softmax(-1); x.log_softmax(0); x.flip(0); (x * 2).add_(1); (x * 2).relu_()
x @ x; torch.addmm(x, x, x); torch.bmm(b, b); nn.Linear(4, 2)(x); nn.Linear(4, 2, False)(x)
nn.Linear(4, 2)(b); nn.Linear(4, 2, False)(b); nn.Linear(4, 2)(x[0]); nn.Linear(4, 2)(x.detach())
nn.Embedding(4, 2)(n); nn.LayerNorm(4)(x); nn.BatchNorm1d(4)(x); nn.GroupNorm(2, 4)(b); F.dropout(x)
nn.Conv2d(2, 1, 2)(b[None]); nn.Conv1d(4, 1, 2)(b); nn.ConvTranspose2d(2, 1, 2)(b[None])
F.max_pool2d(b[None], 2); F.avg_pool2d(b[None], 2); F.gelu(x); F.gelu(x, approximate="tanh")
F.silu(x); F.leaky_relu(x); F.elu(x); F.softplus(x); F.relu6(x); F.mish(x); F.hardswish(x)
nn.MSELoss()(nn.Linear(4, 4)(x), x.detach()); F.l1_loss(x, x); F.smooth_l1_loss(x, x)
F.huber_loss(x, x); F.cross_entropy(x, n); F.cross_entropy(x, n, n + 1.0); F.nll_loss(x, n)
F.binary_cross_entropy(x, x.detach()); F.binary_cross_entropy_with_logits(x, x.detach())
x[0] @ x[0]; x @ x[0]; x[0] @ x; Twice.apply(x, 3)
"""
# PyTorch takes other steps before these.
LAST = """b @ b; b @ x; 1 / x; x[0, 1]; x[1:, 0]; x[0, 1:]; b[:, -1, :]; b[..., None]"""


def walked(node):
    if node is None:
        return None
    if hasattr(node, "variable"):
        return type(node).__name__, tuple(node.variable.shape) if node.variable is not None else ()
    return node.name(), [(walked(each), output) for each, output in node.next_functions]


def graphs(name, snippets, describe):
    torch = importlib.import_module(name)
    layers = []

    class Layers:
        """Keeps each layer, since webml's graph does not keep its parameters."""

        def __getattr__(self, kind):
            return lambda *sizes: layers.append(getattr(torch.nn, kind)(*sizes)) or layers[-1]

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, number: 2 * x)

    scope = {"torch": torch, "nn": Layers(), "F": torch.nn.functional, "Twice": Twice}
    scope.update(x=torch.rand(4, 4, requires_grad=True), n=torch.arange(4))
    scope.update(b=torch.rand(2, 4, 4, requires_grad=True))
    lines = [each.strip() for each in re.split("[;\n]", snippets.strip())]
    return {line: describe(eval(line, scope).grad_fn) for line in lines}


@pytest.mark.parametrize(
    ("snippets", "describe"),
    [(WHOLE, walked), (LAST, lambda node: node.name())],
    ids=["whole", "last"],
)
def test_graphs_look_like_pytorchs(snippets, describe):
    ours, theirs = (graphs(name, snippets, describe) for name in ("webml", "torch"))
    wrong = [f"{x}: {ours[x]} for {theirs[x]}" for x in ours if ours[x] != theirs[x]]
    assert not wrong, "\n".join(wrong)


def test_a_node_prints_its_name_and_stays_the_same_object():
    layer = webml.nn.Linear(1, 1)
    y = layer(webml.ones(1, 1))
    assert repr(y).endswith("grad_fn=<AddmmBackward0>)")
    assert re.fullmatch("<AddmmBackward0 object at 0x[0-9a-f]+>", repr(y.grad_fn))
    assert y.grad_fn.next_functions == y.grad_fn.next_functions
    assert y.grad_fn.next_functions[0][0].variable is layer.bias
    y.backward()
    assert (layer.weight.grad.item(), layer.bias.grad.item()) == (1, 1)
