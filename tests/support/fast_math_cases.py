"""Programs that mask with -inf or overflow. Each takes a device, and returns a list of tensors."""

import math

import webml
import webml.nn.functional as F


def normal(device, *shape):
    generator = webml.Generator().manual_seed(sum(shape))
    return webml.randn(shape, generator=generator).to(device).requires_grad_()


def hidden(device, rows, columns):
    """Hide all of row 1, and some of every other."""
    mask = (webml.arange(rows).unsqueeze(1) + webml.arange(columns)) % 3 == 1
    mask[1] = True
    return mask.to(device)


def additive_mask(device, rows, columns):
    mask = webml.zeros(rows, columns).masked_fill(hidden("cpu", rows, columns), -math.inf)
    # The lowest float hides nothing in a row that has no higher one.
    mask[2] = mask[2].clamp(max=webml.finfo(webml.float32).min)
    return mask.to(device)


def attention(device):
    q, k, v = (normal(device, 1, 1, 9, 12) * factor for factor in (1, -0.5, 2))
    y = F.scaled_dot_product_attention(q, k, v, additive_mask(device, 9, 9))
    # In row 2 the mask absorbs the scores, which leaves it no gradient to speak of.
    return [y, *webml.autograd.grad(y, (q, k, v), y.detach().index_fill(2, two(device), 0))]


def two(device):
    return webml.tensor([2], device=device)


def causal_attention(device):
    q = normal(device, 1, 1, 9, 12)
    return [F.scaled_dot_product_attention(q, q, q, ~hidden(device, 9, 9), is_causal=True)]


def decoding(device):
    q, k = normal(device, 1, 1, 3, 12), normal(device, 1, 1, 9, 12)
    return [F.scaled_dot_product_attention(q, k, k, additive_mask(device, 3, 9))]


def masked_logits(device):
    x = normal(device, 2, 9)
    return x, x.masked_fill(hidden(device, 3, 9)[::2], -math.inf)


def softmaxes(device):
    x, logits = masked_logits(device)
    losses = F.cross_entropy(logits, webml.tensor([0, 1], device=device), reduction="none")
    impossible = F.cross_entropy(logits, webml.tensor([1, 1], device=device), reduction="none")
    results = [logits.softmax(-1), logits.log_softmax(-1), losses]
    seeds = [x.detach(), x.detach(), webml.ones(2, device=device)]
    return [*results, impossible, *webml.autograd.grad(results, x, seeds)]


def compositions(device):
    _, logits = masked_logits(device)
    logits = logits.detach()
    # As sampling with a temperature does.
    cooled = (logits / 0.5 + logits) * 2 - 1
    blind = webml.full((2, 9), -math.inf, device=device)
    return [
        *(cooled, cooled.argmax(-1), logits.amax(-1), cooled.clamp(-9, 1), cooled == -math.inf),
        *(logits.logsumexp(-1), blind.logsumexp(-1)),
    ]


def sampling(device):
    """All but one class are masked, so every draw is known."""
    is_masked = webml.eye(3, 9, dtype=webml.bool).logical_not().to(device)
    logits = normal(device, 3, 9).detach().masked_fill(is_masked, -math.inf)
    return [(logits / 0.7).softmax(-1).multinomial(1)]


def loss_scaling(device):
    """The second step's scale cannot grow, and the last three steps overflow."""
    weights = [webml.ones(size, device=device, requires_grad=True) for size in (4, 3)]
    optimizer = webml.optim.SGD(weights, lr=1)
    scaler = webml.amp.GradScaler(device, init_scale=2.0**126, growth_interval=1)
    scaler.scale(weights[0])
    results = []
    for first, second in [(1e37, 1e37), (1e37, 1e37), (math.inf, 1), (1, -math.inf), (math.nan, 1)]:
        for weight, value in zip(weights, (first, second), strict=True):
            weight.grad = webml.full(weight.shape, float(value)).to(device)
        scaler._scale.fill_(2.0**127 if len(results) == 3 else 2.0**120)
        optimizer.param_groups[0]["lr"] = float(len(results) != 3)
        scaler.step(optimizer)
        scaler.update()
        results += [each.detach().clone() for each in (*weights, scaler._scale)]
    return results


_ALL = (attention, causal_attention, decoding, softmaxes, compositions, sampling, loss_scaling)
CASES = {case.__name__: case for case in _ALL}
