"""A Llama-style transformer

RMSNorm, rotary positions, grouped-query attention and SwiGLU, learning to spell numbers. This is
plain PyTorch: `webml run --torch examples/llama.py` runs it on webml.
"""

import argparse

import torch
import torch.nn.functional as F
from _data import ALPHABET, decode, encode, text_batches
from torch import nn

WIDTH, HEAD_SIZE, CONTEXT = 64, 16, 32


def rotate(heads, angles):
    """Turn each pair of features by an angle that grows with the position."""
    x, y = heads.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], dim=-1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm = nn.RMSNorm(WIDTH, eps=1e-5)
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        # Two query heads share each key and value head.
        self.key = nn.Linear(WIDTH, WIDTH // 2, bias=False)
        self.value = nn.Linear(WIDTH, WIDTH // 2, bias=False)
        self.merge = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mixing_norm = nn.RMSNorm(WIDTH, eps=1e-5)
        self.gate = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def attend(self, x, angles):
        q, k, v = (
            projection(x).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        q, k = rotate(q, angles), rotate(k, angles)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.merge(heads.transpose(1, 2).flatten(2))

    def forward(self, x, angles):
        x = x + self.attend(self.attention_norm(x), angles)
        normed = self.mixing_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Model(nn.Module):
    def __init__(self, layers=2):
        super().__init__()
        self.embedding = nn.Embedding(len(ALPHABET), WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(layers))
        self.norm = nn.RMSNorm(WIDTH, eps=1e-5)
        self.head = nn.Linear(WIDTH, len(ALPHABET), bias=False)
        speeds = 10000 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        angles = torch.outer(torch.arange(CONTEXT), speeds)
        self.register_buffer("angles", angles, persistent=False)

    def forward(self, ids):
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, self.angles[: ids.size(1)])
        return self.head(self.norm(x))


def train(model, steps, device):
    """Yield each step's loss."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.1)
    for ids, targets in text_batches(steps, size=8, length=CONTEXT):
        logits = model(ids.to(device))
        loss = F.cross_entropy(logits.flatten(0, 1), targets.to(device).flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


@torch.no_grad()
def show(model, device, prompt="two hundred one, two hundred two, ", tokens=40):
    ids = encode(prompt).unsqueeze(0).to(device)
    for _ in range(tokens):
        likeliest = model(ids[:, -CONTEXT:])[:, -1:].argmax(-1)
        ids = torch.cat([ids, likeliest], dim=1)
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
