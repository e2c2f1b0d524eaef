"""State-dict hooks, global hooks, and the private parts of Module that libraries use."""

import copy
import importlib
import pickle
from collections import OrderedDict

import pytest
from side_by_side import agree, normal, plain

import webml
from webml import nn


def state_hooks(torch, device):
    seen = []

    class Versioned(torch.nn.Linear):
        _version = 3

        def get_extra_state(self):
            return {"note": 7}

        def set_extra_state(self, state):
            seen.append(state)

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            seen.append([metadata["version"], plain(self.weight)])

    def rename(module, state, prefix, metadata):
        state[prefix + "old"] = state.pop(prefix + "bias")

    def rename_back(state, prefix, *rest):
        state[prefix + "bias"] = state.pop(prefix + "old")

    def forgive(module, keys):
        seen.append([list(keys.missing_keys), plain(module[1].weight)])
        keys.missing_keys.clear()

    model = torch.nn.Sequential(Versioned(2, 3), torch.nn.BatchNorm1d(3))
    model[0].register_state_dict_pre_hook(lambda module, *rest: seen.append(rest))
    model[0].register_state_dict_post_hook(rename)
    model[0]._register_load_state_dict_pre_hook(rename_back)
    model[1].register_load_state_dict_pre_hook(lambda module, state, *rest: seen.append([*state]))
    model.register_load_state_dict_post_hook(forgive)
    model._register_state_dict_hook(lambda module, state, *rest: copy.copy(state))
    state = model.state_dict()
    for name in ("0.weight", "0.old", "1.weight"):
        state[name] = torch.tensor(normal(*state[name].shape))
    del state["1.bias"]
    model.load_state_dict(state)
    return seen, list(state), dict(state._metadata), list(model.parameters())


def test_state_hooks_run_as_pytorchs_do():
    agree(None, state_hooks)


def private_loading(torch, device):
    """Libraries walk the tree themselves, and give each module the whole dict."""
    layer, reports = torch.nn.Linear(2, 3), ([], [], [])
    state = {"a.weight": torch.ones(3, 2), "a.other": torch.ones(1), "b.weight": torch.ones(1)}
    layer._load_from_state_dict(state, "a.", {}, True, *reports)
    utils = importlib.import_module(f"{torch.__name__}.nn.modules.utils")
    wrapped = torch.nn.ModuleDict({"module": layer}).state_dict()
    utils.consume_prefix_in_state_dict_if_present(wrapped, "module.")
    sizes = utils._pair(3), utils._triple([1, 2]), utils._reverse_repeat_tuple((1, 2), 2)
    return layer.weight, reports, list(wrapped), list(wrapped._metadata), sizes


def test_a_module_loads_its_own_entries_when_asked_directly():
    agree(None, private_loading)


def hook_tables(torch, device):
    class Tripled(torch.nn.ReLU):
        def _call_impl(self, x):
            return 3 * super()._call_impl(x)

    layer, x = Tripled(), torch.tensor([-1.0, 2.0])
    handle = layer.register_forward_hook(lambda module, args, result: result + 1)
    results = [layer(x), list(layer._forward_hooks) == [handle.id]]
    layer._forward_hooks.clear()
    layer._forward_pre_hooks = OrderedDict({0: lambda module, args: -args[0]})
    everywhere = torch.nn.modules.module
    with (
        everywhere.register_module_forward_pre_hook(lambda module, args: args[0] + 5),
        everywhere.register_module_forward_hook(lambda module, args, result: result * 2),
    ):
        results += [layer(x), torch.nn.Identity()(x)]
    return results, layer(x)


def test_hook_tables_and_global_hooks_work_as_in_pytorch():
    agree(None, hook_tables)


def doubled(module, args, kwargs, result):
    return result * 2


def test_copies_have_hooks_of_their_own():
    layer = nn.Identity()
    layer.handle = layer.register_forward_hook(doubled, with_kwargs=True)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin(webml.ones(())) == 2
        twin.handle.remove()
        assert twin(webml.ones(())) == 1
        assert layer(webml.ones(())) == 2


def test_the_older_backward_hook_says_how_it_differs():
    layer, seen = webml.nn.Linear(2, 1), []
    with pytest.warns(FutureWarning, match="grad_input"):
        layer.register_backward_hook(lambda module, inputs, outputs: seen.extend(outputs))
    layer(webml.ones(2)).backward()
    assert [each.tolist() for each in seen] == [[1]]
