"""Batches of a text, and the trainer on data of another kind."""

import asyncio

import numpy as np
import pytest
from small_gpt import CONFIG, SETTINGS, random_ids

import webml
from webml.models import GPT2, CharTokenizer
from webml.training import TextData, TextError, Trainer


@pytest.mark.parametrize(("context", "needed"), [(1, 11), (16, 19), (64, 73)])
def test_a_short_text_is_told_what_it_needs(context, needed):
    with pytest.raises(TextError, match=f"too short.*at least {needed};"):
        TextData(range(needed - 1), context)
    data = TextData(range(needed), context)
    assert data.batch(0, 2)[0].shape == (2, context)
    assert len(list(data.validation_batches(2, 1000))) == 1


def test_batches_keep_to_their_part_of_the_text():
    data = TextData(range(100), context=4)
    ids, targets = data.batch(0, 2000)
    assert (targets == ids + 1).all()
    assert (ids.min().item(), targets.max().item()) == (0, 89)
    [(ids, targets)] = data.validation_batches(8, 1000)
    assert ids.flatten().tolist() == list(range(90, 98))


class PartlyIgnored:
    """Four sequences, which have from 0 to 16 targets that count, and others at each step."""

    tokens = random_ids(4 * 17)

    def batch(self, step, size, device=None):
        rows = self.tokens.reshape(4, 17)
        counts = np.roll([[0], [3], [9], [16]], step)
        targets = np.where(np.arange(16) < counts, rows[:, 1:], -100)
        return webml.tensor(rows[:, :-1], device=device), webml.tensor(targets, device=device)

    def validation_batches(self, size, max_tokens, device=None):
        ids, targets = self.batch(0, 4, device)
        return zip(ids.split(size), targets.split(size), strict=True)

    def weigh(self, targets):
        return (targets != -100).sum()


async def losses_on_partly_ignored(device, micro_batch_size):
    webml.manual_seed(0)
    settings = SETTINGS.replace(micro_batch_size=micro_batch_size, steps=6, validate_every=6)
    trainer = Trainer(GPT2(CONFIG, device=device), CharTokenizer("a"), PartlyIgnored(), settings)
    await trainer.train()
    return [*trainer.history["train"], *(loss for _, loss in trainer.history["validation"])]


@pytest.mark.backends("cpu")
def test_each_target_counts_the_same_however_a_batch_is_split(run):
    whole = asyncio.run(losses_on_partly_ignored("cpu", None))
    assert whole[-1] < whole[-2] - 0.5
    for size in (3, 1):  # Each leaves some micro-batch without a target that counts.
        np.testing.assert_allclose(run(losses_on_partly_ignored, size), whole, atol=1e-4)
