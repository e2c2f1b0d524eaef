"""What `Tensor.layout` tells: whether a tensor is dense, or sparse in some format."""

from __future__ import annotations

from webml.core import flavor


class layout:
    """How a tensor's elements are stored. Only `strided` and `sparse_coo` tensors exist."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"{flavor.package()}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


strided = layout("strided")
sparse_coo = layout("sparse_coo")
# Programs compare a tensor's layout with these.
sparse_csr = layout("sparse_csr")
sparse_csc = layout("sparse_csc")
