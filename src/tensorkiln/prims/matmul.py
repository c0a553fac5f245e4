"""The matrix product."""

from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.shapes import broadcast_shapes, common_dtype
from ..core.values import Array, Spec, Value
from .bilinear import Bilinear
from .broadcast import sum_to
from .shape import align_batched


@dataclass(frozen=True)
class MatMul(Bilinear):
    """The product over the last two axes, either operand transposed. Leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    @property
    def name(self) -> str:
        return "matmul"

    def infer(self, a: Spec, b: Spec) -> Spec:
        if min(a.ndim, b.ndim) < 2:
            raise ShapeError(f"matmul: shapes {a.shape} and {b.shape} must have at least two axes")
        rows, left = a.shape[-2:][:: -1 if self.transpose_a else 1]
        right, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        if left != right:
            first, second = (" transposed" * flag for flag in (self.transpose_a, self.transpose_b))
            raise ShapeError(
                f"matmul: cannot multiply {a.shape}{first} by {b.shape}{second}: "
                f"{left} columns meet {right} rows"
            )
        batch = broadcast_shapes(f"matmul of {a.shape} and {b.shape}", a.shape[:-2], b.shape[:-2])
        return Spec((*batch, rows, columns), common_dtype("matmul", [a, b], dtypes.NUMBERS))

    def reference(self, a: Array, b: Array) -> Array:
        wide = dtypes.widened(a.dtype)
        left = (a.mT if self.transpose_a else a).astype(wide, copy=False)
        right = (b.mT if self.transpose_b else b).astype(wide, copy=False)
        return np.asarray(left @ right).astype(a.dtype, copy=False)

    def transpose_left(self, grad: Value, x: Value, y: Value) -> Value:
        if self.transpose_a:
            return sum_to(MatMul(self.transpose_b, True)(y, grad), x.shape)
        return sum_to(MatMul(False, not self.transpose_b)(grad, y), x.shape)

    def transpose_right(self, grad: Value, x: Value, y: Value) -> Value:
        if self.transpose_b:
            return sum_to(MatMul(True, self.transpose_a)(grad, x), y.shape)
        return sum_to(MatMul(not self.transpose_a, False)(x, grad), y.shape)

    def batch(self, size: int, a: Value, b: Value) -> Value:
        ndim = max(a.ndim, b.ndim)
        return self(align_batched(a, ndim), align_batched(b, ndim))
