"""webml's counterparts of PyTorch's OpInfos and of the values in their samples."""

import functools
import types

import numpy as np
import torch

import webml


def find(name):
    """Return webml's function, method or property of a dotted name, or None."""
    for owner in (webml, webml.Tensor):
        try:
            found = functools.reduce(getattr, name.split("."), owner)
        except (AttributeError, NotImplementedError):
            continue
        found = found.fget if isinstance(found, property) else found
        if callable(found):
            return found
    # PyTorch too has these only as methods that fill a tensor.
    is_fill = name in ("cauchy", "exponential", "geometric", "log_normal", "uniform")
    return find(f"{name}_") if is_fill else None


class FunctionsAndMethods:
    """Stands for `torch` in an OpInfo's own code. An op that is only a method serves too."""

    def __getattr__(self, name):
        return getattr(webml if hasattr(webml, name) else webml.Tensor, name)


def is_adapter(function):
    """Tell whether an OpInfo calls its op through a lambda, such as one that reorders arguments."""
    return getattr(function, "__name__", "") == "<lambda>"


def rebound(function, library):
    """Return a function of PyTorch's tests in which `torch` means `library`, and nothing seeds."""
    names = {"torch": library, "wrapper_set_seed": lambda op, *args, **kwargs: op(*args, **kwargs)}
    scope = function.__globals__ | names
    return types.FunctionType(
        function.__code__, scope, None, function.__defaults__, function.__closure__
    )


def functions_of(op):
    """Return PyTorch's function and webml's. Both take a sample's arguments."""
    if is_adapter(op.op):
        return rebound(op.op, torch), rebound(op.op, FunctionsAndMethods())
    return op.op, find(op.name)


def as_array(value):
    """Return the values of either library's tensor, in a wider dtype if NumPy lacks its own."""
    value = value.detach().cpu()
    if not is_dense(value):
        value = value.to_dense()
    wider = {"bfloat16": "float32", "complex32": "complex64"}.get(dtype_name(value))
    library = torch if isinstance(value, torch.Tensor) else webml
    return np.array((value.to(getattr(library, wider)) if wider else value).numpy(force=True))


def is_dense(tensor):
    is_pytorchs = isinstance(tensor, torch.Tensor)
    return tensor.layout is torch.strided if is_pytorchs else not tensor.is_sparse


def last_word(value):
    return str(value).rpartition(".")[2]


def dtype_name(tensor):
    return last_word(tensor.dtype)


def tensor_twin(tensor, device):
    """Return a copy in webml, with the same strides and the same offset into its storage."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.layout is torch.sparse_coo:
        parts = (tensor_twin(each, device) for each in (tensor._indices(), tensor._values()))
        twin = webml.sparse_coo_tensor(*parts, tuple(tensor.shape))
        return twin.coalesce() if tensor.is_coalesced() else twin
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    flat = webml.from_numpy(as_array(storage)).to(device, getattr(webml, dtype_name(tensor)))
    return flat.as_strided(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


class Twins:
    """Copies a sample's arguments for each library. `tensors` gets (PyTorch's, webml's) pairs."""

    def __init__(self, device):
        self.device = device
        self.tensors = []

    def of(self, value):
        """Return the value for PyTorch, and for webml."""
        if isinstance(value, torch.Tensor):
            # Some samples are views made without a graph, whose gradients would be lost.
            pair = (value.detach(), tensor_twin(value, self.device))
            self.tensors.append(tuple(each.requires_grad_(value.requires_grad) for each in pair))
            return self.tensors[-1]
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
            return value, getattr(webml, last_word(value))
        if isinstance(value, torch.device | str) and str(value) == "cpu":
            return value, self.device
        if isinstance(value, torch.Size):
            return value, webml.Size(value)
        if isinstance(value, torch.nn.LinearCrossEntropyOptions):
            return value, webml.nn.LinearCrossEntropyOptions(value.batch_chunk_size)
        if isinstance(value, torch.nn.PairwiseDistance):
            return value, webml.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
        if isinstance(value, slice):
            return tuple(slice(*each) for each in self.of([value.start, value.stop, value.step]))
        if isinstance(value, dict):
            sides = self.of(list(value.values()))
            return tuple(dict(zip(value, each, strict=True)) for each in sides)
        if isinstance(value, list | tuple):
            pairs = [self.of(each) for each in value]
            kind = list if isinstance(value, list) else tuple
            return tuple(kind(pair[side] for pair in pairs) for side in (0, 1))
        return value, value
