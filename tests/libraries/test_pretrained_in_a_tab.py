"""Unmodified transformers and peft with the hub's models: a tab on WebGPU beside PyTorch."""

import os
import sysconfig
import tempfile

import numpy as np
import pytest
from awkward_texts import TEXTS, mixed_texts
from side_by_side import plain
from transformers_tab import hosts_with_regex, load

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pretrained transformers")]

GPT2 = "distilbert/distilgpt2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZERS = [
    GPT2,
    SENTIMENT,
    CHAT,
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
]
REVIEWS = ["A warm, funny film.", "I wanted my two hours back!"]


@pytest.fixture(scope="module")
def tab(new_tab, tmp_path_factory):
    with hosts_with_regex(), new_tab() as tab:
        tab.timeout = 1800
        tab.call(load, tmp_path_factory.mktemp("store"), "transformers", "peft")
        yield tab


@pytest.fixture(scope="module")
def pytorch():
    """`pytorch(function, *arguments)` calls it in a process that has PyTorch and the libraries."""
    from library_process import Process

    process = Process("pytorch", sysconfig.get_path("purelib"))

    def call(function, *arguments):
        process.send(f"{__name__}.{function.__name__}", *arguments)
        result, failure = process.receive()
        assert failure is None, failure
        return result

    yield call
    process.close()


def array(tensor):
    return tensor.detach().cpu().numpy()


def continue_text(device):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    model = AutoModelForCausalLM.from_pretrained(GPT2, device_map=device)
    inputs = tokenizer("The café by the river", return_tensors="pt").to(device)
    with torch.no_grad():
        logits = model(**inputs).logits
    ids = model.generate(**inputs, max_new_tokens=4, do_sample=False)
    return inputs.input_ids.tolist(), array(logits), tokenizer.decode(ids[0]), logits.device.type


def load_weights():
    """Return by how many bytes Python's memory grew, and how many the weights have."""
    from pyodide_js import _module
    from transformers import GPT2LMHeadModel

    before = _module.HEAPU8.length
    model = GPT2LMHeadModel.from_pretrained(GPT2, device_map="cuda")
    return _module.HEAPU8.length - before, model.get_memory_footprint()


def test_the_weights_pass_through_pythons_memory_one_at_a_time(tab):
    grown, weights = tab.call(load_weights)
    print(f"{grown:,} bytes for {weights:,} of weights")
    assert grown < weights


def test_distilgpt2_has_pytorchs_logits_and_text(tab, pytorch):
    ids, logits, text, device = tab.call(continue_text, "cuda")
    their_ids, their_logits, their_text, _ = pytorch(continue_text, "cpu")
    print(repr(text), abs(logits - their_logits).max())
    assert (ids, text, device) == (their_ids, their_text, "cuda")
    np.testing.assert_allclose(logits, their_logits, rtol=0, atol=2e-3)


def classify(device):
    import torch
    from transformers import pipeline

    classifier = pipeline("sentiment-analysis", SENTIMENT, device=device)
    inputs = classifier.tokenizer(REVIEWS, padding=True, return_tensors="pt").to(device)
    with torch.no_grad():
        logits = classifier.model(**inputs).logits
    return inputs.input_ids.tolist(), array(logits), classifier(REVIEWS), logits.device.type


def test_the_sentiment_pipeline_answers_as_on_pytorch(tab, pytorch):
    ids, logits, answers, device = tab.call(classify, "cuda")
    their_ids, their_logits, expected, _ = pytorch(classify, "cpu")
    print(answers, abs(logits - their_logits).max())
    assert (ids, device) == (their_ids, "cuda")
    np.testing.assert_allclose(logits, their_logits, rtol=0, atol=2e-3)
    assert answers == [
        each | {"score": pytest.approx(each["score"], abs=1e-4)} for each in expected
    ]


def step_with_lora(device):
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(GPT2)("The café by the river", return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(GPT2)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(model, config).to(device).eval()
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.1)
    inputs = inputs.to(device)
    loss = model(**inputs, labels=inputs.input_ids).loss
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        return loss.item(), model(**inputs, labels=inputs.input_ids).loss.item()


def test_a_lora_step_has_pytorchs_loss(tab, pytorch):
    losses, expected = tab.call(step_with_lora, "cuda"), pytorch(step_with_lora, "cpu")
    print(losses, expected)
    assert expected[1] < expected[0] - 0.01
    assert losses == pytest.approx(expected, abs=2e-4)


def tokenize(name):
    from transformers import AddedToken, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    texts = TEXTS + mixed_texts(100)
    wanted = ["offsets_mapping", "special_tokens_mask", "token_type_ids"]
    everything = {f"return_{each}": True for each in wanted}
    results = {"single": tokenizer(texts, **everything)}
    results["decoded"] = [
        tokenizer.decode(results["single"].input_ids, skips) for skips in (False, True)
    ]
    tokenizer.add_special_tokens({"pad_token": "<filler>"})
    tokenizer.add_tokens(["Café", AddedToken("world", lstrip=True)])
    windows = {"truncation": "only_second", "max_length": 24, "stride": 5, "padding": "max_length"}
    results["pairs"] = tokenizer(
        ["Who?"] * len(TEXTS), TEXTS, return_overflowing_tokens=True, **windows, **everything
    )
    results["words"] = tokenizer(TEXTS[2].split(), is_split_into_words=True, **everything)
    for key in ("single", "pairs", "words"):
        encodings = results[key].encodings
        results[key] = dict(results[key]), [(e.word_ids, e.sequence_ids) for e in encodings]
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": TEXTS[2]}]
        results["chat"] = dict(tokenizer.apply_chat_template(chat, add_generation_prompt=True))
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        results["files"] = sorted(os.listdir(folder))
        results["reopened"] = AutoTokenizer.from_pretrained(folder)(texts).input_ids
    return results | {"size": len(tokenizer), "class": type(tokenizer).__name__}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_an_auto_tokenizer_gives_what_the_real_one_does(tab, pytorch, name):
    found, expected = plain(tab.call(tokenize, name)), pytorch(tokenize, name)
    for key in expected:
        assert found[key] == expected[key], key


def find_names(device):
    from transformers import pipeline

    finder = pipeline("ner", "dslim/bert-base-NER", aggregation_strategy="simple", device=device)
    found = finder("Zoë 🙂 flew to São Paulo.")
    return [(each["entity_group"], each["word"], each["start"], each["end"]) for each in found]


def test_the_token_classification_pipeline_has_the_right_offsets(tab, pytorch):
    expected = pytorch(find_names, "cpu")
    assert expected
    assert plain(tab.call(find_names, "cuda")) == expected
