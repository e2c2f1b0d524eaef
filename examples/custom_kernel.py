"""A custom kernel

Defines the Snake activation, x + sin²(ax) / a, in WGSL, and learns a wave with it. This needs
webml and a GPU: `webml run examples/custom_kernel.py`.
"""

import argparse

import webml
import webml.nn.functional as F
from webml import nn

snake = webml.wgsl_op(
    "snake",
    inputs=["x", "a"],
    forward="let s = sin(a * x); return x + s * s / a;",
    backward={
        "x": "return gradient * (1 + sin(2 * a * x));",
        "a": "let s = sin(a * x); return gradient * (x * sin(2 * a * x) - s * s / a) / a;",
    },
)


class Model(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.hidden = nn.Linear(1, width)
        self.frequency = nn.Parameter(webml.linspace(1, 4, width))
        self.output = nn.Linear(width, 1)

    def forward(self, x):
        return self.output(snake(self.hidden(x), self.frequency))


def train(model, steps):
    """Yield each step's loss."""
    x = webml.linspace(-2, 2, 64, device="webgpu").unsqueeze(1)
    optimizer = webml.optim.Adam(model.parameters(), lr=2e-2)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), (4 * x).sin())
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    for step, loss in enumerate(train(Model().to("webgpu"), parser.parse_args().steps)):
        if step % 30 == 0:
            print(f"step {step}: loss {loss:.4f}")
