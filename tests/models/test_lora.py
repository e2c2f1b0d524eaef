"""An adapter calls the layer that it wraps, and shows that layer's tensors as its own."""

import copy

import pytest

import webml
import webml.nn.functional as F
from webml import nn
from webml.models import LoRALinear, add_lora


class Quantized(nn.Linear):
    """A linear layer with no `weight`: it keeps bytes and a scale, as buffers."""

    def __init__(self):
        nn.Module.__init__(self)
        self.in_features, self.out_features = 3, 2
        self.register_buffer("codes", webml.arange(6).view(2, 3).to(webml.uint8))
        self.register_buffer("step", webml.tensor(0.5))
        self.register_parameter("bias", None)

    def forward(self, input):
        return F.linear(input, self.codes.to(self.step.dtype) * self.step)


def test_it_adapts_a_layer_that_has_no_weight():
    model = nn.Sequential(Quantized())
    add_lora(model, rank=1, alpha=2)
    assert list(model.state_dict()) == ["0.lora_a", "0.lora_b", "0.codes", "0.step"]
    with webml.no_grad():
        model[0].lora_a.fill_(1)
        model[0].lora_b.fill_(1)
    assert model(webml.ones(1, 3)).tolist() == [[1.5 + 6, 6 + 6]]
    assert model.double()(webml.ones(1, 3).double()).tolist() == [[7.5, 12]]


def test_the_stored_names_keep_their_order():
    layer = LoRALinear(nn.Linear(3, 2), 1, 1)
    names = ["weight", "bias", "lora_a", "lora_b"]
    assert list(layer.state_dict()) == list(dict(layer.named_parameters())) == names
    assert list(layer.children()) == []


def test_the_base_follows_replaced_tensors_and_copies():
    base = nn.Linear(3, 2, bias=False)
    layer = LoRALinear(base, 1, 1)
    x = webml.ones(1, 3)
    layer.load_state_dict(layer.state_dict() | {"weight": webml.ones(2, 3)}, assign=True)
    twin = copy.deepcopy(layer)
    twin.weight.detach().mul_(2)
    twin.bias = nn.Parameter(webml.ones(2))
    assert (layer(x).tolist(), twin(x).tolist()) == ([[3, 3]], [[7, 7]])
    del layer.weight
    layer.weight = webml.full((2, 3), 4.0)
    assert layer(x).tolist() == [[12, 12]]


class SilentInEval(nn.Linear):
    def forward(self, input):
        return super().forward(input) * self.training


def test_the_base_follows_the_mode():
    layer = LoRALinear(SilentInEval(3, 2), 1, 1)
    x = webml.ones(1, 3)
    assert layer(x).any()
    assert not layer.eval()(x).any()


def test_the_layer_that_was_given_stays_as_it_was():
    base = nn.Linear(3, 2)
    weight, calls = base.weight, []
    base.register_forward_hook(lambda *arguments: calls.append(arguments))
    layer = LoRALinear(base, 1, 1)
    assert layer.weight is weight
    layer.weight = nn.Parameter(webml.ones(2, 3))
    layer.eval()(webml.ones(1, 3))
    assert base.weight is weight
    assert base.training
    assert calls == []


def test_an_adapter_cannot_be_the_base_of_another():
    with pytest.raises(ValueError, match="already has an adapter"):
        LoRALinear(LoRALinear(nn.Linear(3, 2), 1, 1), 1, 1)
