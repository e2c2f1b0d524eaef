"""Generation, against a plain loop over transformers' model."""

import asyncio
import gc

import numpy as np
import pytest
import small_gpt
from small_gpt import CONFIG, random_ids

import webml
from webml.models import (
    GPT2,
    CharTokenizer,
    GPT2Config,
    generation,
    load_tokenizer,
    stream_text,
    token_probabilities,
)


@pytest.fixture
def folder(tmp_path):
    return small_gpt.write_model(tmp_path / "model")


def plain_greedy(folder, ids, count, stride=1):
    import torch

    model = small_gpt.reference_model(folder)
    model.requires_grad_(False)
    ids = torch.tensor(ids)
    start = max(0, ids.shape[1] - CONFIG.n_positions)
    for _ in range(count):
        if ids.shape[1] - start > CONFIG.n_positions:
            start += stride
        ids = torch.cat([ids, model(ids[:, start:]).logits[:, -1:].argmax(-1)], dim=1)
    return ids.tolist()


def generate_greedily(device, folder, cases):
    model = GPT2.from_pretrained(folder, device=device, dropout=0.5).train()
    return [
        model.generate(webml.tensor(ids, device=device), count, 0, window_stride=stride).tolist()
        for ids, count, stride in cases
    ]


@pytest.mark.backends("cpu")
def test_greedy_within_and_past_the_context(run, folder):
    cases = [
        (random_ids(2, 5), 14, 1),
        (random_ids(2, 1, seed=1), 30, 6),
        (random_ids(2, 20, seed=2), 2, 1),
        (random_ids(2, 3), 0, 1),
    ]
    assert run(generate_greedily, folder, cases) == [plain_greedy(folder, *case) for case in cases]


def test_replayed_steps_and_a_slide_match_on_a_gpu(run_gpu, folder):
    # One sequence and short prompts, as below, so that these tests share their kernels.
    case = random_ids(1, 3), 18, 14
    assert run_gpu(generate_greedily, folder, [case]) == [plain_greedy(folder, *case)]


def test_a_large_cache_is_only_as_long_as_needed_and_is_not_kept(folder, monkeypatch):
    model = GPT2.from_pretrained(folder)
    cases = [(random_ids(2, 3), count) for count in (2, 9, 20)]
    monkeypatch.setattr(generation, "_KEPT_CACHE_BYTES", 5000)
    for (ids, count), is_kept in zip(cases, (True, False, False), strict=True):
        assert model.generate(webml.tensor(ids), count, 0).tolist() == plain_greedy(
            folder, ids, count
        )
        assert (model in generation._idle) == is_kept


def draw_tokens(device, folder, prompt, options):
    model = GPT2.from_pretrained(folder, device=device)
    ids = webml.tensor([prompt] * 1000, device=device)
    return [model.generate(ids, 1, **option, seed=0)[:, -1].tolist() for option in options]


@pytest.mark.backends("cpu")
def test_draws_follow_temperature_top_k_and_top_p(run, folder):
    options = [
        {"temperature": 0.4},
        {"temperature": 2.0, "top_k": 4},
        {"temperature": 0.5, "top_p": 0.5},
        {"temperature": 0.7, "top_k": 10, "top_p": 0.6},
    ]
    logits = small_gpt.reference_logits(folder, [[7]])[0, -1].astype(np.float64)
    order = np.argsort(-logits)
    for option, drawn in zip(options, run(draw_tokens, folder, [7], options), strict=True):
        expected = np.exp(logits[order] / option["temperature"])
        expected[option.get("top_k", len(order)) :] = 0
        expected /= expected.sum()
        expected[np.cumsum(expected) - expected >= option.get("top_p", 2)] = 0
        expected /= expected.sum()
        seen = np.bincount(drawn, minlength=len(order))[order] / len(drawn)
        assert not seen[expected == 0].any()
        assert abs(seen.cumsum() - expected.cumsum()).max() < 0.06


async def seeded_streams(device, folder):
    model = GPT2.from_pretrained(folder, device=device)
    ids = webml.tensor([[1, 2, 3]], device=device)
    whole = [model.generate(ids, 12, seed=seed)[0, 3:].tolist() for seed in (5, 6, 5)]
    for _ in model.stream(ids, 12, seed=9):
        break
    awaited = [token async for (token,) in model.stream(ids, 12, seed=5)]
    together = zip(model.stream(ids, 12, seed=5), model.stream(ids, 12, seed=6), strict=True)
    return whole, awaited, np.array(list(together))[:, :, 0].T.tolist()


def test_a_seed_decides_the_tokens_however_they_are_read(run, folder):
    (five, six, again), awaited, together = run(seeded_streams, folder)
    assert five == again == awaited != six
    assert len(set(five)) > 6
    assert together == [five, six]


def test_the_global_seed_decides_when_none_is_given(folder):
    model = GPT2.from_pretrained(folder)
    ids = webml.tensor([[1]])
    webml.manual_seed(1)
    first, second = model.generate(ids).tolist(), model.generate(ids).tolist()
    webml.manual_seed(1)
    assert model.generate(ids).tolist() == first != second


def count_work(device, folder):
    gc.collect()
    gc.disable()
    try:
        webml.webgpu.synchronize()
        empty = webml.webgpu.stats()["live_bytes"]
        model = GPT2.from_pretrained(folder, device=device)

        def generate(length, count):
            model.generate(webml.tensor(random_ids(1, length)), count, 0)
            webml.webgpu.synchronize()
            return webml.webgpu.stats()

        generate(3, 8)
        counters = [generate(3, 2), generate(3, 2), generate(3, 12)]
        live = {generate(length, 2)["live_bytes"] for length in (2, 5, 9)}
        model = None
        webml.webgpu.synchronize()
        return counters, live, webml.webgpu.stats()["live_bytes"] - empty
    finally:
        gc.enable()


def test_a_token_is_few_dispatches_and_memory_is_bounded(run_gpu, folder):
    (start, short, long), live, leaked = run_gpu(count_work, folder)
    per_token = (long["dispatches"] - 2 * short["dispatches"] + start["dispatches"]) / 10
    assert per_token <= 8 * CONFIG.n_layer + 14
    assert long["pipelines"] == start["pipelines"]
    assert len(live) == 1
    assert leaked == 0


def generate_around_changes(device, folder):
    model = GPT2.from_pretrained(folder, device=device)
    ids = webml.tensor([[4, 5]], device=device)
    results = [model.generate(ids, 8, 0).tolist()]
    model.ln_f.weight.detach().neg_()
    results.append(model.generate(ids, 8, 0).tolist())
    model.ln_f.weight = webml.nn.Parameter(-model.ln_f.weight.detach())
    return [*results, model.generate(ids, 8, 0).tolist()]


def test_a_kept_decoder_sees_changed_and_replaced_weights(run, folder):
    first, negated, restored = run(generate_around_changes, folder)
    assert first == restored != negated


def stream_split_character(device, folder):
    tokenizer = load_tokenizer(folder)
    *prompt, first, second, third, fourth = tokenizer.encode("a😀")
    # With empty blocks, each position's embedding alone decides the next token.
    model = GPT2(CONFIG, device=device)
    with webml.no_grad():
        model.wte.weight.normal_()
        for place, token in enumerate((first, second, third, fourth, prompt[0])):
            model.wpe.weight[place] = 50 * model.wte.weight[token]
    return [list(stream_text(model, tokenizer, "a", count, temperature=0)) for count in (5, 2)]


def test_the_padding_of_a_vocabulary_is_never_chosen_or_offered():
    model, tokenizer = GPT2(GPT2Config(64, 8, 8, 1, 1)), CharTokenizer("abc")
    assert set("".join(stream_text(model, tokenizer, "a", 40, seed=0))) == set("abc")
    items = asyncio.run(token_probabilities(model, tokenizer, [0, 1]))
    assert sorted(other["text"] for other in items[1]["alternatives"]) == ["a", "b", "c"]


@pytest.mark.backends("cpu")
def test_a_character_split_over_tokens_arrives_whole(run, folder):
    assert run(stream_split_character, folder) == [["😀", "a"], ["\ufffd"]]


@pytest.mark.parametrize(
    ("prompt", "seen", "notice"),
    [
        ("", "\n", "is empty"),
        ("abcabc", "cabc", "has 6 tokens, and the model sees only the last 4"),
        ("a€b", "ab", "never seen '€'"),
        ("a\r\nb", "a\nb", None),
    ],
)
def test_any_prompt_works_and_is_explained(prompt, seen, notice):
    tokenizer = CharTokenizer("abc\n")
    stream = stream_text(GPT2(GPT2Config(4, 4, 8, 1, 1)), tokenizer, prompt, 9)
    assert tokenizer.decode(stream.prompt_ids) == seen
    assert [notice in text for text in stream.notices] == ([True] if notice else [])
    assert "".join(stream) == tokenizer.decode(stream.ids)
    assert len(stream.ids) == 9


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": -1},
        {"top_k": 0},
        {"top_p": 0},
        {"max_new_tokens": -1},
        {"window_stride": 17},
        {"repetition_penalty": 0},
        {"eos_token_id": "</s>"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        GPT2(CONFIG).generate(webml.tensor([[1]]), **option)
