"""Builds any architecture of transformers, timm or torchvision at a small size, with inputs."""

import inspect
import os
import re
from unittest import mock

import numpy as np
import torch
from side_by_side import normal

VOCABULARY, WIDTH, PIXELS, MEL_BINS, FRAMES = 96, 32, 32, 16, 24
# For each value, the names that transformers' configurations have for it.
_SIZES = [
    (VOCABULARY, "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size"),
    (WIDTH, """hidden_size d_model n_embd dim embed_dim embedding_size projection_dim emb_dim
        pooler_hidden_size word_embed_proj_dim output_hidden_size attention_hidden_size"""),
    (48, """intermediate_size d_ff n_inner ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim
        moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size d_inner"""),
    (2, """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers
        num_decoder_layers num_encoder_layers num_key_value_heads num_experts_per_tok"""),
    (4, """num_attention_heads n_head n_heads num_heads encoder_attention_heads rotary_dim
        decoder_attention_heads num_local_experts num_experts n_routed_experts sliding_window
        num_conv_pos_embedding_groups"""),
    (8, "head_dim d_kv d_head patch_size num_conv_pos_embeddings"),
    (64, "max_position_embeddings n_positions max_target_positions"),
    (PIXELS, "image_size"),
    (MEL_BINS, "num_mel_bins"),
    (FRAMES // 2, "max_source_positions"),
    (0, "pad_token_id"),
    (1, "bos_token_id decoder_start_token_id n_group topk_group first_k_dense_replace"),
    (2, "eos_token_id"),
]  # fmt: skip
SIZES = {name: size for size, names in _SIZES for name in names.split()}


def small_options(kind):
    """Return the arguments that make a class of configuration small."""
    from transformers import AutoConfig

    default, taken = kind(), inspect.signature(kind.__init__).parameters
    options = {
        name: size
        for name, size in SIZES.items()
        if name in taken and isinstance(vars(default).get(name), int)
    }
    options |= {name: SIZES[name] for name in ("num_key_value_heads", "head_dim") if name in taken}
    if "conv_dim" in taken:
        options["conv_dim"] = [8] * len(default.conv_dim)
    for name, part in kind.sub_configs.items():
        if (inner := getattr(default, name, None)) is not None:
            named = {"model_type": inner.model_type} if part is AutoConfig else {}
            options[name] = {**named, **small_options(type(inner))}
    return options


def small_config(model_type, **options):
    from transformers import CONFIG_MAPPING

    kind = CONFIG_MAPPING[model_type]
    return kind(**{**small_options(kind), **options})


def transformer(model_type, head="", **options):
    """Return `AutoModel` or, with a head such as "ForCausalLM", another of the auto classes."""
    import transformers

    auto = getattr(transformers, f"AutoModel{head}")
    return auto.from_config(small_config(model_type, **options))


def scrambled(model):
    """Give every weight a value that matters. Many start at or near zero, which hides faults."""
    with torch.no_grad():
        for seed, (name, weight) in enumerate(model.named_parameters()):
            noise = normal(*weight.shape, seed=seed)
            if weight.ndim > 1:
                noise /= np.float32(np.sqrt(weight[0].numel()))
            else:
                noise = noise / 10 + np.float32(name.endswith("weight"))
            weight.copy_(torch.as_tensor(noise))
    return model


def tokens(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(3, VOCABULARY, shape))


def floats(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed))


def inputs_of(model):
    """Return a batch of two for a model of transformers, in which one text is padded."""
    taken = inspect.signature(model.forward).parameters
    inputs = {}
    if "input_features" in taken:
        inputs["input_features"] = floats(2, MEL_BINS, FRAMES)
    elif "input_values" in taken:
        inputs["input_values"] = floats(2, 4000)
    elif "input_ids" in taken:
        inputs["input_ids"] = tokens(2, 8)
        inputs["input_ids"][:, -3] = SIZES["eos_token_id"]
        inputs["attention_mask"] = torch.tensor([[1] * 8, [1] * 6 + [0] * 2])
    if "pixel_values" in taken and (not inputs or "return_loss" in taken):
        inputs["pixel_values"] = floats(2, 3, PIXELS, PIXELS)
    if "decoder_input_ids" in taken:
        inputs["decoder_input_ids"] = tokens(2, 5, seed=1)
    return inputs


def build(library, name, options):
    """Return a model as it is initialised, and its inputs by name."""
    if library == "transformers":
        model = transformer(name, **options)
        return model, inputs_of(model)
    options = dict(options)
    pixels = options.pop("pixels", 64)
    if library == "timm":
        import timm

        model = timm.create_model(name, num_classes=10, **options)
    else:
        import torchvision

        model = torchvision.models.get_model(name, num_classes=10, **options)
    first = next(iter(inspect.signature(model.forward).parameters))
    return model, {first: floats(2, 3, pixels, pixels)}


def sample(tensor):
    """Return at most about 2,000 evenly spread elements."""
    values = tensor.detach().cpu().flatten()
    return values[:: len(values) // 2000 | 1].clone()


def differentiate(model, inputs, device):
    """Run a model forward and backward, and return the outputs that have gradients."""
    result = model.to(device)(**{name: each.to(device) for name, each in inputs.items()})
    values = result.values() if isinstance(result, dict) else [result]
    outputs = [each for each in values if getattr(each, "requires_grad", False)]
    weights = [torch.as_tensor(normal(*each.shape)).to(device) for each in outputs]
    sum((each * weight).sum() for each, weight in zip(outputs, weights, strict=True)).backward()
    return outputs


def outputs_and_gradients(device, library, name, options, is_training):
    model, inputs = build(library, name, options)
    initial = {key: sample(each) for key, each in model.state_dict().items()}
    torch.manual_seed(1)
    np.random.seed(1)  # wav2vec2 draws its masks from NumPy.
    outputs = differentiate(scrambled(model).train(is_training), inputs, device)
    weights = model.named_parameters()
    return {
        "initial": initial,
        "outputs": outputs,
        "gradients": {key: sample(each.grad) for key, each in weights if each.grad is not None},
    }


def _op_that_reads():
    """Return the outermost of the ops under way. Any that indexes by a mask counts as "nonzero"."""
    calls = [(each.frame.f_globals["__name__"], each.function) for each in inspect.stack(0)]
    ops = [name for module, name in calls if re.match(r"webml\.(ops|nn\.func)(?!.public)", module)]
    return "nonzero" if "nonzero" in ops else ops[-1]


def reads_on_a_gpu(library, name, options):
    """Lower a training step, and return the number of kernels and the ops that fetch values."""
    import lowering

    class Noted(lowering._Zeros):
        def wait(self):
            if self.size:  # Otherwise Python only waits for the GPU to catch up.
                reads.add(_op_that_reads())
            return super().wait()

    reads = set()
    model, inputs = build(library, name, options)
    # transformers checks some values, and here they are all zero.
    unchecked = mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1")
    noted = mock.patch.object(lowering, "_Zeros", Noted)
    with unchecked, noted, lowering.lowered_for(lowering.TARGETS["nvidia"]) as launches:
        outputs = differentiate(model.train(), inputs, "cuda")
        gradients = [each.grad for each in model.parameters() if each.grad is not None]
        assert gradients and all(each.is_cuda for each in outputs + gradients)
    return len(launches), reads
