"""The matrix product."""

import math
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.shapes import broadcast_shapes, common_dtype
from ..core.values import Array, Shape, Spec, Value
from .bilinear import Bilinear
from .broadcast import sum_to
from .shape import align_batched, permute, reshape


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

    def summed_to(self, a: Value, b: Value, shape: Shape) -> Value:
        """`sum_to(self(a, b), shape)`. Batch axes that are summed away join the axis that is contracted."""
        batch = a.shape[:-2]
        if batch == shape[:-2] or batch != b.shape[:-2]:
            return sum_to(self(a, b), shape)
        wanted = (1,) * (a.ndim - len(shape)) + shape[:-2]
        summed = [axis for axis, length in enumerate(batch) if wanted[axis] != length]
        (rows, columns), depth = shape[-2:], a.shape[-2 if self.transpose_a else -1]
        is_view = (
            self.transpose_a
            and not self.transpose_b
            and all(wanted[axis] == 1 for axis in range(min(summed, default=0), len(batch)))
        )
        if not summed or (not is_view and rows * columns < depth * (rows + columns)):
            return sum_to(self(a, b), shape)  # The products take less room than copies of the operands.
        kept = [axis for axis in range(len(batch)) if axis not in summed]
        levels = depth * math.prod(batch[axis] for axis in summed)

        def stacked(x: Value, levels_last: bool, width: int) -> Value:
            matrix = (len(batch) + 1, len(batch)) if levels_last else (len(batch), len(batch) + 1)
            return reshape(permute(x, (*kept, *summed, *matrix)), (*shape[:-2], levels, width))

        return MatMul(True, False)(
            stacked(a, not self.transpose_a, rows), stacked(b, self.transpose_b, columns)
        )

    def transpose_left(self, grad: Value, x: Value, y: Value) -> Value:
        if self.transpose_a:
            return MatMul(self.transpose_b, True).summed_to(y, grad, x.shape)
        return MatMul(False, not self.transpose_b).summed_to(grad, y, x.shape)

    def transpose_right(self, grad: Value, x: Value, y: Value) -> Value:
        if self.transpose_b:
            return MatMul(True, self.transpose_a).summed_to(grad, x, y.shape)
        return MatMul(not self.transpose_a, False).summed_to(x, grad, y.shape)

    def batch(self, size: int, a: Value, b: Value) -> Value:
        ndim = max(a.ndim, b.ndim)
        if size > 1 and a.shape[0] == b.shape[-2 if self.transpose_b else -1] == 1:
            # A shared matrix times each example's vector: as rows, the vectors make one product.
            rows = MatMul(False, not self.transpose_a)(
                align_batched(_as_row(b), ndim), align_batched(a, ndim)
            )
            return reshape(rows, (*rows.shape[:-2], rows.shape[-1], 1))
        return self(align_batched(a, ndim), align_batched(b, ndim))


def _as_row(vector: Value) -> Value:
    return reshape(vector, (*vector.shape[:-2], 1, vector.shape[-2] * vector.shape[-1]))
