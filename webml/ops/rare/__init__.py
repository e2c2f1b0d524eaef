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
    "bessel": "i0 i0_",
    "elementwise": "copysign float_power fmax fmin frexp gcd gcd_ heaviside lcm lcm_ ldexp ldexp_ "
    "logaddexp2 nextafter signbit sinc sinc_",
    "elimination": "det logdet",
    "gamma": "digamma igamma igammac lgamma mvlgamma polygamma",
    "gaussian": "erfc erfc_",
    "histograms": "histogram nonzero_static unique_consecutive",
    "older_linalg": "inverse lu lu_solve orgqr pinverse qr slogdet svd",
    "orthogonal": "geqrf ormqr",
    "products": "addbmm addmv addmv_ addr matrix_exp matrix_power vdot",
    "resizing": "resize_as_",
    "scatters": "as_strided_scatter diagonal_scatter index_reduce put scatter_reduce "
    "select_scatter slice_scatter",
    "series": "logcumsumexp msort nanmedian nanquantile renorm",
    "shapes": "diagflat dsplit hsplit narrow_copy split_with_sizes unsafe_chunk "
    "unsafe_split vsplit",
    "spellings": "acos_ acosh_ arccos_ arccosh arccosh_ arcsin_ arcsinh arcsinh_ arctan_ arctanh "
    "arctanh_ asin_ asinh_ atan_ atanh_ cosh_ deg2rad_ exp2_ fix fix_ ger is_nonzero is_same_size "
    "is_signed logit_ negative_ rad2deg_ sinh_ xlogy_",
    "triangular": "cholesky cholesky_inverse cholesky_solve triangular_solve",
}
# Names of `webml` alone.
_FUNCTIONS: dict[str, str] = {
    "complex": "complex imag polar real view_as_complex view_as_real",
    "sparse_ops": "sparse_coo_tensor spmm",
    "storages": "UntypedStorage frombuffer",
    "tapers": "bartlett_window blackman_window hamming_window hann_window kaiser_window",
    "sampling": "binomial poisson",
    "elimination": "lu_unpack",
    "histograms": "histogramdd unravel_index",
    "older_linalg": "chain_matmul vander",
    "orthogonal": "pca_lowrank svd_lowrank",
    "scatters": "fill",
    "spellings": "abs_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ cos_ detach_ erf_ exp_ expm1_ "
    "fill_ floor_ frac_ index_put_ log10_ log1p_ log2_ log_ nan_to_num_ neg_ "
    "reciprocal_ round_ rsqrt_ sigmoid_ sin_ sqrt_ square_ tan_ tanh_ trunc_ zero_",
    "series": "cumulative_trapezoid gradient trapezoid trapz",
    "shapes": "alias_copy as_strided_copy combinations constant_pad_nd diagonal_copy "
    "empty_permuted empty_strided expand_copy permute_copy row_stack scalar_tensor select_copy "
    "split_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy "
    "unsqueeze_copy view_copy",
}
# Methods of `Tensor` alone.
_METHODS: dict[str, str] = {
    "complex": "_as_pairs _from_pairs _imag _magnitude _real conj_physical_ sgn_",
    "sparse_ops": "to_dense to_sparse",
    "storages": "_view_dtype share_memory_ storage untyped_storage",
    "resizing": "is_set_to resize_ set_",
    "host_loops": "apply_ map_",
    "sampling": "cauchy_ geometric_ log_normal_",
    "elementwise": "copysign_ float_power_ heaviside_ nextafter_",
    "gamma": "digamma_ igamma_ igammac_ lgamma_ mvlgamma_ polygamma_",
    "products": "addbmm_ addr_",
    "scatters": "index_reduce_ put_ scatter_reduce_",
    "series": "renorm_",
    "spectra": "_nuclear_norm",
    "spellings": "absolute_ arctan2_ baddbmm_ divide_ greater_ greater_equal_ hypot_ less_ "
    "less_equal_ multiply_ not_equal_ subtract_ true_divide_",
    "shapes": "new_empty_strided",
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
