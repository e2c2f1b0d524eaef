"""What everyday layers and new shapes cost: instructions, dispatches, sources and memory."""

import dataclasses
import sys

import numpy as np
import pytest
from lowering import TARGETS, lowered_for

import webml
from webml import _device, nn
from webml.backends.webgpu import sources
from webml.backends.webgpu.target import Target
from webml.models import GPT2Config, LlamaConfig, add_lora, generation
from webml.models.families import build_model


class GroupedAttention(nn.Module):
    def forward(self, x):
        shared = x.detach()[:, :8].requires_grad_()
        return nn.functional.scaled_dot_product_attention(x, shared, shared, enable_gqa=True)


IMAGE, SEQUENCE = (8, 32, 16, 16), (20, 8, 32)
# A layer, its input, and the instructions and dispatches of its forward and of its backward pass.
LAYERS = {
    "convolution": (lambda: nn.Conv2d(32, 64, 3, padding=1), IMAGE, (1, 1), (3, 6)),
    "depthwise": (lambda: nn.Conv2d(32, 32, 3, groups=32, bias=False), IMAGE, (1, 1), (2, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(32, 16, 4, 2, 1), IMAGE, (1, 2), (3, 4)),
    "conv1d": (lambda: nn.Conv1d(8, 16, 3, dilation=2), SEQUENCE, (1, 1), (3, 5)),
    "batch norm": (lambda: nn.BatchNorm2d(32), IMAGE, (3, 3), (1, 2)),
    "batch norm, evaluating": (lambda: nn.BatchNorm2d(32).eval(), IMAGE, (3, 2), (1, 2)),
    "group norm": (lambda: nn.GroupNorm(8, 32), IMAGE, (1, 2), (1, 4)),
    "rms norm": (lambda: nn.RMSNorm(32), SEQUENCE, (1, 1), (2, 2)),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1), IMAGE, (1, 1), (1, 1)),
    "average pool": (lambda: nn.AvgPool2d(2), IMAGE, (1, 1), (1, 1)),
    "nearest": (lambda: nn.Upsample(scale_factor=2), IMAGE, (1, 1), (1, 1)),
    "bilinear": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE, (1, 1), (1, 1)),
    "grouped attention": (GroupedAttention, IMAGE, (1, 1), (6, 7)),
    "encoder": (lambda: nn.TransformerEncoderLayer(32, 4, 64, 0.0), SEQUENCE, (11, 8), (24, 19)),
    "lstm": (lambda: nn.LSTM(32, 16), SEQUENCE, (8, 25), (8, 28)),
    "two-way gru": (lambda: nn.GRU(32, 16, bidirectional=True), SEQUENCE, (13, 32), (16, 32)),
}


def cost_of(work, launches):
    backend = _device._backends["webgpu"]
    backend.flush()
    launches.clear()
    result = work()
    instructions = len(backend._batch.instructions)
    backend.flush()
    return result, (instructions, len(launches))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_few_instructions_and_dispatches(name):
    build, shape, forward, backward = LAYERS[name]
    with lowered_for(TARGETS["h100"]) as launches:
        layer, x = build().to("webgpu"), webml.zeros(shape, device="webgpu", requires_grad=True)
        y, forward_cost = cost_of(lambda: layer(x), launches)
        y = y[0] if isinstance(y, tuple) else y
        gradient = webml.zeros_like(y)
        _, backward_cost = cost_of(lambda: y.backward(gradient), launches)
    assert (forward_cost, backward_cost) == (forward, backward)


def cost_of_a_step(layers, optimizer_type):
    """Return the calls that Python makes in a step of so many layers, and its dispatches."""
    with lowered_for(TARGETS["h100"]) as launches, webml.device("webgpu"):
        model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(layers)])
        optimizer = optimizer_type(model.parameters(), lr=0.1)
        x, calls = webml.zeros(2, 4), 0

        def step():
            optimizer.zero_grad()
            model(x).sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            _device._backends["webgpu"].flush()

        def count(frame, event, argument):
            nonlocal calls
            calls += event in ("call", "c_call")

        step(), step()
        launches.clear()
        sys.setprofile(count)
        try:
            step()
        finally:
            sys.setprofile(None)
        return calls, len(launches)


@pytest.mark.parametrize("optimizer_type", [webml.optim.SGD, webml.optim.AdamW])
def test_the_cost_of_a_step_is_linear_in_the_number_of_parameters(optimizer_type):
    few, many = (cost_of_a_step(layers, optimizer_type) for layers in (20, 160))
    assert all(7 * small < large < 8.5 * small for small, large in zip(few, many, strict=True))


SMOLLM2 = LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_attention_heads=9,
    num_key_value_heads=3,
    num_hidden_layers=30,
    max_position_embeddings=8192,
    tie_word_embeddings=True,
)


@pytest.mark.parametrize(
    ("family", "dtype", "expected"),
    [("gpt2", webml.float32, 5), ("llama", webml.float32, 6), ("llama", webml.float16, 6)],
)
def test_decoding_takes_few_dispatches_a_layer(family, dtype, expected, monkeypatch):
    # Each read takes a dispatch, and a busy machine would read more often.
    monkeypatch.setattr(generation, "_GROUP_SECONDS", np.inf)

    def dispatches(layers):
        configs = {
            "gpt2": GPT2Config(vocab_size=50, n_positions=32, n_embd=64, n_layer=layers, n_head=2),
            "llama": SMOLLM2.replace(num_hidden_layers=layers),
        }
        with lowered_for(TARGETS["h100"]) as launches:
            model = build_model(configs[family], "webgpu", dtype=dtype, initialize=False)
            counts = []
            for tokens in (8, 8, 9):
                launches.clear()
                model.generate(webml.tensor([[1, 2]]), max_new_tokens=tokens, temperature=0)
                counts.append(len(launches))
        return counts[2] - counts[1]

    assert dispatches(3) - dispatches(2) == expected


def test_a_later_generation_starts_with_large_groups_unless_it_may_end_soon(monkeypatch):
    monkeypatch.setattr(generation, "_GROUP_SECONDS", np.inf)
    config = GPT2Config(vocab_size=50, n_positions=64, n_embd=64, n_layer=1, n_head=2)
    with lowered_for(TARGETS["h100"]):
        model = build_model(config, "webgpu", initialize=False)
        counters = _device._backends["webgpu"].device.counters
        reads = []
        for end in (None, None, 7):
            before = counters["readbacks"]
            list(model.stream(webml.tensor([[1, 2]]), 32, temperature=0, eos_token_id=end))
            reads.append(counters["readbacks"] - before)
    assert reads == [6, 2, 6]


def test_a_lora_step_of_smollm2_takes_little_memory():
    with lowered_for(TARGETS["h100"]):
        model = build_model(SMOLLM2, "webgpu", initialize=False)
        add_lora(model, rank=8)
        ids = webml.zeros(4, 512, dtype=webml.int64, device="webgpu")
        model.loss(ids, ids).backward()
        backend = _device._backends["webgpu"]
        backend.flush()
        assert 2**31 < backend.device.pool.peak_bytes < 3.5 * 2**30


def test_the_larger_smollm2_generates_within_the_default_limits():
    sizes = {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 2}
    config = SMOLLM2.replace(**sizes, num_attention_heads=15, num_key_value_heads=5)
    target = TARGETS["default limits"]
    with lowered_for(target) as launches:
        model = build_model(config, "webgpu", initialize=False)
        prompt = webml.zeros(1, 1100, dtype=webml.int64)
        model.generate(prompt, 5, 0.8, top_p=0.9, repetition_penalty=1.1)
    assert max(len(launch.bindings) for launch in launches) <= target.adapter.bindings
    sizes = [size for launch in launches for _, _, size in launch.bindings]
    assert max(sizes) == target.adapter.binding_bytes  # The embedding takes two bindings.


def train_on_lengths(lengths):
    """Return the peak of memory, and how many sources the last step generated."""
    with lowered_for(TARGETS["h100"]):
        layer = nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True).to("webgpu")
        backend = _device._backends["webgpu"]
        for length in lengths:
            before = sources.generate.cache_info().misses
            layer(webml.zeros(32, length, 64, device="webgpu")).sum().backward()
            backend.flush()
        return backend.device.pool.peak_bytes, sources.generate.cache_info().misses - before


def test_new_lengths_need_no_new_sources_and_little_more_memory():
    lengths = np.random.default_rng(0).permutation(np.arange(32, 256, 8)).tolist()
    peak, generated = train_on_lengths(lengths)
    assert generated == 0
    assert peak < 1.4 * train_on_lengths([248] * 3)[0]


def kernels_of_a_product(target):
    with lowered_for(target) as launches, webml.device("webgpu"):
        weight = webml.zeros(256, 256)
        _kept = [webml.zeros(rows, 256) @ weight for rows in range(1000, 8000, 500)]
    return {launch.shader for launch in launches if launch.name.startswith("matmul ")}


def test_eager_products_keep_to_one_tile_where_captured_ones_take_the_quickest():
    assert len(kernels_of_a_product(TARGETS["h100"])) == 1
    assert len(kernels_of_a_product(TARGETS["h100"].replayed)) > 1


def test_attention_keeps_no_gradients_of_scores_where_large_tensors_need_the_binding():
    adapter = TARGETS["nvidia"].adapter
    limits = adapter.limits._replace(maxStorageBufferBindingSize=1 << 20)
    adapter = dataclasses.replace(adapter, limits=limits)
    with lowered_for(Target.of(adapter)) as launches, webml.device("webgpu"):
        q, k, v = (webml.empty(1, 4, 256, 32, requires_grad=True) for _ in range(3))
        keys, values = (each.repeat(1, 1, 1, 16)[..., :32] for each in (k, v))
        mask = webml.empty(256, 2048)[:, :256]
        y = nn.functional.scaled_dot_product_attention(q, keys, values, mask)
        y.backward(webml.empty_like(y))
    assert "attention_query_gradients" in [launch.name for launch in launches]
