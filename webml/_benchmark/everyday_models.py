"""Models of the kinds that people train every day, in plain PyTorch.

webml runs this file under `alias_torch`. Each function takes `size`, which picks between the full
size of something and a toy one, and returns a model with the shapes of a batch for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Size = Callable[[int, int], int]


class Data(NamedTuple):
    """One example: integers below `limit`, or without a limit normal values."""

    shape: tuple[int, ...]
    limit: int = 0


class Task(NamedTuple):
    model: nn.Module
    batch: int
    inputs: Data
    targets: Data = Data((), 10)


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return F.mse_loss(outputs, targets)
    return F.cross_entropy(outputs.flatten(0, -2), targets.flatten())


def _language(model: nn.Module, batch: int, length: int, words: int) -> Task:
    return Task(model, batch, Data((length,), words), Data((length,), words))


def mlp(size: Size) -> Task:
    layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)]
    return Task(nn.Sequential(*layers), size(128, 2), Data((784,)))


def small_cnn(size: Size) -> Task:
    width = size(32, 4)
    model = nn.Sequential(
        nn.Conv2d(1, width, 3),
        nn.ReLU(),
        nn.Conv2d(width, 2 * width, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(2 * width * 12 * 12, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )
    return Task(model, size(64, 2), Data((1, 28, 28)))


def depthwise(size: Size) -> Task:
    """A MobileNet."""
    stages = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1), (512, 1)]
    width, side = 32, size(128, 8)
    layers = [nn.Conv2d(3, width, 3, 2, 1)]
    for outputs, stride in stages[: size(8, 2)]:
        filters = nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False)
        layers += [filters, nn.BatchNorm2d(width), nn.ReLU6()]
        layers += [nn.Conv2d(width, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU6()]
        width = outputs
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))
    return Task(model, size(64, 2), Data((3, side, side)))


def generator(size: Size) -> Task:
    """That of a DCGAN."""
    widths = [factor * size(64, 2) for factor in (8, 4, 2, 1)]
    layers = [nn.ConvTranspose2d(100, widths[0], 4, bias=False)]
    for inputs, outputs in zip(widths, [*widths[1:], 3], strict=True):
        enlarge = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
        layers += [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), enlarge]
    model = nn.Sequential(*layers, nn.Tanh())
    return Task(model, size(128, 2), Data((100, 1, 1)), Data((3, 64, 64)))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.GroupNorm(8, inputs),
            nn.SiLU(),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.GroupNorm(8, outputs),
            nn.SiLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
        )
        self.skip = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.skip(x)


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, width, 3, padding=1)
        self.down = nn.ModuleList(
            [Residual(width, width), Residual(width, 2 * width), Residual(2 * width, 4 * width)]
        )
        self.up = nn.ModuleList([Residual(6 * width, 2 * width), Residual(3 * width, width)])
        self.last = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](self.first(x))]
        for block in self.down[1:]:
            skips.append(block(F.avg_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.last(x)


def unet(size: Size) -> Task:
    image = Data((3, size(32, 8), size(32, 8)))
    return Task(UNet(size(64, 8)), size(64, 1), image, image)


class WordModel(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True)
        self.head = nn.Linear(width, words)

    def forward(self, ids: Tensor) -> Tensor:
        states, _ = self.lstm(self.embed(ids))
        return self.head(states)


def lstm(size: Size) -> Task:
    words = size(10000, 50)
    return _language(WordModel(words, size(512, 8)), size(32, 2), size(64, 4), words)


def _encoder(width: int, heads: int, depth: int, *, norm_first: bool) -> nn.Module:
    layer = nn.TransformerEncoderLayer(
        width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=norm_first
    )
    return nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)


class VisionTransformer(nn.Module):
    def __init__(self, width: int, depth: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.positions = nn.Parameter(torch.zeros(1, (side // 16) ** 2 + 1, width))
        self.encoder = _encoder(width, 3, depth, norm_first=True)
        self.head = nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        tokens = F.pad(self.patches(images).flatten(2).transpose(1, 2), (0, 0, 1, 0))
        return self.head(self.encoder(tokens + self.positions)[:, 0])


def vit(size: Size) -> Task:
    side = size(224, 32)
    model = VisionTransformer(size(192, 12), size(12, 1), side)
    return Task(model, size(64, 1), Data((3, side, side)))


class HeadByHeadBlock(nn.Module):
    """A transformer's block as tutorials write it, with a matrix of scores for each head."""

    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.heads = nn.ModuleList(
            nn.ModuleList(nn.Linear(width, width // heads, bias=False) for _ in "qkv")
            for _ in range(heads)
        )
        self.output = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.register_buffer("seen", torch.tril(torch.ones(length, length)))

    def forward(self, x: Tensor) -> Tensor:
        normalized, mixed = self.attention_norm(x), []
        for head in self.heads:
            query, key, value = (layer(normalized) for layer in head)
            scores = query @ key.transpose(-2, -1) * key.shape[-1] ** -0.5
            mixed.append(F.softmax(scores.masked_fill(self.seen == 0, -math.inf), dim=-1) @ value)
        x = x + self.output(torch.cat(mixed, -1))
        return x + self.mlp(self.mlp_norm(x))


def attention_by_hand(size: Size) -> Task:
    words, width, length = 65, size(384, 12), size(256, 4)
    blocks = [HeadByHeadBlock(width, 6, length) for _ in range(size(6, 1))]
    model = nn.Sequential(nn.Embedding(words, width), *blocks, nn.Linear(width, words))
    return _language(model, size(64, 2), length, words)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


class LlamaBlock(nn.Module):
    """Nine heads, of which three at a time share their keys and values."""

    def __init__(self, width: int, hidden: int, length: int) -> None:
        super().__init__()
        self.head_size = width // 9
        self.attention_norm = RMSNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width // 3, bias=False)
        self.value = nn.Linear(width, width // 3, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.mlp_norm = RMSNorm(width)
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)
        frequencies = 1e5 ** -(torch.arange(0, self.head_size, 2).float() / self.head_size)
        angles = torch.outer(torch.arange(length).float(), frequencies)
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", angles.sin().repeat(1, 2))

    def rotate(self, x: Tensor) -> Tensor:
        half = self.head_size // 2
        return x * self.cos + torch.cat((-x[..., half:], x[..., :half]), -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.attention_norm(x)
        query, key, value = (
            layer(normalized).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        key, value = (each.repeat_interleave(3, 1) for each in (self.rotate(key), value))
        mixed = F.scaled_dot_product_attention(self.rotate(query), key, value, is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        normalized = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normalized)) * self.up(normalized))


def llama(size: Size) -> Task:
    """SmolLM2-135M with a head of its own, which makes 163 million parameters."""
    words, width, length = size(49152, 50), size(576, 36), size(512, 4)
    blocks = [LlamaBlock(width, size(1536, 16), length) for _ in range(size(30, 1))]
    head = nn.Linear(width, words, bias=False)
    model = nn.Sequential(nn.Embedding(words, width), *blocks, RMSNorm(width), head)
    return _language(model, size(4, 1), length, words)


class TextClassifier(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width // 2)
        self.gru = nn.GRU(width // 2, width, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 10)

    def forward(self, ids: Tensor) -> Tensor:
        states, _ = self.gru(self.embed(ids))
        return self.head(states.mean(1))


def gru(size: Size) -> Task:
    return Task(TextClassifier(1000, size(256, 8)), size(64, 2), Data((size(100, 4),), 1000))


def conv1d(size: Size) -> Task:
    width = size(128, 8)
    layers = [nn.Conv1d(1, width, 3, padding=1)]
    for dilation in (2**power for power in range(size(6, 2))):
        layers += [nn.ReLU(), nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 10))
    return Task(model, size(32, 2), Data((1, size(1024, 16))))


def embeddings(size: Size) -> Task:
    rows = size(1_000_000, 100)
    model = nn.Sequential(
        nn.Embedding(rows, 64), nn.Flatten(), nn.Linear(8 * 64, 256), nn.ReLU(), nn.Linear(256, 10)
    )
    return Task(model, size(4096, 4), Data((8,), rows))


def changing_length(size: Size) -> Task:
    """An encoder, with the longest batch that it gets."""
    words, width = 1000, size(256, 16)
    encoder = _encoder(width, 4, size(4, 1), norm_first=False)
    model = nn.Sequential(nn.Embedding(words, width), encoder, nn.Linear(width, words))
    return _language(model, size(32, 1), size(256, 16), words)
