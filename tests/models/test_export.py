"""Models for other programs: PEFT adapters, and GGUF files as llama.cpp runs them."""

import asyncio
import json
import subprocess
import sys
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import small_gpt
import small_llama

import webml
from webml.models import GPT2, GPT2Config, add_lora, export_model, load_model, load_tokenizer

IDS = [[3, 2, 40, 1, 5, 200, 9, 77]]
CHAT = [{"role": "user", "content": "Tell me a story about a lighthouse in 1925."}]


def write_base(folder, kind, **changes):
    if kind == "gpt2":
        return small_gpt.write_model(folder, **changes)
    small_llama.write_model(folder, kind, **changes)
    return folder


def adapted(name, device="cpu", size=0.1):
    """Return a model whose adapters matter, and its tokenizer."""
    model = load_model(name, device)
    webml.manual_seed(0)
    add_lora(model, 4, alpha=6)
    for key, weight in model.named_parameters():
        if key.endswith("lora_b"):
            weight.detach().normal_(0, size)
    return model, load_tokenizer(name)


def export(*arguments, **options):
    asyncio.run(export_model(*arguments, **options))


def read_gguf(path):
    import gguf

    reader = gguf.GGUFReader(path)
    tensors = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors}
    return {key: field.contents() for key, field in reader.fields.items()}, tensors


def export_gguf(device, base, destination, format):
    from webml._files.waiting import block

    model, tokenizer = adapted(base)
    block(export_model(model.to(device), tokenizer, destination, format), "await")
    return model.layers[1].self_attn.qkv_proj.merged_weight().tolist()


@pytest.mark.parametrize(("format", "error"), [("gguf", 1e-3), ("gguf-q8_0", 6e-3)])
@pytest.mark.backends("cpu")
def test_a_gguf_file_has_the_merged_weights_and_the_tokenizer(run, tmp_path, format, error):
    base = write_base(tmp_path / "base", "smollm2")
    joined = np.array(run(export_gguf, base, tmp_path / "tuned.gguf", format))
    fields, tensors = read_gguf(tmp_path / "tuned.gguf")
    np.testing.assert_allclose(tensors["blk.1.attn_v.weight"], joined[48:], atol=error)
    paired = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12]
    np.testing.assert_allclose(tensors["blk.1.attn_q.weight"][:10], joined[paired], atol=error)
    assert fields["tokenizer.ggml.pre"] == "smollm"
    assert fields["tokenizer.chat_template"] == small_llama.TEMPLATE
    tokens = fields["tokenizer.ggml.tokens"]
    assert (len(tokens), tokens[fields["tokenizer.ggml.eos_token_id"]]) == (272, "<|im_end|>")
    recipe = (tmp_path / "tuned.Modelfile").read_text()
    assert recipe.startswith("FROM ./tuned.gguf\n")
    assert "{{ .Content }}<|im_end|>\n<|im_start|>assistant\n" in recipe
    assert recipe.endswith('PARAMETER stop "<|im_end|>"\n')


def test_a_gguf_file_has_the_end_of_a_reply_among_several_end_tokens(tmp_path):
    base = write_base(tmp_path / "base", "smollm2")
    (base / "generation_config.json").write_text('{"eos_token_id": [2, 0]}')
    export(load_model(base), load_tokenizer(base), tmp_path / "a.gguf", "gguf")
    fields, _ = read_gguf(tmp_path / "a.gguf")
    assert [fields[f"tokenizer.ggml.{end}_token_id"] for end in ("eos", "eot")] == [2, 2]


def test_what_a_format_cannot_hold_is_refused_by_name(tmp_path):
    base, out = write_base(tmp_path / "base", "gpt2", activation_function="relu"), tmp_path / "out"
    model, tokenizer = load_model(base), load_tokenizer(base)
    plain = GPT2(small_gpt.CONFIG)
    for arguments, complaint in [
        ((model, tokenizer, out, "onnx"), "must be one of transformers, peft, gguf"),
        ((model, tokenizer, out, "peft"), "this model has none"),
        ((model, tokenizer, out / "a.gguf"), "names a GGUF file, but the format is transformers"),
        ((model, tokenizer, out, "gguf"), "whose activation_function is 'relu'"),
        ((plain, webml.models.CharTokenizer("ab"), out, "gguf"), "not a byte-level BPE"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            export(*arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GPT2Config, "model_type", "mamba")
        with pytest.raises(ValueError, match="does not cover models of type 'mamba'"):
            export(plain, tokenizer, out, "gguf")
    assert not out.exists()


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_stored_run_exports_as_its_trainer_does_a_layer_at_a_time(tmp_path, quantize):
    from webml.cli.main import main
    from webml.training import Run, Trainer

    base = small_gpt.write_model(tmp_path / "base")
    GPT2(GPT2Config(301, 16, 128, 8, 2)).save_pretrained(base)
    settings = small_gpt.SETTINGS.replace(init=str(base), lora_rank=1, quantize=quantize, steps=1)
    run = Run(tmp_path / "run")
    creating = Trainer.create(small_gpt.TEXT, settings, device="cpu", run=run)
    with closing(asyncio.run(creating)) as trainer:
        asyncio.run(trainer.train())
    for format in ("transformers", "peft", "gguf"):
        live, stored = tmp_path / f"live-{format}", tmp_path / format
        asyncio.run(trainer.export_model(live, format=format))
        assert main(["runs", "export", run.name, str(stored), "--format", format]) == 0
        for file in live.iterdir():
            assert file.read_bytes() == (stored / file.name).read_bytes()
    adapter = json.loads((tmp_path / "peft/adapter_config.json").read_text())
    assert adapter["base_model_name_or_path"] == str(base)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("_files.folders", "serialization.tensor_file"):
            patch.setattr(f"webml.{module}.PIECE_BYTES", 2**16)
        tracemalloc.start()
        asyncio.run(run.export_model(tmp_path / "again"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 0.5 * (base / "model.safetensors").stat().st_size


_IN_PEFT = """
import json, sys, torch
sys.modules["torchvision"] = None  # It does not import beside PyTorch's CPU build.
from peft import AutoPeftModelForCausalLM as Model
ids = torch.tensor(json.loads(sys.argv[1]))
print(json.dumps([Model.from_pretrained(each)(ids).logits.tolist() for each in sys.argv[2:]]))
"""


@pytest.mark.slow
def test_peft_gives_an_adapters_logits(tmp_path, monkeypatch):
    wanted = {}
    for kind in ("gpt2", *small_llama.KINDS):
        model, tokenizer = adapted(base := write_base(tmp_path / kind, kind))
        export(model, tokenizer, base / "adapter", "peft", base_name=str(base))
        wanted[base / "adapter"] = model(webml.tensor(IDS)).tolist()
    monkeypatch.setenv("PYTHONPATH", f"{sys.prefix}/libraries")
    found = subprocess.check_output([sys.executable, "-c", _IN_PEFT, json.dumps(IDS), *wanted])
    for theirs, ours in zip(json.loads(found), wanted.values(), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.fixture(scope="module")
def llama_cpp():
    """Runs one of llama.cpp's programs."""
    from llama_cpp_programs import llama_cpp_folder

    folder = llama_cpp_folder()

    def call(program, *arguments):
        command = [folder / f"llama-{program}", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
        return done.stdout

    return call


def greedy_bytes(llama_cpp, path, count, *options):
    return llama_cpp(
        "completion", "-m", path, "-n", count, "--temp", 0, "-t", 1, "-c", 128, *options
    )


def _split(digits):
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits
    words += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    flags = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    return {"type": "Sequence", "pretokenizers": [split, {"type": "ByteLevel", **flags}]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpt2", *small_llama.KINDS])
def test_llama_cpp_goes_on_as_a_small_random_model_does(llama_cpp, tmp_path, kind):
    base = write_base(tmp_path / "base", kind)
    if kind not in ("gpt2", "smollm2"):
        pipeline = json.loads((base / "tokenizer.json").read_text())
        pipeline["pre_tokenizer"] = _split(r"\p{N}{1,3}" if kind == "llama3" else r"\p{N}")
        pipeline["model"]["ignore_merges"] = kind == "llama3"
        (base / "tokenizer.json").write_text(json.dumps(pipeline))
    model, tokenizer = adapted(base)
    export(model, tokenizer, path := tmp_path / "model.gguf", "gguf")
    prompt = (
        "12 the" if kind == "gpt2" else "Here the 1234 others <|im_start|>were, for a while.\n\nhe"
    )
    ids = tokenizer.encode(prompt)
    assert json.loads(llama_cpp("tokenize", "-m", path, "-p", prompt, "--ids")) == ids
    new = model.generate(webml.tensor([ids]), 8, temperature=0)[0, len(ids) :].tolist()
    options = ("-p", prompt, "-no-cnv", "--no-display-prompt", "--special")
    found = greedy_bytes(llama_cpp, path, 8, *options)
    assert found.startswith(b"".join(map(tokenizer._spell, new)))


@pytest.mark.slow
def test_llama_cpp_answers_as_smollm2_with_an_adapter_does(llama_cpp, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = adapted(name, size=0.03)
    ids = webml.tensor([tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)])
    new = model.generate(ids, 40, temperature=0)
    assert not webml.equal(new, load_model(name).generate(ids, 40, temperature=0))
    wanted = tokenizer.decode(new[0, ids.shape[1] :])
    options = ("--jinja", "--single-turn", "--no-display-prompt", "-p", CHAT[0]["content"])
    export(model, tokenizer, path := tmp_path / "model.gguf", "gguf")
    assert greedy_bytes(llama_cpp, path, 40, *options).decode().strip() == wanted.strip()

    # In 8 bits a close choice may go the other way, but each token is nearly the likeliest.
    export(model, tokenizer, path, "gguf-q8_0")
    reply = tokenizer.encode(greedy_bytes(llama_cpp, path, 40, *options).decode().strip())
    logits = model(webml.tensor([ids[0].tolist() + reply[:-1]]))[0, ids.shape[1] - 1 :]
    assert len(reply) > 20
    assert (logits.amax(1) - logits[range(len(reply)), reply]).max() < 0.5
