"""Complex numbers and their parts.

Ops that are differentiable in the complex sense, such as `mul` and `exp`, serve complex tensors as
they are. The ones here are not, so they work on a real view whose last dimension holds the parts.
"""

from __future__ import annotations

import math

from webml.core import views
from webml.core.dtype import float32, float64
from webml.core.layout import Layout
from webml.ops.arithmetic import atan2, where
from webml.ops.base import Gradients, Needs, new, record
from webml.ops.joining import stack
from webml.ops.maps import compute_into
from webml.ops.unary import real as as_float
from webml.ops.views import broadcast_tensors, make_view
from webml.tensor import Tensor


def _is_paired(layout: Layout) -> bool:
    steps = zip(layout.shape[:-1], layout.strides, strict=False)
    is_even = all(size == 1 or stride % 2 == 0 for size, stride in steps)
    return is_even and layout.strides[-1] == 1 and layout.offset % 2 == 0


def _from_pairs(pairs: Tensor) -> Tensor:
    """Return `view_as_complex`, of a copy if the strides demand that."""
    return view_as_complex(pairs if _is_paired(pairs._layout) else pairs._contiguous_copy())


def view_as_real(input: Tensor) -> Tensor:
    """Return a real view of a complex tensor, whose new last dimension holds the two parts."""
    if not input.is_complex():
        raise RuntimeError(f"view_as_real: needs a complex tensor, not {input.dtype}")
    layout = views.as_real(input._layout)
    return make_view("view_as_real", input, layout, lambda _, gradient: (_from_pairs(gradient),))


def view_as_complex(input: Tensor) -> Tensor:
    """Return a complex view of a real tensor whose last dimension holds the two parts."""
    dtype, shape, strides, offset = input._layout
    if dtype not in (float32, float64):
        raise RuntimeError(f"view_as_complex: needs float32 or float64, not {dtype}; use .float()")
    if shape[-1:] != (2,):
        raise RuntimeError(f"view_as_complex: the last dimension must have size 2, not {shape}")
    if not _is_paired(input._layout):
        raise RuntimeError(
            "view_as_complex: the last stride must be 1, and the others and the storage offset "
            f"even, not {strides} and {offset}; use .contiguous()"
        )
    halved = tuple(stride // 2 for stride in strides[:-1])
    layout = Layout(dtype.to_complex(), shape[:-1], halved, offset // 2)
    input._storage.backend.reinterpret(input._storage.dtype, layout.dtype)
    return make_view(
        "view_as_complex", input, layout, lambda _, gradient: (view_as_real(gradient),)
    )


def _check_parts(op: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or first.dtype not in (float32, float64):
        found = f"{first.dtype} and {second.dtype}"
        raise RuntimeError(f"{op}: both tensors must be float32, or both float64, not {found}")


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Return `real + imag * 1j`."""
    _check_parts("complex", real, imag)
    return view_as_complex(stack(broadcast_tensors(real, imag), -1))


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Return `abs * exp(angle * 1j)`."""
    _check_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())


def real(input: Tensor) -> Tensor:
    """Return a view of the real parts. A tensor that is not complex is returned as it is."""
    return view_as_real(input).select(-1, 0) if input.is_complex() else input


def imag(input: Tensor) -> Tensor:
    """Return a view of the imaginary parts of a complex tensor."""
    if not input.is_complex():
        raise RuntimeError(f"imag: needs a complex tensor, not {input.dtype}")
    return view_as_real(input).select(-1, 1)


# The methods through which the layers below the ops reach these.
_real, _imag, _as_pairs = real, imag, view_as_real


def _mirror_backward(needs: Needs, gradient: Tensor) -> Gradients:
    return (_mirrored(gradient),)


def _mirrored(pairs: Tensor) -> Tensor:
    result = new(pairs)
    for part, function in enumerate(("copy", "neg")):
        compute_into(result.select(-1, part), function, pairs.detach().select(-1, part))
    record("conj", result, (pairs,), _mirror_backward)
    return result


def conj(input: Tensor) -> Tensor:
    """Return the complex conjugate, as a new tensor. A real tensor is returned as it is."""
    return view_as_complex(_mirrored(view_as_real(input))) if input.is_complex() else input


conj_physical = conj


def resolve_conj(input: Tensor) -> Tensor:
    """Return `input`: no tensor has a conjugation or a negation pending."""
    return input


resolve_neg = resolve_conj


def is_conj(input: Tensor) -> bool:
    """Return False: no tensor has a conjugation or a negation pending."""
    return False


is_neg = is_conj


def adjoint(input: Tensor) -> Tensor:
    """Return the conjugate with the last two dimensions swapped."""
    return conj(input.mT if input.ndim else input)


def isreal(input: Tensor) -> Tensor:
    """Return where the imaginary part is zero."""
    return imag(input) == 0 if input.is_complex() else input.new_ones(input.shape).bool()


def angle(input: Tensor) -> Tensor:
    """Return the angle in radians, which for a real number is 0 or pi."""
    if input.is_complex():
        x, y = view_as_real(input).unbind(-1)
        return atan2(y, x)
    x = as_float(input)
    return (x.sign().abs() - x.sign()).mul(math.pi / 2).masked_fill(x.isnan(), math.nan)


def _magnitude_backward(needs: Needs, gradient: Tensor, z: Tensor) -> Gradients:
    return (gradient * sgn(z),)


def _magnitude(input: Tensor) -> Tensor:
    """Return `abs` of a complex tensor."""
    x, y = view_as_real(input.detach()).unbind(-1)
    result = x.hypot(y)
    record("abs", result, (input,), _magnitude_backward, input)
    return result


def sgn(input: Tensor) -> Tensor:
    """Return `input / abs(input)`, or 0 where that is zero. For real numbers this is `sign`."""
    if not input.is_complex():
        return input.sign()
    size = _magnitude(input)
    return where(size == 0, 0.0, input / where(size == 0, 1.0, size))
