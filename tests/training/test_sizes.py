"""Sizes that cannot fit are refused before any work, with the name of the setting."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest
import small_gpt
from small_gpt import SETTINGS, TEXT

from webml.training import PRESETS, Run, Trainer, fit, preparation

TOO_LARGE = [
    ("n_layer", {"n_layer": 10**6}),
    ("n_layer", {"n_layer": 10_000, "n_embd": 2560}),
    ("n_embd", {"n_embd": 100_000}),
    ("n_embd", {"n_embd": 10**200}),
    ("context", {"context": 10**10}),
    ("batch_size", {"batch_size": 10**10}),
    ("batch_size", {"batch_size": 10**12, "micro_batch_size": 1}),
    ("sample_tokens", {"sample_tokens": 10**10, "sample_every": 1}),
]


async def refusals(device, folder):
    cases = [*TOO_LARGE, ("lora_rank", {"init": str(folder), "lora_rank": 10**10})]
    with mock.patch.object(preparation, "tokenize", side_effect=AssertionError("work began")):
        for name, changes in cases:
            with pytest.raises(ValueError, match=rf"^{name} \([\d,]+\) is too large"):
                await Trainer.create(TEXT, SETTINGS.replace(**changes), device=device)


def test_any_setting_that_cannot_fit_is_named(run, tmp_path):
    run(refusals, small_gpt.write_model(tmp_path))


async def refusal(settings, device):
    try:
        await fit.fitting_estimate(settings, device)
    except ValueError as error:
        return str(error)
    return None


async def refusals_in_a_tab():
    wide = PRESETS["tiny"].replace(n_embd=1024, n_layer=24)
    many_heads = SETTINGS.replace(n_embd=256, n_head=256, context=1024, batch_size=2)
    one_tensor = SETTINGS.replace(n_layer=1, n_embd=8192, tokenizer="bpe")
    runs = [(wide, "webgpu"), (wide, "cpu"), (many_heads, "cpu")]
    return [await refusal(*each) for each in [*runs, (one_tensor, "webgpu")]]


def test_a_tab_has_a_small_heap_and_its_gpu_a_largest_tensor(tab):
    on_gpu, on_cpu, many_heads, one_tensor = tab.call(refusals_in_a_tab)
    assert on_gpu is None
    assert "a tab gives Python 4.00 GiB" in on_cpu
    assert "n_head" in many_heads
    assert "this GPU's largest" in one_tensor


def having(gibibytes):
    return mock.patch.multiple(
        "psutil",
        virtual_memory=lambda: SimpleNamespace(total=int(gibibytes * 2**30)),
        swap_memory=lambda: SimpleNamespace(total=0),
    )


def test_the_presets_fit_a_laptop_and_a_large_vocabulary_or_model_is_named(tmp_path):
    with having(16):
        for name in ("micro", "tiny", "baby", "gpt2"):
            assert asyncio.run(refusal(PRESETS[name], "cpu")) is None
        huge = SETTINGS.replace(init=str(small_gpt.write_model(tmp_path, n_embd=2**16)))
        assert asyncio.run(refusal(huge, "cpu")).startswith("init (")
    with having(0.1):
        words = SETTINGS.replace(n_embd=128, tokenizer="bpe")
        assert asyncio.run(refusal(words, "cpu")).startswith("tokenizer (bpe)")


def test_a_stored_run_that_cannot_fit_here_is_not_loaded(tmp_path):
    asyncio.run(Trainer.create(TEXT, SETTINGS, device="cpu", run=Run(tmp_path))).close()
    with having(0.0001), pytest.raises(ValueError, match="cannot go on here: the run needs"):
        asyncio.run(Trainer.resume(Run(tmp_path), device="cpu"))
