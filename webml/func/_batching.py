"""`vmap`, as a loop."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import webml
from webml import Tensor
from webml._pytree import tree_flatten, tree_leaves
from webml.ops.generator import KeyTape


def _for_each_leaf(role: str, dims: Any, tree: Any) -> list[int | None]:
    """Return a dimension for each leaf of `tree`. One of `dims` may stand for a whole branch."""
    listed, structure = tree_flatten(dims)
    try:
        branches = structure.flatten_up_to(tree)
    except ValueError:
        raise ValueError(f"vmap: {role}={dims!r} does not fit the values' structure") from None
    return [dim for dim, branch in zip(listed, branches, strict=True) for _ in tree_leaves(branch)]


def _batch_size(leaves: list[Any], dims: list[int | None]) -> int:
    mapped = [(each, dim) for each, dim in zip(leaves, dims, strict=True) if dim is not None]
    if not all(isinstance(each, Tensor) and -each.ndim <= dim < each.ndim for each, dim in mapped):
        raise ValueError("vmap: an argument lacks its dimension of in_dims; give it None there")
    sizes: set[int] = {each.size(dim) for each, dim in mapped}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError(f"vmap: the mapped dimensions need one size above 0, not {sorted(sizes)}")
    return sizes.pop()


def _joined(samples: tuple[Any, ...], dim: int | None) -> Any:
    if not all(isinstance(each, Tensor) for each in samples):
        raise ValueError(f"vmap: the function must return tensors, not {type(samples[0]).__name__}")
    if dim is None and not all(each is samples[0] or each.equal(samples[0]) for each in samples):
        raise ValueError("vmap: a result whose out_dims is None must be the same for each sample")
    return samples[0] if dim is None else webml.stack(samples, dim)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Return the function that calls `func` on each index of `in_dims`, and stacks the results.

    It is a loop in Python, so it is no quicker than one, and any `chunk_size` is met. Random
    numbers are an error, unless `randomness` says that each sample's are "same" or "different".
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"vmap: randomness is 'error', 'same' or 'different', not {randomness!r}"
        )

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten(args)
        dims = _for_each_leaf("in_dims", tuple(in_dims) if type(in_dims) is list else in_dims, args)
        size = _batch_size(leaves, dims)
        pairs = zip(leaves, dims, strict=True)
        columns = [[each] * size if dim is None else each.unbind(dim) for each, dim in pairs]
        first, *others = map(structure.unflatten, zip(*columns, strict=True))
        with KeyTape() as tape:
            results = [func(*first, **kwargs)]
        if tape.keys and randomness == "error":
            raise RuntimeError(
                "vmap: called a random operation; pass randomness='same' or 'different'"
            )
        for sample in others:
            with tape.replay() if randomness == "same" else contextlib.nullcontext():
                results.append(func(*sample, **kwargs))
        output_tree = tree_flatten(results[0])[1]
        rows = zip(*map(output_tree.flatten_up_to, results), strict=True)
        return output_tree.unflatten(
            map(_joined, rows, _for_each_leaf("out_dims", out_dims, results[0]))
        )

    return mapped
