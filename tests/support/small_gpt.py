"""A small GPT-2 and a text, shared by the tests of models and training.

All of them use these shapes, so that software adapters compile few kernels.
"""

import functools
import json

import numpy as np
from language_reference import language_reference

from webml.models import GPT2Config
from webml.models.families import outline
from webml.training import Settings

CONFIG = GPT2Config(vocab_size=301, n_positions=16, n_embd=24, n_layer=2, n_head=2)
TEXT = "".join(f"The café had {n * 7 % 13} guests, and {n % 5} don't pay.\n" for n in range(80))
SETTINGS = Settings(
    n_layer=2,
    n_head=2,
    n_embd=24,
    context=16,
    batch_size=4,
    steps=10,
    learning_rate=1e-2,
    warmup_steps=3,
    validate_every=0,
    validation_tokens=64,
    sample_every=0,
    sample_tokens=6,
)


def random_weights(config=CONFIG):
    """Weights in Hugging Face's layout, large enough that every part changes the logits."""
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in outline(config).shapes():
        stored = shape[::-1] if name.startswith("h.") else shape
        is_gain = "ln_" in name and name.endswith("weight")
        weights[name] = (is_gain + 0.25 * random.standard_normal(stored)).astype(np.float32)
    return weights


@functools.cache
def trained_tokenizer():
    """A byte-level BPE that the tokenizers library made."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG.vocab_size,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([language_reference()[:5000], TEXT, "## aaaa " * 200], trainer)
    return tokenizer


def write_model(folder, weights=None, **config_changes):
    """Write a model folder with other libraries than webml."""
    from safetensors.numpy import save_file

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG.to_json() | config_changes))
    save_file(weights or random_weights(), folder / "model.safetensors", {"format": "pt"})
    trained_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def reference_model(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()


def reference_logits(folder, ids):
    import torch

    with torch.no_grad():
        return reference_model(folder)(torch.tensor(ids)).logits.numpy()


def random_ids(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, CONFIG.vocab_size, shape, dtype=np.int64)


async def weights_of(model):
    return {name: await weight.detach().read() for name, weight in model.named_parameters()}


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
