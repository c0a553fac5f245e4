"""Products of vectors and matrices."""

from ..core.errors import ShapeError
from ..core.values import Value
from ..prims.matmul import MatMul
from ..prims.shape import reshape


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """NumPy's `matmul`: a vector counts as a row on the left and a column on the right, transposed or not."""
    if not a.shape or not b.shape:
        raise ShapeError(f"matmul: shapes {a.shape} and {b.shape} must have at least one axis")
    if len(b.shape) == 1:
        out = matmul(a, reshape(b, (1, *b.shape)), transpose_a, True)
        return reshape(out, out.shape[:-1])
    if len(a.shape) == 1:
        out = MatMul(False, transpose_b)(reshape(a, (1, *a.shape)), b)
        return reshape(out, out.shape[:-2] + out.shape[-1:])
    return MatMul(transpose_a, transpose_b)(a, b)
