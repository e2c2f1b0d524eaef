"""The model and its training, against transformers and PyTorch, on every backend."""

import numpy as np
import pytest
import small_gpt
from small_gpt import CONFIG, SETTINGS, TEXT, random_ids

import webml
from webml.models import (
    GPT2,
    GPT2Config,
    add_lora,
    attention_maps,
    load_tokenizer,
    token_probabilities,
)
from webml.training import TextData, Trainer


@pytest.fixture
def folder(tmp_path):
    return small_gpt.write_model(tmp_path / "model")


def load_and_save(device, folder, ids):
    model = GPT2.from_pretrained(folder, device=device)
    model.save_pretrained(folder.parent / "saved")
    return model(webml.tensor(ids, device=device)).detach().cpu().numpy()


@pytest.mark.backends("cpu")
def test_logits_and_saved_weights_are_those_of_transformers(run, folder):
    ids = random_ids(4, 16)
    logits = run(load_and_save, folder, ids)
    expected = small_gpt.reference_logits(folder, ids)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    saved = small_gpt.reference_logits(folder.parent / "saved", ids)
    np.testing.assert_array_equal(saved, expected)


async def train_ten_steps(device, folder, changes):
    settings = SETTINGS.replace(init=str(folder), **changes)
    trainer = await Trainer.create(TEXT, settings, device=device)
    await trainer.train()
    return trainer.history["train"]


def pytorch_losses(folder):
    import torch

    model = small_gpt.reference_model(folder)
    data = TextData(small_gpt.trained_tokenizer().encode(TEXT).ids, SETTINGS.context)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    rates = [1e-2 * n / 3 for n in (1, 2, 3)]
    rates += [1e-3 + 9e-3 * (1 + np.cos(np.pi * n / 7)) / 2 for n in range(7)]
    losses = []
    for step, rate in enumerate(rates):
        ids, targets = (torch.tensor(part.numpy()) for part in data.batch(step, 4))
        for group in optimizer.param_groups:
            group["lr"] = rate
        loss = torch.nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    "changes",
    [{}, {"micro_batch_size": 3, "activation_checkpointing": True}],
    ids=["plain", "saving memory"],
)
@pytest.mark.backends("cpu")
def test_ten_steps_match_pytorch(run, folder, changes):
    expected = pytorch_losses(folder)
    assert expected[-1] < expected[0] - 1
    np.testing.assert_allclose(run(train_ten_steps, folder, changes), expected, atol=1e-4, rtol=0)


async def adapt_and_export(device, folder, ids):
    settings = SETTINGS.replace(init=str(folder), lora_rank=4, steps=4)
    trainer = await Trainer.create(TEXT, settings, device=device)
    before = await small_gpt.weights_of(trainer.model)
    await trainer.train()
    await trainer.export_model(folder.parent / "merged")
    after = await small_gpt.weights_of(trainer.model)
    changed = {name.rpartition(".")[2] for name in after if (after[name] != before[name]).any()}
    return changed, await trainer.model(webml.tensor(ids, device=device)).detach().read()


@pytest.mark.backends("cpu")
def test_lora_trains_only_adapters_and_is_merged_on_export(run, folder):
    ids = random_ids(4, 16)
    changed, logits = run(adapt_and_export, folder, ids)
    assert changed == {"lora_a", "lora_b"}
    merged = small_gpt.reference_logits(folder.parent / "merged", ids)
    np.testing.assert_allclose(merged, logits, atol=1e-4)
    assert abs(merged - small_gpt.reference_logits(folder, ids)).max() > 0.1


def test_lora_starts_as_the_base_model(folder):
    model = GPT2.from_pretrained(folder)
    ids = webml.tensor(random_ids(1, 5))
    before = model(ids)
    add_lora(model, rank=2)
    assert webml.equal(model(ids), before)
    with pytest.raises(ValueError, match="already has adapters"):
        add_lora(model)


async def look_inside(device, folder, ids):
    model = GPT2.from_pretrained(folder, device=device, dropout=0.5).train()
    items = await token_probabilities(model, load_tokenizer(folder), ids, alternatives=3)
    return items, await attention_maps(model, ids, layer=1), model.training


@pytest.mark.backends("cpu")
def test_probabilities_and_attention_maps(run, folder):
    import torch

    ids = random_ids(20).tolist()
    items, maps, still_training = run(look_inside, folder, ids)
    assert still_training
    assert [item["id"] for item in items] == ids
    assert items[0]["probability"] is None
    reference = small_gpt.reference_model(folder).requires_grad_(False)
    for place in range(1, 20):
        start = 0 if place <= 16 else 8
        expected = reference(torch.tensor([ids[start:place]])).logits[0, -1].softmax(-1)
        assert items[place]["probability"] == pytest.approx(expected[ids[place]].item(), rel=1e-3)
        others = [other["id"] for other in items[place]["alternatives"]]
        assert others == expected.topk(3).indices.tolist()
    attentions = reference(torch.tensor([ids[-16:]]), output_attentions=True).attentions
    np.testing.assert_allclose(maps, attentions[1][0], atol=1e-5)


def test_a_new_model_is_initialized_as_gpt2_was():
    webml.manual_seed(0)
    model = GPT2(GPT2Config(vocab_size=500, n_positions=64, n_embd=64, n_layer=8, n_head=2))
    weights = {name: weight.detach().numpy() for name, weight in model.named_parameters()}
    for name in ("wte.weight", "wpe.weight", "h.0.attn.c_attn.weight", "h.7.mlp.c_fc.weight"):
        assert weights[name].std() == pytest.approx(0.02, rel=0.05)
    assert weights["h.3.mlp.c_proj.weight"].std() == pytest.approx(0.005, rel=0.05)
    assert not any(weights[name].any() for name in weights if name.endswith("bias"))
    assert (weights["ln_f.weight"] == 1).all()


def test_bad_shapes_are_named():
    model = GPT2(CONFIG)
    with pytest.raises(ValueError, match=r"time from 1 to 16, got \(1, 17\)"):
        model(webml.zeros(1, 17, dtype=webml.int64))
    with pytest.raises(ValueError, match="but targets"):
        model.loss(webml.zeros(2, 3, dtype=webml.int64), webml.zeros(3, 2, dtype=webml.int64))
    with pytest.raises(ValueError, match="multiple of n_head"):
        GPT2Config(n_embd=10, n_head=3)
