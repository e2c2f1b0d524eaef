"""`out=`: an op computes as usual, and its result is copied. The GPU fuses most such copies."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from webml.autograd.engine import autocast_region
from webml.core.layout import Shape
from webml.core.recording import user_depth
from webml.core.views import overlaps_itself
from webml.ops.base import needs_grad
from webml.ops.promotion import can_cast
from webml.tensor import Tensor


def _names(text: str, prefix: str = "") -> frozenset[str]:
    return frozenset(prefix + name for name in text.split())


# These make their result in the dtype and on the device of `out`.
_FACTORIES = _names(
    "arange empty eye full linspace logspace ones rand randint randn randperm zeros"
)
# These compute in the dtype of `out`.
_ACCUMULATING = _names("cumprod cumsum mean nanmean nansum prod sum")
# `out` must have the dtype of these functions' results. Any other may be cast, within its kind.
_EXACT = _names(
    """abs absolute addbmm addmm addmv amax amin aminmax argmax argmin baddbmm bitwise_not bmm
    bucketize ceil complex conj_physical cross cummax cummin det diag diff dot fix floor frac frexp
    gather heaviside histc histogram index_add index_copy index_reduce index_select inner inverse
    isin isneginf isposinf kthvalue log_softmax logcumsumexp lu_solve lu_unpack masked_select matmul
    median mm mode msort multinomial mv nan_to_num nanmedian nanquantile neg negative nonzero norm
    ormqr polar qr quantile renorm round scatter scatter_add scatter_reduce searchsorted sgn
    sign signbit slice_scatter softmax sort svd take take_along_dim tensordot topk triangular_solve
    tril triu trunc vdot where"""
) | _names(
    """cholesky cholesky_ex cross det eigh eigvalsh inv inv_ex lu lu_factor lu_factor_ex lu_solve
    matmul matrix_norm multi_dot norm qr slogdet solve solve_ex solve_triangular svd svdvals vecdot
    vector_norm""",
    "linalg.",
)


def _resize(name: str, out: Tensor, shape: Shape) -> None:
    if out.numel():
        warnings.warn(
            f"{name}: an output with elements was resized from {tuple(out.shape)} to {shape}; "
            "give out= that shape, or no elements",
            stacklevel=user_depth(),
        )
    out.resize_(shape)


def _check(name: str, result: Tensor, out: Tensor, is_exact: bool) -> None:
    if needs_grad(result, out):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic "
            "differentiation, but one of the arguments requires grad"
        )
    if overlaps_itself(out._layout):  # Resizing would hide that from the copy.
        raise RuntimeError(f"{name}: elements of out share memory, as after expand(); clone() it")
    if out.device != result.device:
        raise RuntimeError(f"{name}: expected out on {result.device}, but it is on {out.device}")
    if is_exact and out.dtype is not result.dtype:
        raise RuntimeError(f"{name}: expected out to have dtype {result.dtype}, not {out.dtype}")
    if not can_cast(result.dtype, out.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the desired output type "
            f"{out.dtype}"
        )


def _choose_options(name: str, out: Tensor, kwargs: dict[str, Any]) -> None:
    dtype = kwargs["dtype"] = kwargs.get("dtype") or out.dtype
    if dtype is not out.dtype:
        raise RuntimeError(f"{name}: dtype {dtype} does not match the dtype of out, {out.dtype}")
    if name in _FACTORIES:
        kwargs["device"] = kwargs.get("device") or out.device


def call_into(
    name: str, op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call an op, write its result to `kwargs["out"]`, and return that."""
    out = kwargs.pop("out")
    if out is None:
        return op(*args, **kwargs)
    outs = list(out) if isinstance(out, (tuple, list)) else [out]
    if not all(isinstance(each, Tensor) for each in outs):
        raise TypeError(f"{name}(): out must be a tensor, or a tuple of tensors")
    if isinstance(out, Tensor) and name in _FACTORIES | _ACCUMULATING:
        _choose_options(name, out, kwargs)
    requires_grad = name in _FACTORIES and kwargs.pop("requires_grad", False)
    # As in PyTorch, `out` decides the precision, and mixed precision does not.
    token = autocast_region.set(None)
    try:
        returned = op(*args, **kwargs)
    finally:
        autocast_region.reset(token)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if not all(isinstance(each, Tensor) for each in results):
        raise TypeError(f"{name}() got an unexpected keyword argument 'out'")
    if len(outs) != len(results) or isinstance(out, Tensor) != isinstance(returned, Tensor):
        wanted = "a tensor" if isinstance(returned, Tensor) else f"{len(results)} tensors"
        raise TypeError(f"{name}(): out must be {wanted}")
    is_exact = name in _EXACT or name.endswith("_copy")
    is_exact |= name in ("max", "min") and len(results) > 1
    for result, each in zip(results, outs, strict=True):
        _check(name, result, each, is_exact)
    for result, each in zip(results, outs, strict=True):
        if each.shape != result.shape:
            _resize(name, each, result._layout.shape)
        each.copy_(result)
    if isinstance(out, Tensor):
        return out.requires_grad_() if requires_grad else out
    return returned._make(outs) if hasattr(returned, "_make") else tuple(outs)
