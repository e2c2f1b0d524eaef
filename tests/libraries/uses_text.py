"""What people do with transformers, peft and accelerate. Each function must match PyTorch."""

import copy
import warnings
from pathlib import Path

import torch
import transformers
from small_models import FRAMES, MEL_BINS, floats, sample, scrambled, tokens, transformer
from transformers import AutoModelForCausalLM


def _decoder(device, model_type="llama", **options):
    return scrambled(transformer(model_type, "ForCausalLM", **options)).to(device).eval()


def _prompts(device):
    mask = torch.tensor([[1] * 6, [0] * 2 + [1] * 4])
    return {"input_ids": (tokens(2, 6) * mask).to(device), "attention_mask": mask.to(device)}


def _weights(model):
    return {name: sample(each) for name, each in model.state_dict().items()}


def _steps(model, device, count=3):
    """Train for a few steps, and return the losses."""
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.1)
    ids, losses = tokens(2, 8).to(device), []
    for _ in range(count):
        losses.append(model.train()(input_ids=ids, labels=ids).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return losses


def _generated(model, inputs, settings):
    return {
        str(each): model.generate(**inputs, **{"max_new_tokens": 5, **each}) for each in settings
    }


def greedy_and_beams(device):
    settings = [{}, {"num_beams": 3, "num_return_sequences": 2}]
    return _generated(_decoder(device), _prompts(device), settings)


def sampling(device):
    filters = [{"top_k": 5, "temperature": 0.7}, {"top_p": 0.8}, {"min_p": 0.2}, {"num_beams": 2}]
    filters += [{"typical_p": 0.7}, {"epsilon_cutoff": 0.01}, {"eta_cutoff": 0.01}]
    settings = [{"do_sample": True, **each} for each in filters]
    return _generated(_decoder(device), _prompts(device), settings)


def constraints(device):
    settings = [
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 4},
        {"bad_words_ids": [[5], [7, 8]], "suppress_tokens": [9], "forced_eos_token_id": 2},
        {"sequence_bias": [[[11], 3.0]], "renormalize_logits": True, "eos_token_id": [2, 11]},
        {"remove_invalid_values": True, "exponential_decay_length_penalty": (1, 1.5)},
    ]
    return _generated(_decoder(device), _prompts(device), settings)


def caches(device):
    settings = [{"use_cache": False}, {}, {"cache_implementation": "static"}]
    models = [_decoder(device, name) for name in ("gpt2", "mistral", "gemma2")]
    return [_generated(model, _prompts(device), settings) for model in models]


def mixture_of_experts(device):
    kinds = ("auto", "eager", "batched_mm", "grouped_mm")
    models = [_decoder(device, "mixtral", experts_implementation=each) for each in kinds]
    return [[_generated(each, _prompts(device), [{}]), _steps(each, device)] for each in models]


def assistants_and_scores(device):
    model, ids = _decoder(device), tokens(1, 6).to(device)
    settings = [{"assistant_model": _decoder(device, "gpt2")}, {"prompt_lookup_num_tokens": 2}]
    result = model.generate(ids, max_new_tokens=4, return_dict_in_generate=True, output_scores=True)
    return [
        list(_generated(model, {"input_ids": ids}, settings).values()),
        model.compute_transition_scores(result.sequences, result.scores, normalize_logits=True),
        copy.deepcopy(result.past_key_values).get_seq_length(),
    ]


def encoder_decoder_generation(device):
    t5 = scrambled(transformer("t5", "ForSeq2SeqLM")).to(device).eval()
    t5.generation_config.decoder_start_token_id = 0
    whisper = transformer("whisper", "ForSpeechSeq2Seq", begin_suppress_tokens=None)
    sounds = {"input_features": floats(2, MEL_BINS, FRAMES).to(device)}
    return [
        _generated(t5, _prompts(device), [{}, {"num_beams": 2}]),
        _generated(scrambled(whisper).to(device).eval(), sounds, [{}]),
    ]


def saving_and_loading(device):
    model = _decoder(device, "gpt2")
    model.save_pretrained("whole")
    model.save_pretrained("shards", max_shard_size="30KB")
    results = [sorted(each.name for each in Path("shards").iterdir())]
    results.append(Path("whole/model.safetensors").read_bytes())
    for folder in ("whole", "shards"):
        again = AutoModelForCausalLM.from_pretrained(folder).to(device)
        results.append(again.lm_head.weight is again.transformer.wte.weight)
        results.append(again(**_prompts(device)).logits[:, -1])
    return results


def older_checkpoints_and_new_heads(device):
    model = scrambled(transformer("bert", "ForMaskedLM"))
    model.config.save_pretrained("old")
    torch.save(model.state_dict(), "old/pytorch_model.bin")
    auto = transformers.AutoModelForSequenceClassification
    again = auto.from_pretrained("old", num_labels=3).to(device)
    again.resize_token_embeddings(100, mean_resizing=False)
    return again(tokens(2, 6).to(device), labels=torch.tensor([0, 2], device=device)).loss


def growing_the_vocabulary(device):
    model = _decoder(device)
    model.resize_token_embeddings(100)
    return _weights(model)


def half_precision_loading(device):
    model, inputs = _decoder(device), _prompts(device)
    exact = model(**inputs).logits[:, -1]
    model.save_pretrained("full")
    results = []
    for dtype in (torch.bfloat16, torch.float16):
        AutoModelForCausalLM.from_pretrained("full", dtype=dtype).save_pretrained("half")
        half = AutoModelForCausalLM.from_pretrained("half").to(device)
        logits = half(**inputs).logits[:, -1]
        is_near = bool((logits - exact).abs().max() < 16 * torch.finfo(dtype).eps)
        results += [str(logits.dtype), is_near, Path("half/model.safetensors").read_bytes()]
    return results


def device_maps(device):
    _decoder("cpu").save_pretrained("model")
    parts = ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    split = [{**dict.fromkeys(parts, device), "model.layers.1": rest} for rest in ("cpu", "disk")]
    results = []
    for device_map in (device, {"": device}, *split):
        model = AutoModelForCausalLM.from_pretrained(
            "model", device_map=device_map, offload_folder="offloaded"
        )
        assert model.device.type == device
        results.append(model(**_prompts(model.device)).logits[:, -1])
    with warnings.catch_warnings(record=True, action="always") as heard:
        model = AutoModelForCausalLM.from_pretrained("model", device_map="auto")
    assert model.device.type == device or any('"auto"' in str(each.message) for each in heard)
    return results


def eager_attention_with_maps(device):
    model = _decoder(device, attn_implementation="eager")
    result = model(tokens(2, 6).to(device), output_attentions=True, output_hidden_states=True)
    return [result.attentions, result.hidden_states, repr(model), model.get_memory_footprint()]


def gradient_checkpointing(device):
    results = []
    for is_reentrant in (False, True):
        model = _decoder(device, "gpt2")
        model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
        results += [_steps(model, device), _weights(model)]
    return results


def _adapted(device, config):
    import peft

    _decoder("cpu").save_pretrained("base")
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained("base"), config).to(device)
    losses = _steps(model, device)
    model.save_pretrained("adapter")
    base = AutoModelForCausalLM.from_pretrained("base").to(device)
    return peft.PeftModel.from_pretrained(base, "adapter"), losses


def lora(device):
    import peft

    model, losses = _adapted(device, peft.LoraConfig(r=4, task_type="CAUSAL_LM"))
    inputs = _prompts(device)
    with model.disable_adapter():
        without = model(**inputs).logits[:, -1]
    results = [losses, without, model(**inputs).logits[:, -1], _generated(model, inputs, [{}])]
    return [*results, _weights(model.merge_and_unload())]


def other_adapters(device):
    import peft

    task = {"task_type": "CAUSAL_LM"}
    configs = [
        peft.LoraConfig(r=4, use_dora=True, lora_dropout=0.1, **task),
        peft.LoraConfig(r=4, target_modules="all-linear", modules_to_save=["norm"], **task),
        peft.LoraConfig(r=4, target_modules=["embed_tokens"], use_rslora=True, **task),
        peft.IA3Config(**task),
        peft.PromptTuningConfig(num_virtual_tokens=3, **task),
        peft.PrefixTuningConfig(num_virtual_tokens=3, **task),
    ]
    adapted = [_adapted(device, config) for config in configs]
    return [[losses, model(**_prompts(device)).logits[:, -1]] for model, losses in adapted]


def trainer(device):
    data = [{"input_ids": row, "labels": row} for row in tokens(12, 8)]
    arguments = transformers.TrainingArguments(
        "run",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=1e-3,
        max_steps=4,
        save_steps=2,
        logging_steps=1,
        use_cpu=device == "cpu",
        disable_tqdm=True,
    )
    results = []
    for checkpoint in (None, "run/checkpoint-2"):
        run = transformers.Trainer(_decoder("cpu"), arguments, train_dataset=data)
        run.train(resume_from_checkpoint=checkpoint)
        assert run.model.device.type == device
        results.append([each["loss"] for each in run.state.log_history if "loss" in each])
        results += [run.evaluate(data)["eval_loss"], run.predict(data).predictions]
    return results


def accelerator(device):
    import accelerate

    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    helper, model = accelerate.Accelerator(cpu=device == "cpu"), _decoder("cpu")
    loader = torch.utils.data.DataLoader(tokens(8, 6), batch_size=2, shuffle=True)
    model, optimizer, loader = helper.prepare(model, torch.optim.SGD(model.parameters()), loader)
    losses = []
    for ids in loader:
        losses.append(model(ids, labels=ids).loss)
        helper.backward(losses[-1])
        helper.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    helper.save_state("state")
    helper.load_state("state")
    return losses
