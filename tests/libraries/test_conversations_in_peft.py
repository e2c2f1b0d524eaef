"""The trainer's LoRA steps on conversations, beside peft's on PyTorch."""

import asyncio
import json
import sysconfig
from contextlib import closing

import numpy as np
import pytest
import small_gpt
import small_llama
from library_process import Process

from webml.models import LoRALinear
from webml.training import Trainer, read_conversations

CHATS = [
    [
        {"role": "user", "content": f"What is {n}?"},
        {"role": "assistant", "content": "It is " + "very " * (n % 7 * 2) + "odd."},
    ]
    for n in range(24)
]


def adapters_of(model):
    """Yield each matrix by its name, with the layers that webml joins taken apart."""
    for path, layer in model.named_modules():
        if isinstance(layer, LoRALinear):
            parent, _, name = path.rpartition(".")
            parts = layer.parts or {name: layer.out_features}
            downs, ups = layer.lora_a.chunk(len(parts)), layer.lora_b.split([*parts.values()])
            for part, down, up in zip(parts, downs, ups, strict=True):
                yield f"{parent}.{part}.lora_a", down.tolist()
                yield f"{parent}.{part}.lora_b", up.tolist()


def losses_in_peft(folder, adapters, batches, rates):
    """The conversations are tokenized, masked and padded afresh here."""
    import peft
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoTokenizer

    options = peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear")
    model = peft.get_peft_model(small_gpt.reference_model(folder), options)
    weights = {name: each for name, each in model.named_parameters() if each.requires_grad}
    for name, weight in weights.items():
        name = name.removeprefix("base_model.model.model.").removesuffix(".default.weight")
        weight.data = torch.tensor(adapters[name.lower()])
    template = AutoTokenizer.from_pretrained(folder).apply_chat_template
    optimizer = torch.optim.AdamW(weights.values(), betas=(0.9, 0.99), weight_decay=0.1)
    losses = []
    for batch, rate in zip(batches, rates, strict=True):
        rows, labels = [], []
        for messages in batch:
            ids = template(messages)["input_ids"][:-1]  # A line break follows the end token.
            asked = len(template(messages[:1], add_generation_prompt=True)["input_ids"])
            rows.append(torch.tensor(ids))
            labels.append(torch.tensor([-100] * asked + ids[asked:]))
        assert len(set(map(len, rows))) > 1
        loss = model(pad_sequence(rows, True), labels=pad_sequence(labels, True, -100)).loss
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.slow
def test_ten_lora_steps_on_conversations_of_unequal_length(tmp_path):
    small_llama.write_model(tmp_path)
    settings = small_gpt.SETTINGS.replace(
        init=str(tmp_path), context=128, lora_rank=2, micro_batch_size=3
    )
    file = json.dumps([{"messages": messages} for messages in CHATS]).encode()
    conversations = read_conversations([("chats.json", file)])
    trainer = asyncio.run(Trainer.create(conversations, settings, device="cpu"))
    adapters = dict(adapters_of(trainer.model))
    asyncio.run(trainer.train())

    def conversation_in(ids):
        return next(each for each in CHATS if each[0]["content"] in trainer.tokenizer.decode(ids))

    batches = [list(map(conversation_in, trainer.data.batch(step, 4)[0])) for step in range(10)]
    rates = list(map(settings.learning_rate_at, range(10)))
    with closing(Process("pytorch", sysconfig.get_path("purelib"))) as pytorch:
        pytorch.send(f"{__name__}.losses_in_peft", str(tmp_path), adapters, batches, rates)
        losses, failure = pytorch.receive()
    assert failure is None, failure
    assert losses[-1] < losses[0] - 0.5
    print(
        f"The largest difference is {abs(np.subtract(trainer.history['train'], losses)).max():.1e}."
    )
    np.testing.assert_allclose(trainer.history["train"], losses, atol=1e-3, rtol=0)
