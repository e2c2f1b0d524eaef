"""A character LSTM

Learns to spell numbers, a letter at a time. This is plain PyTorch:
`webml run --torch examples/char_lstm.py` runs it on webml.
"""

import argparse

import torch
import torch.nn.functional as F
from _data import ALPHABET, decode, encode, text_batches
from torch import nn


class Model(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.embedding = nn.Embedding(len(ALPHABET), 16)
        self.lstm = nn.LSTM(16, width, batch_first=True)
        self.head = nn.Linear(width, len(ALPHABET))

    def forward(self, ids, state=None):
        features, state = self.lstm(self.embedding(ids), state)
        return self.head(features), state


def train(model, steps, device):
    """Yield each step's loss."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for ids, targets in text_batches(steps, size=16, length=24):
        logits, _ = model(ids.to(device))
        loss = F.cross_entropy(logits.transpose(1, 2), targets.to(device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


@torch.no_grad()
def show(model, device, prompt="two hundred one, ", tokens=60):
    ids, state = [encode(prompt).unsqueeze(0).to(device)], None
    for _ in range(tokens):
        logits, state = model(ids[-1], state)
        ids.append(torch.distributions.Categorical(logits=logits[:, -1:] / 0.7).sample())
    print(decode(torch.cat(ids, dim=1)[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Model().to(device)
    for step, loss in enumerate(train(model, parser.parse_args().steps, device)):
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.4f}")
    show(model, device)
