"""A GPT in the style of nanoGPT

Attention written out by hand, tied weights, a warm-up and top-k sampling, learning to spell
numbers. This is plain PyTorch: `webml run --torch examples/gpt.py` runs it on webml.
"""

import argparse
import inspect
import math

import torch
from _data import ALPHABET, decode, encode, text_batches
from torch import nn
from torch.nn import functional as F

WIDTH, HEADS, CONTEXT = 48, 3, 32


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("visible", torch.tril(torch.ones(1, 1, CONTEXT, CONTEXT)))

    def forward(self, x):
        batch, length, _ = x.size()
        parts = self.qkv(x).split(WIDTH, dim=2)
        q, k, v = (part.view(batch, length, HEADS, -1).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        scores = scores.masked_fill(self.visible[:, :, :length, :length] == 0, float("-inf"))
        heads = F.softmax(scores, dim=-1) @ v
        return self.merge(heads.transpose(1, 2).contiguous().view(batch, length, WIDTH))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), Attention())
        self.mixing = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = x + self.attention(x)
        return x + self.mixing(x)


def initialise(module):
    if isinstance(module, (nn.Linear, nn.Embedding)):
        torch.nn.init.normal_(module.weight, std=0.02)
    if getattr(module, "bias", None) is not None:
        torch.nn.init.zeros_(module.bias)


class Model(nn.Module):
    def __init__(self, layers=2):
        super().__init__()
        self.body = nn.ModuleDict(
            {
                "tokens": nn.Embedding(len(ALPHABET), WIDTH),
                "positions": nn.Embedding(CONTEXT, WIDTH),
                "blocks": nn.ModuleList([Block() for _ in range(layers)]),
                "norm": nn.LayerNorm(WIDTH),
            }
        )
        self.head = nn.Linear(WIDTH, len(ALPHABET), bias=False)
        self.body.tokens.weight = self.head.weight
        self.apply(initialise)

    def forward(self, ids):
        positions = torch.arange(ids.size(1), dtype=torch.long, device=ids.device)
        x = self.body.tokens(ids) + self.body.positions(positions)
        for block in self.body.blocks:
            x = block(x)
        return self.head(self.body.norm(x))


def make_optimizer(model, device):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    can_fuse = device == "cuda" and "fused" in inspect.signature(torch.optim.AdamW).parameters
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), **({"fused": True} if can_fuse else {}))


def train(model, steps, device):
    """Yield each step's loss."""
    optimizer = make_optimizer(model, device)
    model = torch.compile(model, disable=device != "cuda")
    for step, (ids, targets) in enumerate(text_batches(steps, size=8, length=CONTEXT)):
        for param_group in optimizer.param_groups:
            param_group["lr"] = 5e-3 * min((step + 1) / 5, 1 - step / steps)
        targets[:, :2] = -1  # Too little context to learn from.
        logits = model(ids.to(device))
        targets = targets.to(device).view(-1)
        loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets, ignore_index=-1)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        yield loss.item()


@torch.no_grad()
def show(model, device, prompt="two hundred one, two hundred two, ", tokens=40, top_k=3):
    ids = encode(prompt)[None].to(device)
    for _ in range(tokens):
        logits = model(ids[:, -CONTEXT:])[:, -1, :]
        best, _ = torch.topk(logits, top_k)
        logits[logits < best[:, [-1]]] = -float("inf")
        ids = torch.cat((ids, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
    print(decode(ids[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Model().to(device)
    for step, loss in enumerate(train(model, parser.parse_args().steps, device)):
        if step % 30 == 0:
            print(f"step {step}: loss {loss:.4f}")
    show(model, device)
