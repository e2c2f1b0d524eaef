"""Model folders as people save them, against transformers."""

import json
import os

import numpy as np
import pytest
import small_gpt

import webml
from webml.models import CharTokenizer, add_lora, load_model, load_tokenizer
from webml.models.layers import ACTIVATIONS
from webml.serialization import FormatError

IDS = small_gpt.random_ids(2, 9)
HEAD = np.random.default_rng(1).standard_normal((301, 24)).astype(np.float32)


def check_logits(folder, model=None):
    model = load_model(folder) if model is None else model
    expected = small_gpt.reference_logits(folder, IDS)
    np.testing.assert_allclose(model(webml.tensor(IDS)).detach(), expected, atol=1e-4)
    return model


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.filterwarnings("ignore:.*but they differ")
@pytest.mark.parametrize("claims_tied", [True, False])
def test_a_head_of_its_own_is_used_and_saved(tmp_path, claims_tied):
    weights = small_gpt.random_weights() | {"lm_head.weight": HEAD}
    folder = small_gpt.write_model(tmp_path / "in", weights, tie_word_embeddings=claims_tied)
    model = check_logits(folder)
    add_lora(model, 2)
    model.save_pretrained(tmp_path / "out")
    check_logits(tmp_path / "out", model)
    assert read_json(tmp_path / "out/config.json")["tie_word_embeddings"] is False


def test_a_tied_pair_may_be_saved_under_the_heads_name(tmp_path):
    from safetensors.torch import load_file, save_model

    save_model(small_gpt.reference_model(small_gpt.write_model(tmp_path)), tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "model.safetensors")
    assert "transformer.wte.weight" not in load_file(tmp_path / "model.safetensors")
    assert check_logits(tmp_path).config.tie_word_embeddings


@pytest.mark.parametrize(
    "change",
    [
        {"activation_function": "gelu"},
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_weights": False, "reorder_and_upcast_attn": True},
        {"num_attention_heads": 4},
    ],
    ids=str,
)
def test_options_of_the_configuration_are_followed(tmp_path, change):
    model = check_logits(small_gpt.write_model(tmp_path / "in", **change))
    ids = model.generate(webml.tensor(IDS[:1]), 4, temperature=0)
    assert ids[0, -4:].tolist() == model(ids[:, :-1])[0, -4:].argmax(-1).tolist()
    model.save_pretrained(tmp_path / "out")
    check_logits(tmp_path / "out", model)


def test_activations_are_those_of_transformers():
    import torch
    from transformers.activations import ACT2FN

    x = np.linspace(-12, 12, 97, dtype=np.float32)
    for name, function in ACTIVATIONS.items():
        expected = ACT2FN[name](torch.tensor(x))
        np.testing.assert_allclose(function(webml.tensor(x)), expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("place", ["resid_pdrop", "embd_pdrop", "attn_pdrop"])
def test_each_dropout_rate_counts_until_it_is_replaced(tmp_path, place):
    folder, ids = small_gpt.write_model(tmp_path, **{place: 0.5}), webml.tensor(IDS)
    model = load_model(folder)
    assert not webml.equal(model(ids), model.train()(ids))
    assert webml.equal(model.eval()(ids), load_model(folder, dropout=0).train()(ids))


def state_dict_in_place_of_safetensors(folder):
    state = small_gpt.reference_model(small_gpt.write_model(folder)).state_dict()
    state = {name: weight.clone() for name, weight in state.items()}
    state["lm_head.weight"] = state["transformer.wte.weight"]
    (folder / "model.safetensors").unlink()
    return state


@pytest.mark.parametrize("kind", ["zip", "legacy", "views", "shards"])
def test_pytorch_files_load(tmp_path, kind):
    import torch

    state = state_dict_in_place_of_safetensors(tmp_path)
    if kind == "views":
        for name, weight in state.items():
            padded = torch.cat([weight.t(), weight.t()]).bfloat16()
            state[name] = torch.nn.Parameter(padded[len(padded) // 2 :].t())
        config = read_json(tmp_path / "config.json") | {"dtype": "float32"}
        (tmp_path / "config.json").write_text(json.dumps(config))
    if kind == "shards":
        shards = {name: f"pytorch_model-{len(name) % 2}.bin" for name in state}
        for shard in set(shards.values()):
            torch.save({key: state[key] for key in state if shards[key] == shard}, tmp_path / shard)
        index = {"metadata": {}, "weight_map": shards}
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    else:
        is_zip = kind != "legacy"
        torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    assert check_logits(tmp_path).config.tie_word_embeddings


def test_a_pytorch_file_with_code_or_damage_is_refused(tmp_path):
    import torch

    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    state, path = state_dict_in_place_of_safetensors(tmp_path), tmp_path / "pytorch_model.bin"
    for content, message in (({"a": Code()}, "never code"), ({"model": state}, "item 'model'")):
        torch.save(content, path)
        with pytest.raises(FormatError, match=message):
            load_model(tmp_path)
    assert not (tmp_path / "ran").exists()
    torch.save(state, path, _use_new_zipfile_serialization=False)
    for data, message in ((path.read_bytes()[:-4], "truncated"), (b"<html>", "HTML page")):
        path.write_bytes(data)
        with pytest.raises(FormatError, match=message):
            load_model(tmp_path)


def test_saving_changes_only_the_keys_that_changed(tmp_path):
    others = {"bos_token_id": 3, "eos_token_id": [4, 5], "attn_pdrop": 0.3, "mine": {"a": [1]}}
    folder = small_gpt.write_model(tmp_path / "in", dtype="bfloat16", **others)
    (folder / "generation_config.json").write_text('{"do_sample": true}', "utf-8-sig")
    model = load_model(folder)
    model.save_pretrained(tmp_path / "out")
    expected = read_json(folder / "config.json") | {"dtype": "float32"}
    assert read_json(tmp_path / "out/config.json") == expected
    assert read_json(tmp_path / "out/generation_config.json") == {"do_sample": True}
    check_logits(tmp_path / "out", model)


def test_saving_over_another_model_leaves_nothing_of_it(tmp_path):
    folder = small_gpt.write_model(tmp_path)
    model = load_model(folder)
    (folder / "generation_config.json").write_text('{"eos_token_id": 7}')
    (folder / "special_tokens_map.json").write_text('{"pad_token": "<pad>"}')
    model.save_pretrained(folder)
    CharTokenizer("abc").save_pretrained(folder)
    assert not (folder / "generation_config.json").exists()
    assert load_tokenizer(folder).vocab_size == 3


def test_ids_past_the_tokenizer_have_no_text(tmp_path):
    from transformers import AutoTokenizer

    weights = small_gpt.random_weights(small_gpt.CONFIG.replace(vocab_size=448))
    folder = small_gpt.write_model(tmp_path, weights, vocab_size=448)
    ids = load_model(folder).generate(webml.tensor([[70]]), 15, temperature=9, seed=0)[0].tolist()
    tokenizer = load_tokenizer(folder)
    assert max(ids) >= tokenizer.vocab_size
    assert tokenizer.decode(ids) == AutoTokenizer.from_pretrained(folder).decode(ids)
    assert "".join(tokenizer.pieces(ids)) == tokenizer.decode(ids)
