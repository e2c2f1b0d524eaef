"""Ops that few programs use. Each file is imported on first use, so that start-up stays short.

The tables say which file defines each name. A method is the function of the same name, and one
that ends in an underscore writes that function's result in place, unless the file defines it.
"""

from __future__ import annotations

import importlib
from typing import Any

from webml.ops.public import overridable
from webml.ops.writes import in_place

# Names of `webml` and methods of `Tensor`, by file.
_BOTH: dict[str, str] = {
    "complex": "adjoint angle conj conj_physical is_conj is_neg isreal resolve_conj resolve_neg "
    "sgn",
    "spectrograms": "istft stft",
}
# Names of `webml` alone.
_FUNCTIONS: dict[str, str] = {
    "complex": "complex imag polar real view_as_complex view_as_real",
    "sparse_ops": "sparse_coo_tensor spmm",
    "storages": "UntypedStorage frombuffer",
    "tapers": "bartlett_window blackman_window hamming_window hann_window kaiser_window",
    "sampling": "binomial poisson",
}
# Methods of `Tensor` alone.
_METHODS: dict[str, str] = {
    "complex": "_as_pairs _from_pairs _imag _magnitude _real conj_physical_ sgn_",
    "sparse_ops": "to_dense to_sparse",
    "storages": "_view_dtype untyped_storage",
    "sampling": "cauchy_ geometric_ log_normal_",
}


def _by_name(*tables: dict[str, str]) -> dict[str, str]:
    pairs = [pair for table in tables for pair in table.items()]
    return {name: file for file, names in pairs for name in names.split()}


FUNCTIONS = _by_name(_BOTH, _FUNCTIONS)
METHODS = _by_name(_BOTH, _METHODS)


def load(file: str, name: str) -> Any:
    """Import a file of this package, and return one of its ops."""
    module = importlib.import_module(f"{__name__}.{file}")
    if name.endswith("_") and not hasattr(module, name):
        return in_place(getattr(module, name[:-1]))
    return getattr(module, name)


class LazyMethod:
    """Stands for a method of a class until it is first looked up."""

    def __init__(self, owner: type, name: str) -> None:
        self._owner = owner
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        method = load(METHODS[self._name], self._name)
        setattr(self._owner, self._name, overridable(method))
        return method.__get__(instance, owner)
