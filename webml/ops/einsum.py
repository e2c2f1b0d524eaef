"""Products written with a letter for each dimension. They run as batched matrix products."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from webml.ops.base import sizes, wrap_dim
from webml.ops.matmul import product
from webml.tensor import Tensor

Labels = list[str | int]
"""A letter for each dimension, or, under an ellipsis, its distance from the ellipsis's end."""


def _labels(term: str, hidden: int) -> Labels:
    before, dots, after = term.partition("...")
    if not all(letter.isascii() and letter.isalpha() for letter in before + after):
        raise RuntimeError(f"einsum: {term!r} may hold only letters and one ellipsis")
    return [*before, *(range(hidden - 1, -1, -1) if dots else ()), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise RuntimeError(f"einsum: {equation!r} takes {len(terms)} operands, not {len(operands)}")
    inputs = []
    for term, operand in zip(terms, operands, strict=True):
        inputs.append(_labels(term, operand.ndim - len(term.replace("...", ""))))
        if len(inputs[-1]) != operand.ndim:
            raise RuntimeError(f"einsum: {term!r} does not fit shape {operand._layout.shape}")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        letters = (label for label in counts if isinstance(label, str) and counts[label] == 1)
        right = "..." + "".join(sorted(letters))
    output = _labels(right, sum(isinstance(label, int) for label in counts))
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise RuntimeError(
            f"einsum: each output letter must occur once, and in an input: {right!r}"
        )
    return inputs, output


def _distinct(operand: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """Take the diagonal of each repeated label."""
    for second, label in enumerate(labels):
        first = labels.index(label)
        if first != second:
            if operand.size(first) != operand.size(second):
                raise RuntimeError(f"einsum: {label!r} is repeated with different sizes")
            rest = [each for dim, each in enumerate(labels) if dim not in (first, second)]
            return _distinct(operand.diagonal(0, first, second), [*rest, label])
    return operand, labels


def _summed(operand: Tensor, labels: Labels, needed: set[Any]) -> tuple[Tensor, Labels]:
    dims = [dim for dim, label in enumerate(labels) if label not in needed]
    kept = [label for label in labels if label in needed]
    return operand.sum(dims) if dims else operand, kept


def _contract(
    a: Tensor, first: Labels, b: Tensor, second: Labels, needed: set[Any], size: dict[Any, int]
) -> tuple[Tensor, Labels]:
    a, first = _summed(a, first, needed | set(second))
    b, second = _summed(b, second, needed | set(first))
    batch = [label for label in first if label in second and label in needed]
    inner = [label for label in first if label in second and label not in needed]
    rows = [label for label in first if label not in second]
    columns = [label for label in second if label not in first]

    def grouped(operand: Tensor, labels: Labels, *groups: Labels) -> Tensor:
        # Batch dimensions stay apart, since merging them could force a copy.
        order = [labels.index(label) for group in (batch, *groups) for label in group]
        merged = [math.prod(size[label] for label in group) for group in groups]
        return operand.permute(order).reshape([size[label] for label in batch] + merged)

    a, b = grouped(a, first, rows, inner), grouped(b, second, inner, columns)
    labels = batch + rows + columns
    return (product(a, b) if inner else a * b).reshape([size[label] for label in labels]), labels


def einsum(equation: str, *operands: Any) -> Tensor:
    """Multiply operands and sum over the letters that the output lacks, as in "bij,bjk->bik".

    Operands are contracted from left to right.
    """
    tensors = (
        operands[0] if len(operands) == 1 and isinstance(operands[0], (list, tuple)) else operands
    )
    if not isinstance(equation, str):
        raise TypeError("einsum: the equation must be a string")
    inputs, output = _parse(equation, tensors)
    terms = [_distinct(*pair) for pair in zip(tensors, inputs, strict=True)]
    size: dict[Any, int] = {}
    for operand, labels in terms:
        for label, length in zip(labels, operand.shape, strict=True):
            if size.get(label, 1) == 1:
                size[label] = length
            elif length not in (1, size[label]):
                raise RuntimeError(f"einsum: {label!r} has the sizes {size[label]} and {length}")
    terms = [(x.expand([size[label] for label in labels]), labels) for x, labels in terms]
    result, labels = terms[0]
    for position, (operand, others) in enumerate(terms[1:], 2):
        needed = set(output).union(*(later for _, later in terms[position:]))
        result, labels = _contract(result, labels, operand, others, needed, size)
    result, labels = _summed(result, labels, set(output))
    return result.permute([labels.index(label) for label in output])


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `dims` of `a` and the first of `b`, or over two lists of them."""
    if isinstance(dims, int):
        dims = (list(range(-dims, 0)), list(range(dims)))
    left, right = (
        [wrap_dim(dim, x.ndim) for dim in sizes((each,))]
        for x, each in zip((a, b), dims, strict=True)
    )
    for ours, theirs in zip(left, right, strict=False):
        # Against a size of 1, the other operand is summed by itself.
        if b.size(theirs) == 1 != a.size(ours):
            a = a.sum(ours, keepdim=True, dtype=a.dtype)
        elif a.size(ours) == 1 != b.size(theirs):
            b = b.sum(theirs, keepdim=True, dtype=b.dtype)
    if [a.size(dim) for dim in left] != [b.size(dim) for dim in right]:
        raise RuntimeError(f"tensordot: the sizes at {dims} differ: {a.shape} and {b.shape}")
    first: Labels = list(range(a.ndim))
    second: Labels = [
        left[right.index(dim)] if dim in right else a.ndim + dim for dim in range(b.ndim)
    ]
    size = dict(zip(first + second, a.shape + b.shape, strict=True))
    return _contract(a, first, b, second, set(size) - set(left), size)[0]


def kron(input: Tensor, other: Tensor) -> Tensor:
    """Return the Kronecker product."""
    rank = max(input.ndim, other.ndim)
    first, second = ((1,) * (rank - x.ndim) + x.shape for x in (input, other))
    outer = input.reshape([each for size in first for each in (size, 1)])
    inner = other.reshape([each for size in second for each in (1, size)])
    return (outer * inner).reshape([a * b for a, b in zip(first, second, strict=True)])


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return the cross product along `dim`, by default the first of size 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    if input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        raise RuntimeError(f"cross: needs size 3 at dimension {dim}: {input.shape}, {other.shape}")
    return (input * other.roll(-1, dim) - input.roll(-1, dim) * other).roll(-1, dim)
