"""The Llama family, against small random models of transformers."""

import asyncio
import json

import numpy as np
import pytest
import small_gpt
import small_llama

import webml
from webml.models import Llama, LlamaConfig, add_lora, load_model
from webml.models.lora import stored_adapters
from webml.models.weight_files import stored_views
from webml.serialization import FormatError
from webml.training import Run, Trainer

IDS = [[3, 2, 40, 1, 5, 200, 9, 77], [9, 2, 6, 150, 3, 31, 8, 8]]
SLIDING = {"use_sliding_window": True, "sliding_window": 4, "layer_types": None}
SCALED = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each kind's folder, and its model in transformers."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in small_llama.KINDS}
    return {
        kind: (folder, small_llama.write_model(folder, kind, "40KB"))
        for kind, folder in folders.items()
    }


def logits_of(reference):
    import torch

    return reference(torch.tensor(IDS)).logits.detach().numpy()


def compute(device, folder):
    model, ids = load_model(folder, device), webml.tensor(IDS, device=device)
    logits = model(ids).tolist()
    tokens = model.generate(ids[:1], 10, temperature=0).tolist()
    model.loss(ids, ids.flip(1)).backward()
    for weight in model.parameters():
        weight.data = weight.grad
    return logits, tokens, {name: view.tolist() for name, view in stored_views(model).items()}


def check_against_transformers(run, folder, reference):
    import torch

    logits, tokens, gradients = run(compute, folder)
    np.testing.assert_allclose(logits, logits_of(reference), atol=1e-4)
    ids = torch.tensor(IDS)
    greedy = reference.generate(
        ids[:1], attention_mask=torch.ones_like(ids[:1]), max_new_tokens=10, eos_token_id=None
    )
    assert tokens == greedy.tolist()
    reference.zero_grad()
    scores = reference(ids).logits.flatten(0, 1)
    torch.nn.functional.cross_entropy(scores, ids.flip(1).flatten()).backward()
    for name, weight in reference.named_parameters():
        ours = gradients.pop(name.removeprefix("model."))
        np.testing.assert_allclose(ours, weight.grad, atol=2e-5, err_msg=name)
    assert not gradients


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("kind", small_llama.KINDS)
def test_logits_gradients_and_cached_decoding_match(run, saved, kind):
    assert (saved[kind][0] / "model.safetensors.index.json").exists()
    check_against_transformers(run, *saved[kind])


def decode_in(device, folder, dtype):
    model = load_model(folder, device, dtype=getattr(webml, dtype))
    return model.generate(webml.tensor(IDS[:1]), 5, temperature=0).tolist()


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_decodes_the_same_tokens(run, saved, dtype):
    folder = saved["qwen2"][0]
    assert run(decode_in, folder, dtype) == decode_in("cpu", folder, "float32")


@pytest.mark.parametrize("dtype", [webml.float16, webml.bfloat16])
def test_half_precision_keeps_a_large_residual_stream_exact(saved, dtype):
    folder, reference = saved["qwen3"]
    model, seen = load_model(folder, dtype=dtype), []
    model.layers[1].register_forward_hook(lambda *arguments: seen.append(arguments[2].dtype))
    logits = model(webml.tensor(IDS)).detach()
    assert (seen, logits.dtype) == ([webml.float32], dtype)
    error = abs(logits.float().numpy() - logits_of(reference)).mean()
    assert error < 10 * webml.finfo(dtype).eps
    assert webml.equal(load_model(folder).to(dtype)(webml.tensor(IDS)), logits)


@pytest.mark.parametrize("kind", ["llama3", "qwen2"])
def test_each_projection_has_its_own_adapter_and_is_saved_merged(saved, tmp_path, kind):
    from transformers import AutoModelForCausalLM

    folder, reference = saved[kind]
    model = load_model(folder)
    add_lora(model, rank=2, alpha=6)
    adapters = stored_adapters(model)
    for _, up in adapters.values():
        up.normal_(std=0.1)
    model.save_pretrained(tmp_path)
    merged = AutoModelForCausalLM.from_pretrained(tmp_path)
    np.testing.assert_allclose(model(webml.tensor(IDS)).detach(), logits_of(merged), atol=1e-4)
    assert len(adapters) == 2 * 7
    for name, (down, up) in adapters.items():
        after, before = (each.model.get_submodule(name).weight for each in (merged, reference))
        np.testing.assert_allclose((after - before).detach(), 3 * up @ down, atol=1e-6)


def test_a_new_model_is_saved_as_transformers_reads_it(tmp_path):
    from transformers import AutoModelForCausalLM

    scaling = {"rope_type": "linear", "factor": 4.0}
    model = Llama(LlamaConfig(**small_llama.SIZES, rope_theta=30.0, rope_scaling=scaling))
    model.layers[0].self_attn.qkv_proj.weight.detach().normal_()
    model.save_pretrained(tmp_path)
    expected = logits_of(AutoModelForCausalLM.from_pretrained(tmp_path))
    for each in (model, load_model(tmp_path)):
        np.testing.assert_allclose(each(webml.tensor(IDS)).detach(), expected, atol=1e-5)


def copy_with(changes, folder, copy):
    for path in folder.glob("model*"):
        (copy / path.name).write_bytes(path.read_bytes())
    fields = json.loads((folder / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(fields | changes))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama3", {"rope_parameters": None, "rope_scaling": SCALED, "rope_theta": 70}),
        ("llama3", {"original_max_position_embeddings": 8}),
        ("qwen2", SLIDING | {"max_window_layers": 2}),
        ("qwen3", SLIDING | {"max_window_layers": 0, "sliding_window": None}),
    ],
)
def test_a_config_means_what_it_does_in_transformers(saved, tmp_path, kind, changes):
    from transformers import AutoModelForCausalLM

    copy_with(changes, saved[kind][0], tmp_path)
    expected = logits_of(AutoModelForCausalLM.from_pretrained(tmp_path))
    logits = load_model(tmp_path)(webml.tensor(IDS)).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, "'yarn' is not supported"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        (SLIDING | {"max_window_layers": 1}, "use_sliding_window"),
        ({"layer_types": ["sliding_attention"]}, "sliding_attention"),
        ({"hidden_act": "xielu"}, "xielu"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"num_key_value_heads": 4}, r"k_proj.weight has shape \(16, 32\), not \(32, 32\)"),
    ],
)
def test_what_a_config_asks_for_in_vain_is_named(saved, tmp_path, changes, named):
    copy_with(changes, saved["qwen2"][0], tmp_path)
    with pytest.raises(FormatError, match=named):
        load_model(tmp_path)


@pytest.mark.parametrize("rank", [0, 2])
def test_the_trainer_fine_tunes_resumes_and_exports_it(saved, tmp_path, rank):
    async def train():
        settings = small_gpt.SETTINGS.replace(init=str(saved["qwen3"][0]), steps=1, lora_rank=rank)
        run = Run(tmp_path / "run")
        trainer = await Trainer.create(small_gpt.TEXT, settings, device="cpu", run=run)
        await trainer.train()
        trainer.close()
        trainer = await Trainer.resume(run, device="cpu", steps=2)
        await trainer.train()
        trainer.close()
        await run.export_model(tmp_path / "model")
        return trainer.model

    model, ids = asyncio.run(train()), webml.tensor(IDS)
    logits = load_model(tmp_path / "model")(ids).detach()
    np.testing.assert_allclose(logits, model(ids).detach(), atol=1e-4)
    assert abs(logits.numpy() - logits_of(saved["qwen3"][1])).max() > 1e-3
