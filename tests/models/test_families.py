"""A second family, unlike GPT-2 in its names and layers, gets everything from the base."""

import asyncio
import dataclasses
import json
import math
import tracemalloc

import numpy as np
import pytest
import small_gpt

import webml
import webml.nn.functional as F
from webml import nn
from webml.models import GPT2, LanguageModel, add_lora, attention_maps, families, load_model
from webml.models.attention import Heads, attend
from webml.models.base import ModelConfig, WeightLayout
from webml.models.layers import Embedding, Linear, new_parameter, repeat_block
from webml.serialization import FormatError

HEAD_WIDTH = 4


@dataclasses.dataclass(frozen=True)
class RotaryConfig(ModelConfig):
    model_type = "rotary"

    vocab_size: int = 37
    depth: int = 2
    dropout: float = 0.0
    eos_token_id: int | None = None

    context = 12
    heads = 4
    width = 4 * HEAD_WIDTH
    key_width = 2 * HEAD_WIDTH

    @property
    def layers(self):
        return self.depth

    def activation_floats(self, *, checkpointing):
        return 8 * self.depth * self.width

    def _to_fields(self):
        return {"model_type": self.model_type, "words": self.vocab_size, "depth": self.depth}

    @classmethod
    def _from_fields(cls, fields):
        return cls(fields["words"], fields["depth"])


def rotate(x, positions):
    angles = positions.float().unsqueeze(1) / webml.arange(1.0, 3.0, device=x.device)
    cos, sin = angles.cos(), angles.sin()
    first, second = x.chunk(2, dim=-1)
    return webml.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Stage(nn.Module):
    def __init__(self, config, **factory):
        super().__init__()
        self.gain = new_parameter(config.width, fill=1, **factory)
        self.ask = Linear(config.width, config.width, bias=False, **factory)
        self.offer = Linear(config.width, 2 * config.key_width, bias=False, **factory)
        self.gather = Linear(config.width, config.width, bias=False, **factory)

    def heads(self, x, positions):
        x = F.rms_norm(x, x.shape[-1:], self.gain)
        parts = (self.ask(x), *self.offer(x).chunk(2, dim=-1))
        query, key, value = (part.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for part in parts)
        return Heads(rotate(query, positions), rotate(key, positions), value)

    def forward(self, x, positions, cache):
        return x + self.gather(attend(self, self.heads(x, positions), cache))


class Rotary(LanguageModel):
    """Rotary positions, two key heads for four query heads, no biases and an untied head."""

    config_class = RotaryConfig
    weight_layout = WeightLayout(prefix="net.", transposed=("gather.weight",))

    def _add_layers(self, **factory):
        config = self.config
        self.words = Embedding(config.vocab_size, config.width, **factory)
        self.body = nn.ModuleDict({"stages": repeat_block(Stage, config, **factory)})
        self.scores = Embedding(config.vocab_size, config.width, **factory)

    def _initialize(self):
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.4)

    @property
    def decoder_blocks(self):
        return self.body["stages"]

    @property
    def head_weight(self):
        return self.scores.weight

    def features(self, ids, cache=None):
        self._check_ids(ids)
        positions = cache.positions if cache else webml.arange(ids.shape[1], device=ids.device)
        return self._run_blocks(self.words(ids), positions, cache)


IDS = [[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]]


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(families.FAMILIES, "rotary", Rotary)
    webml.manual_seed(0)
    return families.build_model(RotaryConfig())


def generate_with_and_without_the_cache(device):
    webml.manual_seed(0)
    model = Rotary(RotaryConfig())
    ids = webml.tensor(IDS)
    for _ in range(12):
        ids = webml.cat([ids, model(ids[:, -12:])[:, -1:].argmax(-1)], dim=1)
    return model.to(device).generate(webml.tensor(IDS), 12, temperature=0).tolist(), ids.tolist()


@pytest.mark.backends("cpu")
def test_the_cache_serves_grouped_heads_and_rotary_positions(run):
    cached, plain = run(generate_with_and_without_the_cache)
    assert cached == plain
    assert len(set(plain[0][5:])) > 3


def test_it_trains_with_lora_and_comes_back_merged(model, tmp_path):
    from safetensors.numpy import load_file

    ids = webml.tensor(IDS)
    before = model(ids)
    add_lora(model, rank=2)
    model.activation_checkpointing = True
    optimizer = webml.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.02)
    first = model.loss(ids, ids.flip(1))
    first.backward()
    optimizer.step()
    assert model.loss(ids, ids.flip(1)) < first
    assert (model(ids) - before).abs().max() > 0.1

    model.save_pretrained(tmp_path)
    loaded = load_model(tmp_path)
    assert (type(loaded), loaded.config, loaded.training) == (Rotary, model.config, False)
    np.testing.assert_allclose(loaded(ids).detach(), model(ids).detach(), atol=1e-4)
    stored = load_file(tmp_path / "model.safetensors")
    for name, order in (("gather", (1, 0)), ("ask", (0, 1))):
        merged = model.get_submodule(f"body.stages.1.{name}").merged_weight().permute(order)
        np.testing.assert_array_equal(stored[f"net.body.stages.1.{name}.weight"], merged)


def test_attention_maps_are_those_of_its_forward_pass(model):
    maps = asyncio.run(attention_maps(model, IDS[0], layer=1))
    first, second = model.decoder_blocks
    positions = webml.arange(5)
    x = first(model.words(webml.tensor(IDS[:1])), positions, None)
    heads = second.heads(x, positions)
    mixed = maps @ heads.value[0].detach().numpy().repeat(2, axis=0)
    expected = attend(second, heads, None)[0].detach()
    np.testing.assert_allclose(mixed.transpose(1, 0, 2).reshape(5, -1), expected, atol=1e-5)
    assert not np.triu(maps, 1).any()


@pytest.mark.parametrize("config", [RotaryConfig(), small_gpt.CONFIG], ids=["rotary", "gpt2"])
@pytest.mark.parametrize("rank", [0, 3])
def test_an_outline_describes_the_model_that_is_built(model, config, rank):
    built = families.build_model(config)
    if rank:
        add_lora(built, rank)
    outline = families.outline(config, rank)
    weights = dict(built.named_parameters())
    assert dict(outline.shapes()) == {name: weight.shape for name, weight in weights.items()}
    assert outline.parameters == sum(weight.numel() for weight in weights.values())
    assert outline.trainable_parameters == sum(
        weight.numel() for weight in weights.values() if weight.requires_grad
    )
    assert weights[outline.head_name] is built.head_weight


def test_an_outline_takes_no_memory_and_draws_nothing():
    config = small_gpt.CONFIG.replace(vocab_size=10**20, n_embd=10**10, n_layer=10**9)
    state = webml.get_rng_state()
    tracemalloc.start()
    outline = families.outline(config, lora_rank=10**6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert outline.head_parameters == math.prod(next(outline.shapes())[1]) == 10**30
    assert outline.trainable_parameters == 10**9 * 10**6 * 16 * 10**10
    assert webml.equal(webml.get_rng_state(), state)


def test_a_family_is_found_by_its_type(model, tmp_path):
    model.save_pretrained(tmp_path)
    with pytest.raises(FormatError, match="type 'rotary', not 'gpt2'; webml.models.load_model"):
        GPT2.from_pretrained(tmp_path)
    for kind in ("bert", None, []):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
        with pytest.raises(FormatError, match="webml supports 'gpt2', .*'rotary'"):
            load_model(tmp_path)


def test_load_model_takes_the_options_of_from_pretrained(tmp_path):
    labels = set()
    loaded = load_model(
        small_gpt.write_model(tmp_path),
        dtype=webml.float16,
        dropout=0.25,
        progress=lambda label, *_: labels.add(label),
    )
    assert type(loaded) is GPT2
    assert (loaded.head_weight.dtype, loaded.config.dropout) == (webml.float16, 0.25)
    assert labels == {"Loading weights"}


def test_a_subclass_with_layers_of_its_own_saves_as_its_family(tmp_path):
    class Classifier(GPT2):
        def __init__(self):
            super().__init__(small_gpt.CONFIG)
            self.classes = nn.Linear(24, 2)

    classifier = Classifier()
    classifier.save_pretrained(tmp_path)
    ids = webml.tensor(IDS)
    assert webml.equal(load_model(tmp_path)(ids), classifier(ids))
