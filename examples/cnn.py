"""A CNN with BatchNorm

Learns to tell four shapes apart in noisy images. This is plain PyTorch:
`webml run --torch examples/cnn.py` runs it on webml.
"""

import argparse

import torch
import torch.nn.functional as F
from _data import SHAPES, noise_like, shapes
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 16


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(block(1, 8), block(8, 16))
        self.classifier = nn.Linear(16 * 4 * 4, len(SHAPES))

    def forward(self, images):
        return self.classifier(self.features(images).flatten(1))


def noisy_shapes(count, seed):
    images, labels = shapes(count, seed)
    return images + 0.3 * noise_like(images, seed), labels


def train(model, steps, device):
    """Yield each step's loss."""
    loader = DataLoader(TensorDataset(*noisy_shapes(steps * BATCH, seed=0)), batch_size=BATCH)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    model.train()
    for images, labels in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.item()


@torch.no_grad()
def show(model, device):
    images, labels = noisy_shapes(64, seed=1)
    guesses = model.eval()(images.to(device)).argmax(1).cpu()
    print(f"accuracy on new images: {(guesses == labels).float().mean().item():.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Model().to(device)
    for step, loss in enumerate(train(model, parser.parse_args().steps, device)):
        if step % 10 == 0:
            print(f"step {step}: loss {loss:.4f}")
    show(model, device)
