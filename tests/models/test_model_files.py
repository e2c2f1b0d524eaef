"""Model files as they turn up: other precisions, shards, and every kind of damage."""

import asyncio
import io
import json
import shutil
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import small_gpt
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import FIXTURES

import webml
from webml.models import GPT2
from webml.serialization import FormatError
from webml.training import Run, Trainer

IDS = small_gpt.random_ids(1, 9)


def logits(folder):
    return GPT2.from_pretrained(folder)(webml.tensor(IDS)).detach().numpy()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_shards_load_as_float32(tmp_path, dtype):
    import torch

    model = small_gpt.reference_model(small_gpt.write_model(tmp_path / "whole"))
    model.to(getattr(torch, dtype)).save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 1
    expected = model.float()(torch.tensor(IDS)).logits.detach()
    np.testing.assert_allclose(logits(tmp_path / "shards"), expected, atol=1e-4)


def test_masks_and_a_copy_of_the_head_are_dropped(tmp_path):
    weights = small_gpt.random_weights()
    extras = {
        "h.0.attn.bias": np.ones((1, 1, 16, 16), bool),
        "lm_head.weight": weights["wte.weight"],
    }
    with_extras = logits(small_gpt.write_model(tmp_path / "extras", weights | extras))
    np.testing.assert_array_equal(with_extras, logits(small_gpt.write_model(tmp_path / "plain")))


def with_header(header, size=16):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(size)


def floats(shape, begin, end):
    return {"dtype": "F32", "shape": shape, "data_offsets": [begin, end]}


DAMAGE = {
    "is empty": lambda data: b"",
    "is truncated": lambda data: data[: len(data) // 2],
    "truncated: it ends before": lambda data: data[:100],
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "HTML page": lambda data: b"\n<!DOCTYPE html><title>502</title>",
    "not a safetensors file": lambda data: b"Entry not found",
    "claims a header of": lambda data: (2**60).to_bytes(8, "little") + data[8:],
    "overlaps": lambda data: with_header({"a": floats([3], 0, 12), "b": floats([2], 8, 16)}),
    "does not fit its range": lambda data: with_header({"a": floats([2**40], 0, 16)}),
    "header describes 4,398": lambda data: with_header({"a": floats([2**40], 0, 2**42)}),
    "does not describe tensor": lambda data: with_header({"a": floats([-4], 16, 0)}),
}


def refused(folder, message):
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            GPT2.from_pretrained(folder)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("message", DAMAGE)
def test_damaged_weights_are_refused_before_any_large_allocation(tmp_path, message):
    path = small_gpt.write_model(tmp_path, vocab_size=10**6) / "model.safetensors"
    path.write_bytes(DAMAGE[message](path.read_bytes()))
    refused(tmp_path, message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, "type 'bert'"),
        ({"activation_function": "prelu"}, "activation_function 'prelu'"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"is_causal": False}, "is_causal"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"vocab_size": 10**9}, r"wte.weight has shape \(301, 24\), not \(1000000000, 24\)"),
        ({"n_layer": 10**9}, "h.2.ln_1.weight is missing"),
        ({"n_layer": 1}, "no place for h.1"),
        ({"n_head": "2"}, "n_head must be a positive integer"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, change, message):
    refused(small_gpt.write_model(tmp_path, **change), message)


def test_an_index_cannot_point_outside_the_folder(tmp_path):
    folder = small_gpt.write_model(tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "other.safetensors")
    index = {"weight_map": dict.fromkeys(small_gpt.random_weights(), "../other.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    refused(folder, "files beside it")


def test_missing_things_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        GPT2.from_pretrained(str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match="has no config.json"):
        GPT2.from_pretrained(tmp_path)


def mutations(data):
    """The data with a few bytes replaced, often by ones that keep JSON valid, and maybe cut."""
    byte = st.integers(0, 255) | st.sampled_from(b'0123456789-"[]e.')
    edits = st.lists(st.tuples(st.integers(0, len(data) - 1), byte), min_size=1, max_size=3)

    def apply(edits, end):
        changed = bytearray(data)
        for place, value in edits:
            changed[place] = value
        return bytes(changed[:end])

    return st.builds(apply, edits, st.none() | st.none() | st.integers(0, len(data)))


@pytest.fixture(scope="module")
def samples():
    import torch
    from safetensors.torch import save

    tensors = {"a": torch.ones(2, 3).t(), "b": torch.nn.Parameter(torch.ones(2))}
    files = {
        "safetensors": save({"a": torch.ones(2, 3), "b": torch.arange(2)}),
        "nested": (FIXTURES / "nested-v1.safetensors").read_bytes(),
    }
    for kind in ("zip", "legacy"):
        file = io.BytesIO()
        content = {"model": torch.nn.Linear(1, 1).state_dict(), "more": [tensors, (1, 2.0)]}
        torch.save(content, file, _use_new_zipfile_serialization=kind == "zip")
        files[kind] = file.getvalue()
    return files


@pytest.mark.parametrize("kind", ["safetensors", "nested", "zip", "legacy"])
@settings(max_examples=250, derandomize=True, deadline=None)
@given(st.data())
def test_fuzzed_files_load_or_raise_format_error(samples, kind, data):
    with suppress(FormatError):
        webml.load(io.BytesIO(data.draw(mutations(samples[kind]))), map_location="cpu")


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    return shutil.copytree(FIXTURES / "run-v1", tmp_path_factory.mktemp("fuzz") / "run")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_fuzzed_checkpoints_resume_or_are_refused(stored_run, data):
    name = data.draw(st.sampled_from(["run.json", "last.safetensors", "tokens.safetensors"]))
    path = stored_run / "checkpoints" / name
    whole = path.read_bytes()
    path.write_bytes(data.draw(mutations(whole)))
    try:
        assert asyncio.run(Run(stored_run).summary())["size"]
        with suppress(FormatError):
            asyncio.run(Trainer.resume(Run(stored_run), device="cpu")).close()
    finally:
        path.write_bytes(whole)
