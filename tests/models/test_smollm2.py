"""The real SmolLM2, against transformers and its own tokenizer.json.

WEBML_SMOLLM2_REFERENCE may name a JSON file of recorded figures, laid out as `compute_reference`
returns them. Without it they are computed here.
"""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import webml
from webml.models import Conversation, load_model, load_tokenizer

pytestmark = pytest.mark.slow

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
TEXTS = ["I'LL go.", "a  1   22\n\n3 ²½", "你好 🙂\r\n", "<|im_start|>user<|im_", "a\x04b", ""]
MESSAGES = [{"role": "user", "content": "Tell me about the sea."}]


def compute_reference():
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = Tokenizer.from_pretrained(NAME)  # AutoTokenizer leaves out a step for digits.
    options = {"add_generation_prompt": True, "tokenize": False}
    text = AutoTokenizer.from_pretrained(NAME).apply_chat_template(MESSAGES, **options)
    ids = tokenizer.encode(text).ids
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    with torch.no_grad():
        values, indices = model(torch.tensor([ids])).logits[0, -1].topk(10)
    new_ids = model.generate(torch.tensor([ids]), max_new_tokens=12)[0, len(ids) :].tolist()
    top = {"top_ids": indices.tolist(), "top_logits": values.tolist()}
    return {
        "tokenizer": [{"text": each, "ids": tokenizer.encode(each).ids} for each in TEXTS],
        "chat": [{"messages": MESSAGES, "text": text, "ids": ids}],
        "last_position_logits": [{"ids": ids, **top}],
        "greedy": [{"prompt_ids": ids, "new_ids": new_ids, "text": tokenizer.decode(new_ids)}],
    }


@pytest.fixture(scope="module")
def reference():
    path = os.environ.get("WEBML_SMOLLM2_REFERENCE")
    return json.loads(Path(path).read_text()) if path else compute_reference()


def check(device, reference):
    tokenizer = load_tokenizer(NAME, progress=False)
    with warnings.catch_warnings(action="ignore"):  # Some bytes have no token.
        for case in reference["tokenizer"]:
            assert tokenizer.encode(case["text"]) == case["ids"], case["text"]
    for case in reference["chat"]:
        assert tokenizer.apply_chat_template(case["messages"], True) == case["ids"]
        assert tokenizer.apply_chat_template(case["messages"], True, tokenize=False) == case["text"]

    model = load_model(NAME, device, progress=False).requires_grad_(False)
    errors = []
    for case in reference["last_position_logits"]:
        logits = model.head(model.features(webml.tensor([case["ids"]], device=device))[0, -1])
        errors += abs(logits.cpu().numpy()[case["top_ids"]] - case["top_logits"]).tolist()
    *others, last = reference["greedy"]
    for case in others:
        ids = model.generate(webml.tensor([case["prompt_ids"]]), len(case["new_ids"]), 0)
        assert ids[0].tolist() == case["prompt_ids"] + case["new_ids"]
    chat = Conversation(model, tokenizer, temperature=0, max_new_tokens=len(last["new_ids"]))
    chat.messages += reference["chat"][-1]["messages"]
    assert "".join(reply := chat.regenerate()) == last["text"]
    assert (reply.prompt_ids, reply.ids) == (last["prompt_ids"], last["new_ids"])
    return np.max(errors)


def test_ids_templates_logits_and_greedy_tokens(run, reference):
    error = run(check, reference)
    print(f"The largest error of a logit is {error:.1e}.")
    assert error < 2e-3


def chat_within_default_limits():
    from webml._files.waiting import block

    block(webml.webgpu.reset(default_limits=True), "await")
    model, tokenizer = load_model(LARGER, "webgpu", progress=False), load_tokenizer(LARGER)
    chat = Conversation(model, tokenizer, "Be brief.", temperature=0, max_new_tokens=5)
    text = "".join(reply := chat.send("Hi"))
    print(f"{text!r}, with {webml.webgpu.stats()['peak_bytes'] / 2**30:.2f} GiB.")
    return webml.webgpu.info()["limits"], reply.prompt_ids, reply.ids


def test_the_larger_model_chats_within_the_default_limits(new_tab):
    import torch
    from transformers import AutoModelForCausalLM

    with new_tab() as tab:
        tab.timeout = 3600
        limits, prompt, ids = tab.call(chat_within_default_limits)
    model = AutoModelForCausalLM.from_pretrained(LARGER, dtype=torch.float32)
    assert limits["maxStorageBufferBindingSize"] == 128 * 2**20 < model.lm_head.weight.nbytes
    assert [prompt + ids] == model.generate(torch.tensor([prompt]), max_new_tokens=5).tolist()
