"""A matrix of 8-bit or 4-bit weights, as a frozen operand of products and look-ups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from webml.core.dtype import DType, float32, int32
from webml.core.instructions import PACKED_GATHER, PACKED_MATMUL
from webml.ops.autocast import autocast_dtype
from webml.ops.base import Gradients, emit, new, record
from webml.ops.creation import arange
from webml.ops.cross_entropy import linear_cross_entropy
from webml.ops.gather import checked_index
from webml.tensor import Tensor


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """The two tensors of `webml.core.packing`. It is no tensor itself, and has no gradient."""

    codes: Tensor
    scales: Tensor
    columns: int
    dtype: DType = float32
    """The dtype of the rows that are looked up."""

    def __post_init__(self) -> None:
        if self.codes.dtype is not int32 or self.scales.dtype is not int32:
            raise TypeError(f"a quantized weight was converted to {self.codes.dtype}, and is lost")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a quantized weight is not a tensor, and has no {name!r}; call its layer, use its "
            "dequantize(), or load the model without quantize"
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.columns

    @property
    def device(self) -> Any:
        return self.codes.device

    def element_size(self) -> int:
        """Return the bytes of an element of `dtype`."""
        return self.dtype.itemsize

    def multiply(self, a: Tensor, addend: Tensor | None, result: Tensor, transposed: bool) -> None:
        """Fill the matrix `result` with `a @ self + addend`, or with `a @ self.T + addend`."""
        emit(PACKED_MATMUL, (transposed,), (a, self.codes, addend, self.scales), (result,))

    def linear(self, input: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return `input @ self.T + bias`."""
        self._check_input(input)
        return _product(input, self, bias, True, autocast_dtype(input) or input.dtype)

    def cross_entropy(self, input: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss of the logits `input @ self.T`. Targets of -100 are ignored."""
        self._check_input(input)
        checked_index("cross_entropy", targets)
        return linear_cross_entropy(input, self, None, targets, -100, "mean", None)

    def _check_input(self, input: Tensor) -> None:
        if not input.is_floating_point() or input.shape[-1:] != (self.columns,):
            raise RuntimeError(
                f"linear: an input of {input.dtype} and shape {tuple(input.shape)} does not fit a "
                f"quantized weight of {self.shape}"
            )

    def look_up(self, index: Tensor, dtype: DType | None = None) -> Tensor:
        """Return the rows that `index` names."""
        places = checked_index("embedding", index).flatten()
        result = new(self.codes, (*index.shape, self.columns), dtype or self.dtype)
        rows = result.view(len(places), self.columns)
        emit(PACKED_GATHER, (), (self.codes, self.scales, places), (rows,))
        return result

    def dequantize(self) -> Tensor:
        """Return all the weights, in float32."""
        return self.look_up(arange(len(self.codes), device=self.device), float32)


def _product(
    input: Tensor, matrix: PackedMatrix, bias: Tensor | None, transposed: bool, dtype: DType
) -> Tensor:
    width = matrix.shape[0 if transposed else 1]
    rows = input.detach().reshape(-1, input.shape[-1])
    result = new(input, (*input.shape[:-1], width), dtype)
    matrix.multiply(rows, bias, result.view(len(rows), width), transposed)
    record("quantized_linear", result, (input, bias), _product_backward, matrix, transposed)
    return result


def _product_backward(
    needs: Any, gradient: Tensor, matrix: PackedMatrix, transposed: bool
) -> Gradients:
    if not needs[0]:
        return None, gradient
    return _product(gradient, matrix, None, not transposed, needs[0][2].dtype), gradient
