"""Small random models of the Llama family as transformers saves them, and a chat tokenizer."""

import json

from webml.models.vocabulary import SPELLING

SIZES = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
_SCALED = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
KINDS = {
    "smollm2": ("llama", {"tie_word_embeddings": True, "pad_token_id": 2}),
    "llama3": ("llama", {"rope_parameters": _SCALED, "attention_bias": True, "mlp_bias": True}),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "qwen3": ("qwen3", {"head_dim": 16}),
}
CONTROLS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + eos_token + '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_MERGES = [("h", "e"), ("Ġ", "t"), ("Ġt", "he"), ("1", "2"), ("Ċ", "Ċ"), ("e", "r"), ("<", "|")]


def write_model(folder, kind="smollm2", shard_size="1GB", **changes):
    """Save a model whose every weight matters, and return it as transformers has it."""
    import torch
    import transformers

    model_type, options = KINDS[kind]
    config = transformers.AutoConfig.for_model(model_type, **SIZES | options | changes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(1 if "norm" in name else 0, 0.25)
    model.save_pretrained(folder, max_shard_size=shard_size)
    write_tokenizer(folder)
    return model


def write_tokenizer(folder, template=TEMPLATE, **parts):
    """Save a tokenizer with SmolLM2's rules, or with other parts in its tokenizer.json."""
    names = [*CONTROLS, *SPELLING, *map("".join, _MERGES)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    digits = {"type": "Digits", "individual_digits": True}
    vocabulary = {name: number for number, name in enumerate(names)}
    pipeline = {
        "added_tokens": [
            {"id": number, "content": name, "special": True, **flags}
            for number, name in enumerate(CONTROLS)
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": _MERGES},
    }
    options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": template,
    }
    (folder / "tokenizer.json").write_text(json.dumps(pipeline | parts))
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    return folder
