"""Small data sets that need no download. NumPy draws them, so every framework sees the same."""

import numpy as np
import torch

SHAPES = ("disc", "ring", "square", "cross")

ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
TEENS = "sixteen seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"


def shapes(count, seed=0):
    """Return images (count, 1, 16, 16) of shapes in random places, and each one's class."""
    random = np.random.default_rng(seed)
    labels = random.integers(len(SHAPES), size=count)
    radius = random.uniform(3.5, 5.5, (count, 1, 1))
    y = abs(np.arange(16)[:, None] - random.uniform(6, 9, (count, 1, 1)))
    x = abs(np.arange(16) - random.uniform(6, 9, (count, 1, 1)))
    distance, box = np.hypot(x, y), np.maximum(x, y)
    cross = (box < radius) & (np.minimum(x, y) < 1)
    drawn = np.stack([distance < radius, abs(distance - radius) < 1, box < radius, cross])
    images = drawn[labels, np.arange(count), None].astype(np.float32)
    return torch.from_numpy(images), torch.from_numpy(labels)


def noise_like(images, seed):
    """Return Gaussian noise in the shape of `images`."""
    values = np.random.default_rng(seed).standard_normal(tuple(images.shape), np.float32)
    return torch.from_numpy(values)


def spell(number):
    """Return a number from 1 to 999 in words."""
    small, tens = f"{ONES} {TEENS}".split(), TENS.split()
    if number < 20:
        return small[number - 1]
    if number < 100:
        head, rest = tens[number // 10 - 2], number % 10
    else:
        head, rest = f"{small[number // 100 - 1]} hundred", number % 100
    return f"{head} {spell(rest)}" if rest else head


TEXT = ", ".join(spell(number) for number in range(1, 1000))
ALPHABET = sorted(set(TEXT))


def encode(text):
    """Return the number of each character."""
    return torch.tensor([ALPHABET.index(character) for character in text])


def decode(ids):
    """Undo `encode`."""
    return "".join(ALPHABET[number] for number in ids.tolist())


def text_batches(count, size, length):
    """Yield `count` batches (size, length) of counting, each with the characters that follow."""
    random = np.random.default_rng(0)
    ids = encode(TEXT).numpy()
    for _ in range(count):
        starts = random.integers(len(ids) - length, size=(size, 1))
        places = starts + np.arange(length)
        yield torch.from_numpy(ids[places]), torch.from_numpy(ids[places + 1])
