"""A denoising autoencoder

Squeezes a noisy image into 12 numbers, and draws it again without the noise. This is plain
PyTorch: `webml run --torch examples/autoencoder.py` runs it on webml.
"""

import argparse

import torch
import torch.nn.functional as F
from _data import noise_like, shapes
from torch import nn


class Model(nn.Module):
    def __init__(self, code=12):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(8, 16, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, code),
        )
        self.decoder = nn.Sequential(
            nn.Linear(code, 16 * 4 * 4),
            nn.Unflatten(1, (16, 4, 4)),
            nn.LeakyReLU(0.2),
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
        )

    def forward(self, images):
        """Return each pixel's logit."""
        return self.decoder(self.encoder(images))


def noisy_and_clean(count, seed, device):
    clean, _ = shapes(count, seed)
    return (clean + 0.4 * noise_like(clean, seed)).to(device), clean.to(device)


def train(model, steps, device):
    """Yield each step's loss."""
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for step in range(steps):
        noisy, clean = noisy_and_clean(16, step + 1, device)
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(model(noisy), clean)
        loss.backward()
        optimizer.step()
        yield loss.item()


@torch.no_grad()
def show(model, device):
    noisy, clean = noisy_and_clean(16, 0, device)
    images = {"noisy": noisy, "restored": model(noisy).sigmoid(), "original": clean}
    for title, batch in images.items():
        print(f"\n{title}")
        for row in (batch[0, 0].clamp(0, 1) * 4).round().long().tolist():
            print("".join(" .:*#"[level] * 2 for level in row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Model().to(device)
    for step, loss in enumerate(train(model, parser.parse_args().steps, device)):
        if step % 40 == 0:
            print(f"step {step}: loss {loss:.4f}")
    show(model, device)
