"""The real GPT-2 and DistilGPT-2, against transformers.

WEBML_GPT2_REFERENCE may name a JSON file of recorded figures, laid out as `compute_reference`
returns them. Without it they are computed here.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from language_reference import language_reference

import webml
from webml.backends.webgpu import backend
from webml.backends.webgpu.target import HARDWARE_STYLE, Target
from webml.backends.webgpu.tuning import MatmulTile, TimedTile
from webml.models import GPT2, GPT2Tokenizer

pytestmark = pytest.mark.slow

GPT2_NAME = "openai-community/gpt2"
NAMES = [GPT2_NAME, "distilbert/distilgpt2"]


def compute_reference():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2_NAME)
    texts = ["I'M don't", "a  b\n\nc\n\n", "x² ½ é 😀 東京\r\n", "## ###x", language_reference()]
    prompt = "The lighthouse keeper opened the door and"
    reference = {
        "tokenizer": [{"text": text, "ids": tokenizer.encode(text)} for text in texts],
        "prompt": prompt,
        "prompt_ids": tokenizer.encode(prompt),
        "overfit_tokens": tokenizer.encode(language_reference()[:3000])[:257],
    }
    ids = torch.tensor([reference["prompt_ids"]])
    for name in NAMES:
        model = AutoModelForCausalLM.from_pretrained(name).eval()
        top = model(ids).logits[0, -1].topk(10)
        greedy = model.generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :]
        reference[name] = {
            "last_top10_ids": top.indices.tolist(),
            "last_top10_logits": top.values.tolist(),
            "greedy_text": tokenizer.decode(greedy),
        }
        if name == GPT2_NAME:

            def loss(x, y, model=model):
                return torch.nn.functional.cross_entropy(model(x).logits.flatten(0, 1), y.flatten())

            tokens = torch.tensor(reference["overfit_tokens"])
            reference[name]["overfit_losses"] = overfit(torch, model, loss, tokens, 10)
    return reference


def overfit(framework, model, loss_of, tokens, steps):
    optimizer = framework.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01)
    losses = []
    for step in range(steps):
        loss = loss_of(tokens[:-1].view(4, 64), tokens[1:].view(4, 64))
        losses.append(loss.item())
        if step < steps - 1:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return losses


@pytest.fixture(scope="module")
def reference():
    path = os.environ.get("WEBML_GPT2_REFERENCE")
    return json.loads(Path(path).read_text()) if path else compute_reference()


@pytest.fixture
def patient_tab(new_tab):
    with new_tab() as tab:
        tab.timeout = 4 * 3600
        yield tab


def predict(name, texts, prompt):
    tokenizer = GPT2Tokenizer.from_pretrained(name)
    model = GPT2.from_pretrained(name, device="webgpu")
    ids = webml.tensor([tokenizer.encode(prompt)], device="webgpu")
    with webml.no_grad():
        logits = model(ids)[0, -1].cpu().numpy()
    new = model.generate(ids, max_new_tokens=20, temperature=0)[0, ids.shape[1] :]
    emoji = tokenizer.pieces([47249, 222])
    return [tokenizer.encode(text) for text in texts], logits, tokenizer.decode(new), emoji


@pytest.mark.parametrize("name", NAMES)
def test_ids_logits_and_greedy_text_in_chromium(patient_tab, reference, name):
    cases = [*reference["tokenizer"], {"text": reference["prompt"], "ids": reference["prompt_ids"]}]
    texts = [case["text"] for case in cases]
    ids, logits, greedy, emoji = patient_tab.call(predict, name, texts, reference["prompt"])
    expected = reference[name]
    error = abs(logits[expected["last_top10_ids"]] - expected["last_top10_logits"]).max()
    print(f"{name}: largest logit error {error:.1e}")
    assert ids == [case["ids"] for case in cases]
    assert np.argsort(-logits)[:10].tolist() == expected["last_top10_ids"]
    assert error < 2e-3
    assert greedy == expected["greedy_text"]
    assert emoji == ["", "😀"]


def perplexities(tokens):
    ids = webml.tensor([tokens])
    results = []
    for dtype in (webml.float32, webml.float16):
        model = GPT2.from_pretrained(GPT2_NAME, dtype=dtype)
        with webml.no_grad():
            loss = webml.nn.functional.cross_entropy(model(ids[:, :-1])[0].float(), ids[0, 1:])
        size = sum(weight.numel() * weight.element_size() for weight in model.parameters())
        results.append((loss.exp().item(), size))
    return results


def test_half_precision_weights_keep_the_perplexity():
    tokens = GPT2Tokenizer.from_pretrained(GPT2_NAME).encode(language_reference()[:9000])[:1025]
    (full, _), (half, size) = perplexities(tokens)
    print(f"perplexity {full:.3f} in float32 and {half:.3f} in float16, from {size:,} bytes")
    assert half == pytest.approx(full, rel=0.01)
    assert size <= 300e6


def fine_tune(device, tokens, steps):
    model = GPT2.from_pretrained(GPT2_NAME, device=device)
    return overfit(webml, model, model.loss, webml.tensor(tokens, device=device), steps)


def check_losses(losses, reference):
    error = abs(np.subtract(losses, reference[GPT2_NAME]["overfit_losses"][: len(losses)])).max()
    print(f"losses {np.round(losses, 5).tolist()}, largest error {error:.1e}")
    assert error < 1e-2


def test_ten_fine_tuning_losses_on_the_cpu(reference):
    check_losses(fine_tune("cpu", reference["overfit_tokens"], 10), reference)


async def within_default_limits(prompt_ids, tokens):
    await webml.webgpu.reset(default_limits=True)
    results = []
    for device in ("webgpu", "cpu"):
        model = GPT2.from_pretrained("distilgpt2", device=device)
        new = model.generate(webml.tensor([prompt_ids]), 3, temperature=0).tolist()
        ids = webml.tensor([tokens[:9]], device=device)
        optimizer = webml.optim.AdamW(model.parameters(), lr=1e-4)
        model.loss(ids[:, :-1], ids[:, 1:]).backward()
        webml.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        with webml.no_grad():
            results.append((new, model.loss(ids[:, :-1], ids[:, 1:]).item()))
        del model, optimizer
    return results


def test_an_embedding_larger_than_a_binding_in_chromium(patient_tab, reference):
    arguments = reference["prompt_ids"], reference["overfit_tokens"]
    (new, loss), (expected, expected_loss) = patient_tab.call(within_default_limits, *arguments)
    assert new == expected
    assert loss == pytest.approx(expected_loss, abs=1e-2)


def use_hardware_kernels():
    """A software adapter's own kernels compile quickly, but would need an hour for this model."""
    target = backend.device.target
    if target.adapter.is_software:
        matmul = (TimedTile(MatmulTile(64, 64, 16, 8, 8), 1, 1),)
        tuning = target.tuning._replace(matmul=matmul, has_slow_barriers=False)
        backend.retarget(Target(target.adapter, tuning, HARDWARE_STYLE))


def test_two_fine_tuning_losses_in_chromium(patient_tab, reference):
    patient_tab.call(use_hardware_kernels)
    check_losses(patient_tab.call(fine_tune, "webgpu", reference["overfit_tokens"], 2), reference)
