"""Models whose weights are quantized as they load: for generation, and as LoRA's frozen base."""

import asyncio
import shutil
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import small_gpt
import small_llama
from language_reference import language_reference
from lowering import TARGETS, lowered_for
from paths import ROOT

import webml
from webml import _device
from webml.models import GPT2, GPT2Config, Llama, LlamaConfig, add_lora, load_model, load_tokenizer
from webml.models.quantization import unset_model
from webml.training import Run, Trainer, estimate_memory

IDS = [[3, 2, 40, 1, 5, 200, 9, 77], [9, 2, 6, 150, 3, 31, 8, 8]]
SMOLLM2 = LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    tie_word_embeddings=True,
)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    found = {kind: tmp_path_factory.mktemp(kind) for kind in ("gpt2", "smollm2", "qwen2")}
    small_gpt.write_model(found["gpt2"])
    for kind in ("smollm2", "qwen2"):
        small_llama.write_model(found[kind], kind)
    return found


def weight_bytes(model):
    return sum(weight.numel() * weight.element_size() for weight in model.parameters())


def outcome(model):
    """Return logits, greedy tokens, and the gradients of adapters that are not zero."""
    ids = webml.tensor(IDS, device=model.device)
    logits, tokens = model(ids).tolist(), model.generate(ids[:1], 5, temperature=0).tolist()
    add_lora(model, 2)
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    random = np.random.default_rng(0)
    for weight in adapters:
        weight.detach().copy_(webml.from_numpy(random.normal(0, 0.1, weight.shape)).float())
    gradients = webml.autograd.grad(model.loss(ids, ids.flip(1)), adapters)
    return logits, tokens, webml.cat([each.flatten() for each in gradients]).tolist()


def quantized_outcome(device, folder, quantize):
    return outcome(load_model(folder, device, quantize=quantize))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("quantize", ["int8", "int4"])
@pytest.mark.parametrize("kind", ["gpt2", "smollm2", "qwen2"])
def test_it_computes_what_the_floats_that_it_stands_for_do(run, folders, tmp_path, kind, quantize):
    load_model(folders[kind], quantize=quantize).save_pretrained(tmp_path)
    original, rounded = load_model(folders[kind]), load_model(tmp_path)
    for before, after in zip(original.parameters(), rounded.parameters(), strict=True):
        step = (before.max() - before.min()) / (255 if quantize == "int8" else 15)
        assert (before - after).abs().max() <= 0.51 * step
    logits, tokens, gradients = run(quantized_outcome, folders[kind], quantize)
    wanted = outcome(rounded)
    np.testing.assert_allclose(logits, wanted[0], atol=1e-4)
    assert tokens == wanted[1]
    np.testing.assert_allclose(gradients, wanted[2], atol=1e-4)


def test_converting_the_model_leaves_its_codes_alone(folders):
    model, ids = load_model(folders["gpt2"], quantize="int8"), webml.tensor(IDS)
    wanted = model(ids)
    assert model.double()(ids).dtype is webml.float64
    webml.testing.assert_close(model.half()(ids), wanted.half(), atol=0.02, rtol=0)


def test_what_cannot_be_is_refused_by_name(folders):
    with pytest.raises(ValueError, match='quantize must be None, "int8" or "int4", got True'):
        load_model("nowhere/nothing", quantize=True)
    with pytest.raises(ValueError, match="quantize needs LoRA"):
        small_gpt.SETTINGS.replace(quantize="int8")
    model, ids = load_model(folders["gpt2"], quantize="int8").train(), webml.tensor(IDS)
    with pytest.raises(RuntimeError, match="quantized weights cannot be trained; call add_lora"):
        model.loss(ids, ids)
    with pytest.raises(AttributeError, match="a quantized weight is not a tensor"):
        model.wte.weight.sum()


def test_loading_never_holds_the_float_model(tmp_path):
    GPT2(GPT2Config(300, 16, 128, 8, 2)).save_pretrained(tmp_path)
    tracemalloc.start()
    load_model(tmp_path, quantize="int8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * (tmp_path / "model.safetensors").stat().st_size


def launches_of(quantize, work, config=SMOLLM2):
    with lowered_for(TARGETS["default limits"]) as launches:
        model = unset_model(Llama, config, quantize, device="webgpu")
        _kept = work(model, webml.zeros(1, 512, dtype=webml.int64, device="webgpu"))
        pool = _device.backend_of("webgpu").device.pool
    return launches, weight_bytes(model), pool.peak_bytes


def test_decoding_takes_no_more_dispatches_than_with_floats():
    def decode(model, ids):
        with webml.no_grad():
            return model(ids[:, :1])

    config = SMOLLM2.replace(num_hidden_layers=2)
    assert len(launches_of("int4", decode, config)[0]) == len(launches_of(None, decode, config)[0])


def test_smollm2_in_8_bits_takes_160_mb_and_its_lora_step_under_600_mib():
    def step(model, ids):
        add_lora(model)
        model.activation_checkpointing = True
        optimizer = webml.optim.AdamW([w for w in model.parameters() if w.requires_grad])
        for _ in range(2):
            model.loss(ids, ids).backward()
        optimizer.step()

    _, size, peak = launches_of("int8", step)
    assert 135e6 < size - 4 * 2.5e6 < 160e6  # The adapters have 2.5 million parameters.
    assert size < peak < 0.6 * 2**30


def test_a_run_keeps_its_base_quantized_and_resumes(folders, tmp_path):
    settings = small_gpt.SETTINGS.replace(
        init=str(folders["smollm2"]), lora_rank=2, quantize="int4", steps=4, warmup_steps=4
    )

    async def train():
        whole = await Trainer.create(small_gpt.TEXT, settings, device="cpu")
        await whole.train()
        assert (await estimate_memory(settings))["weights"] == weight_bytes(whole.model)
        run, half = Run(tmp_path), settings.replace(steps=2)
        with closing(await Trainer.create(small_gpt.TEXT, half, device="cpu", run=run)) as first:
            await first.train()
        with closing(await Trainer.resume(run, device="cpu", steps=4)) as second:
            await second.train()
        assert second.history["train"] == whole.history["train"]
        assert second.model.layers[0].mlp.down_proj.codes.shape == (32, 8)
        assert "quantize='int4'" in second.script()

    asyncio.run(train())


def test_the_stored_form_of_a_quantized_run_still_gives_its_loss(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/run-v3-int4", tmp_path / "run")
    with closing(asyncio.run(Trainer.resume(Run(tmp_path / "run"), device="cpu"))) as trainer:
        stored = trainer.history["validation"][-1][1]
        assert asyncio.run(trainer.evaluate(64)) == pytest.approx(stored, abs=1e-5)


@pytest.mark.slow
def test_what_smollm2_loses_in_perplexity():
    name = "HuggingFaceTB/SmolLM2-135M"
    ids = webml.tensor(load_tokenizer(name).encode(language_reference()[:20000])[:2049])
    losses = {}
    for quantize in (None, "int8", "int4"):
        model = load_model(name, quantize=quantize)
        with webml.no_grad():
            losses[quantize] = model.loss(ids[:-1].view(4, 512), ids[1:].view(4, 512)).item()
    assert np.exp(losses["int8"] - losses[None]) < 1.01
    assert np.exp(losses["int4"] - losses[None]) < 1.17
